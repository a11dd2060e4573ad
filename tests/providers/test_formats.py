"""What is particular to one format: other endpoints, state on the server, and how tokens count."""

import base64
import json
import tracemalloc
from codecs import BOM_UTF8

import httpx
import pytest

from cachedllm._providers import Usage, inspect_result, recognize
from tests.providers.conftest import sse
from tests.support.wire.bedrock import aws_message

JSON, SSE, AWS = "application/json", "text/event-stream", "application/vnd.amazon.eventstream"
CHAT = "/v1/chat/completions", {"model": "m", "messages": []}
RESPONSES = "/v1/responses", {"input": "hi"}
MESSAGES = "/v1/messages", {"model": "m", "messages": []}
GEMINI = "/v1beta/models/m:streamGenerateContent", {"contents": []}
CONVERSE = "/model/m/converse", {"messages": []}
INVOKE = "/model/m/invoke", {}
SPEECH = "/v1/audio/speech", {"model": "m", "input": "hi", "voice": "alloy"}
TRANSCRIPTION = "/v1/audio/transcriptions", {"model": "m"}
IMAGES = "/v1/images/generations", {"prompt": "a cat"}
OLD_COHERE = "/v1/chat", {"message": "hi", "stream": False}


def request(route, **more):
    path, body = route
    return recognize(f"https://host{path}", JSON, json.dumps(body | more).encode())


def judge(route, reply, content_type=JSON, at_eof=True, **more):
    reader = request(route, **more).reader(content_type)
    reader.feed(reply if isinstance(reply, bytes) else json.dumps(reply).encode())
    return reader.info(at_eof)


def choice(text="Yes", reason="stop", index=0):
    return {"index": index, "delta": {"content": text}, "finish_reason": reason}


def chunk(*args, **kwargs):
    return {"choices": [choice(*args, **kwargs)]}


def candidate(text="Yes", reason="STOP"):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}]}


def response(*output):
    return {"object": "response", "status": "completed", "output": list(output)}


def message(*blocks):
    return {"content": list(blocks), "stop_reason": "end_turn"}


def invoked(*events):
    encoded = (base64.b64encode(json.dumps(event).encode()).decode() for event in events)
    return b"".join(aws_message({"bytes": data}, event_type="chunk") for data in encoded)


TEXT = {"type": "text", "text": "Yes"}
SEARCH = {"type": "web_search_call"}
OLD_END = {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": {"text": "Yes"}}
OLD_START = b'{"event_type": "stream-start"}\n'

# The route, the reply's content type, a good reply, and one that is not.
PAIRS = {
    "completions": (
        ("/v1/completions", {"prompt": "hi"}),
        JSON,
        {"choices": [{"text": "Yes", "finish_reason": "length"}]},
        {"choices": [{"text": "Yes", "finish_reason": "content_filter"}]},
    ),
    "completions of two prompts": (
        ("/v1/completions", {"prompt": ["a", "b"]}),
        SSE,
        sse(chunk(), chunk(index=1)),
        sse(chunk()),
    ),
    "a gateway's error under 200": (CHAT, JSON, chunk(), {"error": {"code": 429}}),
    "a gateway's page under 200": (CHAT, "text/html", chunk(), b"<html>Try later</html>"),
    "an error after the ending": (CHAT, SSE, sse(chunk()), sse(chunk(), {"error": "down"})),
    "another provider's ending": (CHAT, JSON, chunk(), chunk(reason="SAFETY")),
    "Groq's early stop": (CHAT, SSE, sse(chunk()), sse(chunk() | {"x_groq": {"error": "busy"}})),
    "Azure's annotation after the ending": (
        CHAT,
        SSE,
        sse({"choices": []}, chunk(), chunk("", None)),
        sse({"choices": []}, chunk(), chunk("", "content_filter")),
    ),
    "a mislabelled stream": (CHAT, "text/plain", sse(chunk()), sse(chunk(reason=None))),
    "a padded one": (CHAT, "text/plain", b"\n" + sse(chunk()), b"\n" + sse(chunk(reason=None))),
    "a byte-order mark": (CHAT, SSE, BOM_UTF8 + sse(chunk()), BOM_UTF8 + sse(chunk(reason=None))),
    "an event of several lines": (
        CHAT,
        SSE,
        sse(chunk()).replace(b" [", b"\ndata: ["),
        sse(chunk(reason=None))[:-1] + sse(chunk()),
    ),
    "no blank line at the end": (CHAT, SSE, sse(chunk()) + b"data: [DONE]", sse(chunk())[:-1]),
    "Mistral's blocks": (CHAT, JSON, chunk([TEXT]), chunk([{"type": "thinking", "thinking": [1]}])),
    "a search and no answer": (
        RESPONSES,
        JSON,
        response(SEARCH, {"type": "message", "content": [TEXT]}),
        response(SEARCH),
    ),
    "Anthropic's search and no answer": (
        MESSAGES,
        JSON,
        message({"type": "server_tool_use"}, TEXT),
        message({"type": "server_tool_use"}, {"type": "web_search_tool_result"}),
    ),
    "an empty turn after a tool": (MESSAGES, JSON, message(TEXT), message()),
    "embeddings": (("/v1/embeddings", {"input": "hi"}), JSON, {"data": [{"a": 1}]}, {"data": []}),
    "moderation": (
        ("/v1/moderations", {"input": "hi"}),
        JSON,
        {"results": [{"flagged": True}]},
        {"results": []},
    ),
    "images": (IMAGES, JSON, {"data": [{"b64_json": "AA"}]}, {"data": []}),
    "streamed images": (
        IMAGES,
        SSE,
        sse({"type": "image_generation.completed", "b64_json": "AA"}),
        sse({"type": "image_generation.partial_image", "b64_json": "AA"}),
    ),
    "speech": (SPEECH, "audio/mpeg", b"ID3\xff", b""),
    "streamed speech": (
        SPEECH,
        SSE,
        sse({"type": "speech.audio.delta", "audio": "AA"}, {"type": "speech.audio.done"}),
        sse({"type": "speech.audio.delta", "audio": "AA"}),
    ),
    "a transcript": (TRANSCRIPTION, JSON, {"text": "Yes"}, {"text": " "}),
    "a transcript as text": (TRANSCRIPTION, "text/plain; charset=utf-8", b"Yes\n", b"\n"),
    "a streamed transcript": (
        TRANSCRIPTION,
        SSE,
        sse({"type": "transcript.text.done", "text": "Yes"}),
        sse({"type": "transcript.text.segment", "text": "Yes"}),
    ),
    "Gemini's array": (GEMINI, JSON, [candidate(reason=None), candidate()], [candidate("a", None)]),
    "a blocked prompt": (GEMINI, JSON, candidate(), {"promptFeedback": {"blockReason": "NEW"}}),
    "Gemini's embeddings": (
        ("/v1beta/models/m:batchEmbedContents", {"requests": []}),
        JSON,
        {"embeddings": [{"values": [1]}]},
        {"embeddings": []},
    ),
    "Imagen": (
        ("/v1/publishers/google/models/m:predict", {"instances": []}),
        JSON,
        {"predictions": [{"bytesBase64Encoded": "AA"}]},
        {"predictions": [{"raiFilteredReason": "No"}]},
    ),
    "a guardrail": (
        INVOKE,
        JSON,
        message(TEXT),
        message(TEXT) | {"amazon-bedrock-guardrailAction": "INTERVENED"},
    ),
    "Llama on Bedrock": (
        ("/model/arn%3Aaws%3Abedrock%2Fllama/invoke-with-response-stream", {"prompt": "hi"}),
        AWS,
        invoked({"generation": "Yes", "stop_reason": "stop"}),
        invoked({"generation": "Yes", "stop_reason": None}),
    ),
    "Titan": (
        INVOKE,
        JSON,
        {"results": [{"outputText": "Yes", "completionReason": "FINISH"}]},
        {"results": [{"outputText": "No", "completionReason": "CONTENT_FILTERED"}]},
    ),
    "Titan's embedding": (INVOKE, JSON, {"embedding": [1]}, {"embedding": []}),
    "Ollama's generate": (
        ("/api/generate", {"model": "m", "prompt": "hi"}),
        JSON,
        {"response": "Yes", "done": True},
        {"response": "", "done": True, "done_reason": "load"},
    ),
    "Ollama's embed": (
        ("/api/embed", {"model": "m", "input": "hi"}),
        JSON,
        {"embeddings": [[1]]},
        {"embeddings": []},
    ),
    "Mistral's OCR": (
        ("/v1/ocr", {"model": "m", "document": {}}),
        JSON,
        {"pages": [{"markdown": "Yes"}]},
        {"pages": []},
    ),
    "Cohere's first chat": (
        OLD_COHERE,
        JSON,
        {"text": "Yes", "finish_reason": "COMPLETE"},
        {"text": "Yes", "finish_reason": "ERROR_TOXIC"},
    ),
    "Cohere's first stream": (
        OLD_COHERE,
        "application/stream+json",
        OLD_START + json.dumps(OLD_END).encode(),
        OLD_START,
    ),
    "Cohere's rerank": (
        ("/v2/rerank", {"query": "hi", "documents": []}),
        JSON,
        {"results": [{"index": 0}]},
        {"results": []},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_good_reply_and_a_bad_one(name):
    route, content_type, good, bad = PAIRS[name]
    assert judge(route, good, content_type).good
    assert not judge(route, bad, content_type).good


def test_a_whole_document_is_complete_before_the_end_of_the_body_is_seen():
    assert judge(CHAT, chunk(), at_eof=False).good


def test_a_reader_of_lines_may_stop_before_the_last_blank_line():
    assert judge(CHAT, sse(chunk())[:-1], SSE, at_eof=False).good


def test_audio_is_complete_only_at_the_end_of_the_body():
    assert not judge(SPEECH, b"ID3", "audio/mpeg", at_eof=False).complete


def test_a_stream_goes_on_until_every_choice_and_the_usage_have_come():
    reader = request(CHAT, n=2, stream_options={"include_usage": True}).reader(SSE)
    states = []
    for event in chunk(), chunk(index=1), {"choices": [], "usage": {"prompt_tokens": 1}}:
        reader.feed(sse(event))
        states.append((reader.finished, reader.answered))
    assert states == [(False, False), (True, False), (True, True)]


def test_a_server_may_ignore_n_and_include_usage():
    asked = {"n": 2, "stream_options": {"include_usage": True}}
    assert judge(CHAT, sse(chunk()) + b"data: [DONE]\n\n", SSE, **asked).good
    assert judge(CHAT, chunk(), **asked).good


@pytest.mark.parametrize("text", ['"positive"', "42", "true", "[]", "Here: [1, 2]"])
def test_json_need_not_be_an_object(text):
    config = {"response_mime_type": JSON}
    assert judge(GEMINI, candidate(text), generation_config=config).good


CACHED = {"cached_tokens": 70, "cache_write_tokens": 20}
USAGES = [
    (
        CHAT,
        "usage",
        {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": CACHED},
    ),
    (RESPONSES, "usage", {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": CACHED}),
    (
        MESSAGES,
        "usage",
        {"input_tokens": 10, "output_tokens": 5}
        | {"cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
    ),
    (
        CONVERSE,
        "usage",
        {"inputTokens": 10, "outputTokens": 5}
        | {"cacheReadInputTokens": 70, "cacheWriteInputTokens": 20},
    ),
]
WHOLE = {
    CHAT[0]: chunk() | {"object": "chat.completion"},
    RESPONSES[0]: response(),
    MESSAGES[0]: message(),
    CONVERSE[0]: {"output": {}, "stopReason": "end_turn"},
}


@pytest.mark.parametrize(("route", "name", "usage"), USAGES)
def test_tokens_in_include_the_providers_own_cache(route, name, usage):
    reply = WHOLE[route[0]] | {name: usage}
    assert judge(route, reply).usage[1:] == inspect_result(reply)[1][0][1:] == (100, 5, 70, 20)


def test_geminis_tokens_include_thoughts_and_tool_use():
    usage = {"promptTokenCount": 10, "toolUsePromptTokenCount": 90, "cachedContentTokenCount": 7}
    usage |= {"candidatesTokenCount": 2, "thoughtsTokenCount": 3}
    assert judge(GEMINI, candidate() | {"usageMetadata": usage}).usage == Usage("m", 100, 5, 7)


@pytest.mark.parametrize(
    ("route", "more", "stateful"),
    [
        (RESPONSES, {"conversation": "conv_1"}, True),
        (RESPONSES, {"background": True}, True),
        (RESPONSES, {"prompt": {"id": "p"}}, True),
        (RESPONSES, {"tools": [{"type": "code_interpreter", "container": "c"}]}, True),
        (
            RESPONSES,
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            True,
        ),
        (RESPONSES, {"tools": [{"type": "file_search"}]}, True),
        (RESPONSES, {"previous_response_id": "resp_1", "background": False}, False),
        (RESPONSES, {"conversation": None, "prompt": None}, False),
        (RESPONSES, {"prompt": {"id": "p", "version": "2"}}, False),
        (RESPONSES, {"tools": [{"type": "web_search"}, {"type": "function"}]}, False),
        (CHAT, {"data_sources": [{"type": "azure_search"}]}, True),
        (("/v1/threads/t/runs", {"assistant_id": "a"}), {}, True),
        (MESSAGES, {"container": "c"}, True),
        (MESSAGES, {"thread": {"type": "create"}}, True),
        (MESSAGES, {"tools": [{"type": "code_execution_20250825"}]}, True),
        (MESSAGES, {"tools": [{"name": "container"}]}, False),
        (GEMINI, {"tools": [{"fileSearch": {"fileSearchStoreNames": ["s"]}}]}, True),
        (GEMINI, {"cachedContent": "cachedContents/1"}, False),
        (("/v1/conversations/c#stream", {"inputs": "hi"}), {}, True),
        (("/v1/agents/completions", {"agent_id": "a"}), {}, True),
        (OLD_COHERE, {"conversation_id": "c"}, True),
    ],
)
def test_what_counts_as_state_on_the_server(route, more, stateful):
    assert request(route, **more).stateful == stateful


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/messages", b'{"to": "ann", "messages": ["hi"]}'),
        ("/v1/messages/count_tokens", b'{"model": "m", "messages": []}'),
        ("/v1/messages/batches", b'{"requests": []}'),
        ("/v1/batches", b'{"endpoint": "/v1/responses"}'),
        ("/v1/responses/resp_1/cancel", b"{}"),
        ("/search?next=/chat/completions", b'{"messages": []}'),
        ("/v1/chat/completions", b"not JSON"),
        ("/v1/chat/completions", b"[]"),
    ],
)
def test_other_traffic_is_known_by_its_request(path, body):
    assert recognize(f"https://host{path}", JSON, body) is None


@pytest.mark.parametrize("reply", [{"id": 7, "status": "sent"}, {"content": "hi"}, [1], "ok"])
@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES, GEMINI, CONVERSE, OLD_COHERE])
def test_other_traffic_is_known_by_its_reply(route, reply):
    assert judge(route, reply) is None


def test_a_form_is_recognized():
    url = "https://host/v1/audio/transcriptions"
    sent = httpx.Request("POST", url, data={"model": "whisper-1"}, files={"file": b"\xff\0"})
    assert recognize(url, sent.headers["content-type"], sent.read()).model == "whisper-1"


def test_a_long_stream_is_judged_in_constant_memory():
    reader, piece = request(CHAT).reader(SSE), sse(chunk("x" * 10_000, None))
    tracemalloc.start()
    try:
        for _ in range(500):
            reader.feed(piece)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    reader.feed(sse(chunk()))
    assert reader.info(at_eof=True).good and peak < 1_000_000
