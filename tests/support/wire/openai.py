"""OpenAI's APIs, and Groq's and Mistral's dialects of them."""

import base64
import random
import struct

from .base import CREATED, EXTRA, FAILURE, Answer, Delta, dig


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

    def last_chunk(self, chunk):
        return chunk

    def call_piece(self, piece):
        return {"arguments": piece}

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
                call = {"tool_calls": [{"index": 0, "function": self.call_piece(piece)}]}
                yield Delta(chunk(i, call if self.tool else self.said(piece)))
            yield self.last_chunk(chunk(i, {}, self.reason))
        if dig(self.body, "stream_options", "include_usage"):
            yield self.envelope("chat.completion.chunk", [], usage=True)
        yield "[DONE]"


class GroqChat(Chat):
    def last_chunk(self, chunk):
        usage = self.usage("prompt_tokens", "completion_tokens", "total_tokens")
        return chunk | {"x_groq": {"id": f"req_{self.number}", "usage": usage}}


class MistralChat(Chat):
    reasons = ("stop", "length", "error", "error", "error")

    def said(self, text):
        return {"content": text}

    def call_piece(self, piece):
        return {"name": self.tool, "arguments": piece}

    def last_chunk(self, chunk):
        return chunk | {"usage": self.usage("prompt_tokens", "completion_tokens", "total_tokens")}


class Responses(Answer):
    reasons = ("completed", "incomplete", "completed", "incomplete", "failed", "in_progress")

    def __init__(self, body, number, reply):
        super().__init__(body, number, reply)
        self.why = {"length": "max_output_tokens", "filter": "content_filter"}.get(reply.finish)
        if self.reason not in (*self.reasons, "cancelled", "queued"):
            self.reason, self.why = "incomplete", self.reason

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
        error = {"code": "server_error", "message": FAILURE}
        return self.started() | {
            "status": self.reason,
            "output": list(self.output()),
            "usage": usage,
            "incomplete_details": self.why and {"reason": self.why},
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
        texts = [inputs] if isinstance(inputs, str) or isinstance(dig(inputs, 0), int) else inputs
        size = self.body.get("dimensions") or 1536
        data = []
        for i, text in enumerate(texts):
            uniform = random.Random(f"{self.reply.text or self.number} {text}").uniform
            packed = struct.pack(f"<{size}f", *(uniform(-0.05, 0.05) for _ in range(size)))
            if self.body.get("encoding_format") == "base64":
                vector = base64.b64encode(packed).decode()
            else:
                vector = struct.unpack(f"<{size}f", packed)
            data.append({"object": "embedding", "index": i, "embedding": vector})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), self.tokens_in)
        return {"object": "list", "data": data, "model": self.model, "usage": usage, **EXTRA}
