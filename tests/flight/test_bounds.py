"""Every wait ends: after `max_wait`, at a bust or a removal, or when its leader is interrupted."""

import asyncio
import gc
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachedllm import cache_context, cached_llm_call, configure, purge
from cachedllm.stores import DiskStore, MemoryStore
from tests.context.parts import PATIENCE, Background, seen, until

FOR_EVER = 10 * PATIENCE


@pytest.mark.parametrize("source", ["decorator", "configure"])
def test_a_caller_runs_its_own_after_max_wait(model, source):
    configure(max_wait=0.2 if source == "configure" else FOR_EVER)
    ask = model.asker(**{"max_wait": 0.2} if source == "decorator" else {})
    hung = Background(ask, "q")
    model.started(1)
    model.finish(2, "second")
    began = time.perf_counter()
    assert Background(ask, "q").result() == "second"
    assert time.perf_counter() - began >= 0.2
    model.finish(1, "first")
    assert hung.result() == "first"


def test_a_task_runs_its_own_after_max_wait():
    started = asyncio.Event()

    @cached_llm_call(max_wait=0.1, key="same")
    async def ask(seconds):
        started.set()
        await asyncio.sleep(seconds)
        return "answer"

    async def main():
        hung = asyncio.create_task(ask(FOR_EVER))
        await started.wait()
        return await asyncio.wait_for(ask(0), PATIENCE), hung.done()

    assert asyncio.run(main()) == ("answer", False)


def test_max_wait_ends_a_deadlock_in_a_full_pool():
    pool, leading = ThreadPoolExecutor(1), threading.Event()

    @cached_llm_call(max_wait=0.1, key="same")
    def ask(needs_the_pool):
        leading.set()
        return pool.submit(str, "answer").result(PATIENCE) if needs_the_pool else "answer"

    with pool:
        waiter = pool.submit(lambda: leading.wait(PATIENCE) and ask(False))
        assert ask(True) == waiter.result() == "answer"


RELEASES = {
    "bust": lambda ask: cache_context(bust=True)(ask)("q"),
    "forget": lambda ask: ask.forget("q"),
    "purge": lambda ask: purge(everything=True),
}


@pytest.mark.parametrize("secret", [None, "a long enough secret"])
@pytest.mark.parametrize("release", RELEASES)
def test_a_bust_or_a_removal_releases_the_waiters(model, waiting, release, secret):
    configure(secret=secret)
    ask = model.asker(max_wait=FOR_EVER)
    hung = Background(ask, "q")
    model.started(1)
    waiters = [Background(ask, "q") for _ in range(3)]
    waiting(3)
    model.finish(2, "new")
    RELEASES[release](ask)
    assert [waiter.result() for waiter in waiters] == ["new"] * 3
    assert len(model.calls) == 2
    model.finish(1, None)
    hung.result()


def test_the_leaders_own_process_hears_of_a_release_through_the_store(
    model, waiting, short_leases, store_dir
):
    ask = model.asker(max_wait=FOR_EVER)
    hung = Background(ask, "q")
    model.started(1)
    waiter = Background(ask, "q")
    waiting(1)
    model.finish(2, "new")
    model.asker(store=DiskStore(store_dir)).forget("q")  # as another process would
    assert waiter.result() == "new"
    model.finish(1, None)
    hung.result()


def test_a_lease_that_merely_ran_out_releases_no_one(model, waiting, short_leases, monkeypatch):
    store = MemoryStore()
    ask = model.asker(store=store, ttl=None)
    first = Background(ask, "q")
    model.started(1)
    waiter = Background(ask, "q")
    waiting(1)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)  # as when a laptop wakes up
    until(lambda: list(store.scan("lease")))
    model.finish(1, "answer")
    assert (first.result(), waiter.result(), len(model.calls)) == ("answer", "answer", 1)


def test_a_crowd_of_tasks_passes_through_the_loop_a_few_at_a_time():
    begun, ended = [], []

    def key(inputs):
        begun.append(1)
        return "same"

    @cached_llm_call(key=key)
    async def ask():
        await asyncio.sleep(0.05)
        return "answer"

    async def caller():
        ended.append(await ask())

    async def main():
        crowd, progress = asyncio.gather(*[caller() for _ in range(3000)]), [0]
        while not crowd.done():
            await asyncio.sleep(0)
            progress.append(len(begun) + len(ended))
        return max(after - before for before, after in itertools.pairwise(progress))

    assert asyncio.run(main()) <= 600
    assert (ended, ask.cache_info().misses) == (["answer"] * 3000, 1)


def interrupted_at(step, function):
    """Calls it, with Ctrl-C at the nth place in this layer where Python checks for a signal."""
    places = itertools.count()
    ours = ("cachedllm._flight", "cachedllm._context.state", "cachedllm._support.latch")

    def profile(frame, event, argument):
        module = frame.f_globals.get("__name__", "")
        is_place = event in ("call", "c_return") and module.startswith(ours)
        if is_place and next(places) == step:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(places) > step


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a coroutine that never got to start
def test_ctrl_c_anywhere_leaves_no_one_waiting_and_no_scope_behind():
    ask = cached_llm_call(lambda number: f"answer {number}", scope="acme", max_wait=FOR_EVER)
    ask(-1), seen()
    for step in itertools.count():
        if not interrupted_at(step, lambda: ask(step)):  # noqa: B023
            break
        gc.collect(0)
        assert Background(ask, step).result() == f"answer {step}"
        assert ask.explain(step).hit
        assert seen() == ("hit", None)
    assert step > 20


def test_a_store_that_never_answers_does_not_hang_the_exit(python):
    source = """
        import asyncio, threading
        from cachedllm import cached_llm_call
        from cachedllm._support import workers
        from cachedllm.stores import MemoryStore

        workers._EXIT_SECONDS = 0.1

        class Stuck(MemoryStore):
            def add(self, key, value, ttl):
                threading.Event().wait()

        @cached_llm_call(store=Stuck())
        async def ask():
            return "answer"

        try:
            asyncio.run(asyncio.wait_for(ask(), 0.2))
        except TimeoutError:
            print("gave up")
    """
    assert python(source) == "gave up"
