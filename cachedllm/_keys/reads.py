"""The rule for what a function reads. Every read is encoded, except:

1. what the code writes and never reads back, which the analysis has already dropped;
2. an integer that it increments, or a table of those;
3. a client, connection or model that it made on first use (see `lazy`).

Credentials are left out too. No other name affects what counts.
"""

import os
from itertools import count
from pathlib import Path
from typing import Any

from cachedllm._analysis.dependencies import Dependencies, LazyVariable, Read
from cachedllm._analysis.doubts import OWN_KEY, Obstacle, identity_doubt
from cachedllm._analysis.introspection import is_a
from cachedllm._keys.lazy import FirstUse, is_unset
from cachedllm._providers.libraries import is_key
from cachedllm._support.attributes import attributes
from cachedllm._values.encoder import KeyEncoder
from cachedllm._values.names import without
from cachedllm._values.refusals import TooLargeError
from cachedllm._values.rules import own_attributes
from cachedllm._values.unchanged import ClientCopy, copy_of
from cachedllm.scope import UNSET

# Own state is in the key as this if the code passes it on, and is absent otherwise (format 1).
LEFT_OUT = b"-"
_ABSENT = b""
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None), type(UNSET)))


class ReadEncoder:
    """Encodes the reads of one call."""

    lazy_encoder: KeyEncoder | None = None  # for what was made on first use
    unset: tuple[FirstUse, ...] = ()  # the lazy variables that this call may fill
    obstacle: Obstacle | None = None
    skipped: Obstacle | None = None  # about a read that `brief` left out

    def __init__(self, root: Path, brief: bool, encoder: KeyEncoder | None = None) -> None:
        self.root, self.brief = root, brief
        self.used = encoder  # most hits need none, so it is made on demand
        self.encoded: dict[str, bytes] = {}  # reads of one name, in two modules say, are joined

    def encoder(self) -> KeyEncoder:
        self.used = self.used or KeyEncoder(self.root)
        return self.used

    def add(self, dependencies: Dependencies, values: list[object]) -> None:
        if dependencies.obstacle:
            self.obstacle = dependencies.obstacle
        encoded = self.encoded
        for read in dependencies.reads:
            latest, data = read.latest[0]
            value = values[read.index]
            if value is not latest and not (type(latest) is ClientCopy and latest == value):
                data = self._encode_anew(read, values)
            if data:
                name = read.name
                encoded[name] = encoded[name] + data if name in encoded else data
            elif data is None:
                fix = f"Use ignore=({read.name!r},) with revisions={{...}}, or {OWN_KEY}"
                self.obstacle = Obstacle(f"{read.name} is too large to key", fix)

    def _encode_anew(self, read: Read, values: list[object]) -> bytes | None:
        """None if the value is too large. What need not be worked out again is remembered."""
        value = values[read.index]
        if self.brief and type(doubt := read.latest[0][0]) is Obstacle:  # it counted by identity
            self.skipped = self.skipped or doubt
            return _ABSENT
        copy = copy_of(value) if read.is_client else None  # first, in case it is changed meanwhile
        try:
            data = self._encode(read, values)
        except TooLargeError:
            read.latest[0] = value, None
            return None
        if read.lazy is None and type(value) in _IMMUTABLE:
            read.latest[0] = value, data
        elif copy is not None and copy == value:
            read.latest[0] = copy, data
        elif read.is_opaque and read.name in self.encoder().opaque:
            read.latest[0] = Obstacle(identity_doubt(read.name, type(value)), ""), None
        return data

    def _encode(self, read: Read, values: list[object]) -> bytes:
        value = values[read.index]
        if read.credential_names and is_credential(read, value):
            return _ABSENT
        if read.is_written and self._is_own_state(read, values):
            return LEFT_OUT if read.is_passed else _ABSENT
        if read.name == "self" and (parts := spread(read, value)):
            for name, part in parts.items():
                self.encoded[name] = self.encoded.get(name, b"") + self.encoder().read(name, part)
            return self.encoder().read("self", type(value))
        return self.encoder().read(read.name, self._what_counts(read, value))

    def _is_own_state(self, read: Read, values: list[object]) -> bool:
        value = values[read.index]
        if read.lazy is None:
            return is_unset(value) or (read.is_added_to and _is_counter(value))
        first_use = self._first_use(read.name, read.lazy, values[read.lazy.owner])
        if is_unset(value):
            self.unset += (first_use,)
            return True
        return first_use.is_as_made(value)

    def _first_use(self, name: str, variable: LazyVariable, owner: object) -> FirstUse:
        # Without their names, since another function may reach the same values by others.
        encoded = [self.encoded.get(source, LEFT_OUT) for source in variable.reads]
        sources = filter(LEFT_OUT.__ne__, encoded)
        self.lazy_encoder = self.lazy_encoder or KeyEncoder(self.root)
        return FirstUse(name, variable, owner, tuple(sorted(sources)), self.lazy_encoder)

    def _what_counts(self, read: Read, value: Any) -> object:
        if type(value) is str:
            # `__file__`, and names made from it, are the same after the project has moved.
            root = str(self.root)
            is_inside = (value[: len(root) + 1] + os.sep).startswith((root + os.sep, root + "/"))
            return ("project", value[len(root) :].replace(os.sep, "/")) if is_inside else value
        if not read.own_state:
            return without(value, read.ignored)
        left_out = read.own_state + read.ignored
        if is_a(value, dict):
            return without(dict(value), left_out)
        return [type(value), without(attributes(value), left_out)]


def is_credential(read: Read, value: object) -> bool:
    """Whether it has the name and the form of an API key, or of a table of them."""
    keys = list(value.values()) if type(value) is dict else value
    return any(is_key(name, keys) for name in read.credential_names)


def spread(read: Read, instance: object) -> dict[str, object]:
    """An instance that counts whole, by its attributes, so that a warning can name one of them."""
    parts = without(dict(own_attributes(instance)), read.own_state + read.ignored)
    return {f"self.{name}": part for name, part in parts.items()}


def _is_counter(value: Any) -> bool:
    return set(map(type, list(value.values()) if is_a(value, dict) else [value])) <= {int, count}
