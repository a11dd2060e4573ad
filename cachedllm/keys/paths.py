"""How code names a value, and what it may do with one."""

from typing import Any, Literal, NamedTuple

Action = Literal[
    "look",  # tested, measured or logged
    "pass",
    "return",
    "call",
    "relay",  # called, and what that gives is returned
    "mutate",  # a method such as `append`, which is the path's last step
    "assign",
    "set",  # assigned a constant or an argument, as a setter does
    "change",  # assigned something made from its old value
    "adjust",  # the same, but only converted, clamped or sorted, which a counter never is
    "fill",  # assigned where it was found empty
    "start",  # the same, but with a new list or something made from an argument
]
WRITES = frozenset(("assign", "set", "change", "adjust", "fill", "start"))

ANY = ...  # a key that is not a literal
# "only" follows `pop` or `update`. It has the key that a dict's would write, and the action.
Kind = Literal["attr", "item", "get", "has", "only"]
Step = tuple[Kind, Any]


class Path(NamedTuple):
    """`CONFIG["model"]` is `Path("global", "CONFIG", (("item", "model"),))`."""

    root: Literal["global", "closure", "parameter", "import", "super"]
    name: Any
    steps: tuple[Step, ...] = ()
    sure: bool = True  # or it starts from a local that may hold something else by now

    def then(self, kind: Kind, key: Any) -> "Path":
        return Path(self.root, self.name, (*self.steps, (kind, key)), self.sure)

    @property
    def parent(self) -> "Path":
        return self._replace(steps=self.steps[:-1])

    @property
    def last(self) -> Any:
        """The name that it ends in, if it ends in one."""
        kind, key = self.steps[-1] if self.steps else ("attr", self.name)
        return key if kind == "attr" else None

    @property
    def slot(self) -> tuple[Any, ...]:
        """The same for `memo[k]`, `k in memo` and `memo.get(k).text`."""
        keys = [key for _, key in self.steps]
        return self.root, self.name, *(keys[: keys.index(ANY) + 1] if ANY in keys else keys)
