"""What the scanner finds in one function."""

from dataclasses import dataclass, field
from types import CodeType

from cachedllm._bytecode.paths import AccessPath, Action, Use
from cachedllm._bytecode.symbols import Symbol


@dataclass
class Scan:
    """What a function and the functions nested in it do."""

    uses: set[Use] = field(default_factory=set)
    # A parameter that is handed to a closure variable, as in a decorator's `function(self)`.
    forwarded: set[tuple[AccessPath, AccessPath]] = field(default_factory=set)
    # The offsets from a test of a variable to its assignment: what runs only on first use.
    first_uses: list[tuple[CodeType, range]] = field(default_factory=list)
    # Paths that are assigned something that may have been made from a parameter.
    from_arguments: set[AccessPath] = field(default_factory=set)
    methods: set[object] = field(default_factory=set)  # those called on values that it makes
    unknown_ops: set[str] = field(default_factory=set)
    tops: dict[int, Symbol] = field(default_factory=dict)  # of the stack, before each outer op

    def add(self, nested: "Scan") -> None:
        self.uses |= nested.uses
        self.forwarded |= nested.forwarded
        self.first_uses += nested.first_uses
        self.from_arguments |= nested.from_arguments
        self.methods |= nested.methods
        self.unknown_ops |= nested.unknown_ops

    def finish(self) -> None:
        """A test of a value covers its logging. A use of its length becomes a glimpse of it."""
        uses = self.uses - {(it, Action.LOG) for it, action in self.uses if action is Action.TEST}
        used = {path for path, action in uses if action is not Action.LOG}
        glimpsed = {path for path, action in uses if action is Action.LOG and path.length in used}
        uses -= {(path, Action.LOG) for path in glimpsed}
        uses |= {(path, Action.LOG | Action.GLIMPSE) for path in glimpsed}
        self.uses = {(path, action) for path, action in uses if path.root != "length"}
