"""The two clocks: the date, which tests may freeze, and elapsed time, which they may not."""

import time
from collections.abc import Callable
from functools import partial

MICROSECONDS = 1_000_000


def now() -> int:
    """The date in whole microseconds, so that an age compares exactly with a TTL."""
    return round(time.time() * MICROSECONDS)


# freezegun replaces `time.monotonic` wherever a module holds it, but not inside a partial.
ticks: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_MONOTONIC)
    if hasattr(time, "clock_gettime")
    else partial(time.perf_counter)
)


def span(seconds: float) -> str:
    """A duration in words: "4 minutes"."""
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds >= (size if size == 1 else 2 * size):
            count = round(seconds / size)
            return f"{count} {unit}{'s' * (count != 1)}"
    return f"{max(seconds, 0) * 1000:.0f} ms"
