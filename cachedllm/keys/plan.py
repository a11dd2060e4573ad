"""What a survey leaves behind: how to read a function's inputs again, quickly."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from cachedllm.classes import attributes
from cachedllm.keys.describer import Describer
from cachedllm.keys.names import Paths, without
from cachedllm.keys.own_state import Written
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
    last: tuple[Any, bytes] = (object(), b"")  # if immutable, its latest value and that one's mark


@dataclass(eq=False)
class Plan:
    """Every place that the code reaches has an index. The instance, if any, is the first."""

    constants: list[Any] = field(default_factory=lambda: [None])
    steps: list[tuple[int, int, Callable[[Any], Any]]] = field(default_factory=list)
    types: list[type] = field(default_factory=list)  # of the places, as the survey found them
    pins: list[tuple[int, Any]] = field(default_factory=list)  # the code that it followed
    reads: list[Read] = field(default_factory=list)
    code: dict[str, bytes] = field(default_factory=dict)
    digest: str = ""  # of `code`
    labels: dict[str, str] = field(default_factory=dict)  # "global variable", by name
    untracked: dict[str, str] = field(default_factory=dict)  # why, by name
    imports: set[str] = field(default_factory=set)
    memoizers: list[tuple[CodeType, range]] = field(default_factory=list)
    uses_threads: bool = False

    def values(self, instance: Any) -> list[Any]:
        values = self.constants.copy()
        values[0] = instance
        for index, parent, step in self.steps:
            try:
                values[index] = step(values[parent])
            except Exception:  # not there now. The function will meet the same error, if it asks.
                values[index] = UNSET
        return values

    def fetch(self, instance: Any) -> list[Any] | None:
        """The value at each place, or None if the code is no longer what was surveyed."""
        values = self.values(instance)
        if list(map(type, values)) != self.types:
            return None
        for index, expected in self.pins:
            if values[index] is not expected:
                return None
        return values

    def mark(self, values: list[Any], describer: Describer, marks: dict[str, bytes]) -> None:
        """Add each read's mark. Reads of one name, in different modules say, are joined."""
        for read in self.reads:
            value = values[read.index]
            last, mark = read.last
            if read.written and (value := read.written.keyed(values[read.parent], value)) is UNSET:
                mark = LEFT_OUT
            elif value is not last:
                mark = describer.mark(read.name, _comparable(value, read, describer))
                if type(value) in _IMMUTABLE:
                    read.last = value, mark
            marks[read.name] = marks.get(read.name, b"") + mark


def _comparable(value: Any, read: Read, describer: Describer) -> Any:
    if type(value) is str:
        # `__file__`, and names made from it, are the same after the project has moved.
        root = str(describer.root)
        inside = len(root) > 1 and value.startswith(root) and value[len(root) :][:1] in "/\\"
        return ("project", value[len(root) :]) if inside else value
    if read.own and value is not None and value is not UNSET:
        parts = dict(value) if isinstance(value, Mapping) else attributes(value)
        return [type(value), without(parts, read.own + read.ignored)]
    return without(value, read.ignored) if read.ignored else value
