"""Version 2 of Cohere's chat."""

from .base import EXTRA, FAILURE, Answer, Delta


class CohereChat(Answer):
    reasons = ("COMPLETE", "MAX_TOKENS", "ERROR", "ERROR", "TIMEOUT")
    tool_reason = "TOOL_CALL"

    def schema(self):
        if wanted := self.body.get("response_format"):
            return wanted.get("json_schema") or {"type": "object", "properties": {"answer": {}}}

    def call(self, arguments):
        function = {"name": self.tool, "arguments": arguments}
        return {"id": f"call_{self.number}", "type": "function", "function": function}

    def ending(self):
        used = self.usage("input_tokens", "output_tokens")
        return {"finish_reason": self.reason, "usage": {"billed_units": used, "tokens": used}}

    def plain(self):
        thinking = self.reply.thinking
        content = [{"type": "thinking", "thinking": thinking}] if thinking else []
        message = {"role": "assistant", "content": content}
        if self.tool:
            message["tool_calls"] = [self.call(self.text)]
        else:
            content.append({"type": "text", "text": self.text})
        return {"id": f"cohere-{self.number}", "message": message, **self.ending(), **EXTRA}

    def events(self):
        def event(kind, **message):
            return {"type": kind, "index": 0, "delta": {"message": message}}

        yield event("message-start", role="assistant") | {"id": f"cohere-{self.number}"}
        if self.reply.thinking:
            yield event("content-start", content={"type": "thinking", "thinking": ""})
            yield event("content-delta", content={"thinking": self.reply.thinking})
            yield {"type": "content-end", "index": 0}
        if self.tool:
            yield event("tool-call-start", tool_calls=self.call(""))
            for piece in self.pieces(self.text):
                yield Delta(event("tool-call-delta", tool_calls={"function": {"arguments": piece}}))
        else:
            yield event("content-start", content={"type": "text", "text": ""})
            for piece in self.pieces(self.text):
                yield Delta(event("content-delta", content={"text": piece}))
        yield {"type": "tool-call-end" if self.tool else "content-end", "index": 0}
        yield {"type": "message-end", "delta": self.ending()}
        yield "[DONE]"

    def error(self, status):
        return {"message": FAILURE}

    def error_event(self):
        return {"type": "message-end", "delta": {"finish_reason": "ERROR", "error": FAILURE}}
