"""What the code itself writes is its own state, and is left out of the key.

The exceptions are text or messages that it both changes and passes on, and any value that it passes
on and only sets or adjusts, which is not how books are kept.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from numbers import Number
from os import devnull
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cachedllm.keys import members
from cachedllm.keys.declarations import field_defaults
from cachedllm.keys.describer import Describer
from cachedllm.keys.endpoint import Endpoint
from cachedllm.keys.habits import habits
from cachedllm.keys.identity import ByIdentity
from cachedllm.keys.names import without
from cachedllm.origins import is_users_class, package, per_type
from cachedllm.results.classes import attributes
from cachedllm.scope import UNSET

_SEQUENCES = list, tuple, set, frozenset, deque
_PLAIN = str, bytes, int, float, dict, *_SEQUENCES
_BOOKKEEPING = frozenset(("assign", "change", "start", "memo", "evict", "mutate"))
_TURNS = re.compile(r"history|messages|turns|conversation|transcript|memory", re.IGNORECASE)
_ON_SERVER = re.compile(r"_*((conversation|thread)(_id)?|(chat|session)_id)", re.IGNORECASE)
_TOKENS = re.compile(r"_*(context|ctx|\w*(input|token|history)_ids)", re.IGNORECASE)
_SAMPLING = re.compile(r"\w*(temperature|top_[pk]|max_\w*tokens|_penalty)", re.IGNORECASE)
_ROTATED = re.compile(r"\w*keys|_*((current|active)_)?key", re.IGNORECASE)


@dataclass
class Lazy:
    """What has been seen of one variable that the code fills when it is empty."""

    empty: Any = None  # what it held until then
    fillers: set[int] = field(default_factory=set)  # the running calls that found it so
    users: set[int] = field(default_factory=set)  # and those that found it as it was filled
    filled: ByIdentity = field(default_factory=ByIdentity)  # by value: its content and bases then
    bases: list[Any] = field(default_factory=list)  # what it would be made from, when last empty
    request: object = None  # which saw that
    is_new: bool = True

    def expect(self, basis: Any, request: object) -> None:
        """A request may reach it in several plans, and so may the calls inside a filler."""
        if request is not self.request and not self.fillers:
            self.bases, self.request = [], request
        if basis not in self.bases:
            self.bases.append(basis)

    def note(self, value: Any) -> None:
        if not is_empty(value):
            then = self.filled.get(value) or self.filled.setdefault(value, [_content(value), None])
            then[1] = self.bases  # a constant may be put there again
            self.is_new = False

    def is_as_filled(self, value: Any) -> bool:
        if not (then := self.filled.get(value)):
            return False
        if self._take_in_changes(value):
            return True
        return bool(then[0] == (value if type(then[0]) is Endpoint else _content(value)))

    def _take_in_changes(self, value: Any) -> bool:
        """While a call runs, a change in an object other than plain data is that call's doing."""
        then = self.filled.get(value)
        if not (then and (self.fillers or self.users)) or _is_data(type(value)):
            return False
        then[0] = _content(value)
        return True

    def begin(self, call: int, value: Any) -> None:
        if is_empty(value):
            self.empty = type(value)() if type(value) in (list, dict, set) else value
            self.fillers.add(call)
        elif self.is_as_filled(value):
            self.users.add(call)

    def end(self, call: int, value: Any) -> None:
        if call in self.fillers:
            self.note(value)
        self._take_in_changes(value)
        self.fillers.discard(call)
        self.users.discard(call)


_lazy = ByIdentity()  # by owner, then by name


@dataclass(frozen=True)
class Written:
    """A place that the code both writes and passes on."""

    name: str  # within its owner
    actions: frozenset[str]
    shared: bool  # a global or closure variable, not an attribute that each instance has its own of

    def lazy(self, owner: Any) -> Lazy:
        names: dict[str, Lazy] = _lazy.get(owner) or _lazy.setdefault(owner, {})
        return names.get(self.name) or names.setdefault(self.name, Lazy())

    def keyed(self, owner: Any, value: Any, basis: Any, request: object) -> Any:
        """What goes into the key for this value, or UNSET. `basis` is what would fill it now."""
        if basis and is_empty(value):
            self.lazy(owner).expect(basis, request)
        if self._is_memo(value):
            return UNSET
        if self._is_lazy(value):
            value = self._before_filling(self.lazy(owner), value, basis)
        elif not self._counts(value):
            return UNSET
        return UNSET if value is None or type(value) is object else value

    def _is_memo(self, value: Any) -> bool:
        if "memo" not in self.actions or self.actions & {"mutate", "whole", "assign", "change"}:
            return False
        # Its values are all of a kind, so one will do.
        last = next(reversed(value.values()), None) if isinstance(value, dict) else None
        return not _is_conversation("history", last)

    def _is_lazy(self, value: Any) -> bool:
        if value is None or value is UNSET or not self.actions.isdisjoint(("change", "adjust")):
            return False
        if isinstance(value, _PLAIN):
            return "fill" in self.actions and self.actions.isdisjoint(
                ("assign", "start", "evict", "mutate")
            )
        return not self.actions.isdisjoint(("fill", "start")) or _is_tool(type(value))

    def _before_filling(self, lazy: Lazy, value: Any, basis: Any) -> Any:
        """The code that put it there speaks for it, until that code or what it read changes."""
        if _is_conversation(self.name, value):
            return value
        # A shared client or model is often made ahead, by the same code, outside any cached call.
        ahead = lazy.is_new and self.shared and not self.actions.isdisjoint(("fill", "start"))
        if lazy.fillers:
            lazy.note(value)
        elif ahead and _is_tool(type(value)):
            lazy.bases = [basis]
            lazy.note(value)
        fresh = lazy.is_as_filled(value) and (basis is None or basis in lazy.filled.get(value)[1])
        return lazy.empty if fresh else without(value, tuple((name,) for name in _books(value)))

    def _counts(self, value: Any) -> bool:
        rotated = _ROTATED.fullmatch(self.name) and "adjust" not in self.actions
        if rotated and isinstance(value, str | list | deque):
            return False
        if self.actions.isdisjoint(_BOOKKEEPING):
            return True
        if isinstance(value, Mapping) and (
            "whole" in self.actions or any(map(_is_sampling, list(value)))
        ):
            return bool(value)
        tokens = type(value) is list and bool(value) and bool(_TOKENS.fullmatch(self.name))
        return tokens or _is_sampling(self.name) or _holds_text(value)


def is_empty(value: Any) -> bool:
    blank = type(value) in _PLAIN and not value
    return blank or value is None or value is UNSET or type(value) is object


def _is_sampling(name: Any) -> bool:
    return type(name) is str and len(name) < 32 and _SAMPLING.fullmatch(name) is not None


def _content(value: Any) -> bytes | Endpoint:
    """What may be changed in place: data, an object's settings, or a client's endpoint."""
    cls: type = type(value)
    if not (_is_data(cls) or package(cls.__module__) in ("numpy", "pandas")):
        if not (is_users_class(cls) or cls is SimpleNamespace):
            return Endpoint.of(value) or b""
        left_out = _books(value) | habits(cls).assigned
        value = {
            name: part
            for name, part in sorted(attributes(value).items())
            if type(part) in (*_PLAIN, bool) and name not in left_out
        }
    describer = Describer(Path(devnull))
    describer.in_argument = False
    return describer.mark("", value)


@per_type
def _is_data(cls: type) -> bool:
    declared = field_defaults(cls) is not None and not habits(cls).changed
    return declared or cls in (dict, list, set)


@per_type
def _is_tool(cls: type) -> bool:
    """A library's client, connection or model, as opposed to data or a stand-in for one."""
    return members.is_opaque(cls) or (members.is_client(cls) and not is_users_class(cls))


def _books(value: Any) -> set[str]:
    """The attributes in which an object counts or logs what it does."""
    own, held = habits(type(value)), attributes(value)
    return {name for name in own.changed if name in own.logged or not _holds_text(held.get(name))}


def _holds_text(value: Any, depth: int = 0) -> bool:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, _SEQUENCES):
        return depth > 10 or any(_holds_text(item, depth + 1) for item in list(value))
    if isinstance(value, str | bytes):
        return bool(value)
    return not (value is None or isinstance(value, Number | date | timedelta | Iterator))


def _is_conversation(name: str, value: Any) -> bool:
    """Whether this is something that turns may be added to, out of our sight."""
    if _ON_SERVER.fullmatch(name):
        return True
    if isinstance(value, list | deque):
        return bool(_TURNS.search(name)) and not (value and isinstance(value[0], Number))
    parts = value if isinstance(value, dict) else attributes(value)
    own = habits(type(value))
    return any(_holds_text(parts.get(name)) for name in own.changed & own.passed) or any(
        isinstance(part, list | deque) and _TURNS.search(str(name))
        for name, part in list(parts.items())
    )
