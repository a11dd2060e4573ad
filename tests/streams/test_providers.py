"""Streams from each real SDK, sync and async."""

import asyncio
import gc
import itertools
import threading

import pytest

from tests.conftest import ROOT
from tests.streams.sdks import NAMES, Sdk, close, hung_up, read, resolved, take
from tests.support.provider import Reply

pytestmark = pytest.mark.anyio
every_shape = pytest.mark.parametrize("shape", ["returns", "passes", "text"])


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


async def up_to_first_text(sdk, stream):
    chunks = [await take(stream)]
    while not (isinstance(chunks[-1], str) or sdk.text(chunks[-1])):
        chunks.append(await take(stream))
    return chunks


@every_shape
async def test_a_miss_is_passed_on_as_it_arrives_and_a_hit_equals_it(sdk, provider, shape):
    ask, gate = sdk.cached(shape), threading.Event()
    provider.reply = Reply(gate=gate)
    stream = await resolved(ask("hi"))
    chunks = await up_to_first_text(sdk, stream)
    assert provider.open_streams == 1
    gate.set()
    chunks += await read(stream)
    again = await read(ask("hi"))
    assert again == chunks
    assert list(map(type, again)) == list(map(type, chunks))
    assert provider.count == 1


async def describe_every_stream(url):
    lines = []
    for name, is_async in itertools.product(NAMES, (False, True)):
        for chunk in await read(Sdk(name, is_async, url).cached("returns")(name)):
            fields = sorted(chunk.model_fields_set)
            lines.append(f"{type(chunk)} {chunk.model_dump_json()} {fields}")
    return "\n".join(lines)


async def test_a_new_process_replays_equal_chunks(provider, python):
    script = """
        import asyncio, sys
        from tests.streams.test_providers import describe_every_stream

        print(asyncio.run(describe_every_stream(sys.argv[1])))
    """
    first = await describe_every_stream(provider.url)
    assert python(script, provider.url, env={"PYTHONPATH": str(ROOT)}) == first
    assert provider.count == 2 * len(NAMES)


async def test_tool_calls_thinking_and_usage_survive(sdk, provider):
    provider.reply = Reply(tool=("lookup", {"city": "Oslo"}), thinking="Let me see")
    ask = sdk.cached("returns")
    first, again = await read(ask("hi")), await read(ask("hi"))
    assert (again, provider.count) == (first, 1)
    dumped = "".join(chunk.model_dump_json() for chunk in again)
    assert "lookup" in dumped
    assert "Let me see" in dumped or sdk.name == "langchain"  # which drops it
    assert ask.cache_info().tokens_saved == 8 + 5


async def test_a_changed_tool_result_reruns_only_the_later_steps(sdk, provider):
    ask = sdk.cached("returns")

    async def loop(*results):
        messages = [{"role": "user", "content": "Plan a trip"}]
        for result in (*results, None):
            provider.reply = Reply(tool=("lookup", {"step": len(messages)}) if result else None)
            chunks = await read(ask(messages))
            messages.append({"role": "user", "content": f"{result} for {chunks[-2:]}"})
        return provider.count

    assert await loop("sunny", "cheap") == 3
    assert await loop("sunny", "cheap") == 3
    assert await loop("sunny", "costly") == 4
    assert await loop("rainy", "costly") == 6


@every_shape
@pytest.mark.usefixtures("no_collector")
async def test_an_abandoned_stream_hangs_up_and_is_not_stored(sdk, provider, shape):
    ask = sdk.cached(shape)
    for closes in True, False:
        provider.queue(Reply(gate=threading.Event()))
        stream = await resolved(ask("hi"))
        await up_to_first_text(sdk, stream)
        if closes:
            await close(stream)
        else:
            del stream
        assert await hung_up(provider)
    await read(ask("hi"))
    assert provider.count == 3


@every_shape
@pytest.mark.parametrize("sdk", [f"{name}-async" for name in NAMES], indirect=True)
@pytest.mark.usefixtures("no_collector")
async def test_a_cancelled_stream_hangs_up_and_is_not_stored(sdk, provider, shape):
    ask, began = sdk.cached(shape), asyncio.Event()
    provider.queue(Reply(gate=threading.Event()))

    async def consume():
        stream = await resolved(ask("hi"))
        await up_to_first_text(sdk, stream)
        began.set()
        await read(stream)

    task = asyncio.create_task(consume())
    await began.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await hung_up(provider)
    await read(ask("hi"))
    assert provider.count == 2


@pytest.mark.parametrize("shape", ["returns", "passes"])
async def test_stopping_at_the_last_event_is_reading_to_the_end(sdk, provider, shape):
    ask = sdk.cached(shape)
    length = len(await read(sdk.open("hi")))
    stream = await resolved(ask("hi"))
    chunks = [await take(stream) for _ in range(length)]
    assert await read(ask("hi"), sdk.text) == list(map(sdk.text, chunks))
    assert provider.count == 2
