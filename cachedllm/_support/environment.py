"""Environment variables that are read on every call.

`os.environ.get` raises and catches a KeyError for a variable that is unset, which takes 0.7 µs, and
the library has five of its own. So this reads `os.environ._data`, the private dict behind
it. Where that is missing, as when a test has put a plain dict in its place, it uses `get`.
"""

import os
from collections.abc import Callable, Iterator
from types import ModuleType

_key = os.fsencode if os.supports_bytes_environ else str.upper  # as `_data` spells a name


def raw_reader(*names: str) -> Callable[[], Iterator[str | bytes | None]]:
    """A function that gives these variables' values as the platform holds them, or None."""
    keys = tuple(map(_key, names))

    def read() -> Iterator[str | bytes | None]:
        data = getattr(os.environ, "_data", None)
        return map(data.get, keys) if type(data) is dict else map(os.environ.get, names)

    return read


def reader(name: str) -> Callable[[ModuleType], str | None]:
    """`os.environ.get(name)`, as a function of the `os` module."""
    key = _key(name)

    def read(module: ModuleType) -> str | None:
        data = getattr(os.environ, "_data", None)
        return None if type(data) is dict and key not in data else os.environ.get(name)

    return read
