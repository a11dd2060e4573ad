"""Where a block did not arrive, a call runs uncached."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest

from cachedllm import CacheWarning, Scope, ScopeError, cache_context, cached_llm_call, entries
from tests.context.parts import PATIENCE, Background, seen
from tests.support.warned import any_warnings, one_warning
from tests.test_decorator import counting

LOST = r"lost its context.*carry.*scope=None"


def counts(ask):
    info = ask.cache_info()
    return {
        name: count for name in ("hits", "misses", "bypassed") if (count := getattr(info, name))
    }


def lost():
    return pytest.warns(CacheWarning, match=LOST)


def elsewhere(function):
    """Call it as a worker would that was started before the block."""
    return Context().run(function)


def test_an_unscoped_call_is_lost_while_a_scoped_block_is_open_elsewhere():
    ask = counting()
    ask()
    with cache_context(scope="acme"), one_warning(LOST):
        assert [elsewhere(ask), elsewhere(ask)] == ["answer 2", "answer 3"]
    ask()
    assert counts(ask) == {"misses": 1, "bypassed": 2, "hits": 1}


@pytest.mark.parametrize(
    ("options", "block"),
    [
        ({"scope": None}, {"scope": "acme"}),
        ({"scope": "globex"}, {"scope": "acme"}),
        ({}, {"scope": None}),
        ({}, {"bust": True}),
    ],
)
def test_a_block_elsewhere_leaves_other_calls_alone(options, block):
    ask = counting(**options)
    with cache_context(**block):
        elsewhere(ask), elsewhere(ask)
    assert counts(ask) == {"misses": 1, "hits": 1}


def test_a_lost_thread_does_not_clear_every_scope():
    ask = counting()
    cache_context(scope="globex")(ask)()
    with cache_context(scope="acme"), pytest.raises(ScopeError, match="carry"):
        Background(ask.cache_clear).result()
    assert len(entries()) == 1


def test_the_calls_inside_a_lost_call_are_lost_even_once_the_block_has_closed(model):
    inner, go = counting(), threading.Event()

    @cached_llm_call(ignore=("model",))
    def outer():
        return inner() + model("q") + inner()

    worker = Background(lambda: go.wait(PATIENCE) and outer())
    with lost():
        with cache_context(scope="acme"):
            go.set()
            model.started(1)
        model.finish(1, "")
        worker.result()
    assert counts(inner) == {"bypassed": 2}
    assert len(entries()) == 0


@pytest.mark.parametrize("way", ["directly", "to_thread", "executor", "Thread"])
def test_a_task_that_outlives_its_scoped_block_is_lost(way):
    ask = counting()

    async def worker():
        if way == "directly":
            ask()
        elif way == "to_thread":
            await asyncio.to_thread(ask)
        elif way == "executor":
            await asyncio.get_running_loop().run_in_executor(None, ask)
        else:
            Background(ask).result()

    async def main():
        with cache_context(scope="acme"):
            task = asyncio.create_task(worker())
        await task

    with lost():
        asyncio.run(main())
    assert counts(ask) == {"bypassed": 1}


def test_a_task_that_outlives_a_scoped_call_is_lost_although_a_wider_block_is_open():
    ask, tasks = counting(), []

    async def worker(gate):
        await gate.wait()
        ask()

    @cached_llm_call(scope=Scope("acme", "alice"), ignore=("gate", "tasks"))
    async def request(gate):
        tasks.append(asyncio.create_task(worker(gate)))

    async def main():
        with cache_context(scope="acme"):
            await request(gate := asyncio.Event())
            gate.set()
            await tasks[0]

    with lost():
        asyncio.run(main())
    assert counts(ask) == {"bypassed": 1}


def test_a_worker_that_has_outlived_a_block_starts_afresh_in_one_of_its_own():
    ask = counting()

    @cache_context(sample=1)
    def steps():
        with cache_context(scope="globex"):
            yield ask()
            yield ask()

    async def worker():
        return list(steps())

    async def main():
        with cache_context(scope="acme", bust=True):
            task = asyncio.create_task(worker())
        await task

    asyncio.run(main())
    assert counts(ask) == {"misses": 1, "hits": 1}
    assert len(entries(scope="globex")) == len(entries()) == 1


@pytest.mark.parametrize(
    ("block", "work"),
    [
        ({"bust": True}, lambda ask: ask),
        ({"mode": "off"}, lambda ask: ask),
        ({"bust": True}, lambda ask: lambda: Background(ask).result()),
        ({"bust": True}, cache_context(scope="acme")),
        ({"bust": True}, cache_context(scope=None)),
    ],
    ids=["bust", "off", "its own thread", "its own scope", "shared"],
)
def test_a_thread_started_in_a_block_is_lost_while_that_is_open(block, work):
    ask, called, closed = counting(), threading.Event(), threading.Event()

    def worker():
        work(ask)()
        called.set()
        closed.wait(PATIENCE)
        work(ask)()

    with lost(), cache_context(**block):
        thread = Background(worker)
        called.wait(PATIENCE)
    closed.set()
    thread.result()
    assert counts(ask) == {"bypassed": 1, "misses": 1}


def in_a_timer(work):
    timer = threading.Timer(0, work)
    timer.start()
    return timer.join


def in_a_pools_initializer(work):
    pool = ThreadPoolExecutor(1, initializer=work)
    pool.submit(int)
    return pool.shutdown


STARTERS = {
    "thread": lambda work: Background(work).result,
    "timer": in_a_timer,
    "a thread's thread": lambda work: Background(lambda: Background(work).result()).result,
    "initializer": in_a_pools_initializer,
}


@pytest.mark.parametrize("opened_by", ["with", "decorator", "cached call"])
@pytest.mark.parametrize("starter", STARTERS)
def test_what_starts_in_a_scope_is_lost_until_it_names_one(starter, opened_by):
    closed, outcomes, joins = threading.Event(), [], []

    def work():
        closed.wait(PATIENCE)
        outcomes.extend([seen(), cache_context(scope="globex")(seen)(), seen()])

    def request():
        joins.append(STARTERS[starter](work))

    with any_warnings():
        if opened_by == "with":
            with cache_context(scope="acme"):
                request()
        elif opened_by == "decorator":
            cache_context(scope="acme")(request)()
        else:
            cached_llm_call(request, scope="acme", key="request")()
        closed.set()
        joins[0]()
    assert outcomes == [("bypass", None), ("miss", "globex"), ("bypass", None)]


def test_a_lost_worker_keeps_the_overrides_of_its_own_blocks():
    def work():
        with cache_context(bust=True), cache_context(scope="globex"):
            return seen()

    async def task():
        return work()

    async def main():
        with cache_context(scope="acme"):
            thread, outlives = Background(work), asyncio.create_task(task())
        return thread.result(), await outlives

    assert asyncio.run(main()) == (("bust", "globex"),) * 2


@pytest.mark.parametrize("scope", [None, "globex"])
def test_a_thread_that_missed_only_a_scope_can_name_its_own(scope):
    ask = counting()
    with cache_context(scope="acme"):
        Background(cache_context(scope=scope)(ask)).result()
    assert counts(ask) == {"misses": 1}
    assert len(entries(scope="acme")) == 0


def test_a_lost_call_that_requires_a_scope_is_refused():
    with cache_context(scope="acme"), pytest.raises(ScopeError, match="carry"):
        Background(counting(require_scope=True)).result()


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_process_is_lost_only_if_it_was_started_in_a_block(python, method):
    source = """
        import multiprocessing, sys
        from cachedllm import cache_context
        from tests.context.parts import Background, seen

        def work(prompt):
            own = cache_context(scope="globex")(seen)
            print(seen(prompt)[0], Background(seen, prompt).result()[0], own(prompt)[0])

        def start(prompt):
            process = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=[prompt])
            process.start()
            process.join()

        if __name__ == "__main__":
            with cache_context(scope="acme"):
                start("a")
            with cache_context(bust=True):
                start("b")
            start("c")
    """
    lines = python(source, method, warns=True).splitlines()
    assert lines == ["bypass bypass miss", "bypass bypass bypass", "miss hit miss"]
