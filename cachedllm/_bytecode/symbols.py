"""What the scanner knows about the values on a function's stack."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cachedllm._bytecode.paths import COMPUTED, AccessPath, Key

EITHER = "either"  # how a value is built where two branches meet
CALLED = "called"  # the parts are a callee, its keywords and its arguments, all recorded already


class Constant(NamedTuple):
    value: object


class Built(NamedTuple):
    """A list, an f-string, a sum and so on. What is done with it is done with all its `paths`."""

    how: str  # an instruction, an operator, the name of an attribute, EITHER or CALLED
    parts: tuple["Symbol", ...]
    paths: frozenset[AccessPath]


Symbol = AccessPath | Constant | Built | None  # None: nothing is known about the value


def build(how: str, *parts: Symbol) -> Built:
    return Built(how, parts, paths_in(*parts))


def paths_in(*symbols: Symbol) -> frozenset[AccessPath]:
    nested = [symbol.paths for symbol in symbols if isinstance(symbol, Built)]
    return frozenset(symbol for symbol in symbols if isinstance(symbol, AccessPath)).union(*nested)


def alternatives(symbol: Symbol) -> tuple[Symbol, ...]:
    return symbol.parts if isinstance(symbol, Built) and symbol.how == EITHER else (symbol,)


def as_key(symbol: Symbol) -> Key:
    value = getattr(symbol, "value", None)
    return value if type(value) is str or type(value) is int else COMPUTED


@dataclass
class Frame:
    """What holds at one instruction, whichever way control came to it."""

    stack: list[Symbol] = field(default_factory=list)  # only the top of the real one
    assigned: frozenset[AccessPath] = frozenset()  # reading one of these back is not an input

    def copy(self) -> "Frame":
        return Frame(self.stack.copy(), self.assigned)

    def meet(self, other: "Frame") -> "Frame":
        """What holds on both ways. The stack is as deep as the shallower one."""
        stack = list(map(_either, reversed(self.stack), reversed(other.stack)))
        return Frame(stack[::-1], self.assigned & other.assigned)


def _either(first: Symbol, second: Symbol) -> Symbol:
    known = alternatives(first)
    new = [symbol for symbol in alternatives(second) if symbol not in known]
    return build(EITHER, *known, *new) if new else first
