"""Identical calls in many processes, and what a process is left with afterwards."""

import signal
import time

import pytest

from cachedllm import purge
from tests.context.parts import PATIENCE, Background
from tests.support.provider import Reply
from tests.support.servers import redis_server

CROWD = """
    import asyncio, multiprocessing, os, sys
    from concurrent.futures import ThreadPoolExecutor
    from cachedllm import cached_llm_call, configure
    from tests.context.parts import request

    URL, MIXED = sys.argv[1], sys.argv[2] == "mixed"
    configure(store=os.environ["CACHEDLLM_STORE"])  # so that redis is imported once

    @cached_llm_call
    def ask():
        return request(URL, "q")

    @cached_llm_call
    async def ask_async():
        return await asyncio.to_thread(request, URL, "q")

    async def tasks():
        return set(await asyncio.gather(*[ask_async() for _ in range(20)]))

    def work(together, answers):
        together.wait()
        with ThreadPoolExecutor(4) as pool:
            loops = [pool.submit(asyncio.run, tasks()) for _ in range(4 * MIXED)]
        answers.put(set().union(*[loop.result() for loop in loops]) or {ask()})

    context = multiprocessing.get_context("fork")
    together, answers = context.Barrier(16), context.Queue()
    for _ in range(16):
        context.Process(target=work, args=(together, answers)).start()
    print(len(set().union(*[answers.get() for _ in range(16)])))
"""

# Its function says when it runs, and returns the line that it is then given.
CALLER = """
    import sys
    from cachedllm._support import drivers
    from cachedllm import cached_llm_call
    from cachedllm._flight import lease

    lease.TERM = float(sys.argv[1])
    if "frozen" in sys.argv:
        import freezegun
        freezegun.configure(default_ignore_list=[])
        freezegun.freeze_time("2027-01-01").start()

    wait = drivers.Blocking.wait
    drivers.Blocking.wait = lambda *args: print("waiting") or wait(*args)

    @cached_llm_call(max_wait=0.3 if "impatient" in sys.argv else 600)
    def ask():
        print("running")
        answer = input()
        if answer == "fail":
            raise RuntimeError
        return answer

    try:
        print(ask())
    except (RuntimeError, KeyboardInterrupt):
        print("failed")
"""


@pytest.fixture(params=["disk", "redis"])
def any_store(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield
    else:
        pytest.importorskip("redis")
        with redis_server(tmp_path / "redis") as server:
            patient = f"socket_timeout={PATIENCE}&socket_connect_timeout={PATIENCE}"
            monkeypatch.setenv("CACHEDLLM_STORE", f"{server.url}?{patient}")
            yield


def said(process):
    return Background(process.stdout.readline).result().strip()


def tell(process, line):
    print(line, file=process.stdin, flush=True)


@pytest.fixture
def two_callers(start):
    def start_both(*args):
        first = start(CALLER, *args)
        assert said(first) == "running"
        second = start(CALLER, *args)
        assert said(second) == "waiting"
        return first, second

    return start_both


@pytest.mark.parametrize(
    ("callers", "any_store"), [("processes", "disk"), ("mixed", "redis")], indirect=["any_store"]
)
def test_16_processes_make_one_request(python, provider, any_store, callers):
    provider.reply = Reply(delay=0.5)
    assert python(CROWD, provider.url, callers) == "1"
    assert provider.count == 1


@pytest.mark.parametrize("clock", ["running", "frozen"])
def test_a_killed_caller_frees_the_others_when_its_lease_runs_out(two_callers, clock):
    first, second = two_callers(1, clock)
    first.kill()
    assert said(second) == "running"
    tell(second, "answer")
    assert said(second) == "answer"


@pytest.mark.parametrize("fate", ["fail", "interrupt"])
def test_a_caller_without_an_answer_frees_the_others_at_once(two_callers, fate):
    first, second = two_callers(10 * PATIENCE)
    first.send_signal(signal.SIGINT) if fate == "interrupt" else tell(first, fate)
    assert said(second) == "running"
    tell(second, "answer")
    assert said(second) == "answer"


def test_a_call_that_outlasts_its_lease_is_not_duplicated(two_callers, any_store):
    first, second = two_callers(1)
    time.sleep(2)
    tell(first, "answer")
    assert (said(first), said(second)) == ("answer", "answer")


def test_a_caller_that_gives_up_on_a_hung_process_frees_the_others(two_callers, start):
    _, patient = two_callers(10 * PATIENCE)
    impatient = start(CALLER, 10 * PATIENCE, "impatient")
    assert (said(impatient), said(impatient)) == ("waiting", "running")
    tell(impatient, "answer")
    assert (said(impatient), said(patient)) == ("answer", "answer")


def test_a_purge_frees_the_waiters_in_other_processes(two_callers, any_store):
    _, second = two_callers(10 * PATIENCE)
    purge(everything=True)
    assert said(second) == "running"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_process_does_not_wait_for_the_call_that_started_it(python, method):
    source = """
        import multiprocessing, sys
        from cachedllm import cached_llm_call

        @cached_llm_call(ignore=("method",), key="same")
        def ask(method=None):
            if not method:
                return "answer"
            child = multiprocessing.get_context(method).Process(target=again, daemon=True)
            child.start()
            child.join(30)
            return child.exitcode

        def again():
            ask()

        if __name__ == "__main__":
            print(ask(sys.argv[1]))
    """
    assert python(source, method) == "0"


def test_a_child_forked_during_a_call_gets_its_answer(python):
    source = """
        import multiprocessing
        from tests.context.parts import Background, Model

        model = Model()
        ask = model.asker()
        first = Background(ask, "q")
        model.started(1)
        with multiprocessing.get_context("fork").Pool(1, lambda: print(ask("q"), flush=True)) as p:
            model.finish(1, "answer")
            p.apply(int)
    """
    assert python(source) == "answer"


def test_calls_work_while_the_interpreter_shuts_down(python):
    source = """
        import asyncio, atexit
        from cachedllm import cached_llm_call

        @cached_llm_call
        async def ask():
            return "answer"

        @atexit.register
        def last_words():
            print(asyncio.run(ask()), asyncio.run(ask()), ask.cache_info().hits)
    """
    assert python(source) == "answer answer 1"


def test_1000_short_threads_leave_no_descriptors_or_warnings(python):
    source = """
        import gc, os, threading, warnings
        from cachedllm import cached_llm_call

        @cached_llm_call
        def ask(number):
            return number

        ask(0)
        before = len(os.listdir("/dev/fd"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            for batch in range(50):
                threads = [threading.Thread(target=ask, args=(batch,)) for _ in range(20)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
            gc.collect()
        print(len(os.listdir("/dev/fd")) - before, len(caught), ask.cache_info().misses)
    """
    descriptors, warnings, misses = map(int, python(source).split())
    assert descriptors < 40  # a few connections are kept for the next caller
    assert (warnings, misses) == (0, 50)
