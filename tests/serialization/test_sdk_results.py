"""What the real SDKs return comes back whole in a new process."""

import importlib
import json
import textwrap

import pytest

from cachedllm import cached_llm_call

MODULE = """
    import asyncio, json
    from pydantic import BaseModel
    from cachedllm import cached_llm_call

    MESSAGES = [{"role": "user", "content": "Hello"}]

    class Line(BaseModel):
        sku: str

    class Invoice(BaseModel):
        total: int
        lines: list[Line]

    def whole(value):
        "Every type and every attribute, private ones included."
        if isinstance(value, BaseModel):
            given = {"__pydantic_fields_set__": sorted(value.model_fields_set)}
            return [type(value).__name__, whole(value.__getstate__() | given)]
        if hasattr(value, "items"):
            return {k: whole(v) for k, v in value.items() if "cookie" not in k.lower()}
        if isinstance(value, list | tuple):
            return [type(value).__name__, *map(whole, value)]
        return [type(value).__name__, str(value)]

    def ask_all(url, cases):
        results, globals()["URL"] = {}, url
        for name, (setup, call, parsed) in cases.items():
            exec(setup, globals())
            result = cached_llm_call(key=name, level="call")(eval(f"lambda: {call}", globals()))()
            if asyncio.iscoroutine(result):
                result = asyncio.run(result)
            results[name] = whole(result), parsed is None or isinstance(eval(parsed), Invoice)
        return json.dumps(results)
"""
OPENAI = "import openai; client = openai.OpenAI(base_url=URL + '/v1', api_key='k')"
ANTHROPIC = "import anthropic; client = anthropic.Anthropic(base_url=URL, api_key='k')"
GEMINI = (
    "from google import genai; client = genai.Client(api_key='k', http_options={'base_url': URL})"
)
LANGCHAIN = (
    "from langchain_openai import ChatOpenAI;"
    "from langchain_core.output_parsers import StrOutputParser;"
    "llm = ChatOpenAI(base_url=URL + '/v1', api_key='k', include_response_headers=True)"
)
CHAT = "model='gpt-5', messages=MESSAGES"
CASES = {
    "OpenAI chat": (OPENAI, f"client.chat.completions.create({CHAT})", None),
    "OpenAI async": (
        OPENAI.replace(".Open", ".AsyncOpen"),
        f"client.chat.completions.create({CHAT})",
        None,
    ),
    "OpenAI parse": (
        OPENAI,
        f"client.chat.completions.parse({CHAT}, response_format=Invoice)",
        "result.choices[0].message.parsed",
    ),
    "OpenAI parse, no schema": (OPENAI, f"client.chat.completions.parse({CHAT})", None),
    "Responses parse": (
        OPENAI,
        "client.responses.parse(model='gpt-5', input='Hello', text_format=Invoice)",
        "result.output_parsed",
    ),
    "embeddings": (OPENAI, "client.embeddings.create(model='e', input=['a', 'b'])", None),
    "Anthropic": (ANTHROPIC, f"client.messages.create({CHAT}, max_tokens=9)", None),
    "Gemini parsed": (
        GEMINI,
        "client.models.generate_content(model='g', contents='Hello', config="
        "{'response_mime_type': 'application/json', 'response_schema': Invoice})",
        "result.parsed",
    ),
    "LangChain": (LANGCHAIN, "[llm.invoke('Hello'), (llm | StrOutputParser()).invoke('Hi')]", None),
    "LangChain generations": (
        f"{LANGCHAIN}; from langchain_core.messages import HumanMessage",
        "llm.generate([[HumanMessage('Hello')]])",
        None,
    ),
    "LangChain parsed": (
        LANGCHAIN,
        "llm.with_structured_output(Invoice, include_raw=True).invoke('Hello')",
        "result['parsed']",
    ),
    "instructor": (
        f"{OPENAI}; import instructor; client = instructor.from_openai(client)",
        f"client.chat.completions.create({CHAT}, response_model=Invoice)",
        "result",
    ),
    "LiteLLM": (
        "import litellm",
        "litellm.completion('openai/m', MESSAGES, api_base=URL + '/v1', api_key='k')",
        None,
    ),
    "Bedrock": (
        "import boto3; client = boto3.client('bedrock-runtime', 'eu-west-1', endpoint_url=URL, "
        "aws_access_key_id='k', aws_secret_access_key='k')",
        "client.converse(modelId='m', messages=[{'role': 'user', 'content': [{'text': 'Hi'}]}])",
        None,
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning:(?!cachedllm|tests|sdk_calls)")
def test_a_result_comes_back_whole_in_a_new_process(
    provider, python, store_dir, tmp_path, monkeypatch
):
    """The answers are stored from this process, which has imported the SDKs already."""
    (tmp_path / "sdk_calls.py").write_text(textwrap.dedent(MODULE))
    monkeypatch.syspath_prepend(tmp_path)
    first = json.loads(importlib.import_module("sdk_calls").ask_all(provider.url, CASES))
    requests = provider.count
    again = python(f"import sdk_calls; print(sdk_calls.ask_all({provider.url!r}, {CASES!r}))")
    assert json.loads(again) == first
    assert provider.count == requests >= len(CASES)
    assert [name for name, (_, is_parsed) in first.items() if not is_parsed] == []
    assert not any(b"cookie-" in file.read_bytes() for file in store_dir.iterdir())


def test_an_sdk_method_can_be_decorated_as_it_is(provider, openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    messages = [{"role": "user", "content": "Hello"}]
    first, again = (create(model="gpt-5", messages=messages) for _ in range(2))
    assert (again, again._request_id, again.unknown_field) == (first, "req_1", {"kept": True})
    assert create(model="gpt-5", messages=messages, temperature=0) != first
    elsewhere = openai_client.with_options(base_url=f"{provider.url}/other")
    assert (
        cached_llm_call(elsewhere.chat.completions.create)(model="gpt-5", messages=messages)
        != first
    )
    with pytest.raises(TypeError, match="Missing required arguments"):
        create(model="gpt-5")
