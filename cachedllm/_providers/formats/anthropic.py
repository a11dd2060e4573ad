"""Anthropic's Messages API, on its own host and on Vertex AI. `bedrock` uses it too."""

from cachedllm._providers.answer import Answer, Expected, tokens
from cachedllm._providers.fields import Fields, Json, at, each, fields
from cachedllm._providers.provider import Endpoint, Provider, Shape

# How the types of blocks end that the server's own tools leave on the way to an answer.
_STEPS = ("server_tool_use", "tool_result")


def expect_message(body: Fields) -> Expected:
    uses_state = any(map(body.get, ("container", "thread", "mcp_servers")))
    return Expected(
        json=bool(at(body, "output_config", "format") or body.get("output_format")),
        stateful=uses_state or any(map(_starts_a_container, each(body.get("tools")))),
    )


def _starts_a_container(tool: Fields) -> bool:
    return str(tool.get("type")).startswith("code_execution")


def read_message(event: Fields, answer: Answer) -> bool:
    """A message, or one event of its stream."""
    match event:
        case {"type": "content_block_delta", "delta": delta}:
            answer.begin()
            answer.add_content(at(delta, "text"))
        case {"type": "content_block_start", "content_block": block}:
            _add_blocks([block], answer)
        case {"type": "message_start", "message": message}:
            answer.begin()
            answer.await_terminator()
            _add_message(fields(message), answer)
        case {"type": "message_delta", "delta": delta}:
            answer.end(at(delta, "stop_reason"))
            _add_usage(event.get("usage"), answer)
        case {"type": "message_stop"}:  # the SDK's `.stream()` helper puts the whole message in it
            answer.end(at(event, "message", "stop_reason"))
            answer.terminate()
        case {"content": list(), "stop_reason": reason}:
            _add_message(event, answer)
            answer.end_whole(reason)
        case _:
            return False
    return True


def _add_message(message: Fields, answer: Answer) -> None:
    answer.identify(message.get("id"), message.get("model"))
    _add_blocks(message.get("content"), answer)
    _add_usage(message.get("usage"), answer)


def _add_blocks(blocks: Json, answer: Answer) -> None:
    answer.add_content([block for block in each(blocks) if not block["type"].endswith(_STEPS)])


def _add_usage(usage: Json, answer: Answer) -> None:
    """Anthropic leaves the tokens of its prompt cache out of `input_tokens`."""
    read = at(usage, "cache_read_input_tokens")
    written = at(usage, "cache_creation_input_tokens")
    tokens_in = tokens(at(usage, "input_tokens"), read, written)
    answer.add_usage(tokens_in, at(usage, "output_tokens"), read, written)


PROVIDER = Provider(
    endpoints=[
        Endpoint("/messages", {"model", "messages"}, read_message, expect_message),
        Endpoint(
            "/anthropic/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)",
            {"messages", "max_tokens"},
            read_message,
            expect_message,
        ),
    ],
    shapes=[Shape({"content", "stop_reason"}, read_message), Shape({"type"}, read_message)],
    bad_endings={"refusal", "pause_turn", "server_timeout", "schema_enforcement_failed"},
)
