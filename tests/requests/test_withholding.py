"""An answer that the function could not use must not stick, and mending the function is free."""

import asyncio
import json
import threading

import openai
import pytest

from cachedllm import cached_llm_call
from tests.requests.support import ask, last_call
from tests.support.provider import Reply


def test_a_retry_gets_a_new_last_answer_and_keeps_the_earlier_ones(provider, openai_client):
    @cached_llm_call
    def extract(prompt):
        return json.loads(ask(openai_client, ask(openai_client, prompt)))

    provider.queue(Reply("A plan"), Reply("No JSON"), Reply("[1]"))
    with pytest.raises(ValueError):
        extract("q")
    assert (extract("q"), extract("q"), provider.count) == ([1], [1], 3)


@pytest.mark.parametrize("version", [None, "1"])
def test_a_mended_parser_is_given_the_answer_that_broke_it(provider, openai_client, version):
    @cached_llm_call(version=version)
    def extract(prompt):
        return int(ask(openai_client, prompt))

    provider.reply = Reply("42.")
    with pytest.raises(ValueError):
        extract("q")

    @cached_llm_call(version=version)
    def extract(prompt):
        return int(ask(openai_client, prompt).rstrip("."))

    assert (extract("q"), provider.count) == (42, 1)


def test_a_fallback_is_followed_by_a_new_answer(provider, openai_client):
    @cached_llm_call
    def extract(prompt):
        try:
            return json.loads(ask(openai_client, prompt))
        except ValueError:
            return {"label": "unknown"}

    provider.queue(Reply("No JSON"), Reply('{"label": "spam"}'))
    assert [extract("q")["label"] for _ in range(3)] == ["unknown", "spam", "spam"]


def test_answers_that_were_in_flight_with_the_last_are_withheld_after_an_edit_too(provider):
    async def fan_out(url):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k") as client:
            requests = [client.responses.create(model="m", input=text) for text in "abc"]
            return [reply.output_text for reply in await asyncio.gather(*requests)]

    @cached_llm_call
    async def total(url):
        return sum(map(int, await fan_out(url)))

    provider.reply = lambda body: Reply("one" if body["input"] == "a" else "1", delay=0.3)
    with pytest.raises(ValueError):
        asyncio.run(total(provider.url))

    @cached_llm_call
    async def total(url):
        return sum(map(float, await fan_out(url)))

    provider.reply = Reply("1")
    with pytest.raises(ValueError):
        asyncio.run(total(provider.url))
    assert provider.count == 3
    assert (asyncio.run(total(provider.url)), provider.count) == (3, 6)


def test_nothing_is_withheld_when_a_request_was_the_failure(provider, openai_client):
    @cached_llm_call
    def two_steps(prompt):
        return ask(openai_client, ask(openai_client, prompt))

    provider.queue(Reply(), Reply(status=503))
    with pytest.raises(openai.APIError):
        two_steps("q")
    call = last_call(two_steps, "q")
    assert (call.status, call.replayed, call.requests) == ("miss", 1, 1)


def test_ctrl_c_withholds_nothing(provider, openai_client):
    stops = iter([True, False])

    @cached_llm_call(ignore=("stops",))
    def label(prompt):
        answer = ask(openai_client, prompt)
        if next(stops):
            raise KeyboardInterrupt
        return answer

    with pytest.raises(KeyboardInterrupt):
        label("q")
    assert (label("q"), provider.count) == ("Answer 1 to: q", 1)


def test_when_cache_if_rejects_the_result_every_answer_is_new(provider, openai_client):
    @cached_llm_call(cache_if=lambda text: "4" in text)
    def two_steps(prompt):
        ask(openai_client, "Plan")
        return ask(openai_client, prompt)

    assert [two_steps("q")[:8] for _ in range(3)] == ["Answer 2", "Answer 4", "Answer 4"]


def test_a_tightened_cache_if_asks_the_model_at_once(provider, openai_client):
    def label(prompt):
        return ask(openai_client, prompt)

    provider.queue(Reply("unsure"), Reply("spam"))
    assert cached_llm_call(label)("q") == "unsure"
    assert cached_llm_call(label, cache_if=lambda text: text != "unsure")("q") == "spam"


@pytest.mark.parametrize("level", ["auto", "request"])
def test_cache_if_may_keep_a_filtered_answer_but_never_a_cut_one(provider, openai_client, level):
    def label(prompt):
        stream = openai_client.responses.create(model="m", input=prompt, stream=True)
        return "".join(event.delta for event in stream if event.type.endswith("text.delta"))

    lenient = cached_llm_call(label, level=level, cache_if=bool)
    provider.queue(Reply("abcd", cut="clean"), Reply("Half", finish="filter"), Reply("Whole"))
    assert [lenient("q") for _ in range(3)] == ["ab", "Half", "Half"]
    assert cached_llm_call(label, level=level)("q") == "Whole"


def test_a_bad_answer_from_a_second_model_does_not_stick_while_the_first_is_down(
    provider, openai_client
):
    @cached_llm_call
    def extract(prompt):
        try:
            answer = ask(openai_client, prompt, instructions="first")
        except openai.APIError:
            answer = ask(openai_client, prompt, instructions="second")
        return json.loads(answer)

    answers = iter(["No JSON", "[1]"])
    provider.reply = lambda body: (
        Reply(status=503) if body["instructions"] == "first" else Reply(next(answers))
    )
    for _ in range(2):
        with pytest.raises(ValueError):
            extract("q")
    assert extract("q") == [1]


def test_a_filtered_reply_that_cache_if_never_saw_is_not_kept(provider, openai_client):
    @cached_llm_call(cache_if=bool)
    def stream(prompt):
        yield ask(openai_client, prompt)
        yield threading.Lock()

    provider.queue(Reply("Half", finish="filter"), Reply("Whole"))
    assert [answer for answer, _ in map(stream, "qqq")] == ["Half", "Whole", "Whole"]


@pytest.mark.parametrize("level", ["auto", "request"])
def test_a_fallback_from_a_generator_that_is_delegated_to_does_not_stick(
    provider, openai_client, level
):
    def numbers(prompt):
        try:
            yield from json.loads(ask(openai_client, prompt))
        except ValueError:
            yield "Sorry"

    @cached_llm_call(level=level)
    def stream(prompt):
        yield from numbers(prompt)

    provider.queue(Reply("No JSON"), Reply("[1]"))
    assert [list(stream("q")) for _ in range(3)] == [["Sorry"], [1], [1]]


def test_a_function_that_retries_by_calling_itself_gets_a_new_answer(provider, openai_client):
    @cached_llm_call
    def extract(prompt):
        try:
            return json.loads(ask(openai_client, prompt))
        except ValueError:
            return extract(prompt)

    provider.queue(Reply("No JSON"), Reply("Nor this"), Reply("[1]"))
    assert (extract("q"), extract("q"), provider.count) == ([1], [1], 3)


def test_a_read_that_is_new_at_each_call_does_not_make_an_answer_stick(provider, openai_client):
    limits = {}

    @cached_llm_call
    def extract(prompt):
        return json.loads(ask(openai_client, prompt, **limits))

    provider.queue(Reply("No JSON"), Reply("[1]"))
    for limits["timeout"] in (5, 6):
        with pytest.raises(ValueError):
            extract("q")
    limits["timeout"] = 7
    assert extract("q") == [1]
