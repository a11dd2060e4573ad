"""A call in flight, which the identical calls in this process share.

Invariant: every call in the table is also with the renewer, which ends it if its leader does not.
So there is no lock here. Each step may be repeated, and the renewer repeats any that a race, a
fault of the store or Ctrl-C has left undone.
"""

import asyncio
import atexit
import os
import threading
import weakref
from contextlib import suppress

from cachedllm._context.state import outside_calls
from cachedllm._flight import lease
from cachedllm._flight.renewer import LeaseRenewer
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import running_loop
from cachedllm._support.latch import Latch
from cachedllm.stores._resilient import ResilientStore


class InFlightCall:
    """Its leader runs it, unless `lease.theirs` shows that another process is doing so."""

    def __init__(self, store: ResilientStore, key: str, leader: object, awaited: bool) -> None:
        self.ended = Latch()
        self.entry: bytes | None = None  # its result, if that was made in this process
        self.lease = lease.Lease(store, key, awaited)
        self.wanted_until = ticks() + lease.TERM  # waiters move this to their own deadline
        self._name = store, key
        self._leader = weakref.ref(leader)
        self._thread = threading.get_ident()
        self._pulse = _Pulse(asyncio.current_task() if awaited and running_loop() else None)

    def enter(self) -> "InFlightCall":
        """Put this call in the table, unless an identical one is there. Gives the one that is."""
        if not _renewer.adopt(self):
            return self  # with no renewer it could not be trusted to end, so it stays private
        return IN_FLIGHT.setdefault(self._name, self)

    def take_lease(self) -> bool:
        """Whether the call is ours to run."""
        try:
            with outside_calls():
                self.lease.take()
        finally:
            _renewer.adopt(self)  # it may have ended meanwhile, if its leader was cancelled
        return not self.lease.theirs

    def end(self, entry: bytes | None = None) -> None:
        """Release the lease and wake the waiters. Safe to call again, and from any thread."""
        self.entry = entry or self.entry
        try:
            with outside_calls():
                self.lease.release()
        finally:
            if IN_FLIGHT.get(self._name) is self:
                IN_FLIGHT.pop(self._name, None)
            self.ended.open()

    def would_block_its_leader(self) -> bool:
        """Whether a blocking wait would stop the thread that has to answer, or an event loop."""
        in_this_thread = not self.lease.theirs and self._thread == threading.get_ident()
        return in_this_thread or (self.lease.awaited and running_loop() is not None)

    def poll(self) -> bool:
        if not self.ended.is_open and self._goes_on():
            return True
        self.end()
        return self.lease.ours

    def _goes_on(self) -> bool:
        if self.lease.theirs:
            return ticks() < self.wanted_until and self.lease.is_still_theirs()
        return self._leader() is not None and self._pulse.beats() and self.lease.renew()


class _Pulse:
    """Shows whether a task's event loop still runs. It may be blocked on one of our waiters."""

    def __init__(self, task: asyncio.Task[object] | None) -> None:
        self._task = task
        self._asked = self._answered = ticks()

    def beats(self) -> bool:
        if self._task is None or ticks() - self._asked < lease.TERM / 16:
            return True
        self._asked, loop = ticks(), self._task.get_loop()
        if asyncio.current_task(loop) is self._task:  # it is the call itself that blocks
            self._answer()
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(self._answer)
        return ticks() - self._answered < lease.TERM

    def _answer(self) -> None:
        self._answered = ticks()


IN_FLIGHT: dict[tuple[ResilientStore, str], InFlightCall] = {}
_renewer = LeaseRenewer()

# The calls in daemon threads end with the process, and the next run should not wait for them.
atexit.register(_renewer.end_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=IN_FLIGHT.clear)
    os.register_at_fork(after_in_child=_renewer.forget_all)
