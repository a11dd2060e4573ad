"""How code names a value, and what it does with one."""

from enum import Flag, auto
from types import EllipsisType
from typing import Literal, NamedTuple


class Action(Flag):
    """What a piece of code does with a value."""

    LOG = auto()  # logs or prints it, or takes its `len`
    TEST = auto()  # compares it, or branches on it
    PASS = auto()  # uses it in any other way
    CALL = auto()
    RETURN = auto()  # with CALL: returns what the call gives
    ADD = auto()  # `+=` or `append`
    SET = auto()  # assigns it without having used the old value
    CHANGE = auto()  # writes it in any other way
    # These two change nothing in the key, and only raise a doubt.
    GLIMPSE = auto()  # with LOG: it goes on to use the length, or the printed text
    FROM_ARGUMENT = auto()  # with SET: the new value may be made from one of the function's


PASSES = Action.PASS | Action.CALL | Action.RETURN
READS = PASSES | Action.TEST
WRITES = Action.ADD | Action.SET | Action.CHANGE

COMPUTED = ...  # a key that is not a literal
Key = str | int | EllipsisType | None


class Step(NamedTuple):
    """`.key`, `[key]`, `.get(key)` or `key in`."""

    kind: Literal["attr", "item", "get", "has"]
    key: Key


class AccessPath(NamedTuple):
    """`CONFIG["model"]` has the root "global", the name "CONFIG" and one step."""

    # "length" is for the result of `len`, and does not leave the scanner.
    root: Literal["global", "closure", "parameter", "import", "super", "length"]
    name: str
    imported: tuple[tuple[str, ...], int] = (), 0  # `__import__`'s fromlist and level
    steps: tuple[Step, ...] = ()
    sure: bool = True  # False if it starts from a local that may hold something else by now

    def then(self, kind: Literal["attr", "item", "get", "has"], key: Key) -> "AccessPath":
        return self._replace(steps=(*self.steps, Step(kind, key)))

    @property
    def parent(self) -> "AccessPath":
        return self._replace(steps=self.steps[:-1])

    @property
    def last_name(self) -> Key:
        """The variable or attribute that it ends in, if it ends in one."""
        kind, key = self.steps[-1] if self.steps else ("attr", self.name)
        return key if kind == "attr" else None

    @property
    def keys(self) -> tuple[Key, ...]:
        """The same for `table[k]`, `k in table` and `table.get(k)`."""
        return self.root, self.name, *[step.key for step in self.steps]

    @property
    def length(self) -> "AccessPath":
        """What `len` gives for it."""
        return AccessPath("length", ascii(self.keys))

    def is_within(self, other: "AccessPath") -> bool:
        """Whether it may lead to what `other` does, or into that. `d[1]` is within `d[k]`."""
        fixed = (*other.keys, COMPUTED).index(COMPUTED)
        return self.keys[:fixed] == other.keys[:fixed]


def spell(name: str, step: Step) -> str:
    """The name of what a step leads to, as `explain` shows it and `ignore` takes it."""
    if step.kind == "attr":
        return f"{name}.{step.key}"
    return f'{name}["{step.key}"]' if isinstance(step.key, str) else f"{name}[{step.key}]"


Use = tuple[AccessPath, Action]
