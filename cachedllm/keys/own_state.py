"""What the code itself writes is its own state, and is left out of the key.

The exception is text or messages that it both changes and passes on.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from numbers import Number
from typing import Any

from cachedllm.classes import attributes
from cachedllm.keys.identity import ByIdentity
from cachedllm.scope import UNSET

_SEQUENCES = list, tuple, set, frozenset, deque
_PLAIN = str, bytes, int, float, dict, *_SEQUENCES
_CONVERSATION = re.compile(r"history|messages|turns|conversation|transcript|memory")
_SAMPLING = re.compile(r"(temperature|top_p|max_\w*tokens)\W*$", re.IGNORECASE)
_ROTATED = re.compile(r"keys?\W*$", re.IGNORECASE)

_filled = ByIdentity()  # what cached calls were seen to put in a variable that was None


@dataclass(frozen=True)
class Written:
    """How the code treats a place that it both writes and passes on."""

    name: str
    whole: bool  # it is passed on whole, not just a part of it
    lazy: bool  # it is only ever filled when empty
    memo: bool  # it is only ever given missing items
    shared: bool  # a global or closure variable, not an attribute that each instance has its own of

    def counts(self, value: Any) -> bool:
        if value is None or value is UNSET:
            return False
        if self.memo and not self.whole:
            return isinstance(value, dict) and any(map(_is_conversation, _ends(value)))
        if self.lazy and _is_conversation(value):
            return True
        if _filled.get(value) and (self.lazy or not isinstance(value, _PLAIN)):
            return _is_conversation(value)
        if self.lazy:  # someone else put it there
            return isinstance(value, _PLAIN) or not self.shared
        if _ROTATED.search(self.name) and isinstance(value, list | deque):
            return False
        if self.whole and isinstance(value, Mapping):
            return bool(value)
        return _SAMPLING.search(self.name) is not None or _holds_text(value)

    def note_filled(self, value: Any) -> None:
        if value is not None and value is not UNSET:
            _filled.setdefault(value, True)


def _ends(memo: dict[Any, Any]) -> list[Any]:
    """A memo's values are all of a kind, so one will do."""
    return [value for _, value in zip(range(1), reversed(memo.values()), strict=False)]


def _holds_text(value: Any, depth: int = 0) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, _SEQUENCES):
        return depth > 10 or any(_holds_text(item, depth + 1) for item in list(value))
    if isinstance(value, str | bytes):
        return bool(value)
    return not (value is None or isinstance(value, Number | date | timedelta | Iterator))


def _is_conversation(value: Any) -> bool:
    """Whether this is something that turns may be added to, out of our sight."""
    if isinstance(value, list | deque):
        return not (value and isinstance(value[0], Number))
    parts = value if isinstance(value, dict) else attributes(value)
    return any(
        isinstance(part, list | deque) and _CONVERSATION.search(str(name))
        for name, part in list(parts.items())
    )
