"""Which requests are the same, and which are not."""

import asyncio

import httpx
import openai
import pytest

from cachedllm import cache_context, cached_llm_call
from tests.requests.support import ask, last_call
from tests.support.provider import Reply

by_request = cached_llm_call(level="request")
MESSAGE = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
SENT = {}


@pytest.mark.parametrize(
    ("part", "name", "counts"),
    [
        *[("headers", name, False) for name in ("Authorization", "x-api-key", "Cookie")],
        *[("headers", name, False) for name in ("traceparent", "X-Request-ID", "Idempotency-Key")],
        *[("headers", name, True) for name in ("anthropic-beta", "x-tenant", "x-portkey-config")],
        ("params", "key", False),
        ("params", "api-version", True),
    ],
)
def test_credentials_and_noise_are_left_out(provider, part, name, counts):
    @by_request
    def post():
        return http.post("/v1/messages", json=MESSAGE, **SENT).json()

    with httpx.Client(base_url=provider.url, verify=False) as http:
        for value in ("one", "two"):
            SENT.clear()
            SENT[part] = {name: value}
            post()
    assert provider.count == 1 + counts


def test_a_loop_that_samples_gets_the_same_answers_next_time(provider, openai_client):
    @by_request
    def sample(prompt):
        return [ask(openai_client, prompt) for _ in range(5)]

    answers = sample("q")
    assert len(set(answers)) == 5
    assert (sample("q"), provider.count) == (answers, 5)


def test_of_samples_in_flight_only_the_one_that_failed_is_paid_again(provider):
    @by_request
    async def sample(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="k", max_retries=0) as client:
            requests = [client.responses.create(model="m", input="q") for _ in range(4)]
            replies = await asyncio.gather(*requests, return_exceptions=True)
        return {getattr(reply, "output_text", None) for reply in replies} - {None}

    provider.queue(Reply(), Reply(status=500))
    first, second = (asyncio.run(sample(f"{provider.url}/v1")) for _ in range(2))
    assert (first < second, len(second), provider.count) == (True, 4, 5)


def test_instances_and_closures_with_other_ids_are_other_samples(provider, openai_client):
    class Voter:
        def __init__(self, number):
            self.number = number

        @by_request
        def vote(self, prompt):
            return self.number, ask(openai_client, prompt)

    votes = [Voter(number).vote("q") for number in range(3)]
    assert len({answer for _, answer in votes}) == 3
    assert [Voter(number).vote("q") for number in range(3)] == votes


def test_arguments_count_unless_they_are_at_their_defaults(provider, openai_client):
    @cached_llm_call
    def label(prompt, run=0):
        return ask(openai_client, prompt)

    first, second = label("q"), label("q", run=1)

    @cached_llm_call
    def label(prompt, run=0, upper=False):
        answer = ask(openai_client, prompt)
        return answer.upper() if upper else answer

    assert (label("q"), label("q", run=1), provider.count) == (first, second, 2)


@pytest.mark.parametrize(
    "option", [{"version": "2"}, {"revisions": {"a": "2"}}, {"namespace": "b"}]
)
def test_labels_count(provider, openai_client, option):
    def label(prompt):
        return ask(openai_client, prompt)

    assert by_request(label)("q") != cached_llm_call(label, level="request", **option)("q")


@pytest.mark.parametrize("override", [{"scope": "acme"}, {"sample": 1}])
def test_a_block_counts(provider, openai_client, override):
    label = by_request(lambda prompt: ask(openai_client, prompt))
    statuses = [last_call(label, "q", **block).status for block in ({}, override, override, {})]
    assert statuses == ["miss", "miss", "hit", "hit"]


def test_automatic_samples_differ_although_each_call_has_a_new_key(provider, openai_client):
    delay = 1.0

    @cached_llm_call
    def backing_off(prompt):
        nonlocal delay
        delay *= 1.5
        return ask(openai_client, prompt, timeout=5 + delay)

    runs = []
    for _ in range(2):
        with cache_context(sample="auto"):
            runs.append([backing_off("q") for _ in range(3)])
    assert (len(set(runs[0])), runs[1], provider.count) == (3, runs[0], 3)


def test_automatic_samples_differ_although_a_global_changes(openai_client):
    @cached_llm_call
    def sample(prompt):
        return ask(openai_client, prompt, timeout=SENT["timeout"])

    with cache_context(sample="auto"):
        assert len({sample("q") for SENT["timeout"] in (5, 6)}) == 2


def test_no_request_body_credential_or_cookie_is_stored(provider, openai_client, store_dir):
    provider.reply = Reply("Paris")
    by_request(lambda prompt: ask(openai_client, prompt))("a private question")
    stored = b"".join(file.read_bytes() for file in store_dir.iterdir())
    assert b"Paris" in stored
    assert not any(secret in stored for secret in (b"private", b"sk-test", b"visitor="))
