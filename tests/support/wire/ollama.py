"""Ollama's own API, which streams unless it is told not to."""

import json

from .base import EXTRA, FAILURE, Answer, Delta


class OllamaChat(Answer):
    reasons = ("stop", "length")
    stream_type = "application/x-ndjson"
    streams_by_default = True

    def schema(self):
        wanted = self.body.get("format")
        return {"type": "object", "properties": {"answer": {}}} if wanted == "json" else wanted

    def said(self, text="", **more):
        return {"message": {"role": "assistant", "content": text, **more}}

    def answer(self, text, **more):
        if not self.tool:
            return self.said(text, **more)
        call = {"function": {"name": self.tool, "arguments": json.loads(text)}}
        return self.said(tool_calls=[call], **more)

    def line(self, said):
        return {"model": self.model, "created_at": "2023-11-14T22:13:20Z", **said, "done": False}

    def last_line(self, said):
        ending = {"done": bool(self.reason), "done_reason": self.reason}
        return self.line(said) | ending | self.usage("prompt_eval_count", "eval_count") | EXTRA

    def plain(self):
        return self.last_line(self.answer(self.text, thinking=self.reply.thinking))

    def events(self):
        if self.reply.thinking:
            yield self.line(self.said(thinking=self.reply.thinking))
        for piece in [self.text] if self.tool else self.pieces(self.text):
            yield Delta(self.line(self.answer(piece)))
        yield self.last_line(self.said())

    def error(self, status):
        return {"error": FAILURE}

    def encode(self, event, index):
        return json.dumps(event).encode() + b"\n"
