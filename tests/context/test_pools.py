"""A block reaches the work that is handed to a pool, and to `carry`."""

import asyncio
import inspect
import multiprocessing
import sys
import threading
import uuid
import warnings
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import partial
from multiprocessing.pool import ThreadPool

import pytest

from cachedllm import (
    ConfigError,
    cache_context,
    carry,
    configure,
)
from tests.context.parts import PATIENCE, Background, seen, seen_in_a_pool
from tests.support.warned import any_warnings

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")

METHODS = multiprocessing.get_all_start_methods()
POOLS = {"ThreadPoolExecutor": partial(ThreadPoolExecutor, 1), "ThreadPool": partial(ThreadPool, 1)}
for method in METHODS:
    context = multiprocessing.get_context(method)
    POOLS[f"ProcessPoolExecutor {method}"] = partial(ProcessPoolExecutor, 1, context)
    POOLS[f"Pool {method}"] = partial(context.Pool, 1)


def ways(pool):
    """Each way to have the pool call a function with one argument."""
    if hasattr(pool, "submit"):
        return [
            lambda f, x: pool.submit(f, x).result(),
            lambda f, x: pool.submit(f, prompt=x).result(),
            lambda f, x: next(pool.map(f, [x], chunksize=2)),
        ]
    return [
        lambda f, x: pool.apply(f, [x]),
        lambda f, x: pool.apply_async(func=f, args=[x]).get(),
        lambda f, x: pool.map(f, [x])[0],
        lambda f, x: pool.map_async(f, [x]).get()[0],
        lambda f, x: pool.starmap(f, [[x]])[0],
        lambda f, x: pool.starmap_async(f, [[x]]).get()[0],
        lambda f, x: next(pool.imap(func=f, iterable=[x])),
        lambda f, x: next(pool.imap_unordered(f, [x], 2)),
    ]


@pytest.fixture(autouse=True)
def configured_store(store_dir):
    configure(store=store_dir)  # a fork server keeps the environment that it began with


@pytest.fixture
def processes():
    """A pool whose worker was started before any of the test's blocks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("made", ["before", "inside"])
@pytest.mark.parametrize("kind", POOLS)
def test_scope_and_bust_reach_a_pool_and_tenants_never_mix(kind, made):
    with cache_context(scope="acme", bust=True) if made == "inside" else nullcontext():
        pool = POOLS[kind]()
        ways(pool)[0](str, "")
    with pool:
        for way in ways(pool):
            ask = partial(way, seen, uuid.uuid4().hex)
            for tenant in ("acme", "globex"):
                with cache_context(scope=tenant):
                    assert [ask(), ask()] == [("miss", tenant), ("hit", tenant)]
                    with cache_context(bust=True):
                        assert ask() == ("bust", tenant)
            assert ask() == ("miss", None)


def test_a_pool_made_before_the_hooks_is_reached(python):
    source = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        from cachedllm import cache_context
        from tests.context.parts import seen

        fork = multiprocessing.get_context("fork")
        with fork.Pool(1) as a, ProcessPoolExecutor(1, fork) as b, ThreadPoolExecutor(1) as c:
            b.submit(int).result(), c.submit(int).result()
            with cache_context(scope="acme", bust=True):
                print({a.apply(seen), b.submit(seen).result(), c.submit(seen).result()})
    """
    assert python(source) == "{('bust', 'acme')}"


def test_a_forked_child_does_not_number_samples_beside_its_parent(python):
    source = """
        import multiprocessing
        from cachedllm import ConfigError, cache_context, carry
        from tests.context.parts import seen

        def work():
            try:
                seen()
            except ConfigError as error:
                print(error)

        with cache_context(sample="auto"):
            seen()
            child = multiprocessing.get_context("fork").Process(target=carry(work))
            child.start()
            child.join()
    """
    assert "cannot number calls in another process" in python(source)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_configured_scope_reaches_a_pool_without_any_block(python, method):
    source = """
        import multiprocessing, sys
        from cachedllm import configure
        from tests.context.parts import seen

        if __name__ == "__main__":
            configure(scope="acme")
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                for scope in ("acme", "globex", None):
                    configure(scope=scope)
                    print(*pool.apply(seen))
    """
    assert python(source, method).splitlines() == ["miss acme", "miss globex", "miss None"]


def test_a_block_reaches_tasks_and_their_threads():
    async def task():
        return seen()

    async def main():
        async with cache_context(scope="acme", bust=True):
            executor = asyncio.get_running_loop().run_in_executor(None, seen)
            return await asyncio.gather(task(), asyncio.to_thread(seen), executor)

    assert asyncio.run(main()) == [("bust", "acme")] * 3


def test_work_and_callbacks_keep_a_block_that_has_closed():
    gate, after_future, after_result = threading.Event(), Future(), Future()
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()
        with cache_context(scope="acme", bust=True):
            work = executor.submit(lambda: gate.wait(PATIENCE) and seen())
            work.add_done_callback(lambda _: after_future.set_result(seen()))
            pool.apply_async(gate.wait, callback=lambda _: after_result.set_result(seen()))
        gate.set()
        outcomes = [each.result(PATIENCE) for each in (work, after_future, after_result)]
    assert outcomes == [("bust", "acme")] * 3


def test_a_lazy_map_keeps_the_block_that_it_was_called_in():
    lazily = {"buffersize": 1} if sys.version_info >= (3, 14) else {}
    with ThreadPoolExecutor(1) as pool:
        with cache_context(scope="acme"):
            outcomes = pool.map(seen, "abcd", **lazily)
        assert list(outcomes) == [("miss", "acme")] * 4


def test_a_callback_from_outside_any_block_does_not_run_in_the_finishers():
    future, outcomes = Future(), []
    with cache_context():  # the hooks are in place from the first block
        pass
    future.add_done_callback(lambda _: outcomes.append(seen()))
    with cache_context(scope="acme"), any_warnings():
        future.set_result(None)
    assert outcomes == [("bypass", None)]


def test_a_block_goes_on_from_a_worker_process_to_its_own_pool(processes):
    with cache_context(scope="acme"):
        assert processes.submit(seen_in_a_pool).result() == ("miss", "acme")


@pytest.mark.parametrize("option", ["ttl=60", "cacheable=False"])
def test_a_cached_calls_own_scope_reaches_its_pool_without_any_block(python, option):
    source = f"""
        from concurrent.futures import ThreadPoolExecutor
        from cachedllm import cached_llm_call, entries
        from tests.context.parts import echo

        @cached_llm_call(scope="acme", {option})
        def outer():
            with ThreadPoolExecutor() as pool:
                return list(pool.map(echo, "ab"))

        outer()
        print(len(entries()) == len(entries(scope="acme")) >= 2)
    """
    assert python(source) == "True"


def test_a_pool_is_handed_no_other_context_variable():
    user = ContextVar("user", default="no one")
    with cache_context(scope="acme"), ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        user.set("alice")
        assert pool.submit(user.get).result() == "no one"


@pytest.mark.parametrize("source", ["block", "configure"])
def test_a_scope_function_is_asked_before_work_leaves_the_process(processes, source):
    user = ContextVar("user")
    configure(scope=user.get if source == "configure" else None)
    with cache_context(**{"scope": user.get} if source == "block" else {}):
        for tenant in ("acme", "globex"):
            user.set(tenant)
            assert processes.submit(seen).result() == ("miss", tenant)


def same_for_all(inputs):
    return "same"


def test_keys_samples_and_modes_reach_another_process(processes):
    def statuses(**options):
        with cache_context(**options):
            return [processes.submit(seen, prompt).result()[0] for prompt in "ab"]

    assert statuses(key="fixed") == statuses(key=same_for_all) == ["miss", "hit"]
    assert statuses(sample=1) == statuses(sample=2) == ["miss", "miss"]
    assert statuses(mode="off") == ["bypass", "bypass"]
    with pytest.raises(ConfigError, match="another process"):
        statuses(sample="auto")


def test_what_cannot_travel_runs_uncached_and_breaks_no_pool(processes, monkeypatch):
    def late(inputs):
        return "key"

    late.__module__, late.__qualname__ = "cachedllm", "late"  # a name that the worker lacks
    monkeypatch.setattr("cachedllm.late", late, raising=False)
    blocks = [{"key": lambda _: "key"}, {"key": partial(str)}, {"key": late}]
    for options in [*blocks, {"scope": lambda: 1 / 0}]:
        with cache_context(**options):
            work = processes.submit(seen_status)
        assert work.result() == "bypass"


def seen_status():
    with warnings.catch_warnings(action="ignore"):
        return seen()[0]


def test_work_from_a_lost_caller_is_lost_in_another_process(processes):
    other_request = cache_context(scope="acme")
    with other_request:
        work = Context().run(processes.submit, seen_status)
    assert work.result() == "bypass"


def test_carry_takes_its_block_anywhere_and_leaves_nothing_behind():
    with cache_context(scope="acme", bust=True):
        carried = carry(seen)
    with cache_context(scope="globex"):
        assert [carried(), Background(carried).result()] == [("bust", "acme")] * 2
        assert seen() == ("miss", "globex")


def test_carry_takes_every_kind_of_function():
    async def coroutine():
        return seen()

    def generator():
        yield seen()

    async def async_generator():
        yield seen()

    with cache_context(scope="acme", bust=True):
        coroutine, generator, async_generator = map(carry, (coroutine, generator, async_generator))

    async def main():
        return [await coroutine(), *generator(), *[each async for each in async_generator()]]

    assert inspect.iscoroutinefunction(coroutine)
    assert asyncio.run(main()) == [("bust", "acme")] * 3
    with pytest.raises(ConfigError, match="takes a function"):
        carry("work")


def report(queue):
    try:
        queue.put(seen())
    except ConfigError:
        queue.put("refused")


@pytest.mark.parametrize("method", METHODS)
def test_carry_reaches_a_process(method):
    context = multiprocessing.get_context(method)
    queue = context.Queue()
    for sample, outcome in [(0, ("miss", "acme")), ("auto", "refused")]:
        with cache_context(scope="acme", sample=sample):
            process = context.Process(target=carry(report), args=(queue,))
            process.start()
        assert queue.get(timeout=PATIENCE) == outcome
        process.join()


def test_a_thread_that_is_given_the_context_has_the_block():
    outcomes = []
    with cache_context(scope="acme", bust=True):
        outcomes.append(Background(copy_context().run, seen).result())
        if sys.version_info >= (3, 14):
            thread = threading.Thread(
                target=lambda: outcomes.append(seen()), context=copy_context()
            )
            thread.start()
            thread.join()
    assert set(outcomes) == {("bust", "acme")}
