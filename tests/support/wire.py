"""The response bodies and stream events of each API that the loopback provider speaks."""

from __future__ import annotations

import base64
import json
import random
import struct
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
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"


class Chat(Answer):
    reasons = ("stop", "length", "stop", "content_filter")
    tool_reason = "tool_calls"

    def schema(self):
        if dig(self.body, "response_format", "type") == "json_object":
            return {"type": "object", "properties": {"answer": {}}}
        return dig(self.body, "response_format", "json_schema", "schema")

    def forced_tool(self):
        choice = self.body.get("tool_choice")
        for tool in self.body.get("tools") or ():
            name = dig(tool, "function", "name")
            if name and (choice == "required" or name == dig(choice, "function", "name")):
                return name, tool["function"].get("parameters", {"type": "object"})

    def texts(self):
        varies = not (self.tool or self.schema()) and self.reply.text is None
        count = self.body.get("n") or 1
        return [self.text + (f" ({i})" if i and varies else "") for i in range(count)]

    def envelope(self, kind, choices, usage=False):
        body = {"id": f"chatcmpl-{self.number}", "object": kind, "created": CREATED}
        if usage:
            body["usage"] = self.usage("prompt_tokens", "completion_tokens", "total_tokens")
        return {**body, "model": self.model, "choices": choices, **EXTRA}

    def call(self, arguments):
        function = {"name": self.tool, "arguments": arguments}
        return {"id": f"call_{self.number}", "type": "function", "function": function}

    def said(self, text):
        return {"refusal" if self.reply.finish == "refusal" else "content": text}

    def plain(self):
        choices = []
        for i, text in enumerate(self.texts()):
            message = {"role": "assistant", "content": None, "refusal": None}
            message |= {"tool_calls": [self.call(text)]} if self.tool else self.said(text)
            if self.reply.thinking:
                message["reasoning_content"] = self.reply.thinking
            choices.append({"index": i, "message": message, "finish_reason": self.reason})
        return self.envelope("chat.completion", choices, usage=True)

    def events(self):
        def chunk(index, delta, reason=None):
            choice = {"index": index, "delta": delta, "finish_reason": reason}
            return self.envelope("chat.completion.chunk", [choice])

        for i, text in enumerate(self.texts()):
            start = {"tool_calls": [{"index": 0, **self.call("")}]} if self.tool else self.said("")
            yield chunk(i, {"role": "assistant", **start})
            if self.reply.thinking:
                yield chunk(i, {"reasoning_content": self.reply.thinking})
            for piece in self.pieces(text):
                call = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
                yield Delta(chunk(i, call if self.tool else self.said(piece)))
            yield chunk(i, {}, self.reason)
        if dig(self.body, "stream_options", "include_usage"):
            yield self.envelope("chat.completion.chunk", [], usage=True)
        yield "[DONE]"


class Responses(Answer):
    reasons = ("completed", "incomplete", "completed", "incomplete", "failed", "in_progress")

    def schema(self):
        return dig(self.body, "text", "format", "schema")

    def forced_tool(self):
        choice = self.body.get("tool_choice")
        for tool in self.body.get("tools") or ():
            if "name" in tool and (choice == "required" or tool["name"] == dig(choice, "name")):
                return tool["name"], tool.get("parameters", {"type": "object"})

    def output(self):
        n = self.number
        if self.reply.thinking:
            summary = [{"type": "summary_text", "text": self.reply.thinking}]
            yield {"type": "reasoning", "id": f"rs_{n}", "summary": summary}
        if self.tool:
            item = {"type": "function_call", "id": f"fc_{n}", "call_id": f"call_{n}"}
            item |= {"name": self.tool, "arguments": self.text}
        else:
            part = {"type": "output_text", "text": self.text, "annotations": []}
            if self.reply.finish == "refusal":
                part = {"type": "refusal", "refusal": self.text}
            item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [part]}
        yield {**item, "status": "completed" if self.reason == "completed" else "incomplete"}

    def started(self):
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": CREATED,
            "model": self.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **EXTRA,
        }

    def plain(self):
        if self.reason == "in_progress":
            return self.started()
        usage = self.usage("input_tokens", "output_tokens", "total_tokens")
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        why = {"length": "max_output_tokens", "filter": "content_filter"}.get(self.reply.finish)
        error = {"code": "server_error", "message": FAILURE}
        return self.started() | {
            "status": self.reason,
            "output": list(self.output()),
            "usage": usage,
            "incomplete_details": why and {"reason": why},
            "error": error if self.reason == "failed" else None,
        }

    def events(self):
        def event(kind, **fields):
            return {"type": f"response.{kind}", **fields}

        yield event("created", response=self.started())
        yield event("in_progress", response=self.started())
        for i, item in enumerate(self.output()):
            at = {"item_id": item["id"], "output_index": i}
            empty = {k: type(item[k])() for k in ("summary", "arguments", "content") if k in item}
            empty["status"] = "in_progress"
            yield event("output_item.added", output_index=i, item=item | empty)
            if "summary" in item:
                part, at = item["summary"][0], {**at, "summary_index": 0}
                yield event("reasoning_summary_part.added", **at, part={**part, "text": ""})
                yield event("reasoning_summary_text.delta", **at, delta=part["text"])
                yield event("reasoning_summary_text.done", **at, text=part["text"])
                yield event("reasoning_summary_part.done", **at, part=part)
            elif self.tool:
                for piece in self.pieces(self.text):
                    yield Delta(event("function_call_arguments.delta", **at, delta=piece))
                done = {"name": self.tool, "arguments": self.text}
                yield event("function_call_arguments.done", **at, **done)
            else:
                part, at = item["content"][0], {**at, "content_index": 0}
                field, more = ("text", {"logprobs": []}) if "text" in part else ("refusal", {})
                yield event("content_part.added", **at, part={**part, field: ""})
                for piece in self.pieces(self.text):
                    yield Delta(event(f"{part['type']}.delta", **at, **more, delta=piece))
                yield event(f"{part['type']}.done", **at, **more, **{field: self.text})
                yield event("content_part.done", **at, part=part)
            yield event("output_item.done", output_index=i, item=item)
        yield event(self.reason, response=self.plain())

    def error_event(self):
        return {"type": "error", "code": "server_error", "message": FAILURE, "param": None}

    def encode(self, event, index):
        return super().encode({**event, "sequence_number": index}, index)


class Embeddings(Answer):
    def plain(self):
        inputs = self.body["input"]
        count = 1 if isinstance(inputs, str) or isinstance(dig(inputs, 0), int) else len(inputs)
        size = self.body.get("dimensions") or 1536
        uniform = random.Random(self.number).uniform
        data = []
        for i in range(count):
            packed = struct.pack(f"<{size}f", *(uniform(-0.05, 0.05) for _ in range(size)))
            if self.body.get("encoding_format") == "base64":
                vector = base64.b64encode(packed).decode()
            else:
                vector = struct.unpack(f"<{size}f", packed)
            data.append({"object": "embedding", "index": i, "embedding": vector})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), self.tokens_in)
        return {"object": "list", "data": data, "model": self.model, "usage": usage, **EXTRA}


class Messages(Answer):
    reasons = ("end_turn", "max_tokens", "refusal", "refusal", None, "pause_turn")
    tool_reason = "tool_use"

    def schema(self):
        wanted = dig(self.body, "output_config", "format") or self.body.get("output_format")
        return dig(wanted, "schema")

    def forced_tool(self):
        choice = self.body.get("tool_choice") or {}
        for tool in self.body.get("tools") or ():
            if choice.get("type") == "any" or tool["name"] == choice.get("name"):
                return tool["name"], tool.get("input_schema", {"type": "object"})

    def message(self, content, reason):
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": None,
            "usage": self.usage("input_tokens", "output_tokens"),
            **EXTRA,
        }

    def call(self, arguments):
        name = {"id": f"toolu_{self.number}", "name": self.tool}
        return {"type": "tool_use", **name, "input": arguments}

    def plain(self):
        text = {"type": "text", "text": self.text}
        blocks = [self.call(json.loads(self.text)) if self.tool else text]
        if thinking := self.reply.thinking:
            blocks.insert(0, {"type": "thinking", "thinking": thinking, "signature": SIGNATURE})
        return self.message(blocks, self.reason)

    def events(self):
        def event(kind, **fields):
            return {"type": f"content_block_{kind}", "index": index, **fields}

        index = 0
        message = self.message([], None)
        message["usage"]["output_tokens"] = 1
        yield {"type": "message_start", "message": message}
        yield {"type": "ping"}
        if thinking := self.reply.thinking:
            block = {"type": "thinking", "thinking": "", "signature": ""}
            yield event("start", content_block=block)
            yield event("delta", delta={"type": "thinking_delta", "thinking": thinking})
            yield event("delta", delta={"type": "signature_delta", "signature": SIGNATURE})
            yield event("stop")
            index = 1
        block = self.call({}) if self.tool else {"type": "text", "text": ""}
        kind, field = ("input_json_delta", "partial_json") if self.tool else ("text_delta", "text")
        yield event("start", content_block=block)
        for piece in self.pieces(self.text):
            yield Delta(event("delta", delta={"type": kind, field: piece}))
        yield event("stop")
        delta = {"stop_reason": self.reason, "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": self.tokens_out}}
        yield {"type": "message_stop"}

    def error(self, status):
        return {"type": "error", "error": {"type": "api_error", "message": FAILURE}}


class Gemini(Answer):
    reasons = ("STOP", "MAX_TOKENS", "PROHIBITED_CONTENT", "SAFETY", "OTHER")

    def schema(self):
        config = self.body.get("generationConfig") or {}
        return config.get("responseSchema") or config.get("responseJsonSchema")

    def response(self, parts, reason=None):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        usage = self.usage("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
        return {
            "candidates": [candidate | ({"finishReason": reason} if reason else {})],
            "usageMetadata": usage,
            "modelVersion": self.model,
            "responseId": f"gemini-{self.number}",
            **EXTRA,
        }

    def thoughts(self):
        thought = {"text": self.reply.thinking, "thought": True, "thoughtSignature": SIGNATURE}
        return [thought] if self.reply.thinking else []

    def part(self, text):
        if self.tool:
            return {"functionCall": {"name": self.tool, "args": json.loads(text)}}
        return {"text": text}

    def plain(self):
        return self.response([*self.thoughts(), self.part(self.text)], self.reason)

    def events(self):
        if self.reply.thinking:
            yield self.response(self.thoughts())
        # Gemini sends a call in one piece, and the finish reason along with the last piece.
        *pieces, last = [self.text] if self.tool else self.pieces(self.text)
        for piece in pieces:
            yield Delta(self.response([self.part(piece)]))
        yield Delta(self.response([self.part(last)], None if self.reply.cut else self.reason))

    def error(self, status):
        return {"error": {"code": status, "message": FAILURE, "status": "INTERNAL"}}


class Converse(Answer):
    reasons = (
        "end_turn",
        "max_tokens",
        "guardrail_intervened",
        "content_filtered",
        "malformed_model_output",
    )
    tool_reason = "tool_use"

    def forced_tool(self):
        choice = dig(self.body, "toolConfig", "toolChoice") or {}
        for tool in dig(self.body, "toolConfig", "tools") or ():
            name = dig(tool, "toolSpec", "name")
            if name and ("any" in choice or name == dig(choice, "tool", "name")):
                return name, tool["toolSpec"]["inputSchema"]["json"]

    def plain(self):
        blocks = [{"text": self.text}]
        if self.tool:
            call = {"toolUseId": f"tooluse_{self.number}", "name": self.tool}
            blocks = [{"toolUse": {**call, "input": json.loads(self.text)}}]
        if self.reply.thinking:
            thought = {"text": self.reply.thinking, "signature": SIGNATURE}
            blocks.insert(0, {"reasoningContent": {"reasoningText": thought}})
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": self.reason,
            "usage": self.usage("inputTokens", "outputTokens", "totalTokens"),
            "metrics": {"latencyMs": 1},
            **EXTRA,
        }

    def error(self, status):
        return {"message": FAILURE}
