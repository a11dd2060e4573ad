"""Lazy initialisation: a client, connection or model that the function makes on first use.

Suppose a function runs `if client is None: client = OpenAI()`. Its first call sees None and later
calls see a client, but all must get one key. So when a call has filled such a variable, the value
gets a stamp: the variable, the value as encoded, and the code and reads that made it.

Invariant: a value is left out of the key only while it has the stamp that it would get now. If
another is assigned, or it is changed, or what it was made from is, it counts as itself.

Trade-off: data that is loaded on first use gets no stamp, since it may have come from anywhere. It
counts, and the call that loads it is not stored whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from cachedllm._analysis.dependencies import LazyVariable
from cachedllm._analysis.introspection import users_bases, users_function
from cachedllm._analysis.places import attempt
from cachedllm._analysis.resolver import MUTATORS
from cachedllm._bytecode.paths import Action
from cachedllm._bytecode.scanner import scan
from cachedllm._support.origins import per_type, short_name
from cachedllm._values.encoder import KeyEncoder
from cachedllm._values.identity import ByIdentity
from cachedllm._values.rules import Counts, counts_as, own_attributes
from cachedllm.scope import UNSET

_MODELS = frozenset(("langchain_core.Runnable", "langchain_core.Embeddings"))
_CONVERSATIONS = frozenset(("google._BaseChat",))  # these pass for clients, but grow with each turn
_DEEPEST = 3  # levels of objects around the client

_stamps = ByIdentity()  # a set for each client, connection or model, which dies with it
_running: set["FirstUse"] = set()
_filled_before: set[object] = set()  # the shared variables that have had a stamp


def is_unset(value: object) -> bool:
    return value is None or value is UNSET or type(value) is object


@dataclass(eq=False, slots=True)
class FirstUse:
    """One call's view of a lazy variable."""

    name: str
    variable: LazyVariable
    owner: object
    sources: tuple[bytes, ...]  # the reads that the code would fill it from, as encoded
    encoder: KeyEncoder  # not the key's own, since these values are not in the key

    def begin(self) -> None:
        """The variable is unset, and the function is about to run."""
        _running.add(self)

    def end(self) -> bool:
        """Stamp what is there now. True if that is an object with state besides its client."""
        value = attempt(self.variable.get, self.owner)
        anchor = self._anchor(value)
        try:
            if anchor is not None:
                self._add_stamp(anchor, value)
        finally:
            _running.discard(self)
        parts = value if type(value) is tuple else [value]
        return anchor is not None and any(map(own_attributes, parts))

    def is_as_made(self, value: object) -> bool:
        anchor = self._anchor(value)
        if anchor is None:
            return False
        if not _stamps.get(anchor):
            for maker in self._makers(value):
                maker._add_stamp(anchor, value)
        return self._stamp(value) in (_stamps.get(anchor) or ())

    def _makers(self, value: object) -> list["FirstUse"]:
        """Who is taken to have made a value that has no stamp yet."""
        variable = self.variable
        running = [
            other
            for other in _running.copy()
            if other.owner is self.owner and other.variable.key == variable.key
        ]
        # A local model is often loaded ahead, by the same code. Its identity would not outlast the
        # process, so the first one is trusted. A client has no need of that: its endpoint lasts.
        is_first = variable.is_shared and (variable.key, variable.code) not in _filled_before
        is_trusted = is_first and not running and counts_as(type(value)) is Counts.OPAQUE
        return [self] if is_trusted else running

    def _anchor(self, value: object) -> object:
        """The object that carries the stamp, or None if this value cannot have one."""
        return self.owner if self.variable.is_memoized and type(value) is str else _tool_in(value)

    def _stamp(self, value: object) -> object:
        variable = self.variable
        return variable.key, variable.code, self.sources, self.encoder.read(self.name, value)

    def _add_stamp(self, anchor: object, value: object) -> None:
        _stamps.setdefault(anchor, set()).add(self._stamp(value))
        _filled_before.add((self.variable.key, self.variable.code))


def _tool_in(value: object, depth: int = _DEEPEST) -> object:
    """The client, connection or model that this is or holds, or None."""
    cls: type = type(value)
    if _is_tool(cls):
        return value
    if not depth or _changes_itself(cls):
        return None
    parts = value if cls is tuple else own_attributes(value).values()
    tools = (_tool_in(part, depth - 1) for part in parts)  # type: ignore[attr-defined]
    return next((tool for tool in tools if tool is not None), None)


@per_type
def _is_tool(cls: type) -> bool:
    names = set(map(short_name, cls.__mro__))
    if cls in (object, type(UNSET)) or issubclass(cls, Iterator) or names & _CONVERSATIONS:
        return False
    return counts_as(cls) in (Counts.OPAQUE, Counts.KEY_ATTRIBUTES) or bool(names & _MODELS)


@per_type
def _changes_itself(cls: type) -> bool:
    """Whether its methods add to its attributes. A stamp would hide what the first call added."""
    members = [it for base in users_bases(cls) for it in vars(base).items() if it[0] != "__init__"]
    methods = filter(None, (users_function(member) for _, member in members))
    return any(
        action in (Action.ADD, Action.CHANGE) or (path.steps[1:] and path.last_name in MUTATORS)
        for method in methods
        for path, action in scan(method.__code__).uses
        if path.root == "parameter"
    )
