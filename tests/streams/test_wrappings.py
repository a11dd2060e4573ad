"""The ways in which users wrap a provider's stream. Only the wire shows how most of them ended."""

import contextlib
import json
from copy import deepcopy

import httpx
import litellm
import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate

from cachedllm import cached_llm_call, entries
from tests.streams.sdks import NO_CERTIFICATES, connect, read
from tests.support.provider import Reply

pytestmark = pytest.mark.anyio
REQUEST = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


def chat(url):
    create = connect("chat", False, url).chat.completions.create
    return create(**REQUEST, stream=True, stream_options={"include_usage": True})


def text_of(chunk):
    return (chunk.choices and chunk.choices[0].delta.content) or ""


def expression(url):
    return (text_of(chunk) for chunk in chat(url))


def mapped(url):
    return filter(None, map(text_of, chat(url)))


def delegated(url):
    yield "Thinking: "
    yield from filter(None, expression(url))
    yield " (done)"


def remembering(url):
    chunks = []
    with chat(url) as stream:
        for chunk in stream:
            chunks.append(chunk)
            if text := text_of(chunk):
                yield text


def as_dicts(url):
    for chunk in chat(url):
        yield chunk.model_dump()


def as_events(url):
    for chunk in chat(url):
        yield f"data: {chunk.model_dump_json()}\n\n"
    yield "data: [DONE]\n\n"


def content_chunks(url):
    for chunk in chat(url):
        if text_of(chunk):
            yield chunk


def by_hand(url):
    body = REQUEST | {"stream": True}
    with httpx.stream("POST", f"{url}/chat/completions", json=body, verify=NO_CERTIFICATES) as got:
        for line in got.iter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line[6:])
                yield chunk["choices"][0]["delta"].get("content", "")


def openai_helper(url):
    with connect("chat", False, url).chat.completions.stream(**REQUEST) as stream:
        for event in stream:
            if event.type == "content.delta":
                yield event.delta


def openai_helper_events(url):
    with connect("chat", False, url).chat.completions.stream(**REQUEST) as stream:
        yield from stream


def responses_helper(url):
    with connect("responses", False, url).responses.stream(model="m", input="hi") as stream:
        yield from stream


def anthropic_helper(url):
    with connect("anthropic", False, url).messages.stream(**REQUEST, max_tokens=9) as stream:
        yield from stream.text_stream


def anthropic_helper_events(url):
    with connect("anthropic", False, url).messages.stream(**REQUEST, max_tokens=9) as stream:
        yield from stream


async def anthropic_helper_async(url):
    async with connect("anthropic", True, url).messages.stream(**REQUEST, max_tokens=9) as stream:
        async for text in stream.text_stream:
            yield text


def chain(url):
    prompt = ChatPromptTemplate([("user", "hi")])
    return prompt | connect("langchain", False, url) | StrOutputParser()


def langchain_chain(url):
    return chain(url).stream({})


def langchain_chain_async(url):
    return chain(url).astream({})


def langchain_on_responses(url):
    return (
        connect("langchain", False, url).model_copy(update={"use_responses_api": True}).stream("hi")
    )


def lite(url, is_async=False):
    complete = litellm.acompletion if is_async else litellm.completion
    options = {"stream": True, "stream_options": {"include_usage": True}}
    return complete(
        **REQUEST | {"model": "openai/m"}, client=connect("chat", is_async, url), **options
    )


def lite_async(url):
    return lite(url, is_async=True)


def lite_text(url):
    for chunk in lite(url):
        if text := text_of(chunk):
            yield text


WRAPPINGS = [
    *(expression, mapped, delegated, remembering, as_dicts, as_events, content_chunks, by_hand),
    *(openai_helper, openai_helper_events, responses_helper),
    *(anthropic_helper, anthropic_helper_events, anthropic_helper_async),
    *(langchain_chain, langchain_chain_async, langchain_on_responses, lite, lite_async, lite_text),
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize(
    "fault", [Reply(cut="clean"), Reply(finish="filter")], ids=["cut", "filter"]
)
async def test_only_a_whole_answer_is_stored(provider, wrapping, fault):
    ask = cached_llm_call(wrapping)
    provider.queue(fault)
    with contextlib.suppress(Exception):
        await read(ask(provider.url))
    assert len(entries()) == 0
    # Copied, since the SDKs' helpers go on changing the snapshot in each of their events.
    view = text_of if wrapping in (lite, lite_async) else deepcopy  # LiteLLM's are made anew
    assert await read(ask(provider.url), view) == await read(ask(provider.url), view)
    assert provider.count == 2


@pytest.mark.parametrize("faulty", [0, 1, None])
def test_each_of_several_streams_has_to_be_whole(provider, faulty):
    @cached_llm_call
    def ask(url):
        for _ in range(2):
            for chunk in chat(url):
                yield text_of(chunk)

    provider.queue(*[Reply(cut="clean" if step == faulty else None) for step in range(2)])
    first, second = (list(ask(provider.url)) for _ in range(2))
    assert (first == second) == (faulty is None)
    assert provider.count == 2 + (faulty is not None)


@pytest.mark.parametrize("fault", [Reply(cut="clean"), Reply(finish="filter")])
def test_a_cached_call_around_a_bad_stream_is_not_stored_either(provider, fault):
    inner = cached_llm_call(expression)
    outer = cached_llm_call(lambda url: "".join(inner(url)))
    provider.queue(fault)
    outer(provider.url)
    assert outer(provider.url) == outer(provider.url) == "Answer 2 to: hi"


def test_an_error_that_the_generator_swallows_is_still_a_cut(provider):
    @cached_llm_call
    def ask(url):
        with contextlib.suppress(Exception):
            yield from expression(url)

    provider.reply = Reply(cut="drop")
    assert "".join(ask(provider.url))
    assert len(entries()) == 0


def test_an_except_block_may_stream_another_model(provider):
    @cached_llm_call
    def ask(url):
        try:
            yield from expression(url)
        except Exception:
            for chunk in chat(url):
                yield text_of(chunk)

    provider.queue(Reply(status=500))
    assert "".join(ask(provider.url)) == "".join(ask(provider.url)) == "Answer 2 to: hi"


def within(url):
    with chat(url) as stream:
        yield from stream


def tidy(url):
    stream = chat(url)
    try:
        for chunk in stream:
            if chunk.choices:
                yield chunk
    finally:
        stream.close()


def up_to_the_stop(stream):
    while not next(stream).choices[0].finish_reason:
        pass


@pytest.mark.parametrize("wrapping", [chat, within, tidy])
def test_stopping_at_the_stop_reason_stores_the_whole_stream(provider, wrapping):
    ask = cached_llm_call(wrapping)
    up_to_the_stop(ask(provider.url))
    assert len(list(ask(provider.url))) == len(list(wrapping(provider.url)))
    assert provider.count == 2


def test_a_generators_own_steps_are_never_run_ahead_of_its_caller(provider):
    steps = []

    @cached_llm_call
    def ask(url):
        yield from chat(url)
        steps.append("saved")

    up_to_the_stop(ask(provider.url))
    assert steps == []
    list(ask(provider.url))
    assert (steps, provider.count) == (["saved"], 1)


def test_a_value_may_be_sent_in_reply_to_the_last_event(provider):
    @cached_llm_call
    def ask(url):
        for chunk in chat(url):
            if heard := (yield chunk):
                yield heard

    stream = ask(provider.url)
    up_to_the_stop(stream)
    assert (stream.send("x"), len(entries())) == ("x", 0)
