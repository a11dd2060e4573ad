"""What a provider's response or chunk says: has it content, did it end well, what did it use?"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from cachedllm.origins import is_model, is_users_class, package, per_type, short_name

_BAD_ENDINGS = {
    *("content_filter", "content_filtered", "guardrail_intervened", "refusal"),
    *("error", "failed", "cancelled", "in_progress", "queued", "pause_turn"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"),
    *("image_prohibited_content", "image_recitation", "image_other", "no_image", "language"),
    *("malformed_function_call", "malformed_model_output", "malformed_tool_use", "other"),
    *("unexpected_tool_call", "too_many_tool_calls", "insufficient_system_resource"),
}
# In a line of JSON. The answer's own text cannot match, since its quotes are escaped.
_BAD_STOP = re.compile(rf'_reason": ?"(?:{"|".join(_BAD_ENDINGS)})"|"refusal": ?"[^"]')
_LANGCHAIN_ENDINGS = "finish_reason", "stop_reason", "stopReason", "done_reason", "status"
_DUAL_USE = "Completion", "GenerateContentResponse"  # each is a whole response, or a chunk
_NOT_CONTENT = "text", "thinking", "reasoning", "refusal"  # kinds of block, if they have no text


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
    final: bool = True  # a whole stream may end with this chunk


def read(answer: Any) -> Reading | None:
    """None for anything that is not a known provider's response or chunk."""
    reader = _json_reader(answer) if type(answer) is dict else _reader(type(answer))
    try:
        return reader(answer) if reader else None
    except (TypeError, AttributeError, KeyError):  # it only looked like one
        return None


def is_raw_chunk(value: Any) -> bool:
    """Whether this is a provider's own chunk, as opposed to a framework's rendering of one."""
    if type(value) is dict:
        return type(kind := value.get("object")) is str and kind == "chat.completion.chunk"
    cls = type(value)
    streamed = cls.__name__.endswith(("Chunk", "Event", "Stream")) or cls.__name__ in _DUAL_USE
    return streamed and _reader(cls) not in (None, _langchain)


def is_decoder(value: Any) -> bool:
    """Whether this is what turns one response into events, in OpenAI's SDK and its like."""
    return type(value).__name__ == "SSEDecoder" and hasattr(value, "decode")


def watch_for_bad_stop(decoder: Any, report: Callable[[], None]) -> None:
    """A stop reason is often not in the last chunk, so it has to be seen as it goes by."""
    decode = decoder.decode

    def watching(line: Any) -> Any:
        if type(line) is str and _BAD_STOP.search(line):
            report()
        return decode(line)

    with suppress(AttributeError):
        decoder.decode = watching


@per_type
def _reader(cls: type) -> Callable[[Any], Reading | None] | None:
    if not is_model(cls) or is_users_class(cls):
        return None
    names = {short_name(base) for base in cls.__mro__}
    fields, sdk = cls.model_fields, package(cls.__module__)  # type: ignore[attr-defined]
    if "choices" in fields:
        return _chat
    if {"finish_reason", "message"} <= fields.keys():
        return lambda choice: _chat({"choices": [choice]})
    if names & {"openai.ChatCompletionMessage", "litellm.Message"}:
        return lambda message: _chat({"choices": [{"message": message}]})
    if "langchain_core.AIMessage" in names:
        return _langchain
    if "google.GenerateContentResponse" in names:
        return _gemini
    if names & {"openai.CreateEmbeddingResponse", "litellm.EmbeddingResponse"}:
        return _embeddings
    if names & {"openai.Response", "litellm.ResponsesAPIResponse"}:
        return _response
    if "anthropic" in sdk and "stop_reason" in fields and "content" in fields:
        return _message
    if cls.__name__.endswith("Event"):
        readers = {"openai": _response_event, "litellm": _response_event}
        return _message_event if sdk == "anthropic" else readers.get(sdk)
    return None


def _json_reader(body: dict[Any, Any]) -> Callable[[Any], Reading | None] | None:
    """The same responses, as `httpx` or boto3 hand them over."""
    kind = body.get("object")
    if isinstance(kind, str) and kind.startswith("chat.completion") and "choices" in body:
        return _chat
    if isinstance(kind, str) and kind == "response" and "output" in body:
        return _response
    if "stop_reason" in body and isinstance(body.get("content"), list):
        return _message
    if "candidates" in body and "usage_metadata" in body:
        return _gemini
    if "usageMetadata" in body and "modelVersion" in body:
        return lambda body: _gemini({"candidates": None} | _snake_case(body))
    if type(event := body.get("event")) is str and event == "on_chat_model_end":
        return _langchain_event
    return _converse if "stopReason" in body and "output" in body else None


def _snake_case(part: Any) -> Any:
    if type(part) is dict:
        return {re.sub("(?=[A-Z])", "_", n).lower(): _snake_case(v) for n, v in part.items()}
    return list(map(_snake_case, part)) if type(part) is list else part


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


def _has_content(content: Any) -> bool:
    """For text, or a list of blocks."""
    if not isinstance(content, list):
        return _has_text(content)
    return any(
        _has_text(block)
        if isinstance(block, str)
        else _has_text(_fields(block).get("text"))
        or not _fields(block)["type"].endswith(_NOT_CONTENT)
        for block in content
    )


def _usage(model: Any, *counts: Any) -> Usage:
    return Usage(str(model or ""), *[count if type(count) is int else 0 for count in counts])


def _chat(answer: Any) -> Reading:
    answer = _fields(answer)
    content = bad = midway = False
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
        elif choice.get("message"):  # null in what an SDK pieces together from a cut stream
            bad = bad or "finish_reason" in choice
        elif text or other:
            running += (choice.get("index") or 0,)
        else:  # a role or some reasoning; but gateways also send an empty delta with the usage
            midway = midway or bool(said and not answer.get("usage"))
    usage = None
    if used := _fields(answer.get("usage")):
        cached = _fields(used.get("prompt_tokens_details")).get("cached_tokens")
        tokens = used.get("prompt_tokens"), used.get("completion_tokens"), cached
        usage = _usage(answer.get("model"), *tokens)
    return Reading(content, bad, usage, running, ended, not (running or midway))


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
    kind = str(getattr(event.type, "value", event.type))
    if kind in ("response.completed", "response.incomplete", "response.failed"):
        return _response(event.response)._replace(ended=(0,))
    if kind == "error" or kind.startswith("response."):
        content = kind.endswith(".delta") and "reasoning" not in kind and _has_text(event.delta)
        return _midway(content, bad=kind == "error")
    return None


def _midway(content: bool, bad: bool = False, usage: Usage | None = None) -> Reading:
    return Reading(content, bad, usage, (0,), (), False)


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
    usage = _anthropic_usage(answer.get("model"), answer.get("usage"))
    ending = answer["stop_reason"] or "in_progress"  # as it is left by a stream that was cut
    return Reading(_has_content(answer["content"]), _is_bad(ending), usage)


def _message_event(event: Any) -> Reading:
    match event.type:
        case "message_start":
            return _midway(False, usage=_anthropic_usage(event.message.model, event.message.usage))
        case "message_delta":
            bad = _is_bad(event.delta.stop_reason)
            return Reading(False, bad, _anthropic_usage("", event.usage))
        case "message_stop":  # the SDK's `.stream()` helper puts the whole message in it
            ending = _fields(_fields(event).get("message")).get("stop_reason")
            return Reading(False, _is_bad(ending), None, ended=(0,))
        case "content_block_start":
            return _midway(_has_content([event.content_block]))
    return _midway(_has_text(_fields(_fields(event).get("delta")).get("text")))


def _gemini(answer: Any) -> Reading:
    answer = _fields(answer)
    content, bad = False, bool(_fields(answer.get("prompt_feedback")).get("block_reason"))
    running: tuple[int, ...] = ()
    ended: tuple[int, ...] = ()
    for choice in map(_fields, answer["candidates"] or ()):
        parts = map(_fields, _fields(choice.get("content")).get("parts") or ())
        content = content or any(
            _has_text(part.get(kind))
            for part in parts
            if not part.get("thought")
            for kind in ("text", "function_call", "inline_data", "executable_code")
        )
        if ending := choice.get("finish_reason"):
            bad = bad or _is_bad(ending)
            ended += (choice.get("index") or 0,)
        else:
            running += (choice.get("index") or 0,)
    usage = None
    if used := _fields(answer["usage_metadata"]):
        written = (used.get("candidates_token_count") or 0) + (
            used.get("thoughts_token_count") or 0
        )
        tokens = used.get("prompt_token_count"), written, used.get("cached_content_token_count")
        usage = _usage(answer.get("model_version"), *tokens)
    return Reading(content, bad, usage, running, ended, not running)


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
    ending = next(filter(None, map(about.get, _LANGCHAIN_ENDINGS)), None)
    calls = message.tool_calls or vars(message).get("tool_call_chunks")
    content = _has_content(message.content) or bool(calls)
    usage, model = None, about.get("model_name") or about.get("model")
    if used := message.usage_metadata:
        cache = used.get("input_token_details", {})
        tokens = used["input_tokens"], used["output_tokens"]
        usage = _usage(model, *tokens, cache.get("cache_read"), cache.get("cache_creation"))
    elif model:  # a stream names its model in one chunk, and its usage in another
        usage = _usage(model, 0, 0)
    # Only a real provider's integration names itself, and only that promises an ending.
    running = (0,) if content and not ending and "model_provider" in about else ()
    blocks = message.content if isinstance(message.content, list) else ()
    bad = (
        _is_bad(ending)
        or _is_bad(_fields(about.get("incomplete_details")).get("reason"))
        or any(part.get("refusal") for part in blocks if type(part) is dict)
        or bool(message.additional_kwargs.get("refusal"))
        # Not a chunk but the sum of them all, and still with no ending.
        or bool(running and vars(message).get("chunk_position", "last"))
    )
    return Reading(content, bad, usage, running, (0,) if ending else (), not running)


def _langchain_event(event: Any) -> Reading:
    """One model call has ended, among however many events of `astream_events`."""
    whole = _langchain(event["data"]["output"])
    return Reading(whole.content, whole.bad or not whole.final, whole.usage)
