"""Ollama's own API. Its `/v1` routes are OpenAI's."""

from cachedllm._providers.answer import Answer, Expected
from cachedllm._providers.fields import Fields, at
from cachedllm._providers.provider import Endpoint, Provider, Shape, output_in


def _expect(body: Fields) -> Expected:
    return Expected(json=bool(body.get("format")))


def _read(event: Fields, answer: Answer) -> bool:
    """A response, or one line of a stream: they have the same form."""
    match event:
        case {"embeddings": vectors}:
            answer.end_with(vectors)
        case {"done": bool(done)}:
            answer.begin()
            answer.add_content(event.get("response", at(event, "message", "content")))
            answer.add_output(at(event, "message", "tool_calls"), event.get("image"))
            answer.add_status(event.get("done_reason"))
            answer.end(done)
        case _:
            return False
    answer.identify(None, event.get("model"))
    answer.add_usage(event.get("prompt_eval_count"), event.get("eval_count"))
    return True


PROVIDER = Provider(
    endpoints=[
        Endpoint("/api/chat", {"model", "messages"}, _read, _expect),
        Endpoint("/api/generate", {"model", "prompt"}, _read, _expect),
        Endpoint("/api/embed", {"model", "input"}, _read),
        Endpoint("/api/embeddings", {"model", "prompt"}, output_in("embedding")),
    ],
    shapes=[Shape({"model", "created_at", "done"}, _read)],
)
