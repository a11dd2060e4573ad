"""Two runs of one request have one body in the key, and different requests never do."""

import json
import uuid

import httpx
import pytest

from cachedllm._providers import canonical_body

URL = "https://host/v1/chat/completions"


def canonical(body):
    return canonical_body("application/json", json.dumps(body).encode())


def chat(first, second, data="sunny"):
    calls = [{"id": name, "function": {"arguments": {"id": data}}} for name in sorted({first, "z"})]
    return {"messages": [{"tool_calls": calls}, {"tool_call_id": second, "content": data}]}


def gemini(first, second, data="sunny"):
    call = {"functionCall": {"args": {"id": data}, "id": first}}
    result = {"function_response": {"id": second, "response": {"id": data}}}
    return {"contents": [{"parts": [call]}, {"parts": [result]}]}


MAKERS = {
    "smolagents and LangChain": lambda: str(uuid.uuid4()),
    "Pydantic AI": lambda: f"pyd_ai_{uuid.uuid4().hex}",
    "LiteLLM on Ollama": lambda: f"call_{uuid.uuid4()}",
    "LiteLLM on Gemini": lambda: f"call_{uuid.uuid4().hex[:28]}__thought__c2ln",
}


@pytest.mark.parametrize("body", [chat, gemini])
@pytest.mark.parametrize("maker", MAKERS)
def test_made_up_ids_of_tool_calls_do_not_count_but_which_result_is_whose_does(body, maker):
    one, other = MAKERS[maker](), MAKERS[maker]()
    assert canonical(body(one, one)) == canonical(body(other, other)) != canonical(body(one, other))


@pytest.mark.parametrize("body", [chat, gemini])
def test_an_id_in_a_tools_arguments_or_result_counts(body):
    one, other = str(uuid.uuid4()), str(uuid.uuid4())
    assert canonical(body(one, one, data=one)) != canonical(body(other, other, data=other))
    assert canonical({"messages": [{"id": one}]}) != canonical({"messages": [{"id": other}]})


def test_an_id_that_smolagents_quotes_does_not_count():
    def quoting(kind):
        return canonical({"input": str([{"id": str(uuid.uuid4()), "type": kind}])})

    assert quoting("function") == quoting("function")
    assert quoting("order") != quoting("order")


def test_only_a_generated_prompt_cache_key_is_left_out():
    def keyed(prefix):
        return canonical({"prompt_cache_key": prefix + uuid.uuid4().hex, "input": "hi"})

    assert keyed("agents-sdk:run:") == keyed("agents-sdk:run:")
    assert keyed("mine:") != keyed("mine:")


def test_a_forms_boundary_does_not_count():
    def form(audio):
        sent = httpx.Request("POST", URL, data={"model": "m"}, files={"file": audio})
        return canonical_body(sent.headers["content-type"], sent.read())

    assert form(b"one") == form(b"one") != form(b"two")


@pytest.mark.parametrize("body", [b"", b"\xff", b'{"id": "1a745506a5354981967ec1c21b757b75"'])
def test_any_other_body_is_left_as_it_is(body):
    assert canonical_body("", body) == body
