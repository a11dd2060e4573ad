"""Turn a reply's bytes, split anywhere, into its events as parsed JSON.

Invariant: bytes that are not well formed raise, and are never skipped, so that a damaged reply
cannot pass for a shorter one. A stream holds only its unfinished event in memory.
Trade-off: server-sent events are parsed here, in a few lines, because each SDK's parser is private
and forgives damage. AWS event streams go to botocore, which whoever asks for one has installed.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from typing import Protocol

from cachedllm._providers.fields import Json

DONE = object()
"""The event that says no more will come: `data: [DONE]`, or the end of a JSON document."""

_DONE_DATA = b"[DONE]"
_SSE_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_OPENING = 256  # bytes
_AWS_SLICE = 8192  # bytes. botocore copies all that it holds after each message.


class Framing(Protocol):
    def feed(self, data: bytes) -> Iterator[Json]:
        """The events that these bytes finish."""

    def close(self) -> Iterator[Json]:
        """The events that the end of the body finishes. Raises if it ends inside one."""


class Document:
    """One JSON value. An array is Gemini's stream without `alt=sse`."""

    def __init__(self) -> None:
        self._body = bytearray()

    def feed(self, data: bytes) -> Iterator[Json]:
        self._body += data
        yield from ()

    def close(self) -> Iterator[Json]:
        opening = self._body[:_OPENING].removeprefix(BOM_UTF8).lstrip()
        if opening.startswith(_SSE_FIELDS):  # some servers mislabel their streams
            events = ServerSentEvents()
            yield from events.feed(bytes(self._body))
            yield from events.close()
        else:
            value = json.loads(self._body)
            yield from value if isinstance(value, list) else [value]
            yield DONE


class _Lines:
    def __init__(self) -> None:
        self._unfinished = bytearray()

    def split(self, data: bytes) -> list[bytearray]:
        """The lines that these bytes finish."""
        self._unfinished += data
        if b"\n" not in data:
            return []
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return lines


class JsonLines(_Lines):
    """One JSON value on each line."""

    def feed(self, data: bytes) -> Iterator[Json]:
        return map(json.loads, filter(bytearray.strip, self.split(data)))

    def close(self) -> Iterator[Json]:
        return self.feed(b"\n")


class ServerSentEvents(_Lines):
    """Lines of `data:`, with a blank line after each event.

    An event that is whole in one line is given at once, since a program that reads line by line
    may stop at the last event and never read the blank line after it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytearray] = []  # the lines of the current event
        self._lines_given = 0

    def feed(self, data: bytes) -> Iterator[Json]:
        for whole_line in self.split(data):
            line = whole_line.removeprefix(BOM_UTF8)
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").strip())
                if len(self._data) == 1:
                    with suppress(ValueError):  # it may go on in the next line
                        yield from self._give()
            elif not line.strip():
                yield from self._give()
                self._data, self._lines_given = [], 0
            elif not line.startswith(_SSE_FIELDS):
                raise ValueError("a line is not part of an event")

    def _give(self) -> Iterator[Json]:
        if len(self._data) > self._lines_given and (data := b"".join(self._data)):
            yield DONE if data == _DONE_DATA else json.loads(data.decode())
            self._lines_given = len(self._data)

    def close(self) -> Iterator[Json]:
        """An SDK drops an event that has no blank line after it, which only `[DONE]` can afford."""
        if self._unfinished:
            yield from self.feed(b"\n")
        if self._data not in ([], [_DONE_DATA]):
            raise ValueError("the stream ends inside an event")


class AwsEventStream:
    """Binary messages with checksums. Each becomes `{its type: its payload}`, as in boto3."""

    def __init__(self) -> None:
        self._messages: Json = None
        self._unparsed = 0  # bytes

    def feed(self, data: bytes) -> Iterator[Json]:
        if self._messages is None:
            self._messages = import_module("botocore.eventstream").EventStreamBuffer()
        self._unparsed += len(data)
        for start in range(0, len(data), _AWS_SLICE):
            self._messages.add_data(data[start : start + _AWS_SLICE])
            for message in self._messages:
                self._unparsed -= message.prelude.total_length
                kind = message.headers.get(":event-type", "error")  # an exception has none
                yield {kind: json.loads(message.payload)}

    def close(self) -> Iterator[Json]:
        if self._unparsed:
            raise ValueError("the stream ends inside a message")
        yield from ()


_BY_MEDIA_TYPE: dict[str, type[Framing]] = {
    "text/event-stream": ServerSentEvents,
    "application/x-ndjson": JsonLines,
    "application/jsonl": JsonLines,
    "application/stream+json": JsonLines,
    "application/vnd.amazon.eventstream": AwsEventStream,
}


_AFTER_EVENT: dict[type[Framing] | None, re.Pattern[bytes]] = {
    ServerSentEvents: re.compile(rb"\n(?:\r?\n)+"),
    JsonLines: re.compile(rb"\n+"),
}


def media_type_of(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def framing_for(media_type: str) -> Framing:
    return _BY_MEDIA_TYPE.get(media_type, Document)()


def split_events(content_type: str, body: bytes) -> list[bytes]:
    """A whole body in the pieces that a server sends: a text stream's events, or else just one."""
    gap = _AFTER_EVENT.get(_BY_MEDIA_TYPE.get(media_type_of(content_type)))
    ends = [found.end() for found in gap.finditer(body)] if gap else []
    return [body[start:end] for start, end in pairwise([0, *ends, len(body)]) if start < end]
