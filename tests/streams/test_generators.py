"""A cached generator behaves as a generator."""

import asyncio
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import flask
import pytest
from fastapi import FastAPI, Header
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from cachedllm import CacheWarning, ReplayMissError, cache_context, cached_llm_call, entries
from cachedllm._serialization import codec
from tests.streams.sdks import Sdk, close, read, take
from tests.support.warned import one_warning

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["sync", "async"])
def streaming(request):
    """Makes a cached generator of either kind from a sync one, and a list of its runs."""

    def make(source, **options):
        calls = []

        def sync():
            calls.append(1)
            yield from source()

        async def not_sync():
            calls.append(1)
            for chunk in source():
                yield chunk

        function = sync if request.param == "sync" else not_sync
        return cached_llm_call(function, key="fixed", **options), calls

    return make


async def test_a_chunk_is_recorded_as_it_was_when_it_passed(streaming):
    def growing():
        so_far = []
        for word in "ab":
            so_far.append(word)
            yield so_far

    ask, calls = streaming(growing)
    (await read(ask()))[0].append("spoiled")
    (await read(ask()))[0].append("spoiled")
    assert (await read(ask()), len(calls)) == ([["a"], ["a", "b"]], 1)


async def test_nothing_runs_before_the_first_chunk_is_asked_for(streaming):
    ask, calls = streaming(lambda: "ab")
    stream = ask()
    assert inspect.isgenerator(stream) or inspect.isasyncgen(stream)
    await close(stream)
    assert (calls, len(entries())) == ([], 0)


async def test_a_generator_that_was_not_exhausted_may_have_had_more_to_say(streaming):
    ask, _ = streaming(lambda: "ab")
    stream = ask()
    assert [await take(stream), await take(stream)] == ["a", "b"]
    await close(stream)
    assert len(entries()) == 0


async def test_a_failure_midway_reaches_the_caller_and_is_not_stored(streaming):
    def failing():
        yield "a"
        raise OSError("lost")

    ask, _ = streaming(failing)
    stream = ask()
    assert await take(stream) == "a"
    with pytest.raises(OSError, match="lost"):
        await take(stream)
    assert (await take(stream), len(entries())) == (None, 0)


async def test_no_one_waits_for_a_stream_to_be_consumed(streaming):
    ask, calls = streaming(lambda: "ab")
    slow = ask()
    assert await take(slow) == "a"
    assert await read(ask()) == ["a", "b"]
    assert (await read(slow), len(calls)) == (["b"], 2)


@pytest.mark.parametrize(
    ("chunks", "kept"),
    [
        ([], False),
        (["", " \n"], False),
        (["Err", "or", ": rate limit"], False),
        (["\n", "[ERROR] down"], False),
        (["Hello", {"error": "down"}], False),
        (["Error", "s are human"], True),
        (["A type", " error", " is"], True),
        ([{"text": "Hello", "error": None}], True),
        ([b"\x01"], True),
        ([0], True),
    ],
)
async def test_what_is_worth_keeping(streaming, chunks, kept):
    ask, _ = streaming(lambda: chunks)
    assert await read(ask()) == chunks
    assert len(entries()) == kept


async def test_cache_if_is_given_the_list_of_chunks(streaming):
    for verdict in False, True:
        ask, _ = streaming(lambda: ["Error"], cache_if=lambda c, v=verdict: v and c == ["Error"])
        await read(ask())
        assert len(entries()) == verdict


@pytest.mark.parametrize(("chunk", "why"), [("x" * 400, "over"), (object(), "cannot be rebuilt")])
async def test_what_cannot_be_recorded_still_reaches_the_caller(streaming, monkeypatch, chunk, why):
    monkeypatch.setattr(codec, "SIZE_LIMIT", 1000)
    ask, calls = streaming(lambda: [chunk] * 9)
    with one_warning(why):
        assert await read(ask()) == await read(ask()) == [chunk] * 9
    assert len(calls) == 2


async def test_a_generator_keeps_the_scope_that_it_was_called_in(streaming):
    ask, calls = streaming(lambda: "ab")
    with cache_context(scope="alice"):
        stream = ask()
    with cache_context(scope="bob"):
        await read(stream)
    assert (len(entries(scope="alice")), len(entries(scope="bob"))) == (1, 0)
    with cache_context(scope="alice"):
        await read(ask())
    assert len(calls) == 1


async def test_calls_inside_have_its_scope_and_its_blocks_do_not_reach_the_consumer(streaming):
    @cached_llm_call
    def word(text):
        return text

    def source():
        yield word("inside")
        with cache_context(mode="off"):
            yield "b"

    ask, _ = streaming(source)
    with cache_context(scope="alice"):
        stream = ask()
    with cache_context(scope="bob"):
        while chunk := await take(stream):
            word(chunk)
    assert (len(entries(scope="alice")), len(entries(scope="bob"))) == (2, 2)


async def test_the_time_that_a_stream_took_leaves_out_its_readers_pauses(streaming):
    def slow():
        time.sleep(0.02)
        yield "a"
        time.sleep(0.02)

    ask, _ = streaming(slow)
    began, stream = time.perf_counter(), ask()
    await take(stream)
    time.sleep(0.1)
    await read(stream)
    in_all = time.perf_counter() - began
    [entry] = entries()
    assert 0.04 <= entry.seconds <= in_all - 0.1


def test_each_chunk_may_be_taken_in_another_thread():
    @cached_llm_call
    def ask():
        yield from "ab"

    with cache_context(scope="alice"):
        stream = ask()
    for expected in "a", "b", None:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(next, stream, None).result() == expected
    assert len(entries(scope="alice")) == 1


def test_a_return_value_is_replayed():
    @cached_llm_call
    def ask():
        yield "a"
        return {"tokens": 3}

    def outer():
        yield (yield from ask())

    assert list(outer()) == list(outer()) == ["a", {"tokens": 3}]
    assert ask.cache_info().hits == 1


@pytest.fixture
def echo():
    @cached_llm_call
    def echo():
        try:
            heard = yield "ready"
        except KeyError:
            heard = "a throw"
        yield f"heard {heard}"

    return echo


DRIVES = [(lambda it: it.send("x"), "heard x"), (lambda it: it.throw(KeyError), "heard a throw")]


@pytest.mark.parametrize(("drive", "expected"), DRIVES)
def test_a_generator_that_is_driven_is_not_stored(echo, drive, expected):
    stream = echo()
    assert [next(stream), drive(stream), *stream] == ["ready", expected]
    assert len(entries()) == 0


@pytest.mark.parametrize(("drive", "expected"), DRIVES)
def test_a_replay_that_is_driven_gives_way_to_the_real_generator(echo, drive, expected):
    list(echo())
    stream = echo()
    with pytest.warns(CacheWarning, match="run again"):
        assert [next(stream), drive(stream), *stream] == ["ready", expected]
    assert list(echo()) == ["ready", "heard None"]
    with cache_context(mode="replay"):
        stream = echo()
    next(stream)
    with pytest.raises(ReplayMissError):
        drive(stream)


async def test_asend_and_athrow_reach_an_async_generator():
    @cached_llm_call
    async def echo():
        heard = yield "ready"
        yield f"heard {heard}"

    async def drive():
        stream = echo()
        assert [await anext(stream), await stream.asend("x")] == ["ready", "heard x"]
        with pytest.raises(KeyError):
            await stream.athrow(KeyError())

    await drive()
    assert await read(echo()) == ["ready", "heard None"]
    with pytest.warns(CacheWarning, match="run again"):
        await drive()


def test_a_primed_generator_is_returned_as_it_is(echo):
    @cached_llm_call
    def primed():
        stream = echo.__wrapped__()
        next(stream)
        return stream

    with pytest.warns(CacheWarning, match="generator"):
        assert primed().send("x") == "heard x"


def test_the_loop_closes_an_unfinished_async_generator_once_and_in_its_scope(caplog):
    @cached_llm_call
    def goodbye(number):
        return number

    @cached_llm_call
    async def ask(number):
        try:
            yield "a"
        finally:
            await asyncio.sleep(0)
            goodbye(number)

    async def leave_unfinished(streams):
        for stream in streams:
            await anext(stream)

    with cache_context(scope="alice"):
        streams = [ask(number) for number in range(12)]
    asyncio.run(leave_unfinished(streams))
    assert (caplog.messages, len(entries(scope="alice"))) == ([], 12)


def test_closing_runs_the_generators_own_cleanup():
    closed = threading.Event()

    @cached_llm_call(ignore=("closed",))
    def ask():
        try:
            yield from "ab"
        finally:
            closed.set()

    stream = ask()
    next(stream)
    stream.close()
    assert closed.is_set()


@pytest.mark.parametrize("is_async", [False, True])
def test_fastapi_serves_each_tenant_its_own_stream(provider, is_async):
    ask, app = Sdk("chat", is_async, provider.url).cached("text"), FastAPI()

    @app.get("/")
    async def chat(tenant: str = Header()):
        with cache_context(scope=tenant):
            await asyncio.sleep(0)
            return StreamingResponse(ask("hi"))

    with TestClient(app) as web:
        answers = [web.get("/", headers={"tenant": name}).text for name in ("a", "b", "a", "b")]
    assert answers == ["Answer 1 to: hi", "Answer 2 to: hi"] * 2


@pytest.mark.parametrize("framework", ["flask", "flask with a status", "fastapi"])
def test_a_views_block_reaches_the_body_that_it_streams(provider, framework):
    ask, tenant = Sdk("chat", False, provider.url).cached("text"), ["a"]

    def body():
        yield from ask("hi")

    in_scope = cache_context(scope=lambda: tenant[0])

    async def route():
        return StreamingResponse(body())

    def view():
        if framework == "flask":
            return flask.Response(flask.stream_with_context(body()))
        return body(), 200

    if framework != "fastapi":
        app = flask.Flask(__name__)
        app.get("/")(in_scope(view))
        web = app.test_client()
    else:
        app = FastAPI()
        app.get("/")(in_scope(route))
        web = TestClient(app)
    answers = []
    for tenant[0] in "abab":
        answers.append(web.get("/").text)
    assert answers == ["Answer 1 to: hi", "Answer 2 to: hi"] * 2
