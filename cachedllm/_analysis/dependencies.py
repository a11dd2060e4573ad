"""The result of the analysis: a function's code, and how to read its inputs again, quickly.

Every place that the code reaches has an index, and the instance is at index 0. On each call,
`fetch` fills a list with the value at each place.

Invariant: `fetch` gives values only while every place holds the type that the analysis saw, and
every function that it followed is the same object. Otherwise the analysis is done again.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from cachedllm._analysis.doubts import Obstacle
from cachedllm._bytecode.fingerprint import bytecode_digest, fingerprint
from cachedllm._bytecode.outcomes import fallbacks
from cachedllm._support.packing import digest, pack
from cachedllm._values.definitions import encode_declaration
from cachedllm._values.names import Paths
from cachedllm.scope import UNSET

Getter = Callable[[Any], object]  # from what holds a value to the value
Fetch = tuple[int, int, Getter, type]  # a place, its owner, and the type that must be there
Pin = tuple[int, Getter, object]  # an owner, and the very object that must be there


class LazyVariable(NamedTuple):
    """A variable that the code may fill on first use, and what it would fill it from."""

    key: object  # within its owner
    owner: int
    get: Getter
    reads: frozenset[str]
    code: frozenset[bytes]
    is_memoized: bool  # it is the result that a `functools.cache` holds
    is_shared: bool  # by the whole process, as a global is


@dataclass(frozen=True, slots=True)
class Read:
    """A value that goes into the key, under the name by which the code reached it."""

    name: str
    label: str  # for `explain`: "global variable"
    index: int
    is_written: bool
    is_added_to: bool
    is_passed: bool  # and not only tested
    ignored: Paths  # the parts of it that `ignore` names
    own_state: Paths  # the parts of it that the code writes, and that are left out
    credential_names: tuple[str, ...]  # the parts of its name that may make it a credential
    is_client: bool  # a library's, which the code does not replace
    is_opaque: bool  # the same, for a library's object that cannot be described
    is_personal: bool  # reached through `self` or a closure, and no global
    lazy: LazyVariable | None
    # Not part of the result: the encoder's note of the last value that it need not encode again.
    latest: list[tuple[object, bytes | None]] = field(default_factory=lambda: [(object(), None)])


@dataclass(frozen=True, eq=False)
class Dependencies:
    """All that one function, class or module depends on."""

    subject: object  # the target or, for the decorated function, the class of its instance
    constants: tuple[object, ...]  # by index, with None for the places that `steps` fills
    steps: tuple[Fetch, ...]
    pins: tuple[Pin, ...]
    reads: tuple[Read, ...]  # the lazy ones last, since they need the others
    code_parts: tuple[tuple[str, FunctionType | str | int], ...]  # unless a `version` replaces them
    functions: tuple[FunctionType, ...]  # all the user's
    files: Mapping[str, int]  # the source files that count against the budget, and their sizes
    left_out: Mapping[str, str]  # why, by name
    libraries: frozenset[str]  # the dotted name of each library's thing that it refers to
    imports: frozenset[str]
    memoizers: tuple[tuple[CodeType, range], ...]  # code that runs once, and whose result is kept
    doubts: tuple[str, ...]
    has_test_double: bool  # a client's method has been replaced
    obstacle: Obstacle | None  # why the analysis is not complete

    def fetch(self, instance: object) -> list[object] | None:
        """The value at each place, or None if the analysis no longer holds."""
        values = [*self.constants]
        values[0] = instance
        for index, owner, get, cls in self.steps:
            try:
                values[index] = value = get(values[owner])
            except Exception:  # not there now. The function will meet the same error, if it asks.
                values[index] = value = UNSET
            if type(value) is not cls:
                return None
        try:
            for owner, get, expected in self.pins:
                if get(values[owner]) is not expected:
                    return None
        except Exception:  # it was there before
            return None
        return values

    @cached_property
    def code(self) -> dict[str, bytes]:
        """A digest for each name. Made on demand, because it compiles each source file."""
        digests: dict[str, bytes] = {}
        for name, part in self.code_parts:
            described: object = part
            if isinstance(part, FunctionType):
                described = [function_digest(part), encode_declaration(part)]
            digests[name] = digest(digests.get(name, b"") + pack(described))
        return digests

    @cached_property
    def digest(self) -> str:
        return digest(pack(sorted(self.code.items()))).hex()

    @cached_property
    def personal_reads(self) -> list[Read]:
        return [read for read in self.reads if read.is_personal and not read.is_written]

    @cached_property
    def has_fallbacks(self) -> bool:
        """Whether any of its functions returns something from an `except` block."""
        return any(fallbacks(function.__code__) for function in self.functions)

    @cached_property
    def running_code(self) -> bytes:
        """A digest of the bytecode, whatever any `version` says."""
        return digest(b"".join(bytecode_digest(each.__code__) for each in self.functions))


def function_digest(function: FunctionType) -> bytes:
    return fingerprint(function.__code__, function.__globals__.get("__file__"))
