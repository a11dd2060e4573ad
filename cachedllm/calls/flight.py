"""A call in flight, which the identical calls in this process share.

Its first caller takes the lease. One thread, the keeper, renews our leases and watches those of
other processes, so a caller only ever waits on a future.
"""

import asyncio
import atexit
import os
import threading
from concurrent.futures import Future
from contextlib import suppress

from cachedllm.calls import lease
from cachedllm.clock import ticks
from cachedllm.drivers import running_loop
from cachedllm.stores.guard import Guard

_POLL = 0.025  # seconds between looks at another process's lease


class Flight:
    def __init__(self, store: Guard, key: str, awaited: bool) -> None:
        self.done: Future[bytes | None] = Future()  # the entry, if it was made in this process
        self.lease = lease.Lease(store, key, awaited)
        self.thread: int | None = threading.get_ident()  # that runs the call, if one of ours does
        self._task = asyncio.current_task() if awaited and running_loop() else None
        self._alive = ticks()  # when the task's event loop last showed that it runs
        self._name = store, key
        self._lock = threading.RLock()

    def join(self) -> "Flight":
        """The flight that is under way for this key. If there is none, it is this one."""
        return _flights.setdefault(self._name, self)

    def take_off(self) -> bool:
        """Whether the call is ours to run. If it is another process's, the keeper lands us."""
        with self._lock:
            # Its caller may have been cancelled. And with no keeper, a lease would never end.
            if not self.done.done() and _keeper.adopt(self):
                self.lease.take()
            if not self.lease.theirs:
                return True
            self.thread = self._task = None
        _keeper.wake.set()
        return False

    def land(self, entry: bytes | None = None) -> None:
        """Release the lease and wake the waiters. Safe to call again."""
        with self._lock:
            if self.lease.theirs:
                return
            try:
                self.lease.release()
            finally:
                if _flights.get(self._name) is self:
                    del _flights[self._name]
                if not self.done.done():
                    self.done.set_result(entry)
            if not self.lease.ours:
                _keeper.flights.discard(self)

    def tend(self) -> None:
        with self._lock:
            if self.lease.theirs:
                self.lease.watch()
                self.land()
            elif self.done.done() or self._is_stuck():
                self.land()
            else:
                self.lease.renew()

    def _is_stuck(self) -> bool:
        """Whether its event loop has stopped, or is blocked, perhaps on one of our waiters."""
        if self._task is None:
            return False
        loop = self._task.get_loop()
        if asyncio.current_task(loop) is self._task:  # it is the call itself that blocks
            self._show_life()
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(self._show_life)
        return ticks() - self._alive > lease.TERM

    def _show_life(self) -> None:
        self._alive = ticks()


class _Keeper:
    """Its thread runs only while there are flights to tend."""

    def __init__(self) -> None:
        self.flights: set[Flight] = set()
        self._running = False
        self._lock = threading.Lock()
        self.wake = threading.Event()

    def adopt(self, flight: Flight) -> bool:
        with self._lock:
            if not self._running:
                try:
                    threading.Thread(target=self._run, name="cachedllm-leases", daemon=True).start()
                except RuntimeError:  # no new threads at shutdown
                    return False
                self._running = True
            self.flights.add(flight)
        return True

    def _run(self) -> None:
        while True:
            watching = any(flight.lease.theirs for flight in self.flights.copy())
            self.wake.wait(_POLL if watching else lease.TERM / 16)
            self.wake.clear()
            with self._lock:
                if not self.flights:
                    self._running = False
                    return
            for flight in self.flights.copy():
                flight.tend()


_flights: dict[tuple[Guard, str], Flight] = {}
_keeper = _Keeper()


@atexit.register
def _land_all() -> None:
    """The calls in daemon threads end with the process, and the next run should not wait."""
    for flight in _keeper.flights.copy():
        flight.land()


def _after_fork() -> None:
    global _keeper
    _flights.clear()
    _keeper = _Keeper()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
