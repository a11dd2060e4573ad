"""What a file in this folder can say about a library."""

from collections.abc import Callable, Mapping
from enum import Enum, Flag, auto
from types import ModuleType
from typing import NamedTuple


class Trait(Flag):
    """A fact about a whole package. Leaving one out costs speed, never a right answer."""

    NONE = 0
    KNOWN = auto()  # keeps no hidden state that shapes an answer, so using it is not a doubt
    SDK = auto()  # never the user's code, and its fields for credentials and transport do not count
    PROVIDER = auto()  # code that uses it asks a model over HTTP
    GLOBAL_MODEL = auto()  # takes its model from global settings
    TRANSPARENT = auto()  # its decorators leave a function's answer alone
    HOLDS_REQUEST = auto()  # has the current web request, so it is imported if the function does


class Treatment(Enum):
    """How the instances of a library's class count in a key."""

    IGNORED = auto()  # for nothing: a lock, a logger
    JITTER = auto()  # for nothing when read. An argument is refused, since its seed may matter
    TEXT = auto()  # as `str(value)`
    NAMESPACE = auto()  # as whatever attributes it has
    SENTINEL = auto()  # as its class


class KeyAttributes(NamedTuple):
    """An object counts for these attributes alone, as a client does for its endpoint."""

    names: tuple[str, ...]  # each may be a dotted path
    headers: str = ""  # the path to the headers that it adds to every request


class Library(NamedTuple):
    """Packages that share their facts. A dotted name overrides the package that it lies in."""

    packages: tuple[str, ...]
    traits: Trait = Trait.NONE
    # By a pattern for the name of a class. The rule holds for its subclasses too.
    types: Mapping[str, Treatment | KeyAttributes] = {}
    # Where it finds its endpoint: environment variables, and attributes as `module.name`.
    endpoint_settings: tuple[str, ...] = ()
    # The only submodules that are imported because a stored result names a class in them.
    result_modules: tuple[str, ...] = ()
    # By the name of a response class: the attribute that holds a streamed body.
    streamed_bodies: Mapping[str, str] = {}
    # The name under which it is installed, if that is not the package's.
    distribution: str = ""
    # Reads the global options that shape its output, such as how many rows are printed.
    options: Callable[[ModuleType], object] | None = None


PROVIDER_SDK = Trait.KNOWN | Trait.SDK | Trait.PROVIDER
# A pattern for the classes that only make callers take turns.
LOCKS = r"\w*(Lock|Semaphore|Limiter|Throttler)"
