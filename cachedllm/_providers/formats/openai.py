"""OpenAI's formats, and all that copy them: Azure, Groq, Mistral, LiteLLM, vLLM and others."""

from cachedllm._providers.answer import Answer, Expected
from cachedllm._providers.fields import Fields, Json, at, each, fields
from cachedllm._providers.provider import (
    Endpoint,
    Provider,
    Shape,
    always_stateful,
    any_of,
    output_in,
)

_JSON_FORMATS = ("json_object", "json_schema")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")

# Output items that are steps on the way to an answer, and no answer by themselves.
_STEPS = {"message", "reasoning", "web_search_call", "mcp_list_tools"}

# Tools that the server runs on things that it keeps, or that act on the world.
_STATEFUL_TOOLS = {"code_interpreter", "file_search", "mcp"}


def _add_usage(usage: Json, answer: Answer) -> None:
    """Chat says `prompt` and `completion` where the newer formats say `input` and `output`."""
    if used := fields(usage):
        cache = fields(used.get("prompt_tokens_details", used.get("input_tokens_details")))
        answer.add_usage(
            used.get("prompt_tokens", used.get("input_tokens")),
            used.get("completion_tokens", used.get("output_tokens")),
            cache.get("cached_tokens"),
            cache.get("cache_write_tokens"),
        )


# Chat, and the older completions


def expect_chat(body: Fields) -> Expected:
    return Expected(
        json=at(body, "response_format", "type") in _JSON_FORMATS,
        choices=body.get("n") or 1,
        usage=bool(at(body, "stream_options", "include_usage")),
        stateful="data_sources" in body,  # Azure searches an index that it keeps
    )


def _expect_completion(body: Fields) -> Expected:
    """A list of prompts gets `n` choices for each. A list of numbers is one prompt, as tokens."""
    match body["prompt"]:
        case [str() | list(), *_] as prompts:
            return expect_chat(body | {"n": len(prompts) * expect_chat(body).choices})
    return expect_chat(body)


def read_chat(response: Fields, answer: Answer) -> bool:
    """A completion, or one chunk of it."""
    if not isinstance(response.get("choices"), list):
        return False
    answer.identify(response.get("id"), response.get("model"))
    for choice in response["choices"]:
        _read_choice(fields(choice), answer)
    _add_usage(response.get("usage"), answer)
    if groq := response.get("x_groq"):
        _add_usage(at(groq, "usage"), answer)
        answer.fail_if(at(groq, "error"))
    return True


def _read_choice(choice: Fields, answer: Answer) -> bool:
    index = choice.get("index") or 0
    said = fields(choice.get("delta") or choice.get("message"))
    answer.add_content(choice.get("text"), index)
    _read_message(said, answer, index)
    if said.get("content") or said.get("tool_calls"):  # but an empty delta may follow the ending
        answer.begin(index)
    if choice.get("message"):
        # A server may leave the reason out. A null is what an SDK makes of a cut stream.
        answer.end_whole(choice.get("finish_reason", "stop"), index)
    else:
        answer.end(choice.get("finish_reason"), index)
    return True


def _read_message(said: Fields, answer: Answer, index: int = 0) -> bool:
    answer.add_content(said.get("content"), index)
    answer.add_output(*map(said.get, ("tool_calls", "function_call", "audio", "images")))
    answer.fail_if(said.get("refusal"))
    return True


def _read_helper_event(event: Fields, answer: Answer) -> bool:
    """What `chat.completions.stream()` wraps a chunk in."""
    return read_chat(fields(event["chunk"]), answer)


def _tool_calls(body: Fields) -> list[Fields]:
    """Each call, and each message that gives a call's result."""
    found = []
    for message in each(body.get("messages")):
        found += each(message.get("tool_calls"))
        if "tool_call_id" in message:
            found.append(message)
    return found


# Responses


def _expect_response(body: Fields) -> Expected:
    """`previous_response_id` names a history that cannot change, so it is not state."""
    uses_state = any(map(body.get, ("conversation", "background")))
    latest_saved_prompt = body.get("prompt") and not at(body, "prompt", "version")
    has_stateful_tool = any(map(_is_stateful, each(body.get("tools"))))
    return Expected(
        json=at(body, "text", "format", "type") in _JSON_FORMATS,
        stateful=bool(uses_state or latest_saved_prompt or has_stateful_tool),
    )


def _is_stateful(tool: Fields) -> bool:
    in_container = str(at(tool, "environment", "type")).startswith("container")
    return in_container or tool.get("type") in _STATEFUL_TOOLS


def _read_response(event: Fields, answer: Answer) -> bool:
    """A response, or one event of its stream."""
    match event:
        case {"type": "response.output_text.delta", "delta": text}:
            answer.begin()
            answer.add_content(text)
        case {"type": kind, "response": response} if kind in _LAST_EVENTS:
            _read_whole_response(fields(response), answer)
            answer.fail_if(kind == "response.failed")
        case {"type": str(kind)} if kind.startswith("response."):
            answer.begin()
            answer.add_output(kind == "response.function_call_arguments.done")
            answer.fail_if(kind.startswith("response.refusal"))
        case {"object": "response", "output": list() | None}:
            _read_whole_response(event, answer)
        case _:
            return False
    return True


def _read_whole_response(response: Fields, answer: Answer) -> None:
    answer.identify(response.get("id"), response.get("model"))
    was_streamed = answer.has_text  # and so its text has been counted
    for item in each(response.get("output")):
        answer.add_output(item.get("type") not in _STEPS)
        if item.get("type") == "message" and not was_streamed:
            answer.add_content(item.get("content"))
    answer.add_status(at(response, "incomplete_details", "reason"))
    answer.fail_if(response.get("error"))
    answer.end(response.get("status") or "completed")
    _add_usage(response.get("usage"), answer)


# Embeddings, images, speech and transcription


def _read_data(response: Fields, answer: Answer) -> bool:
    """Embeddings or images."""
    if not isinstance(response.get("data"), list):
        return False
    answer.identify(None, response.get("model"))
    answer.end_with(response["data"])
    _add_usage(response.get("usage"), answer)
    return True


def _read_media(event: Fields, answer: Answer) -> bool:
    """A transcript, or one event of a stream of speech, a transcript or an image."""
    kind = event.get("type", "")
    if kind.endswith((".delta", ".segment", ".partial_image")):
        answer.begin()
        answer.add_output(event.get("audio"), event.get("audio_data"))
    elif kind.endswith((".done", ".completed")) or "text" in event:
        answer.add_content(event.get("text"))
        answer.end_with(event.get("b64_json"))
        _add_usage(event.get("usage"), answer)
    else:
        return _read_data(event, answer)
    return True


_read_vectors = any_of(_read_data, output_in("embeddings"), output_in("embedding"))

_AUDIO = ("audio/", "application/octet-stream")
_SUBTITLES = ("text/plain", "text/vtt", "application/x-subrip")

PROVIDER = Provider(
    endpoints=[
        Endpoint("/chat/completions", {"messages"}, read_chat, expect_chat),
        Endpoint("/completions", {"prompt"}, read_chat, _expect_completion),
        Endpoint("/responses", {"input"}, _read_response, _expect_response),
        Endpoint("/responses", {"model"}, _read_response, _expect_response),
        Endpoint("/responses", {"prompt"}, _read_response, _expect_response),
        Endpoint("/responses/compact", {"model"}, output_in("output"), _expect_response),
        Endpoint("/embeddings", {"input"}, _read_vectors),
        Endpoint("/moderations", {"input"}, output_in("results")),
        Endpoint("/images/(generations|edits)", {"prompt"}, _read_media),
        Endpoint("/images/variations", {"image"}, _read_media),
        Endpoint("/audio/speech", {"input", "voice"}, _read_media, media=_AUDIO),
        Endpoint("/audio/(transcriptions|translations)", {"model"}, _read_media, media=_SUBTITLES),
        Endpoint("/threads(/[^/]+)?/runs", {"assistant_id"}, output_in("id"), always_stateful),
    ],
    shapes=[
        Shape({"object", "choices"}, read_chat),
        Shape({"index", "message", "finish_reason"}, _read_choice),
        Shape({"role", "content", "function_call"}, _read_message),
        Shape({"type", "chunk", "snapshot"}, _read_helper_event),
        Shape({"object", "output"}, _read_response),
        Shape({"type", "sequence_number"}, _read_response),
        Shape({"type", "item_id"}, _read_response),  # LiteLLM's events have no numbers
        Shape({"type", "response"}, _read_response),
        Shape({"object", "data", "model", "usage"}, _read_data),
    ],
    bad_endings={
        "content_filter",
        # Responses
        "failed",
        "cancelled",
        "in_progress",
        "queued",
        "steered",
        "reasoning_deadline_exceeded",
        # Compatible servers
        "error",
        "abort",
        "insufficient_system_resource",
    },
    tool_calls=_tool_calls,
)
