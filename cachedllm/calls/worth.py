"""The default rule on what is worth keeping."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cachedllm.providers import answers
from cachedllm.providers.answers import Reading, Usage

_ERROR = re.compile(r"[\W_]*error\b", re.IGNORECASE)
_OPENING = 64  # characters, enough to tell how streamed text begins
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})


def is_failure(result: Any) -> bool:
    """Whether this is a failure that was returned instead of raised."""
    if isinstance(result, str):
        return _ERROR.match(result) is not None
    try:
        return isinstance(result, Mapping) and bool(result.get("error"))
    except Exception:  # an array, say, which is neither true nor false
        return True


def _is_blank(result: Any) -> bool:
    return result is None or (isinstance(result, str | bytes) and not result.strip())


def judge(result: Any) -> tuple[bool, list[Usage]]:
    """Whether a result is worth keeping, and the tokens that went into it."""
    if _is_blank(result) or is_failure(result):
        return False, []
    readings = list(_readings(result))
    if len(readings) > 1 and not all(reading.final for reading in readings):
        progress = Progress()  # a stream that was read into a list
        for reading in readings:
            progress.note(reading)
        return progress.is_whole and progress.is_worthy, progress.usage
    empty = readings and not readings[-1].content
    usage = [reading.usage for reading in readings if reading.usage]
    return not (empty or any(reading.bad for reading in readings)), usage


def _readings(result: Any, depth: int = 2) -> Iterator[Reading]:
    """Responses are often returned in company: `(text, response)`, `{"messages": [...]}`."""
    if reading := answers.read(result):
        yield reading
    elif depth:
        if isinstance(result, list | tuple):
            parts: Any = result
        else:  # an object's attributes include the response that instructor attaches
            fields = result if type(result) is dict else getattr(result, "__dict__", None)
            parts = fields.values() if type(fields) is dict else ()
        if not _SCALARS.issuperset(map(type, parts)):
            for part in parts:
                yield from _readings(part, depth - 1)


class Progress:
    """What a stream's chunks so far amount to."""

    def __init__(self) -> None:
        self.ended = False  # the provider has said so, of some choice
        self.usage: list[Usage] = []
        self._running: set[int] = set()
        self._content = self._bad = self._promised_an_end = False
        self._opening = ""

    def add(self, chunk: Any) -> None:
        if isinstance(chunk, str):
            if len(self._opening) < _OPENING:  # in the middle of an answer, "error" is just a word
                self._opening = (self._opening + chunk).lstrip()
        elif reading := answers.read(chunk):
            self.note(reading)
        else:
            self._bad |= is_failure(chunk)
            self._content |= not _is_blank(chunk)

    def note(self, reading: Reading) -> None:
        self._content |= reading.content
        self._bad |= reading.bad
        self._promised_an_end |= not reading.final
        if reading.running:
            self._running.update(reading.running)
        if reading.ended:
            self._running.difference_update(reading.ended)
            self.ended = True
        if reading.usage:  # providers report running totals, some of them in parts
            self.usage = [Usage(*map(max, reading.usage, *self.usage or [reading.usage]))]

    @property
    def is_complete(self) -> bool:
        """Whether a provider has ended its answer."""
        return self.ended and not self._running

    @property
    def is_whole(self) -> bool:
        """Whether the stream could really stop here."""
        return self.is_complete or not self._promised_an_end

    @property
    def is_worthy(self) -> bool:
        has_content = self._content or bool(self._opening)
        return has_content and not (self._bad or is_failure(self._opening))
