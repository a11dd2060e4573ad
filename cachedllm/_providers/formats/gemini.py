"""Gemini's formats, on its own host and on Vertex AI."""

import re
from functools import cache

from cachedllm._providers.answer import Answer, Expected, tokens
from cachedllm._providers.fields import Fields, Json, at, each, fields
from cachedllm._providers.provider import Endpoint, Provider, Shape, any_of, output_in

_OUTPUTS = ("functionCall", "inlineData", "fileData", "executableCode")


# An interaction's tools that search what the server keeps, or that act on the world.
_STATEFUL_TOOLS = {"file_search", "retrieval", "mcp_server"}


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def _get(value: Json, name: str) -> Json:
    """The wire says `finishReason` and the SDK `finish_reason`. A request may use either style."""
    members = fields(value)
    return members.get(name, members.get(_snake_case(name)))


# generateContent


def _expect_content(body: Fields) -> Expected:
    config = _get(body, "generationConfig")
    return Expected(
        json=_get(config, "responseMimeType") == "application/json",
        choices=_get(config, "candidateCount") or 1,
        stateful=any(map(_searches_a_store, each(body.get("tools")))),
    )


def _searches_a_store(tool: Fields) -> bool:
    return bool(_get(tool, "fileSearch") or _get(tool, "retrieval"))


def _read_content(response: Fields, answer: Answer) -> bool:
    """A response, or one chunk of a stream: they have the same form."""
    usage, feedback = _get(response, "usageMetadata"), _get(response, "promptFeedback")
    if not ("candidates" in response or usage or feedback):
        return False
    answer.identify(_get(response, "responseId"), _get(response, "modelVersion"))
    answer.end(None)
    for candidate in each(response.get("candidates")):
        _read_candidate(candidate, answer)
    if blocked := _get(feedback, "blockReason"):
        answer.fail_if(blocked)
        answer.end(blocked)
        answer.terminate()
    answer.add_usage(
        tokens(_get(usage, "promptTokenCount"), _get(usage, "toolUsePromptTokenCount")),
        tokens(_get(usage, "candidatesTokenCount"), _get(usage, "thoughtsTokenCount")),
        _get(usage, "cachedContentTokenCount"),
    )
    return True


def _read_candidate(candidate: Fields, answer: Answer) -> None:
    index = candidate.get("index") or 0
    for part in each(_get(candidate.get("content"), "parts")):
        answer.begin(index)
        if not part.get("thought"):
            answer.add_content(part.get("text"), index)
            answer.add_output(*[_get(part, name) for name in _OUTPUTS])
    answer.end(_get(candidate, "finishReason"), index)


def _tool_calls(body: Fields) -> list[Fields]:
    found = []
    for content in each(body.get("contents")):
        for part in each(content.get("parts")):
            found += each([_get(part, "functionCall"), _get(part, "functionResponse")])
    return found


# Interactions


def _expect_interaction(body: Fields) -> Expected:
    """`previous_interaction_id` names a history that cannot change, so it is not state."""
    uses_state = any(map(body.get, ("agent", "background", "environment")))
    tools = {tool.get("type") for tool in each(body.get("tools"))}
    wanted = at(body, "response_format", "mime_type"), body.get("response_mime_type")
    return Expected(
        json="application/json" in wanted,
        stateful=uses_state or not tools.isdisjoint(_STATEFUL_TOOLS),
    )


def _read_interaction(event: Fields, answer: Answer) -> bool:
    """An interaction, or one event of its stream."""
    match event:
        case {"event_type": "step.delta", "delta": delta}:
            answer.add_content(at(delta, "text"))
            answer.add_output(at(delta, "type") in ("image", "audio", "video"))
        case {"event_type": "step.start", "step": step}:
            _add_step(fields(step), answer)
        case {"event_type": "interaction.created"}:
            answer.begin()
        case {"event_type": "interaction.completed", "interaction": interaction}:
            _end_interaction(fields(interaction), answer)
        case {"status": _, "steps": steps}:
            for step in each(steps):
                _add_step(step, answer)
            _end_interaction(event, answer)
        case _:
            return False
    return True


def _add_step(step: Fields, answer: Answer) -> None:
    answer.add_output(step.get("type") == "function_call")
    if step.get("type") == "model_output":
        answer.add_content(step.get("content"))
        answer.fail_if(step.get("error"))


def _end_interaction(interaction: Fields, answer: Answer) -> None:
    answer.identify(interaction.get("id"), interaction.get("model"))
    answer.end_whole(interaction.get("status"))
    used = fields(interaction.get("usage"))
    answer.add_usage(
        tokens(used.get("total_input_tokens"), used.get("total_tool_use_tokens")),
        tokens(used.get("total_output_tokens"), used.get("total_thought_tokens")),
        used.get("total_cached_tokens"),
    )


# Embeddings and images


def _read_predictions(response: Fields, answer: Answer) -> bool:
    """Imagen's images, or Vertex AI's embeddings."""
    for prediction in each(response.get("predictions")):
        answer.fail_if(prediction.get("raiFilteredReason"))
    return output_in("predictions")(response, answer)


_MODEL = "/(?P<model>[^/]+)"
_read_embeddings = any_of(output_in("embedding"), output_in("embeddings"))

PROVIDER = Provider(
    endpoints=[
        Endpoint(
            f"{_MODEL}:(generateContent|streamGenerateContent)",
            {"contents"},
            _read_content,
            _expect_content,
        ),
        Endpoint(f"{_MODEL}:(embedContent|batchEmbedContents)", set(), _read_embeddings),
        Endpoint(f"/models{_MODEL}:predict", {"instances"}, _read_predictions),
        Endpoint("/interactions", {"model", "input"}, _read_interaction, _expect_interaction),
        Endpoint("/interactions", {"agent", "input"}, _read_interaction, _expect_interaction),
    ],
    shapes=[
        Shape({"candidates", "usage_metadata"}, _read_content),
        Shape({"usageMetadata"}, _read_content),
        Shape({"id", "model", "status", "steps", "usage"}, _read_interaction),
        Shape({"event_type"}, _read_interaction),
    ],
    bad_endings={
        # Filtered
        "safety",
        "recitation",
        "language",
        "blocklist",
        "prohibited_content",
        "spii",
        "model_armor",
        "escalation",
        "image_safety",
        "image_prohibited_content",
        "image_recitation",
        # Failed
        "finish_reason_unspecified",
        "other",
        "image_other",
        "no_image",
        "malformed_function_call",
        "malformed_response",
        "unexpected_tool_call",
        "too_many_tool_calls",
        "missing_thought_signature",
        "pup_limited_disabled",
        "budget_exceeded",
        # In progress
        "continuation",
        "requires_continuation",
        "idle",
    },
    tool_calls=_tool_calls,
)
