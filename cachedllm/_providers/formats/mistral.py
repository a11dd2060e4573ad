"""What Mistral adds to OpenAI's formats, which it uses for chat, embeddings and audio."""

from cachedllm._providers.answer import Answer
from cachedllm._providers.fields import Fields, fields
from cachedllm._providers.formats.openai import expect_chat, read_chat
from cachedllm._providers.provider import Endpoint, Provider, Shape, always_stateful, output_in


def _read_event(event: Fields, answer: Answer) -> bool:
    """The SDK wraps each chunk in an event that has only `data`."""
    chunk = fields(event["data"])
    return chunk.keys() >= {"id", "model", "choices"} and read_chat(chunk, answer)


PROVIDER = Provider(
    endpoints=[
        Endpoint("/ocr", {"model", "document"}, output_in("pages")),
        Endpoint("/classifications", {"model", "input"}, output_in("results")),
        Endpoint(
            "/mistralai/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)",
            {"model"},
            read_chat,
            expect_chat,
        ),
        # An agent's instructions, and a conversation's history, are kept on the server.
        Endpoint("/agents/completions", {"agent_id"}, read_chat, always_stateful),
        Endpoint("/conversations(/.+)?", {"inputs"}, output_in("outputs"), always_stateful),
    ],
    shapes=[Shape({"data"}, _read_event)],
    bad_endings={"error"},
)
