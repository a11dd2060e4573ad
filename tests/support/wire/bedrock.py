"""Bedrock's Converse, and Anthropic's models through its InvokeModel."""

import base64
import json
import struct
import zlib

from .anthropic import Messages
from .base import EXTRA, FAILURE, SIGNATURE, Answer, Delta, dig


def aws_message(payload, **headers):
    """One message of an AWS event stream."""
    named = {f":{name.replace('_', '-')}": value for name, value in headers.items()}
    head = "".join(f"{len(k):c}{k}\7\0{len(v):c}{v}" for k, v in named.items()).encode()
    body = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message += struct.pack(">I", zlib.crc32(message)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


class OnBedrock:
    """Each event is `{its type: its payload}`."""

    stream_type = "application/vnd.amazon.eventstream"

    def error(self, status):
        return {"message": FAILURE}

    def error_event(self):
        return {"modelStreamErrorException": self.error(500)}

    def encode(self, event, index):
        ((kind, payload),) = event.items()
        if kind.endswith("Exception"):
            return aws_message(payload, message_type="exception", exception_type=kind)
        return aws_message(payload, message_type="event", event_type=kind)


class Invoke(OnBedrock, Messages):
    def events(self):
        for event in super().events():
            data = base64.b64encode(json.dumps(event).encode()).decode()
            yield type(event)(chunk={"bytes": data})


class Converse(OnBedrock, Answer):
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

    def events(self):
        def event(kind, **fields):
            return {f"contentBlock{kind}": {"contentBlockIndex": index, **fields}}

        index = 0
        yield {"messageStart": {"role": "assistant"}}
        if self.reply.thinking:
            yield event("Delta", delta={"reasoningContent": {"text": self.reply.thinking}})
            yield event("Stop")
            index = 1
        if self.tool:
            call = {"toolUseId": f"tooluse_{self.number}", "name": self.tool}
            yield event("Start", start={"toolUse": call})
        for piece in self.pieces(self.text):
            delta = {"toolUse": {"input": piece}} if self.tool else {"text": piece}
            yield Delta(event("Delta", delta=delta))
        yield event("Stop")
        yield {"messageStop": {"stopReason": self.reason}}
        whole = self.plain()
        yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}
