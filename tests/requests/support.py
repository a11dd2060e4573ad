"""Small programs for the tests of the request level."""

import json

from cachedllm import cache_context, cached_llm_call

FRAMINGS = "length", "chunked", "close"
by_request = cached_llm_call(level="request")  # so that every repeat goes through the hook


def ask(client, prompt, **options):
    return client.responses.create(model="m", input=prompt, **options).output_text


def last_call(function, *args, **overrides):
    """Call the function, and give its `CallInfo`."""
    with cache_context(**overrides) as block:
        function(*args)
    return block.last


def assert_paid_once(ask, prompt, origin):
    number = origin.count + 1
    assert [ask(prompt), ask(prompt)] == [f"Answer {number}."] * 2, prompt
    assert origin.count == number, prompt


def text_of(body):
    return json.loads(body)["choices"][0]["message"]["content"]
