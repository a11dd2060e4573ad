"""What only some HTTP stacks offer, such as middlewares and uploads, works through the hook."""

import asyncio
import contextlib
import gc
import gzip
import json
import threading
import urllib.request

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests
import urllib3

from tests.requests.origin import PATH, PATIENCE, Serve
from tests.requests.stacks import JSON, STACKS, Aiohttp, AsyncHttpx, Httpx, Urllib, chat
from tests.requests.support import FRAMINGS, assert_paid_once, by_request, text_of
from tests.support.provider import Reply


def read_into(response):
    buffer, body = bytearray(7), b""
    while count := response.readinto(buffer):
        body += buffer[:count]
    return body


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_file_like_response_may_be_read_in_any_way(origin, framing):
    ways = {
        "whole": lambda response: response.read(),
        "bytes": lambda response: b"".join(iter(lambda: response.read(1), b"")),
        "read1": lambda response: b"".join(iter(lambda: response.read1(50), b"")),
        "lines": lambda response: b"".join(response.readlines()),
        "into": read_into,
    }
    openers = {
        "urllib": lambda body: opener.open(urllib.request.Request(origin.url, body, JSON)),
        "raw": lambda body: session.post(origin.url, body, headers=JSON, stream=True).raw,
    }

    @by_request
    def ask(how):
        stack, way = how.split()
        return text_of(ways[way](openers[stack](chat(how))))  # and it is never closed

    origin.serve = Serve(framing=framing)
    with Urllib() as stack, requests.Session() as session:
        opener, session.trust_env = stack.client, False
        for how in (f"{stack} {way}" for stack in openers for way in ways):
            assert_paid_once(ask, how, origin)


def test_an_aiohttp_response_may_be_read_in_any_way(origin):
    async def join(pieces):
        return b"".join([piece async for piece in pieces])

    async def in_parts(content):
        return await content.readexactly(5) + await content.readuntil(b",") + await content.read()

    ways = {
        "any": lambda content: join(content.iter_any()),
        "chunked": lambda content: join(content.iter_chunked(7)),
        "chunks": lambda content: join(data async for data, _ in content.iter_chunks()),
        "parts": in_parts,
    }

    @by_request
    async def ask(way):
        async with stack.client.post(origin.url, data=chat(way), headers=JSON) as response:
            return text_of(await ways[way](response.content))

    origin.serve = Serve(framing="chunked")
    with Aiohttp() as stack:
        for way in ways:
            assert_paid_once(lambda way: stack.run(ask(way)), way, origin)


def test_aiohttp_keeps_its_own_middlewares_which_see_hits_too(origin):
    statuses = []

    async def note(request, handler):
        response = await handler(request)
        statuses.append(response.status)
        return response

    @by_request
    async def ask(prompt):
        async with aiohttp.ClientSession(middlewares=[note], raise_for_status=True) as session:
            response = await session.post(origin.url, json=json.loads(chat(prompt)))
            return (await response.json())["choices"][0]["message"]["content"]

    assert_paid_once(lambda prompt: asyncio.run(ask(prompt)), "q", origin)
    assert statuses == [200, 200]


def test_a_reader_that_decompresses_for_itself_is_given_what_the_headers_say(origin):
    def unpack(headers, body):
        return text_of(gzip.decompress(body) if "Content-Encoding" in headers else body)

    @by_request
    def with_urllib(prompt):
        with Urllib() as stack, stack.send(origin.url, chat(prompt)) as response:
            return unpack(response.headers, response.read())

    @by_request
    async def with_aiohttp(prompt):
        async with aiohttp.ClientSession(auto_decompress=False, headers=JSON) as session:
            response = await session.post(origin.url, data=chat(prompt))
            return unpack(response.headers, await response.read())

    origin.serve = Serve(encoding="gzip")
    assert_paid_once(with_urllib, "q", origin)
    assert_paid_once(lambda prompt: asyncio.run(with_aiohttp(prompt)), "r", origin)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_an_httpx_response_knows_its_request_and_its_time(library, origin):
    @by_request
    def ask(prompt):
        response = library.post(origin.url, content=chat(prompt), trust_env=False)
        assert (response.request.content, response.reason_phrase) == (chat(prompt), "OK")
        assert response.elapsed.total_seconds() > 0
        return text_of(response.raise_for_status().text)

    assert_paid_once(ask, "q", origin)


@pytest.mark.parametrize("stack_class", [each for each in STACKS if issubclass(each, Httpx)])
def test_httpx_reads_the_usage_for_a_reader_that_left_at_the_finish_reason(stack, provider):
    @by_request
    def ask(prompt):
        body = chat(prompt, stream=True, stream_options={"include_usage": True})
        stack.stream(provider.url + PATH, body, lambda line: b'"stop"' in line)
        return "Read"

    assert [ask("q"), ask("q"), provider.count] == ["Read", "Read", 1]
    assert ask.cache_info().tokens_saved > 0


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_slow_usage_is_read_while_the_loop_finalizes_the_readers_iterators(library, caplog):
    sent = []
    choice = {"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}
    events = {"choices": [choice]}, {"choices": [], "usage": {"prompt_tokens": 1}}

    class SlowEvents(library.AsyncByteStream):
        async def __aiter__(self):
            for event in events:
                await asyncio.sleep(0.01)
                yield f"data: {json.dumps(event)}\n\n".encode()

    def answer(request):
        sent.append(request)
        headers = {"content-type": "text/event-stream"}
        return library.Response(200, headers=headers, stream=SlowEvents())

    @by_request
    async def ask():
        body = chat("q", stream=True, stream_options={"include_usage": True})
        client = library.AsyncClient(transport=library.MockTransport(answer))
        async with client, client.stream("POST", f"http://localhost{PATH}", content=body) as reply:
            async for line in reply.aiter_lines():
                return line

    assert asyncio.run(ask()) == asyncio.run(ask())
    assert (len(sent), caplog.text) == (1, "")


def test_urllib3_retries_as_it_would_have_and_its_last_reply_is_kept(origin):
    retries = urllib3.Retry(total=2, status_forcelist=[503], allowed_methods=None)

    @by_request
    def ask(prompt):
        return text_of(pool.urlopen("POST", PATH, chat(prompt).decode(), JSON, retries).data)

    origin.queue.append(Serve(status=503))
    with urllib3.connection_from_url(origin.url) as pool:
        assert [ask("q"), ask("q")] == ["Answer 2."] * 2
    assert origin.count == 2


def test_a_dropped_response_hangs_up_with_no_help_from_the_collector(origin):
    @by_request
    def ask(prompt):
        assert stack.send(origin.url, chat(prompt, stream=True)).status == 200
        return origin.hung_up.wait(PATIENCE)

    origin.serve = Serve(framing="chunked", gate=threading.Event())
    with Urllib() as stack, contextlib.ExitStack() as undo:
        undo.callback(gc.enable)
        gc.disable()
        assert ask("q")


def test_an_abandoned_generator_hangs_up_on_a_reply_that_is_still_referred_to(origin):
    body, kept = chat("q", stream=True), []

    @by_request
    def lines(send):
        kept.append(pieces := send())
        while True:
            yield next(pieces)

    @by_request
    async def async_lines(send):
        kept.append(pieces := await send())
        while True:
            yield await anext(pieces)

    async def with_httpx():
        request = async_httpx.client.build_request("POST", origin.url, content=body)
        return (await async_httpx.client.send(request, stream=True)).aiter_lines()

    async def with_aiohttp():
        kept.append(response := await aio.client.post(origin.url, data=body, headers=JSON))
        return aiter(response.content)

    async def leave(stream):
        await anext(stream)
        await stream.aclose()
        assert await asyncio.to_thread(origin.hung_up.wait, PATIENCE)
        origin.hung_up.clear()

    origin.serve = Serve(framing="chunked", gate=threading.Event())
    with Httpx() as sync_httpx, Urllib() as stdlib, AsyncHttpx() as async_httpx, Aiohttp() as aio:
        request = sync_httpx.client.build_request("POST", origin.url, content=body)
        for send in (
            lambda: sync_httpx.client.send(request, stream=True).iter_lines(),
            lambda: requests.post(origin.url, body, stream=True).iter_lines(),
            lambda: stdlib.send(origin.url, body),
        ):
            with contextlib.closing(lines(send)) as stream:
                next(stream)
            assert origin.hung_up.wait(PATIENCE)
            origin.hung_up.clear()
        async_httpx.run(leave(async_lines(with_httpx)))
        aio.run(leave(async_lines(with_aiohttp)))


def upload_with_openai(url, file):
    with openai.OpenAI(base_url=url, api_key="sk-test") as client:
        return client.audio.transcriptions.create(model="m", file=file).text


def upload_with_httpx(url, file):
    form = {"data": {"model": "m"}, "files": {"file": file}}
    return httpx.post(f"{url}/audio/transcriptions", **form, trust_env=False).json()["text"]


def upload_with_requests(url, file):
    form = {"data": {"model": "m"}, "files": {"file": file}}
    return requests.post(f"{url}/audio/transcriptions", **form).json()["text"]


def upload_with_aiohttp(url, file):
    async def upload():
        form = {"model": "m", "file": file}
        async with aiohttp.request("POST", f"{url}/audio/transcriptions", data=form) as response:
            return (await response.json())["text"]

    return asyncio.run(upload())


@pytest.mark.parametrize(
    "upload", [upload_with_openai, upload_with_httpx, upload_with_requests, upload_with_aiohttp]
)
def test_an_upload_counts_by_its_content(upload, origin, tmp_path):
    @by_request
    def transcribe(path):
        with open(path, "rb") as file:
            return upload(f"{origin.root}/v1", file)

    for sound in b"hello" * 30_000, b"adieu" * 30_000:
        (tmp_path / "speech.wav").write_bytes(sound)
        assert_paid_once(transcribe, str(tmp_path / "speech.wav"), origin)
        assert sound in origin.received[-1].body


def httpx_pieces(url, body):
    with httpx.stream("POST", url, content=body, trust_env=False) as response:
        return [text.encode() for text in response.iter_text()]


def async_httpx2_pieces(url, body):
    async def read():
        client = httpx2.AsyncClient(trust_env=False)
        async with client, client.stream("POST", url, content=body) as response:
            return [piece async for piece in response.aiter_bytes()]

    return asyncio.run(read())


def requests_pieces(url, body):
    return list(requests.post(url, body, stream=True).iter_content(None))


def urllib3_pieces(url, body):
    with urllib3.PoolManager() as pool:
        return list(pool.request("POST", url, body=body, preload_content=False).read_chunked())


def urllib_pieces(url, body):
    with urllib.request.urlopen(url, body) as response:
        return list(iter(response.read1, b""))


def aiohttp_pieces(url, body):
    async def read():
        async with aiohttp.request("POST", url, data=body) as response:
            return [piece async for piece, _ in response.content.iter_chunks() if piece]

    return asyncio.run(read())


PIECE_READERS = [
    *(httpx_pieces, async_httpx2_pieces, requests_pieces),
    *(urllib3_pieces, urllib_pieces, aiohttp_pieces),
]


@pytest.mark.parametrize("path", [PATH, "/api/chat"])
@pytest.mark.parametrize("read", PIECE_READERS)
def test_a_stream_is_replayed_an_event_at_a_time(read, path, provider):
    @by_request
    def ask():
        return read(provider.url + path, chat("q", stream=True))

    ask()
    assert len(provider.last.pieces) > 2
    assert (ask(), provider.count) == (provider.last.pieces, 1)


def test_an_aiohttp_middleware_that_retries_sends_all_of_its_texts(provider):
    async def retry(request, handler):
        response = await handler(request)
        return await handler(request) if response.status == 429 else response

    async def embed(texts):
        async with aiohttp.ClientSession(middlewares=[retry]) as session:
            body = {"model": "m", "input": texts}
            response = await session.post(f"{provider.url}/v1/embeddings", json=body)
            return [row["embedding"] for row in (await response.json())["data"]]

    provider.reply = Reply("steady")
    asyncio.run(by_request(embed)(["a"]))
    provider.queue(Reply(status=429))
    assert asyncio.run(by_request(embed)(["a", "b"])) == asyncio.run(embed(["a", "b"]))


def test_a_replayed_stream_is_closed_at_its_end(provider):
    @by_request
    def ask():
        response = requests.post(provider.url + PATH, chat("q", stream=True), stream=True)
        return list(response.iter_lines()), response.raw.read(), response.raw.closed

    assert ask() == ask()
    assert provider.count == 1


def test_a_stream_that_is_left_open_at_its_stop_reason_is_stored(provider):
    """As LiteLLM leaves one of Anthropic's."""
    unclosed = []

    @by_request
    def ask():
        body = chat("q", stream=True, max_tokens=9)
        response = requests.post(provider.url + "/v1/messages", body, stream=True)
        unclosed.append((response, lines := response.iter_lines(chunk_size=None)))
        return next(line for line in lines if b'"end_turn"' in line)

    assert ask() == ask()
    assert provider.count == 1
    for response, _ in unclosed:
        response.close()
