"""The size limit and the grace period, as the built-in stores share them."""

import math
import sys
import weakref
from datetime import timedelta

from cachedllm.errors import ConfigError, warn

FULL = 0.9  # eviction goes down to this share of the limit, so that it is rare

_warned: weakref.WeakSet[object] = weakref.WeakSet()


def seconds(duration: object) -> float:
    """A number or a timedelta in seconds. NaN for anything else, which fails every comparison."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        return math.nan
    if isinstance(duration, int):  # it may be too large for a float
        return float(max(-sys.maxsize, min(duration, sys.maxsize)))
    return float(duration)


def check_grace(store: object, grace: object) -> float:
    if not 0 <= seconds(grace) < math.inf:
        raise ConfigError(
            f"{type(store).__name__}: give grace in seconds or as a timedelta, from 0."
        )
    return seconds(grace)


def check_size(store: object, size_limit: object) -> int:
    if not (isinstance(size_limit, int | float) and 1 < size_limit < math.inf):
        raise ConfigError(f"{type(store).__name__}: give size_limit as a positive number of bytes.")
    return min(int(size_limit), sys.maxsize)


def check_fits(value: bytes, size_limit: int) -> None:
    """Making room for such a value would drop every other entry, and then that one."""
    if len(value) > size_limit * FULL:
        raise OSError(f"an answer of {len(value):,} bytes does not fit within its size_limit")


def warn_full(store: object, size_limit: int) -> None:
    if store not in _warned:
        _warned.add(store)
        warn(
            f"The {type(store).__name__} has reached its size limit of {size_limit:,} bytes, so "
            "its oldest answers are being dropped. Raise size_limit to keep more."
        )
