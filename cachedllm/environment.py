"""Variables that every call reads: `os.environ.get` takes 0.7 µs for one that is unset."""

import os
from collections.abc import Callable
from typing import Any

ENVIRON: Any = os.environ  # a test may put something else in its place

raw: Callable[[Any], Any] = ENVIRON._data.get  # takes and gives what the platform does
raw_name: Callable[[str], Any] = ENVIRON.encodekey


def reader(name: str) -> Callable[[Any], str | None]:
    """A function of the `os` module."""
    key = raw_name(name)
    return lambda os: None if os.environ is ENVIRON and raw(key) is None else os.environ.get(name)
