"""Amazon Bedrock: Converse, and InvokeModel, which carries each model maker's own format."""

import json
from base64 import b64decode

from cachedllm._providers.answer import Answer, Expected, tokens
from cachedllm._providers.fields import Fields, Json, at, each
from cachedllm._providers.formats.anthropic import expect_message, read_message
from cachedllm._providers.formats.openai import read_chat
from cachedllm._providers.provider import Endpoint, Provider, Shape, any_of, output_in

_OUTPUTS = ("toolUse", "image", "video", "audio", "citationsContent")


def _expect_converse(body: Fields) -> Expected:
    return Expected(json=bool(at(body, "outputConfig", "textFormat")))


def _read_converse(event: Fields, answer: Answer) -> bool:
    """A response, or one event of its stream in the form that boto3 gives it."""
    match event:
        case {"contentBlockDelta": {"delta": block}} | {"contentBlockStart": {"start": block}}:
            answer.begin()
            _add_block(block, answer)
        case {"messageStart": _}:
            answer.begin()
        case {"messageStop": {"stopReason": reason}}:
            answer.end(reason)
            answer.await_terminator()
        case {"metadata": {"usage": {"inputTokens": _} as usage}}:
            _add_usage(usage, answer)
            answer.terminate()
        case {"output": output, "stopReason": reason}:
            for block in each(at(output, "message", "content")):
                _add_block(block, answer)
            answer.end_whole(reason)
            _add_usage(event.get("usage"), answer)
        case _:
            return False
    return True


def _add_block(block: Fields, answer: Answer) -> None:
    answer.add_content(block.get("text"))
    answer.add_output(*map(block.get, _OUTPUTS))


def _add_usage(usage: Json, answer: Answer) -> None:
    """Bedrock leaves the tokens of its prompt cache out of `inputTokens`."""
    read, written = at(usage, "cacheReadInputTokens"), at(usage, "cacheWriteInputTokens")
    tokens_in = tokens(at(usage, "inputTokens"), read, written)
    answer.add_usage(tokens_in, at(usage, "outputTokens"), read, written)


def _read_text(event: Fields, answer: Answer) -> bool:
    """A response or a chunk from Llama, Mistral or Titan, which give plain text."""
    match event:
        case (
            {"generation": text, "stop_reason": reason}
            | {"outputs": [{"text": text, "stop_reason": reason}]}
            | {"results": [{"outputText": text, "completionReason": reason}]}
            | {"outputText": text, "completionReason": reason}
        ):
            answer.add_content(text)
            answer.end(reason)
            answer.add_usage(event.get("prompt_token_count"), event.get("generation_token_count"))
            return True
    return False


_read_any_model = any_of(
    read_message,
    read_chat,
    _read_converse,
    _read_text,
    *map(output_in, ("embedding", "embeddings", "images")),
)


def _read_invoked(event: Fields, answer: Answer) -> bool:
    """A stream wraps each of the model's own events in a chunk. A guardrail adds a field."""
    if wrapped := at(event, "chunk", "bytes"):
        event = json.loads(b64decode(wrapped, validate=True))
    metrics = event.get("amazon-bedrock-invocationMetrics")
    answer.add_usage(at(metrics, "inputTokenCount"), at(metrics, "outputTokenCount"))
    answer.fail_if(event.get("amazon-bedrock-guardrailAction") == "INTERVENED", event.get("error"))
    return _read_any_model(event, answer)


_MODEL = "/model/(?P<model>.+)"

PROVIDER = Provider(
    endpoints=[
        Endpoint(f"{_MODEL}/converse(-stream)?", set(), _read_converse, _expect_converse),
        Endpoint(f"{_MODEL}/invoke(-with-response-stream)?", set(), _read_invoked, expect_message),
    ],
    shapes=[Shape(set(), _read_converse)],
    bad_endings={
        "guardrail_intervened",
        "content_filtered",
        "malformed_model_output",
        "malformed_tool_use",
    },
)
