"""What a plain function may return in place of an answer: a stream, an awaitable, a manager."""

import asyncio
import inspect
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from cachedllm import CacheWarning, cache_context, cached_llm_call, entries
from tests.streams.sdks import connect, hung_up, read
from tests.support.provider import Reply
from tests.support.warned import one_warning

pytestmark = pytest.mark.anyio
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def test_a_stream_is_used_in_the_same_ways_on_a_miss_and_a_hit(provider, openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    seen = []
    for _ in range(2):
        with create(**REQUEST, stream=True) as stream:
            assert isinstance(stream, openai.Stream)
            seen.append([next(stream), *stream])
            assert next(stream, None) is None
    assert seen[0] == seen[1]
    stream = create(**REQUEST, stream=True)
    stream.close()
    assert (list(stream), provider.count) == ([], 1)


@pytest.mark.parametrize("through", ["the method", "a plain function"])
async def test_an_async_stream_is_used_in_the_same_ways_on_a_miss_and_a_hit(provider, through):
    async with connect("chat", True, provider.url) as client:
        method = client.chat.completions.create
        create = cached_llm_call(method if through == "the method" else lambda **it: method(**it))
        seen = []
        for _ in range(2):
            async with await create(**REQUEST, stream=True) as stream:
                assert isinstance(stream, openai.AsyncStream)
                seen.append([await anext(stream)] + [chunk async for chunk in stream])
        assert seen[0] == seen[1]
        stream = await create(**REQUEST, stream=True)
        await stream.close()
        assert (await read(stream), provider.count) == ([], 1)


async def test_a_stream_that_is_never_read_hangs_up(provider, openai_client):
    provider.reply = Reply(gate=threading.Event())
    with cached_llm_call(openai_client.chat.completions.create)(**REQUEST, stream=True) as stream:
        assert stream.response.status_code == 200
    assert await hung_up(provider)
    assert len(entries()) == 0


async def test_another_task_may_close_a_stream_that_is_being_read(provider):
    provider.reply = Reply(gate=threading.Event())
    async with connect("chat", True, provider.url) as client:
        stream = await cached_llm_call(client.chat.completions.create)(**REQUEST, stream=True)
        await anext(stream), await anext(stream)
        reading = asyncio.create_task(read(stream))
        await asyncio.sleep(0)
        await stream.close()
        (outcome,) = await asyncio.gather(reading, return_exceptions=True)
    assert isinstance(outcome, list | openai.APIError) or "httpx" in type(outcome).__module__
    assert len(entries()) == 0


def test_two_threads_may_read_an_iterator_that_allows_it():
    class Tokens:
        def __init__(self):
            self._left, self._both = ["a", "b"], threading.Barrier(2)

        def __next__(self):
            self._both.wait(10)
            return self._left.pop()

    tokens = cached_llm_call(lambda: Tokens())()
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(next, [tokens, tokens])) == ["a", "b"]


def test_the_caller_may_add_to_its_messages_while_it_reads(provider, openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    for _ in range(2):
        messages = [{"role": "user", "content": "hi"}]
        for _chunk in create(model="m", messages=messages, stream=True):
            messages.append({"role": "assistant", "content": "..."})
    assert provider.count == 1


def test_cache_if_cannot_keep_a_cut_stream(provider, openai_client):
    provider.reply = Reply(cut="clean", text="")
    create = cached_llm_call(openai_client.chat.completions.create, cache_if=lambda chunks: True)
    assert list(create(**REQUEST, stream=True))
    assert len(entries()) == 0


@pytest.mark.parametrize("cut", ["clean", None])
def test_every_choice_has_to_end(provider, openai_client, cut):
    provider.reply = Reply(cut=cut)
    list(cached_llm_call(openai_client.chat.completions.create)(**REQUEST, stream=True, n=3))
    assert len(entries()) == (cut is None)


def test_an_uncached_call_gives_the_sdks_own_stream(openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    with cache_context(mode="off"), create(**REQUEST, stream=True) as stream:
        assert type(stream) is openai.Stream


def test_a_file_is_not_taken_for_a_stream():
    with pytest.warns(CacheWarning, match="StringIO"):
        assert cached_llm_call(lambda: io.StringIO("a"))().getvalue() == "a"


@pytest.mark.parametrize("wrap", [lambda it: it, asyncio.ensure_future], ids=["coroutine", "task"])
async def test_a_plain_function_that_returns_an_awaitable_does_so_on_a_hit(provider, wrap):
    async with connect("chat", True, provider.url) as client:

        def ask():
            return wrap(client.chat.completions.create(**REQUEST))

        provider.queue(Reply(status=500))
        with pytest.raises(openai.InternalServerError):
            await cached_llm_call(ask)()
        first = await cached_llm_call(ask)()
        again = cached_llm_call(ask)()
        assert inspect.isawaitable(again)
        assert (await again, provider.count) == (first, 2)


@pytest.mark.parametrize("name", ["anthropic", "chat", "responses"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_lazy_manager_passes_through_with_one_warning(provider, name, is_async):
    client = connect(name, is_async, provider.url)

    @cached_llm_call
    def ask():
        if name == "anthropic":
            return client.messages.stream(**REQUEST, max_tokens=9)
        if name == "chat":
            return client.chat.completions.stream(**REQUEST)
        return client.responses.stream(model="m", input="hi")

    with one_warning("yield from stream.text_stream"):
        managers = ask(), ask()
    for manager in managers:
        if is_async:
            async with manager as stream:
                assert await read(stream)
        else:
            with manager as stream:
                assert list(stream)
    assert provider.count == 2
