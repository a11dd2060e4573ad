"""A response is judged in whatever form it is handed back, when no request can be seen."""

import asyncio
from dataclasses import dataclass

import litellm
import pytest
from langchain_core.language_models import GenericFakeChatModel

from cachedllm import cached_llm_call, entries
from cachedllm._providers import Usage, inspect_result
from tests.streams.sdks import connect
from tests.support.provider import Reply

REQUEST = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@dataclass
class Result:
    text: str
    response: object


def chat(url):
    return connect("chat", False, url).chat.completions.create(**REQUEST)


def gemini(url):
    client = connect("gemini", False, url)
    return client.models.generate_content(model="m", contents="hi")


def langchain(url, **options):
    return connect("langchain", False, url).model_copy(update=options).invoke("hi")


def litellm_responses(url, **options):
    return litellm.responses(
        model="openai/gpt-4o", input="hi", api_base=url, api_key="k", **options
    )


def helper_events(url):
    with connect("chat", False, url).chat.completions.stream(**REQUEST) as stream:
        return list(stream)


def final_completion(url):
    with connect("chat", False, url).chat.completions.stream(**REQUEST) as stream:
        return stream.get_final_completion()


def final_message(url):
    with connect("anthropic", False, url).messages.stream(**REQUEST, max_tokens=9) as stream:
        return stream.get_final_message()


def langchain_events(url):
    async def read():
        return [event async for event in connect("langchain", True, url).astream_events("hi")]

    return asyncio.run(read())


REFUSED, CUT = Reply(finish="refusal"), Reply(cut="clean")
FORMS = {
    "in a tuple": (lambda url: ("text", chat(url)), REFUSED),
    "in a dataclass": (lambda url: Result("text", chat(url)), REFUSED),
    "in a graph's state": (lambda url: {"messages": [langchain(url)]}, REFUSED),
    "dumped": (lambda url: chat(url).model_dump(), REFUSED),
    "one choice": (lambda url: chat(url).choices[0], Reply(finish="filter")),
    "one message": (lambda url: chat(url).choices[0].message, REFUSED),
    "Gemini dumped": (lambda url: gemini(url).model_dump(), REFUSED),
    "Gemini as JSON": (lambda url: gemini(url).model_dump(by_alias=True), REFUSED),
    "LangChain on Responses": (lambda url: langchain(url, use_responses_api=True), REFUSED),
    "LiteLLM on Responses": (litellm_responses, REFUSED),
    "LiteLLM's events": (lambda url: list(litellm_responses(url, stream=True)), REFUSED),
    "a helper's events": (helper_events, CUT),
    "a completion pieced together": (final_completion, CUT),
    "a message pieced together": (final_message, CUT),
    "LangChain's message pieced together": (lambda url: langchain(url, streaming=True), CUT),
    "LangChain's events": (langchain_events, CUT),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_response_is_found(provider, name):
    ask, bad = FORMS[name]
    provider.queue(bad)
    assert [inspect_result(ask(provider.url))[0] for _ in range(2)] == [False, True]


def test_a_function_that_makes_no_request_is_judged_by_what_it_returns(provider):
    provider.queue(REFUSED)
    for response, kept in (chat(provider.url), 0), (chat(provider.url), 1):
        cached_llm_call(lambda response: response)(response)
        assert len(entries()) == kept


def test_a_fake_model_owes_no_ending():
    @cached_llm_call
    def ask():
        yield from GenericFakeChatModel(messages=iter(["A fake answer"])).stream("hi")

    assert list(ask()) == list(ask())
    assert ask.cache_info().hits == 1


@pytest.mark.parametrize(
    "value",
    [
        {"question": "Which?", "choices": [{"text": ""}, "b"], "model": "m"},
        {"object": "chat.completion", "choices": 3},
        {"stop_reason": None, "content": "my own"},
        {"candidates": [], "type": "election"},
        {"type": "human", "content": "", "response_metadata": {}},
        {"output": {"message": ""}, "metadata": {"usage": 3}, "data": None, "done": False},
    ],
)
def test_the_users_own_data_is_not_taken_for_a_response(value):
    assert inspect_result(value) == (True, [])


def test_one_unfinished_response_spoils_a_list_of_them():
    def completion(reason):
        said = {"message": {"content": "Yes"}, "finish_reason": reason}
        return {"object": "chat.completion", "choices": [said], "usage": {"prompt_tokens": 3}}

    assert inspect_result([completion("stop")] * 2) == (True, [Usage("", 3, 0)] * 2)
    assert not inspect_result([completion(None), completion("stop")])[0]
