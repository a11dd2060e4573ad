"""The one thread that looks after every call in flight, so that a caller only waits on a latch.

Invariant: while there is a call to poll, a thread is running or about to. It takes no lock. Two
callers may each start a thread, and then the older thread leaves. An idle process has no thread,
which keeps it safe to fork.
"""

import threading
from typing import Protocol

from cachedllm._support import workers
from cachedllm._support.latch import Latch

_PERIOD = 0.025  # seconds between rounds, and so between looks at another process's lease


class Polled(Protocol):
    def poll(self) -> bool:
        """Do what is due. Returns whether there will be more to do."""

    def end(self) -> None:
        """Let go of the lease."""


class LeaseRenewer:
    """Calls `poll` on each call in flight, every `_PERIOD`."""

    def __init__(self) -> None:
        self._calls: set[Polled] = set()
        self._thread: threading.Thread | None = None

    def adopt(self, call: Polled) -> bool:
        """Poll this call from now on. False if no thread can be started, as at shutdown."""
        self._calls.add(call)
        return self._ensure_thread()

    def end_all(self) -> None:
        for call in self._calls.copy():
            call.end()

    def forget_all(self) -> None:
        """After a fork: the calls are the parent's."""
        self._calls, self._thread = set(), None

    def _ensure_thread(self) -> bool:
        thread = self._thread
        if thread is not None and thread.is_alive():
            return True
        started = self._thread = threading.Thread(
            target=lambda: self._run(started), name="cachedllm-leases", daemon=True
        )
        try:
            workers.start(started)
        except RuntimeError:
            return False
        return True

    def _run(self, thread: threading.Thread) -> None:
        while self._calls:
            Latch().wait(_PERIOD)  # not `time.sleep`, which tests often replace
            if self._thread is not thread:
                return
            for call in self._calls.copy():
                if not call.poll():
                    self._calls.discard(call)
        self._thread = None
        if self._calls:  # one was adopted just now, by a caller that saw this thread alive
            self._ensure_thread()
