"""The hooks beside other libraries that patch the same HTTP stacks.

A patch lasts as long as its process, so each order of patching runs in a new one.
"""

import asyncio
import contextlib
import json
from pathlib import Path

import httpx
import httpx2
import pytest

from cachedllm import cached_llm_call
from tests.requests.origin import Origin, plain
from tests.requests.stacks import STACKS, AsyncHttpx, Httpx, chat


@pytest.fixture
def in_a_new_process(python):
    def run(function, *arguments):
        python(f"""
            import sys
            sys.path.insert(0, {str(Path(__file__).parents[2])!r})
            from {__name__} import {function.__name__}
            {function.__name__}(*{arguments!r})
        """)

    return run


def ask_twice(stack, url, prompt):
    """Gives the answer, which the repeat must have had from the cache."""

    @cached_llm_call(level="request")
    def ask(prompt):
        return stack.ask(url, prompt)

    prompt += type(stack).__name__
    first, second = ask(prompt), ask(prompt)
    assert first == second, (prompt, first, second)
    assert ask.cache_info().hits == 1, prompt
    return first


def assert_each_pays_once(stacks, origin, prompt):
    for stack in stacks:
        number = origin.count + 1
        assert ask_twice(stack, origin.url, prompt) == f"Answer {number}.", (stack, prompt)
        assert origin.count == number, (stack, prompt)


@contextlib.contextmanager
def clients(classes=STACKS):
    with contextlib.ExitStack() as opened:
        yield [opened.enter_context(each()) for each in classes]


def with_opentelemetry(origin):
    from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
    from opentelemetry.sdk.trace import TracerProvider

    instrumentors = AioHttpClientInstrumentor(), HTTPXClientInstrumentor(), URLLib3Instrumentor()
    for each in instrumentors:
        each.instrument(tracer_provider=TracerProvider())
    with clients() as stacks:
        assert_each_pays_once(stacks, origin, "traced")
    traced = [each for each in origin.received if "traceparent" in each.headers]
    assert len(traced) >= 5, traced  # it does not trace httpx2 or urllib here
    for each in instrumentors:
        each.uninstrument()
    count = origin.count
    with clients() as stacks:
        assert_each_pays_once(stacks, origin, "no longer traced")
    assert not any("traceparent" in each.headers for each in origin.received[count:])


def with_sentry(origin):
    import sentry_sdk
    from sentry_sdk.integrations.aiohttp import AioHttpIntegration
    from sentry_sdk.integrations.httpx import HttpxIntegration
    from sentry_sdk.integrations.httpx2 import Httpx2Integration

    class Discarding(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            pass

    sentry_sdk.init(
        dsn="http://key@localhost/1",  # never called
        transport=Discarding,
        traces_sample_rate=1,
        auto_enabling_integrations=False,
        integrations=[AioHttpIntegration(), HttpxIntegration(), Httpx2Integration()],
    )
    with sentry_sdk.start_span(name="job"), clients() as stacks:
        assert_each_pays_once(stacks, origin, "traced")
    assert all("sentry-trace" in each.headers for each in origin.received[-len(STACKS) :])


def with_respx(origin):
    import respx

    count = origin.count
    for using in "httpcore", "httpx":
        with respx.mock(using=using) as router, clients([Httpx, AsyncHttpx]) as stacks:
            route = router.post(origin.url).respond(json=plain(0))
            assert [ask_twice(each, origin.url, using) for each in stacks] == ["Answer 0."] * 2
            assert route.call_count == 2
    assert origin.count == count


def with_vcrpy(origin):
    import vcr

    def through_the_cassette(mode, namespace):
        @cached_llm_call(level="request", namespace=namespace)
        def ask(name):
            return stack.ask(origin.url, name)

        answers = []
        for stack_class in STACKS:
            name = stack_class.__name__
            options = {"record_mode": mode, "allow_playback_repeats": mode == "none"}
            with vcr.use_cassette(f"{name}.yaml", **options), stack_class() as stack:
                answers.append((ask(name), ask(name)))
        return answers

    recorded = through_the_cassette("all", "recording")
    count = origin.count
    assert all(first == second for first, second in recorded), recorded
    assert through_the_cassette("none", "playing") == recorded
    assert origin.count == count


def beside(neighbour, hooks_first):
    with Origin() as origin, clients() as made_before:
        if hooks_first:
            assert_each_pays_once(made_before, origin, "before")
        globals()[neighbour](origin)
        assert_each_pays_once(made_before, origin, "after")


@pytest.mark.parametrize("hooks_first", [True, False])
@pytest.mark.parametrize("neighbour", [with_opentelemetry, with_sentry, with_respx, with_vcrpy])
def test_both_work_in_either_order(neighbour, hooks_first, in_a_new_process):
    in_a_new_process(beside, neighbour.__name__, hooks_first)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_a_mock_transport_is_asked_once(library):
    asked = []

    def answer(request):
        asked.append(json.loads(request.content)["messages"][0]["content"])
        return library.Response(200, json=plain(len(asked)))

    options = {"transport": library.MockTransport(answer), "base_url": "http://127.0.0.1/v1"}

    @cached_llm_call(level="request")
    def ask(prompt):
        return library.Client(**options).post("/chat/completions", content=chat(prompt)).json()

    @cached_llm_call(level="request")
    async def ask_later(prompt):
        client = library.AsyncClient(**options)
        return (await client.post("/chat/completions", content=chat(prompt))).json()

    assert [ask("a"), ask("a")] == [plain(1)] * 2
    assert [asyncio.run(ask_later("b")), asyncio.run(ask_later("b"))] == [plain(2)] * 2
    assert asked == ["a", "b"]


def test_no_stack_is_imported_and_one_that_is_imported_during_a_call_is_seen(python):
    source = """
        import sys
        from cachedllm import cached_llm_call

        cached_llm_call(lambda: 1)()
        assert not {"aiohttp", "httpx", "httpx2", "urllib3", "urllib.request"} & set(sys.modules)

        @cached_llm_call(level="request")
        def ask(url, body):
            import urllib3
            return urllib3.request("POST", url, body=body).json()["id"]

        print(ask(*sys.argv[1:]), ask(*sys.argv[1:]))
    """
    with Origin() as origin:
        assert python(source, origin.url, chat("q").decode()) == "c1 c1"


def test_a_stack_that_the_hook_does_not_fit_is_left_alone_and_is_a_doubt(python):
    source = """
        import asyncio, sys
        import aiohttp, openai
        from cachedllm import cached_llm_call

        for payload in aiohttp.Payload, aiohttp.BytesPayload:  # as they were before 3.12.1
            del payload.as_bytes
        url, client = sys.argv[1], openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="k")

        async def unseen(body):
            async with aiohttp.request("POST", url + "/v1/chat/completions", data=body) as reply:
                return (await reply.json())["id"]

        @cached_llm_call
        def ask(body):
            seen = client.chat.completions.create(model="m", messages=[])
            return seen.id + asyncio.run(unseen(body))

        print(ask(sys.argv[2]), ask(sys.argv[2]))
    """
    with Origin() as origin:
        assert python(source, origin.root, chat("q").decode()) == "c1c2 c1c3"
