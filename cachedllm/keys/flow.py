"""What is known at one point of a function, whichever way it came there."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachedllm.keys.paths import ANY, Path


class Constant(NamedTuple):
    value: Any


class Test(NamedTuple):
    """The outcome of `x is None` or `key in memo`."""

    subject: Path
    empty_if: bool


class Made(NamedTuple):
    """Holds these paths, so that what is done with it is done with them."""

    paths: frozenset[Path]
    how: str  # the instruction or attribute that made it, or "either" where two branches met


class Result(NamedTuple):
    """Of a call that was given nothing but these paths and constants."""

    given: frozenset[Path]


class Guard(NamedTuple):
    """A slot was found empty."""

    offset: int
    pure: bool = True  # no argument has been touched since


def literal(item: Any) -> Any:
    return item.value if type(item) is Constant and type(item.value) in (str, int) else ANY


def is_fixed(item: Any) -> bool:
    """A literal, or a name in capitals."""
    return type(item) is Constant or (type(item) is Path and str(item.last).isupper())


def paths_in(*items: Any) -> frozenset[Path]:
    held = [item.paths for item in items if type(item) is Made]
    return frozenset(item for item in items if type(item) is Path).union(*held)


@dataclass
class State:
    stack: list[Any] = field(default_factory=list)  # its top; None is a value of no interest
    own: frozenset[Path] = frozenset()  # just assigned, so that reading one back is no input
    guards: dict[Any, Guard] = field(default_factory=dict)  # by slot

    def copy(self) -> "State":
        return State(self.stack.copy(), self.own, self.guards.copy())

    def meet(self, other: "State") -> "State":
        """What holds on both ways. The stack is as deep as the shallower one."""
        pairs = zip(reversed(self.stack), reversed(other.stack), strict=False)
        stack = [a if a == b else Made(paths_in(a, b), "either") for a, b in pairs][::-1]
        guards = {
            slot: Guard(*map(min, guard, other.guards[slot]))  # type: ignore[arg-type]
            for slot, guard in self.guards.items()
            if slot in other.guards
        }
        return State(stack, self.own & other.own, guards)
