"""What is known about particular libraries. None of them is imported for it.

Each public module here has a `LIBRARIES` tuple, and is found by being in this folder. To add a
library, add such a file, and a row to the table in `tests/keys/test_libraries.py`.

Invariant: packages are matched by their exact names, so nothing here applies to an application
that is merely named like one. Trade-off: a library that is not listed gets no benefit of the
doubt. All of its objects' fields count, and a function that uses it runs every time.
"""

import importlib
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType

from cachedllm._providers.libraries._credentials import (
    HEADER_HOLDERS,
    is_api_key,
    is_credential,
    is_key,
    is_transport,
    may_hold_api_key,
)
from cachedllm._providers.libraries._library import KeyAttributes, Library, Trait, Treatment
from cachedllm._support.origins import per_type, short_name

__all__ = [
    "HEADER_HOLDERS",
    "KeyAttributes",
    "Treatment",
    "body_name",
    "distribution_of",
    "endpoint_settings",
    "has_global_model",
    "holds_request",
    "is_api_key",
    "is_credential",
    "is_key",
    "is_known",
    "is_provider",
    "is_result_module",
    "is_sdk",
    "is_transparent",
    "is_transport",
    "may_hold_api_key",
    "options_reader",
    "treatment_of",
]

_LISTED: dict[str, Library] = {
    package: library
    for module in pkgutil.iter_modules(__path__)
    if not module.name.startswith("_")
    for library in importlib.import_module(f"{__name__}.{module.name}").LIBRARIES
    for package in library.packages
}
_STANDARD = Library((), Trait.KNOWN | Trait.TRANSPARENT)
_UNLISTED = Library(())


@lru_cache(4096)
def _library(name: str) -> Library:
    """The entry for the longest listed start of a dotted name, such as a module's or a class's."""
    if name in _LISTED:
        return _LISTED[name]
    if "." in name:
        return _library(name.rpartition(".")[0])
    return _STANDARD if name in sys.stdlib_module_names else _UNLISTED


def is_known(name: str) -> bool:
    """Whether the library keeps no hidden state, so that a whole result may be stored."""
    return Trait.KNOWN in _library(name).traits


def is_sdk(name: str) -> bool:
    """Whether it is never the user's own code, even when one of its functions is decorated."""
    return Trait.SDK in _library(name).traits


def is_provider(name: str) -> bool:
    """Whether code that uses it asks a model over HTTP. A fake may use the types of its answers."""
    return Trait.PROVIDER in _library(name).traits and not is_result_module(name)


def has_global_model(name: str) -> bool:
    """Whether it takes its model from global settings."""
    return Trait.GLOBAL_MODEL in _library(name).traits


def is_transparent(name: str) -> bool:
    """Whether its decorators leave a function's answer alone."""
    return Trait.TRANSPARENT in _library(name).traits


def holds_request(name: str) -> bool:
    """Whether it is a web framework whose modules hold the current request."""
    return Trait.HOLDS_REQUEST in _library(name).traits


def endpoint_settings(name: str) -> tuple[str, ...]:
    """The environment variables, and attributes as `module.name`, that choose its endpoint."""
    return _library(name).endpoint_settings


def distribution_of(package: str) -> str:
    """The name under which it is installed."""
    return _library(package).distribution or package


def options_reader(package: str) -> Callable[[ModuleType], object] | None:
    """A function from its module to the global options that shape its output, if it has any."""
    return _library(package).options


def is_result_module(module: str) -> bool:
    """Whether it holds the types of an SDK's answers, which are safe to import for an entry."""
    package, _, rest = module.partition(".")
    return any(f"{rest}.".startswith(f"{part}.") for part in _library(package).result_modules)


def treatment_of(cls: type) -> Treatment | KeyAttributes | None:
    """The rule that is listed for this very class of a library."""
    package, _, name = short_name(cls).partition(".")
    rules = _library(package).types.items()
    return next((rule for pattern, rule in rules if re.fullmatch(pattern, name)), None)


@per_type
def body_name(cls: type) -> str | None:
    """The attribute in which a web framework's response keeps a body that is streamed."""
    for base in cls.__mro__:
        package, _, name = short_name(base).partition(".")
        if attribute := _library(package).streamed_bodies.get(name):
            return attribute
    return None
