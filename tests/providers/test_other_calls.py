"""The SDKs' other ways to ask: helpers, uploads, and tool loops with ids that are made up."""

import json

import anthropic
import httpx2
import litellm
import openai
import pydantic
import pytest

from cachedllm import cached_llm_call
from tests.support.provider import Reply

MESSAGES = [{"role": "user", "content": "hi"}]


class City(pydantic.BaseModel):
    name: str


def chat_helper(url):
    client = openai.OpenAI(base_url=url, api_key="k")
    with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
        return stream.get_final_completion().choices[0].message.content


def responses_helper(url):
    client = openai.OpenAI(base_url=url, api_key="k")
    with client.responses.stream(model="m", input="hi") as stream:
        return stream.get_final_response().output_text


def anthropic_helper(url):
    client = anthropic.Anthropic(base_url=url, api_key="k")
    with client.messages.stream(model="m", messages=MESSAGES, max_tokens=9) as stream:
        return "".join(stream.text_stream)


def parsed(url):
    client = openai.OpenAI(base_url=url, api_key="k")
    return client.responses.parse(model="m", input="hi", text_format=City).output_parsed


def three_choices(url):
    client = openai.OpenAI(base_url=url, api_key="k")
    stream = client.chat.completions.create(model="m", messages=MESSAGES, n=3, stream=True)
    return [chunk.choices[0].delta.content for chunk in stream]


@pytest.mark.parametrize(
    "function", [chat_helper, responses_helper, anthropic_helper, parsed, three_choices]
)
def test_a_helper_is_replayed(provider, function):
    ask = cached_llm_call(function, level="request")
    assert ask(provider.url) == ask(provider.url)
    assert provider.count == 1


UPLOAD = "hello.wav", b"RIFF\xff\x00"
MEDIA = {
    "transcription": (
        lambda client: client.audio.transcriptions.create(model="m", file=UPLOAD).text,
        {"json": {"text": "Hello"}},
    ),
    "subtitles": (
        lambda client: client.audio.translations.create(
            model="m", file=UPLOAD, response_format="srt"
        ),
        {"text": "1\n00:00:00,000 --> 00:00:01,000\nHello\n"},
    ),
    "speech": (
        lambda client: client.audio.speech.create(model="m", voice="alloy", input="hi").content,
        {"content": b"ID3\xff", "headers": {"content-type": "audio/mpeg"}},
    ),
    "an edited image": (
        lambda client: client.images.edit(image=[UPLOAD, UPLOAD], prompt="hi").data[0].b64_json,
        {"json": {"created": 1, "data": [{"b64_json": "AA"}]}},
    ),
    "moderation": (
        lambda client: client.moderations.create(input="hi").results[0].flagged,
        {"json": {"id": "m", "results": [{"flagged": True}]}},
    ),
}


@pytest.mark.parametrize("name", MEDIA)
def test_audio_images_and_moderation_are_replayed(provider, name):
    (call, reply), sent = MEDIA[name], []

    def serve(request):
        sent.append(request)
        return httpx2.Response(200, **reply)

    http = httpx2.Client(transport=httpx2.MockTransport(serve))
    client = openai.OpenAI(base_url=provider.url, api_key="k", http_client=http)
    ask = cached_llm_call(lambda: call(client), level="request")
    assert ask() == ask() == call(client)
    assert len(sent) == 2


@pytest.mark.parametrize("model", ["gemini/gemini-3-pro-preview", "ollama_chat/m"])
def test_a_tool_loop_is_free_though_litellm_makes_up_the_ids(provider, model):
    @cached_llm_call(level="request")
    def ask(url, weather):
        def step(messages):
            reply = litellm.completion(model=model, messages=messages, api_base=url, api_key="k")
            return reply.choices[0].message

        said = step(MESSAGES)
        result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": weather}
        return step([*MESSAGES, said.model_dump(), result]).content

    provider.reply = lambda body: Reply(tool=None if "sunny" in json.dumps(body) else ("look", {}))
    assert ask(provider.url, "sunny") == ask(provider.url, "sunny")
    assert provider.count == 2
