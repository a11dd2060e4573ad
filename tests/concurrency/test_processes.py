"""Identical calls in many processes, and what a process is left with afterwards."""

import signal
import time

import pytest

from tests.concurrency.parts import PATIENCE, Background
from tests.support.provider import Reply
from tests.support.servers import redis_server

CROWD = """
    import asyncio, multiprocessing, os, sys
    from concurrent.futures import ThreadPoolExecutor
    from cachedllm import cached_llm_call, configure
    from tests.concurrency.parts import request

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
    from cachedllm import cached_llm_call, drivers
    from cachedllm.calls import lease

    lease.TERM = float(sys.argv[1]) or lease.TERM
    if "frozen" in sys.argv:
        import freezegun
        freezegun.configure(default_ignore_list=[])
        freezegun.freeze_time("2027-01-01").start()

    wait = drivers.Blocking.wait
    drivers.Blocking.wait = lambda *args: print("waiting") or wait(*args)

    @cached_llm_call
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
            monkeypatch.setenv("CACHEDLLM_STORE", server.url)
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


@pytest.mark.parametrize("callers", ["processes", "mixed"])
def test_16_processes_make_one_request(python, provider, any_store, callers):
    provider.reply = Reply(delay=0.5)
    assert python(CROWD, provider.url, callers) == "1"
    assert provider.count == 1


@pytest.mark.parametrize("args", [[0], [1, "frozen"]], ids=["as shipped", "frozen time"])
def test_a_killed_caller_frees_the_others_within_10_seconds(two_callers, args):
    first, second = two_callers(*args)
    first.kill()
    assert Background(second.stdout.readline).result(10) == "running\n"
    tell(second, "answer")
    assert said(second) == "answer"


@pytest.mark.parametrize("fate", ["fail", "", "interrupt"])
def test_a_caller_without_an_answer_frees_the_others_at_once(two_callers, fate):
    first, second = two_callers(10 * PATIENCE)
    first.send_signal(signal.SIGINT) if fate == "interrupt" else tell(first, fate)
    assert said(second) == "running"
    tell(second, "answer")
    assert said(second) == "answer"


def test_a_call_that_outlasts_its_lease_is_not_duplicated(two_callers, any_store):
    first, second = two_callers(0.8)
    time.sleep(3.2)
    tell(first, "answer")
    assert (said(first), said(second)) == ("answer", "answer")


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
        from tests.concurrency.parts import Background, Model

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


def test_without_a_block_the_standard_library_is_untouched(python):
    source = """
        import asyncio, concurrent.futures as futures, multiprocessing.pool as pool, threading
        from multiprocessing.process import BaseProcess

        CLASSES = [futures.ThreadPoolExecutor, futures.ProcessPoolExecutor, futures.Future,
                   pool.Pool, pool.ApplyResult, threading.Thread, BaseProcess]
        before = [dict(vars(cls)) for cls in CLASSES]
        from cachedllm import cache_context, cached_llm_call, carry

        @cached_llm_call(scope="acme")
        def ask(prompt):
            return prompt

        @cached_llm_call
        async def ask_async(prompt):
            return prompt

        block = cache_context(bust=True)
        ask("a"), carry(ask)("a"), ask.map("abc".split(), progress=False)
        asyncio.run(ask_async("a"))
        print(before == [dict(vars(cls)) for cls in CLASSES])
        with block:
            print(before == [dict(vars(cls)) for cls in CLASSES])
    """
    assert python(source).split() == ["True", "False"]


def test_10000_short_threads_leave_no_descriptors_or_warnings(python):
    source = """
        import gc, os, threading, warnings
        from cachedllm import cached_llm_call

        @cached_llm_call
        def ask(number):
            return number

        ask(0)
        before = len(os.listdir("/dev/fd"))
        with warnings.catch_warnings(record=True, action="always") as caught:
            for batch in range(500):
                threads = [threading.Thread(target=ask, args=(batch,)) for _ in range(20)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
            gc.collect()
        print(len(os.listdir("/dev/fd")) - before, len(caught), ask.cache_info().misses)
    """
    descriptors, warnings, misses = map(int, python(source).split())
    assert descriptors < 40  # a few connections are kept for the next caller
    assert (warnings, misses) == (0, 500)
