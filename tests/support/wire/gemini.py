"""Gemini's API."""

import json

from .base import EXTRA, FAILURE, SIGNATURE, Answer, Delta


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


class Interactions(Answer):
    reasons = ("completed", "incomplete", "failed", "failed", "failed", "in_progress")
    tool_reason = "requires_action"

    def interaction(self, status):
        usage = self.usage("total_input_tokens", "total_output_tokens", "total_tokens")
        return {"id": f"int_{self.number}", "model": self.model, "status": status, "usage": usage}

    def steps(self, content):
        if self.reply.thinking:
            yield {"type": "thought", "summary": [{"type": "text", "text": self.reply.thinking}]}
        if self.tool:
            call = {"id": f"call_{self.number}", "name": self.tool}
            yield {"type": "function_call", **call, "arguments": json.loads(self.text)}
        else:
            yield {"type": "model_output", "content": content}

    def plain(self):
        steps = list(self.steps([{"type": "text", "text": self.text}]))
        return self.interaction(self.reason) | {"steps": steps}

    def events(self):
        yield {"event_type": "interaction.created", "interaction": self.interaction("in_progress")}
        for index, step in enumerate(self.steps([])):
            yield {"event_type": "step.start", "index": index, "step": step}
            for piece in self.pieces(self.text) if "content" in step else ():
                delta = {"type": "text", "text": piece}
                yield Delta(event_type="step.delta", index=index, delta=delta)
            yield {"event_type": "step.stop", "index": index}
        yield {"event_type": "interaction.completed", "interaction": self.interaction(self.reason)}
        yield "[DONE]"
