"""What a survey leaves behind: how to read a function's inputs again, quickly."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from cachedllm.keys.contents import own_parts
from cachedllm.keys.describer import Describer
from cachedllm.keys.endpoint import Endpoint
from cachedllm.keys.names import Paths, without
from cachedllm.keys.own_state import Lazy, Written
from cachedllm.results.classes import attributes
from cachedllm.scope import UNSET

LEFT_OUT = b"-"  # the mark of a read that, as it is now, is the function's own state
_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None), type(UNSET)))


@dataclass(slots=True)
class Read:
    name: str
    index: int  # among the plan's values
    parent: int  # and that of what holds it
    written: Written | None
    ignored: Paths  # paths into it
    own: Paths  # the same, to the code's own state in something that it only looks at
    sources: tuple[set[str], set[bytes]] | None  # if it is lazy, the reads and code that fill it
    last: tuple[Any, bytes] = object(), b""  # its latest immutable value or endpoint, and the mark


@dataclass(eq=False)
class Plan:
    """Every place that the code reaches has an index. The instance, if any, is the first."""

    constants: list[Any] = field(default_factory=lambda: [None])
    # A place, what holds it, how to get from there to it, and the type that the survey found.
    steps: list[tuple[int, int, Callable[[Any], Any], type]] = field(default_factory=list)
    pins: list[tuple[int, Any]] = field(default_factory=list)  # the code that it followed
    reads: list[Read] = field(default_factory=list)
    code: dict[str, bytes] = field(default_factory=dict)
    digest: str = ""  # of `code`
    labels: dict[str, str] = field(default_factory=dict)  # "global variable", by name
    untracked: dict[str, str] = field(default_factory=dict)  # why, by name
    imports: set[str] = field(default_factory=set)
    memoizers: list[tuple[CodeType, range]] = field(default_factory=list)
    uses_threads: bool = False
    sought: set[str] | None = None  # its literals, if it asks whether files exist

    def fetch(self, instance: Any) -> tuple[list[Any], bool]:
        """The value at each place, and whether the code is still what was surveyed."""
        values, holds = self.constants.copy(), True
        values[0] = instance
        for index, parent, step, cls in self.steps:
            try:
                values[index] = value = step(values[parent])
            except Exception:  # not there now. The function will meet the same error, if it asks.
                values[index] = value = UNSET
            if type(value) is not cls:
                holds = False
        for index, expected in self.pins:
            if values[index] is not expected:
                holds = False
        return values, holds

    def lazies(self, values: list[Any]) -> list[tuple[Read, Lazy]]:
        """The reads that the code writes, and so may fill."""
        return [(it, it.written.lazy(values[it.parent])) for it in self.reads if it.written]

    def mark(self, values: list[Any], describer: Describer, marks: dict[str, bytes]) -> None:
        """Add each read's mark. Reads of one name, in different modules say, are joined."""
        for read in self.reads:
            name, value = read.name, values[read.index]
            last, mark = read.last
            if read.written or not (value is last or (type(last) is Endpoint and last == value)):
                try:
                    mark = _mark(read, values, describer, marks)
                except Exception:  # as when another thread changes it. Nothing will match this.
                    mark = os.urandom(16)
            marks[name] = marks[name] + mark if name in marks else mark


def _mark(read: Read, values: list[Any], describer: Describer, marks: dict[str, bytes]) -> bytes:
    value = values[read.index]
    if read.written:
        basis = read.sources and _basis(*read.sources, marks)
        if (value := read.written.keyed(values[read.parent], value, basis, marks)) is UNSET:
            return LEFT_OUT
    if read.name == "self" and (parts := _spread(value, read)):
        for name, part in parts.items():
            marks[name] = marks.get(name, b"") + describer.mark(name, part)
        return describer.mark("self", type(value))
    endpoint = None if read.ignored else Endpoint.of(value)
    mark = describer.mark(read.name, _comparable(value, read, describer))
    if endpoint or type(value) in _IMMUTABLE:
        read.last = endpoint or value, mark
    return mark


def _basis(names: set[str], code: set[bytes], marks: dict[str, bytes]) -> object:
    """Without the names, since another function may reach the same values by others."""
    return sorted(marks[name] for name in names if marks.get(name, LEFT_OUT) != LEFT_OUT), code


def _spread(instance: Any, read: Read) -> dict[str, Any]:
    """An instance that counts whole, by its attributes. A warning must not say to ignore it all."""
    left_out = read.own + read.ignored
    parts = without(dict(own_parts(instance)), left_out)
    return {f"self.{name}": part for name, part in parts.items()}


def _comparable(value: Any, read: Read, describer: Describer) -> Any:
    if type(value) is str:
        # `__file__`, and names made from it, are the same after the project has moved.
        root = str(describer.root)
        inside = len(root) > 1 and value.startswith(root) and value[len(root) :][:1] in "/\\"
        return ("project", value[len(root) :]) if inside else value
    if not (read.own or read.ignored):
        return value
    if read.own and isinstance(value, Mapping):
        value = dict(value)
    elif read.own and not (value is None or value is UNSET or isinstance(value, type)):
        # An attribute may be absent until it is first written, which `without` would notice.
        return [type(value), without(attributes(value), read.own + read.ignored)]
    return without(value, read.own + read.ignored)
