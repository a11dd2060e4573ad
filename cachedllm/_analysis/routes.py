"""How the analysis came to a place, and what it has to do there.

There are two kinds of work: to `Walk` a path over live objects, and to follow a `Lead` into code.
Each may turn up more of both. A `Visit` yields those for the finder to do, so that a long chain of
calls needs no deep recursion. The finder finishes each one before it resumes the visit.
"""

from collections.abc import Iterator
from types import FunctionType
from typing import Any, NamedTuple

from cachedllm._analysis.places import Place
from cachedllm._bytecode.paths import Action, Step
from cachedllm._values.names import Paths, split_path

Steps = tuple[Step, ...]


class Continuation(NamedTuple):
    """What a caller does with a function's result: it takes these steps, and then this action."""

    steps: Steps
    action: Action


PASSED = Continuation((), Action.PASS)
TESTED = Continuation((), Action.TEST)
ADDED = Continuation((), Action.ADD)  # for a property's setter, in `self.calls += 1`


class Route(NamedTuple):
    """A place, and how the code came to it."""

    place: Place
    name: str
    label: str
    ignored: Paths  # by the cached functions on the way
    versioned: bool  # one of them has a `version`, which stands in for the code
    returns: Continuation = PASSED
    callers: tuple[tuple[FunctionType, int], ...] = ()  # each with the `id` of its instance
    is_personal: bool = True  # no global is on the way

    @property
    def value(self) -> Any:
        return self.place.value

    @property
    def caller(self) -> FunctionType | None:
        return self.callers[-1][0] if self.callers else None

    @property
    def is_ignored(self) -> bool:
        parts = split_path(self.name)
        return any(parts[: len(path)] == path for path in self.ignored)

    def to(self, place: Place, name: str | None = None, label: str | None = None) -> "Route":
        return self._replace(place=place, name=name or self.name, label=label or self.label)


class Walk(NamedTuple):
    """A path to resolve, and what the code does with the value at its end."""

    at: Route
    steps: Steps = ()
    action: Action = Action.PASS


class Lead(NamedTuple):
    """Code to follow, and the instance that it is called on."""

    at: Route
    instance: Route | None = None
    is_top: bool = False  # it is the decorated function, or one of the wrappers around that


Visit = Iterator[Walk | Lead]
