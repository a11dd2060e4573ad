"""Cohere's chat in both versions, its embeddings and its reranker."""

from cachedllm._providers.answer import Answer, Expected
from cachedllm._providers.fields import Fields, Json, at, fields
from cachedllm._providers.provider import Endpoint, Provider, Shape, any_of, output_in


def _expect_chat(body: Fields) -> Expected:
    return Expected(
        json=at(body, "response_format", "type") == "json_object",
        stateful=any(map(body.get, ("conversation_id", "connectors"))),
    )


def _read_chat(event: Fields, answer: Answer) -> bool:
    """A response of version 2, or one event of its stream."""
    match event:
        case {"type": "message-start" | "content-delta" | "tool-call-start" as kind}:
            answer.begin()
            answer.identify(event.get("id"))
            answer.add_content(at(event, "delta", "message", "content", "text"))
            answer.add_output(kind == "tool-call-start")
        case {"type": "message-end", "delta": delta}:
            _end(fields(delta), answer)
        case {"finish_reason": _, "message": message}:
            answer.identify(event.get("id"))
            answer.add_content(at(message, "content"))
            answer.add_output(at(message, "tool_calls"))
            _end(event, answer)
        case _:
            return False
    return True


def _read_old_chat(event: Fields, answer: Answer) -> bool:
    """A response of version 1, or one event of its stream. The last holds the whole response."""
    match event:
        case {"event_type": "stream-end", "finish_reason": reason, "response": response}:
            _read_old_chat(fields(response) | {"finish_reason": reason}, answer)
        case {"event_type": "stream-start" | "text-generation"}:
            answer.begin()
        case {"text": text, "finish_reason": _}:
            answer.identify(event.get("response_id"))
            answer.add_content(text)
            answer.add_output(event.get("tool_calls"))
            _end(event, answer)
        case _:
            return False
    return True


def _end(response: Fields, answer: Answer) -> None:
    answer.fail_if(response.get("error"))
    answer.end(response.get("finish_reason"))
    _add_usage(response.get("usage", response.get("meta")), answer)


def _add_usage(usage: Json, answer: Answer) -> None:
    """What is billed leaves out the tokens of Cohere's own preamble."""
    billed = fields(at(usage, "billed_units") or at(usage, "tokens"))
    answer.add_usage(billed.get("input_tokens"), billed.get("output_tokens"))


def _read_vectors_or_ranks(response: Fields, answer: Answer) -> bool:
    _add_usage(response.get("meta"), answer)
    return any_of(output_in("embeddings"), output_in("results"))(response, answer)


PROVIDER = Provider(
    endpoints=[
        Endpoint("/v2/chat", {"model", "messages"}, _read_chat, _expect_chat),
        Endpoint("/v1/chat", {"message", "stream"}, _read_old_chat, _expect_chat),
        Endpoint("/v1/chat", {"message", "model"}, _read_old_chat, _expect_chat),
        Endpoint("/v[12]/embed", {"model"}, _read_vectors_or_ranks),
        Endpoint("/v[12]/rerank", {"query", "documents"}, _read_vectors_or_ranks),
    ],
    shapes=[
        Shape({"id", "message", "finish_reason", "usage"}, _read_chat),
        Shape({"type", "delta"}, _read_chat),
        Shape({"text", "generation_id"}, _read_old_chat),
        Shape({"event_type"}, _read_old_chat),
    ],
    bad_endings={"error", "error_toxic", "error_limit", "user_cancel", "timeout"},
)
