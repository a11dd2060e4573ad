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
    for units, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size)} {units}"
    if seconds >= 1:
        return "1 second" if round(seconds) == 1 else f"{round(seconds)} seconds"
    return f"{max(seconds, 0) * 1000:.0f} ms"
