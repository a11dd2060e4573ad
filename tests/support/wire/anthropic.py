"""Anthropic's Messages API."""

import json

from .base import EXTRA, FAILURE, SIGNATURE, Answer, Delta, dig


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
