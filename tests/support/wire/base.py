"""How to answer a request, in terms that belong to no API."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass

CREATED = 1_700_000_000
EXTRA = {"unknown_field": {"kept": True}}
FAILURE = "The provider failed."
FINISHES = ("stop", "length", "refusal", "filter", "failed", "in_progress")
SIGNATURE = "c2lnbmF0dXJl"


@dataclass
class Reply:
    """How to answer a request."""

    text: str | None = None  # by default distinct for each request, and fitting any schema
    chunks: int = 4  # text deltas in a stream; the default text grows to fill them
    delay: float = 0  # seconds before answering
    status: int = 200
    tool: tuple[str, dict | str] | None = None  # call (name, arguments) instead of giving text
    thinking: str | None = None
    finish: str = "stop"  # one of FINISHES; an API with no such state gives no finish reason
    ending: str | None = None  # the API's own word for how the answer ends, in place of `finish`
    cut: str | None = None  # end a stream after half its deltas: "clean", "drop" or "error"
    gate: threading.Event | None = None  # a stream waits for it after its first delta

    def __post_init__(self):
        if self.finish not in FINISHES or self.cut not in (None, "clean", "drop", "error"):
            raise ValueError(f"unknown finish or cut in {self}")


class Delta(dict):
    """An event with a piece of the answer's text or tool arguments."""


def dig(value, *path):
    """The value at a path in parsed JSON, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def text_of(content):
    """The last user text in a string, or in any API's messages or content blocks."""
    if isinstance(content, list):
        return next(filter(None, map(text_of, reversed(content))), "")
    if isinstance(content, dict) and content.get("role", "user") == "user":
        return text_of(content.get("text") or content.get("content") or content.get("parts"))
    return content if isinstance(content, str) else ""


def example(schema, text, number, refs=(), root=None):
    """A value with the types of a JSON schema, or of Gemini's dialect. Ignores constraints."""
    root = root or schema

    def inner(part, *ref):
        return example(part, text, number, refs + ref, root)

    if ref := schema.get("$ref"):
        return None if ref in refs else inner(dig(root, *ref.split("/")[1:]), ref)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return inner(options[0])
    if "const" in schema or "enum" in schema:
        return schema.get("const", dig(schema, "enum", 0))
    kind = schema.get("type", "string")
    kind = (kind[0] if isinstance(kind, list) else kind).lower()
    if kind == "object":
        return {name: inner(part) for name, part in schema.get("properties", {}).items()}
    if kind == "array":
        items = map(inner, schema.get("prefixItems") or [schema.get("items", {})])
        return [item for item in items if item is not None]
    formats = {"date": "2024-01-02", "date-time": "2024-01-02T03:04:05Z"}
    string = formats.get(schema.get("format"), text)
    return {"string": string, "integer": number, "number": number + 0.5, "boolean": True}.get(kind)


class Answer:
    """One answer, which a subclass renders whole with `plain()` or streamed with `events()`."""

    reasons = ()  # the API's names for FINISHES
    tool_reason = None
    stream_type = "text/event-stream"
    streams_by_default = False

    def __init__(self, body, number, reply):
        self.body, self.number, self.reply = body, number, reply
        self.model = body.get("model")
        prompt = text_of(body.get("messages") or body.get("input") or body.get("contents"))
        text = f"Answer {number} to: {prompt[:60]}"
        text += " more" * (reply.chunks if reply.chunks > len(text) else 0)
        self.tool, arguments = reply.tool or (None, None)
        if not self.tool and reply.text is None and (forced := self.forced_tool()):
            self.tool, arguments = forced[0], example(forced[1], text, number)
        if self.tool:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        elif reply.text is not None:
            text = reply.text
        elif schema := self.schema():
            text = json.dumps(example(schema, text, number))
        self.text = text
        self.tokens_in, self.tokens_out = 8 + len(prompt) // 4, 1 + len(text) // 4
        self.reason = dig(self.reasons, FINISHES.index(reply.finish))
        if self.tool and reply.finish == "stop":
            self.reason = self.tool_reason or self.reason
        self.reason = reply.ending or self.reason
        self.streams = body.get("stream", self.streams_by_default)

    def schema(self):
        """The schema that the request wants the text to fit."""

    def forced_tool(self):
        """The name and schema of a tool that the request insists on."""

    def pieces(self, text):
        count = max(1, min(self.reply.chunks, len(text)))
        return [text[len(text) * i // count : len(text) * (i + 1) // count] for i in range(count)]

    def usage(self, *names):
        counts = self.tokens_in, self.tokens_out, self.tokens_in + self.tokens_out
        return dict(zip(names, counts, strict=False))

    def error(self, status):
        return {"error": {"message": FAILURE, "type": "server_error", "code": str(status)}}

    def error_event(self):
        return self.error(500)

    def encode(self, event, index):
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()
