"""Identical calls in one process: who runs, who waits, and who must not wait."""

import asyncio
import contextvars
import sqlite3
import threading
from contextlib import closing

import openai
import pytest
from freezegun import freeze_time

from cachedllm import CacheWarning, cache_context, cached_llm_call
from cachedllm.stores import DiskStore, MemoryStore
from tests.context.parts import PATIENCE, Background, until
from tests.support.provider import Reply

MESSAGES = [{"role": "user", "content": "Hello"}]


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def soon(condition):
    while not condition():
        await asyncio.sleep(0.005)


def test_50_threads_make_one_request(provider, openai_client):
    provider.reply = Reply(delay=0.3)
    together = threading.Barrier(50)

    @cached_llm_call
    def ask():
        return openai_client.chat.completions.create(model="m", messages=MESSAGES)

    callers = [Background(lambda: (together.wait(), ask())[1]) for _ in range(50)]
    answers = [caller.result() for caller in callers]
    assert provider.count == 1
    assert answers == [answers[0]] * 50
    assert len({id(answer.choices) for answer in answers}) == 50
    assert (ask.cache_info().misses, ask.cache_info().hits) == (1, 49)


@pytest.mark.parametrize("kind", ["coroutine function", "returns an awaitable"])
def test_1000_tasks_make_one_request(provider, kind):
    provider.reply = Reply(delay=0.1)
    client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key="sk-test")

    def plain():
        return client.chat.completions.create(model="m", messages=MESSAGES)

    async def coroutine():
        return await client.chat.completions.create(model="m", messages=MESSAGES)

    ask = cached_llm_call(coroutine if kind == "coroutine function" else plain)

    async def main():
        async with client:
            return await asyncio.gather(*[ask() for _ in range(1000)])

    answers = run(main())
    assert provider.count == 1
    assert len({answer.id for answer in answers}) == 1
    assert len(set(map(id, answers))) == 1000


NO_ANSWER = [RuntimeError("down"), KeyboardInterrupt(), None, "Error: rate limit"]


@pytest.mark.parametrize("fate", NO_ANSWER, ids=repr)
def test_the_others_do_not_inherit_the_first_callers_fate(model, waiting, fate):
    ask = model.asker()
    first = Background(ask, "q")
    model.started(1)
    others = [Background(ask, "q") for _ in range(5)]
    waiting(5)
    model.finish(1, fate)
    model.finish(2, "answer")
    assert [other.result() for other in others] == ["answer"] * 5
    assert (first.exception(PATIENCE) or first.result()) is fate
    assert len(model.calls) == 2


def test_no_one_waits_through_more_than_two_calls(model, waiting):
    ask = model.asker()
    callers = [Background(ask, "q") for _ in range(8)]
    waiting(7)
    model.finish(1, None)
    waiting(7 + 6)
    model.finish(2, None)
    model.started(8)  # all of the rest at once
    for number in range(3, 9):
        model.finish(number, None)
    assert [caller.result() for caller in callers] == [None] * 8


@pytest.mark.parametrize("cancelled", ["first", "waiter"])
def test_a_cancelled_task_takes_no_other_with_it(cancelled):
    calls, gate = [], asyncio.Event()

    @cached_llm_call(ignore=("gate",))
    async def ask():
        calls.append(1)
        await gate.wait()
        return "answer"

    async def main():
        tasks = [asyncio.create_task(ask())]
        await soon(lambda: calls)
        tasks += [asyncio.create_task(ask()) for _ in range(10)]
        await asyncio.sleep(0.05)
        tasks.pop(0 if cancelled == "first" else 1).cancel()
        await asyncio.sleep(0.05)
        gate.set()
        return await asyncio.gather(*tasks)

    assert run(main()) == ["answer"] * 10
    assert len(calls) == (2 if cancelled == "first" else 1)


@pytest.mark.parametrize("during", ["lease", "entry"])
def test_a_task_cancelled_during_a_write_leaves_no_one_waiting(during):
    calls, writing, go_on = [], threading.Event(), threading.Event()

    class SlowStore(MemoryStore):
        def add(self, key, value, ttl):
            if key.startswith("lease") == (during == "lease"):
                writing.set()
                go_on.wait(PATIENCE)
            return super().add(key, value, ttl)

    @cached_llm_call(store=SlowStore())
    async def ask():
        calls.append(1)
        return "answer"

    async def main():
        first = asyncio.create_task(ask())
        await soon(writing.is_set)
        second = asyncio.create_task(ask())
        first.cancel()
        await asyncio.sleep(0.02)
        go_on.set()
        return await second

    assert run(main()) == "answer"
    assert len(calls) == 1


def test_a_call_cancelled_before_it_runs_gives_its_sample_number_back():
    @cached_llm_call
    async def ask():
        return "answer"

    async def main():
        with cache_context(sample="auto") as block:
            task = asyncio.create_task(ask())
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            await ask()
        return block.last.key

    assert run(main()) == ask.cache_key()


def test_a_waiter_whose_loop_has_closed_is_dropped_quietly(model, caplog):
    @cached_llm_call(ignore=("model",))
    async def ask():
        return await asyncio.to_thread(model, "q")

    first = Background(run, ask())
    model.started(1)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(ask(), 0.05))
    model.finish(1, "answer")
    assert first.result() == "answer"
    assert not caplog.records


@pytest.mark.parametrize("loop_is", ["stopped", "blocked on the waiter"])
def test_no_one_waits_for_ever_on_a_loop_that_does_not_run(short_leases, loop_is):
    calls = []

    @cached_llm_call(ignore=("seconds",))
    async def ask(seconds):
        calls.append(1)
        await asyncio.sleep(seconds)
        return "answer"

    async def from_a_thread():
        return Background(run, ask(0)).result()

    with asyncio.Runner() as runner:
        first = runner.get_loop().create_task(ask(3600))
        runner.run(soon(lambda: calls))
        assert (run(ask(0)) if loop_is == "stopped" else runner.run(from_a_thread())) == "answer"
        assert not first.done()


@pytest.mark.parametrize("way", ["directly", "in a thread", "in an empty context"])
def test_a_call_does_not_wait_for_itself(way):
    def again(way):
        if way == "in a thread":
            answers = []
            thread = threading.Thread(target=lambda: answers.append(ask(None)), daemon=True)
            thread.start()
            thread.join()
            return answers[0]
        return ask(None) if way == "directly" else contextvars.Context().run(ask, None)

    @cached_llm_call(ignore=("way",))
    def ask(way):
        return again(way) if way else "answer"

    assert Background(ask, way).result() == "answer"


def test_a_task_does_not_wait_for_the_call_that_started_it():
    @cached_llm_call(ignore=("retry",))
    async def ask(retry):
        return await asyncio.create_task(ask(False)) if retry else "answer"

    assert run(ask(True)) == "answer"


def test_calls_that_need_each_other_do_not_deadlock():
    together = threading.Barrier(3)

    @cached_llm_call(ignore=("deeper", "together"))
    def ask(number, deeper):
        if deeper:
            together.wait()
            ask((number + 1) % 3, False)
        return number

    callers = [Background(ask, number, True) for number in range(3)]
    assert [caller.result() for caller in callers] == [0, 1, 2]


@pytest.mark.parametrize(
    ("prompt", "block"),
    [("other", {}), ("q", {"scope": "globex"}), ("q", {"sample": 1}), ("q", {"bust": True})],
    ids=["key", "scope", "sample", "bust"],
)
def test_what_is_not_identical_does_not_wait(model, prompt, block):
    ask = model.asker(scope="acme")
    slow = Background(ask, "q")
    model.started(1)
    model.finish(2, "quick")
    assert Background(cache_context(**block)(ask), prompt).result() == "quick"
    model.finish(1, "slow")
    assert slow.result() == "slow"


@pytest.mark.parametrize("slow_one_busts", [False, True])
def test_a_slow_call_does_not_overwrite_a_later_bust(model, slow_one_busts):
    ask = model.asker()
    slow = Background(cache_context(bust=slow_one_busts)(ask), "q")
    model.started(1)
    model.finish(2, "new")
    with cache_context(bust=True):
        ask("q")
    model.finish(1, "old")
    assert (slow.result(), ask("q")) == ("old", "new")


@pytest.mark.parametrize("kind", ["generator", "sdk stream"])
def test_no_one_waits_for_a_stream_to_be_read(provider, openai_client, kind):
    def stream():
        return openai_client.chat.completions.create(model="m", messages=MESSAGES, stream=True)

    def generator():
        yield from stream()

    ask = cached_llm_call(generator if kind == "generator" else stream)
    with closing(ask()) as unfinished:
        next(unfinished)
        assert Background(lambda: list(ask())).result()
    assert provider.count == 2


@pytest.mark.parametrize("stores", ["one", "two on a directory"])
def test_waiting_ends_under_frozen_time(model, waiting, store_dir, stores):
    ask = model.asker()
    other = ask if stores == "one" else model.asker(store=DiskStore(store_dir))
    with freeze_time("2027-01-01"):
        first = Background(ask, "q")
        model.started(1)
        second = Background(other, "q")
        waiting(1)
        model.finish(1, "answer")
        assert (first.result(), second.result()) == ("answer", "answer")
    assert len(model.calls) == 1


def test_tasks_merge_under_frozen_time():
    calls = []

    @cached_llm_call
    async def ask():
        calls.append(1)
        await asyncio.sleep(0)
        return "answer"

    async def main():
        return await asyncio.gather(*[ask() for _ in range(20)])

    with freeze_time("2027-01-01"):
        assert Background(asyncio.run, main()).result() == ["answer"] * 20
    assert len(calls) == 1


def test_the_loop_runs_and_tasks_merge_while_the_database_is_locked(store_dir):
    calls = []

    @cached_llm_call
    async def ask(prompt):
        calls.append(prompt)
        return prompt

    async def main():
        asking, turns = asyncio.gather(*[ask("new") for _ in range(5)]), 0
        while not asking.done():
            turns += 1
            await asyncio.sleep(0.001)
        return asking.result(), turns

    run(ask("old"))
    with closing(sqlite3.connect(store_dir / "cache.db")) as database:
        database.execute("BEGIN IMMEDIATE")
        with pytest.warns(CacheWarning, match="locked"):
            answers, turns = run(main())
    assert (answers, calls) == (["new"] * 5, ["old", "new"])
    assert turns > 10


def test_a_lease_that_could_not_be_released_goes_when_the_store_is_back(model):
    class FlakyStore(MemoryStore):
        failures = 0

        def delete(self, key):
            if self.failures:
                self.failures -= 1
                raise OSError("down")
            return super().delete(key)

    store = FlakyStore()
    caller = Background(model.asker(store=store), "q")
    model.started(1)
    store.failures = 2
    model.finish(1, None)
    caller.result()
    until(lambda: not list(store.scan("")))
    assert store.failures == 0


def test_a_functions_own_stop_iteration_passes_through():
    with pytest.raises(StopIteration):
        cached_llm_call(lambda: next(iter(())))()
