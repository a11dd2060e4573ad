"""Variables that every call reads: `os.environ.get` takes 0.7 µs for one that is unset."""

import os
from collections.abc import Callable
from typing import Any

_environ: Any = os.environ

raw: Callable[[Any], Any] = _environ._data.get  # takes and gives what the platform does
raw_name: Callable[[str], Any] = _environ.encodekey


def reader(name: str) -> Callable[[Any], str | None]:
    """A function of the `os` module, in which a test may have replaced `environ`."""
    key = raw_name(name)
    return lambda os: None if os.environ is _environ and raw(key) is None else os.environ.get(name)
