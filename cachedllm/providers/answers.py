"""What a provider's response or chunk says: has it content, did it end well, what did it use?"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cachedllm.origins import is_model, is_users_class, package, per_type, short_name

_BAD_ENDINGS = {
    *("content_filter", "content_filtered", "guardrail_intervened", "refusal"),
    *("error", "failed", "cancelled", "in_progress", "queued"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"),
    *("malformed_function_call", "other"),
}


class Usage(NamedTuple):
    """Tokens. `tokens_in` includes those read from and written to the provider's own cache."""

    model: str
    tokens_in: int
    tokens_out: int
    cache_read: int = 0
    cache_write: int = 0


class Reading(NamedTuple):
    content: bool  # text, a tool call or the like
    bad: bool  # refused, filtered, failed or still in progress
    usage: Usage | None
    running: tuple[int, ...] = ()  # the choices that this chunk continues
    ended: tuple[int, ...] = ()  # the choices that it finishes
    final: bool = False  # a whole stream may end with this chunk


def read(answer: Any) -> Reading | None:
    """None for anything that is not a known provider's response or chunk."""
    reader = _json_reader(answer) if type(answer) is dict else _reader(type(answer))
    try:
        return reader(answer) if reader else None
    except (TypeError, AttributeError, KeyError):  # it only looked like one
        return None


def is_raw_chunk(value: Any) -> bool:
    """Whether this is an SDK's own chunk, as opposed to a framework's rendering of one."""
    cls = type(value)
    streamed = cls.__name__.endswith(("Chunk", "Event", "Stream", "GenerateContentResponse"))
    return streamed and (_reader(cls) or _langchain) is not _langchain


@per_type
def _reader(cls: type) -> Callable[[Any], Reading | None] | None:
    if not is_model(cls) or is_users_class(cls):
        return None
    names = {short_name(base) for base in cls.__mro__}
    fields, sdk = cls.model_fields, package(cls.__module__)  # type: ignore[attr-defined]
    if "choices" in fields:
        return _chat
    if "langchain_core.AIMessage" in names:
        return _langchain
    if "google.GenerateContentResponse" in names:
        return _gemini
    if names & {"openai.CreateEmbeddingResponse", "litellm.EmbeddingResponse"}:
        return _embeddings
    if "openai.Response" in names:
        return _response
    if "anthropic" in sdk and "stop_reason" in fields and "content" in fields:
        return _message
    if cls.__name__.endswith("Event"):
        return {"openai": _response_event, "anthropic": _message_event}.get(sdk)
    return None


def _json_reader(body: dict[Any, Any]) -> Callable[[Any], Reading | None] | None:
    """The same responses, as `httpx` or boto3 hand them over."""
    kind = body.get("object")
    if isinstance(kind, str) and kind.startswith("chat.completion"):
        return _chat
    if isinstance(kind, str) and kind == "response":
        return _response
    if "stop_reason" in body and "content" in body:
        return _message
    return _converse if "stopReason" in body and "output" in body else None


def _fields(part: Any) -> Any:
    """A part of a response as a mapping. Faster than attributes, when many are missing."""
    if part is None or type(part) is dict:
        return part or {}
    extra = getattr(part, "__pydantic_extra__", None)
    return part.__dict__ | extra if extra else part.__dict__


def _is_bad(ending: Any) -> bool:
    return ending is not None and str(getattr(ending, "value", ending)).lower() in _BAD_ENDINGS


def _has_text(text: Any) -> bool:
    return bool(text.strip() if isinstance(text, str) else text)


def _usage(model: Any, *counts: Any) -> Usage:
    return Usage(str(model or ""), *[count if type(count) is int else 0 for count in counts])


def _chat(answer: Any) -> Reading:
    answer = _fields(answer)
    content = bad = False
    running: tuple[int, ...] = ()
    ended: tuple[int, ...] = ()
    for choice in map(_fields, answer.get("choices") or ()):
        said = _fields(choice.get("delta") or choice.get("message"))
        text = said.get("content") or choice.get("text")
        other = said.get("tool_calls") or said.get("function_call") or said.get("audio")
        content = content or _has_text(text) or bool(other or said.get("images"))
        bad = bad or bool(said.get("refusal")) or _is_bad(choice.get("finish_reason"))
        if choice.get("finish_reason"):
            ended += (choice.get("index") or 0,)
        elif text or other:
            running += (choice.get("index") or 0,)
    usage = None
    if used := _fields(answer.get("usage")):
        cached = _fields(used.get("prompt_tokens_details")).get("cached_tokens")
        tokens = used.get("prompt_tokens"), used.get("completion_tokens"), cached
        usage = _usage(answer.get("model"), *tokens)
    return Reading(content, bad, usage, running, ended, not running)


def _embeddings(answer: Any) -> Reading:
    usage = _usage(answer.model, _fields(answer.usage).get("prompt_tokens"), 0)
    return Reading(bool(answer.data), False, usage)


def _response(answer: Any) -> Reading:
    answer = _fields(answer)
    items = [_fields(item) for item in answer.get("output") or ()]
    parts = [_fields(p) for item in items if item.get("type") == "message" for p in item["content"]]
    calls = any(item.get("type") not in ("message", "reasoning") for item in items)
    endings = answer.get("status"), _fields(answer.get("incomplete_details")).get("reason")
    used = _fields(answer.get("usage"))
    cached = _fields(used.get("input_tokens_details")).get("cached_tokens")
    return Reading(
        calls or any(_has_text(part.get("text")) for part in parts),
        any(map(_is_bad, endings)) or any(part.get("refusal") for part in parts),
        _usage(answer.get("model"), used.get("input_tokens"), used.get("output_tokens"), cached),
    )


def _response_event(event: Any) -> Reading | None:
    kind = str(event.type)
    if kind in ("response.completed", "response.incomplete", "response.failed"):
        return _response(event.response)._replace(ended=(0,), final=True)
    if kind == "error" or kind.startswith("response."):
        return Reading(kind.endswith(".delta"), kind == "error", None, (0,))
    return None


def _anthropic_usage(model: Any, usage: Any) -> Usage:
    names = (
        "input_tokens",
        "output_tokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
    )
    used = _usage(model, *map(_fields(usage).get, names))
    return used._replace(tokens_in=used.tokens_in + used.cache_read + used.cache_write)


def _message(answer: Any) -> Reading:
    answer = _fields(answer)
    content = any(
        _has_text(block.get("text")) or not block["type"].endswith(("text", "thinking"))
        for block in map(_fields, answer["content"])
    )
    usage = _anthropic_usage(answer.get("model"), answer.get("usage"))
    return Reading(content, _is_bad(answer["stop_reason"]), usage)


def _message_event(event: Any) -> Reading:
    match event.type:
        case "message_start":
            usage = _anthropic_usage(event.message.model, event.message.usage)
            return Reading(False, False, usage, (0,))
        case "message_delta":
            bad = _is_bad(event.delta.stop_reason)
            return Reading(False, bad, _anthropic_usage("", event.usage), final=True)
        case "message_stop":  # the SDK's `.stream()` helper puts the whole message in it
            ending = _fields(_fields(event).get("message")).get("stop_reason")
            return Reading(False, _is_bad(ending), None, ended=(0,), final=True)
        case "content_block_start":
            return Reading(event.content_block.type.endswith("tool_use"), False, None, (0,))
    return Reading(_has_text(_fields(_fields(event).get("delta")).get("text")), False, None, (0,))


def _gemini(answer: Any) -> Reading:
    choices = answer.candidates or ()
    parts = [part for choice in choices for part in _fields(choice.content).get("parts") or ()]
    blocked = _fields(answer.prompt_feedback).get("block_reason")
    running = tuple(choice.index or 0 for choice in choices if not choice.finish_reason)
    usage = None
    if used := answer.usage_metadata:
        written = (used.candidates_token_count or 0) + (used.thoughts_token_count or 0)
        tokens = used.prompt_token_count, written, used.cached_content_token_count
        usage = _usage(answer.model_version, *tokens)
    return Reading(
        any(_has_text(p.text) or p.function_call or p.inline_data for p in parts if not p.thought),
        bool(blocked) or any(_is_bad(choice.finish_reason) for choice in choices),
        usage,
        running,
        tuple(choice.index or 0 for choice in choices if choice.finish_reason),
        not running,
    )


def _converse(answer: Any) -> Reading:
    blocks = answer["output"].get("message", {}).get("content", ())
    used = answer.get("usage", {})
    return Reading(
        any(_has_text(block.get("text")) or "toolUse" in block for block in blocks),
        _is_bad(answer["stopReason"]),
        _usage("", used.get("inputTokens"), used.get("outputTokens")),
    )


def _langchain(message: Any) -> Reading:
    about = message.response_metadata
    ending = about.get("finish_reason") or about.get("stop_reason") or about.get("status")
    calls = message.tool_calls or vars(message).get("tool_call_chunks")
    content = _has_text(message.content) or bool(calls)
    usage = None
    if used := message.usage_metadata:
        cache = used.get("input_token_details", {})
        tokens = used["input_tokens"], used["output_tokens"]
        model = about.get("model_name") or about.get("model")
        usage = _usage(model, *tokens, cache.get("cache_read"), cache.get("cache_creation"))
    # Only a real provider's integration names itself, and only that promises an ending.
    running = (0,) if content and not ending and "model_provider" in about else ()
    bad = _is_bad(ending) or bool(message.additional_kwargs.get("refusal"))
    return Reading(content, bad, usage, running, (0,) if ending else ())
