"""The queue in which a process's writers wait, since waiting on SQLite's own lock is polling.

One writer runs at a time, in order of arrival. Waiters give up only if no one ahead of them is
getting through. There is no lasting lock for Ctrl-C to leak, or for gevent to patch too late: the
turn belongs to whoever is first in line, and each waiter sleeps on a new lock of its own. A wake-up
that is lost to Ctrl-C costs the next waiter one poll.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from cachedllm._support.clock import ticks
from cachedllm.stores._faults import BusyError

T = TypeVar("T")

_POLL = 0.025  # seconds
_STALL = 0.05  # no single attempt at a lock takes this long by itself


class Deadline:
    """A timeout that leaves out pauses of the whole process, such as a long garbage collection."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._checked = ticks()
        self._at = self._checked + timeout

    def has_passed(self, last_progress: float = 0) -> bool:
        """Ask after each attempt. The timeout starts again from `last_progress`."""
        now = ticks()
        pause = max(now - self._checked - _STALL, 0)
        self._at = max(self._at + pause, last_progress + self._timeout)
        self._checked = now
        return now > self._at


class WriterQueue:
    def __init__(self) -> None:
        self._line: deque[threading.Lock] = deque()
        self._last_progress = 0.0

    def run(self, write: Callable[[], T], deadline: Deadline) -> T:
        """`write()`, in its turn. Raises BusyError if the deadline comes first."""
        wake_up = threading.Lock()
        wake_up.acquire()
        try:
            self._line.append(wake_up)
            while self._line[0] is not wake_up:
                wake_up.acquire(timeout=_POLL)
                if deadline.has_passed(self._last_progress):
                    raise BusyError
            outcome = write()
            self._last_progress = ticks()
            return outcome
        finally:
            # Leaving must be the first call here, and one into C: Ctrl-C cannot come before it.
            try:
                self._line.remove(wake_up)
                self._line[0].release()
            except (ValueError, IndexError, RuntimeError):
                pass  # we never joined, no one is next, or the next is already awake
