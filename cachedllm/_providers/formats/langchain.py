"""LangChain's messages. They are never on the wire, and may carry any provider's ending."""

from cachedllm._providers.answer import Answer
from cachedllm._providers.fields import Fields, Json, at, fields
from cachedllm._providers.provider import Provider, Shape

_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


def _read_message(message: Fields, answer: Answer) -> bool:
    """A model's message, or one chunk of it."""
    if message["type"] not in ("ai", "AIMessageChunk"):
        return False
    _add_message(message, answer)
    if ending := _ending(message):
        answer.end(ending)
    elif _owes_an_ending(message):
        answer.begin()
        answer.fail_if(message["type"] == "ai")  # not a chunk, so no ending is to come
    return True


def _read_event(event: Fields, answer: Answer) -> bool:
    """The end of one model call, among however many events of `astream_events`."""
    if event["event"] != "on_chat_model_end":
        return False
    message = fields(at(event, "data", "output"))
    _add_message(message, answer)
    answer.add_status(_ending(message))
    answer.fail_if(_owes_an_ending(message) and not _ending(message))
    return True


def _add_message(message: Fields, answer: Answer) -> None:
    about, usage = message["response_metadata"], message.get("usage_metadata")
    answer.identify(message.get("id"), about.get("model_name", about.get("model")))
    answer.add_content(message["content"])
    answer.add_output(message.get("tool_calls"), message.get("tool_call_chunks"))
    answer.add_status(at(about, "incomplete_details", "reason"))
    answer.fail_if(at(message, "additional_kwargs", "refusal"))
    answer.add_usage(
        at(usage, "input_tokens"),
        at(usage, "output_tokens"),
        at(usage, "input_token_details", "cache_read"),
        at(usage, "input_token_details", "cache_creation"),
    )


def _ending(message: Fields) -> Json:
    return next(filter(None, map(message["response_metadata"].get, _ENDINGS)), None)


def _owes_an_ending(message: Fields) -> bool:
    """Only a real provider's integration names itself, and only that promises an ending."""
    has_content = any(map(message.get, ("content", "tool_calls", "tool_call_chunks")))
    return has_content and "model_provider" in message["response_metadata"]


PROVIDER = Provider(
    shapes=[
        Shape({"type", "content", "response_metadata"}, _read_message),
        Shape({"event", "data"}, _read_event),
    ]
)
