"""One call for many callers.

Within a process, callers of one address share a flight. Across processes, the flight's first caller
takes a lease in the store. One thread, the keeper, renews our leases and watches those of others,
so a caller only ever waits on a future.
"""

import os
import threading
from concurrent.futures import Future
from contextlib import suppress

from cachedllm.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.stores.guard import Guard
from cachedllm.stores.protocol import LEASES

LEASE = 8.0  # seconds until a killed caller's lease runs out
_RENEW = 1.5
_POLL = 0.025
_TOKEN = 17  # bytes of a lease that name its holder. The rest changes at each renewal.
_AWAITED, _BLOCKING = b"a", b"b"

_flights: dict[tuple[Guard, str], "Flight"] = {}
_lock = threading.Lock()
_wake = threading.Event()
_keeper_runs = False


class Flight:
    def __init__(self, store: Guard, address: str, awaited: bool) -> None:
        self.done: Future[bytes | None] = Future()  # the entry, if it was made in this process
        self.awaited = awaited  # whether the call that is running is a coroutine
        self.thread = threading.get_ident()
        self._store, self._address = store, address
        self._lease = LEASES + address.rpartition(":")[2]
        self._token = (_AWAITED if awaited else _BLOCKING) + os.urandom(_TOKEN - 1)
        self._held = self._landed = False
        self._watched: bytes | None = None  # another process's lease, as we last saw it
        self._since = ticks()  # the latest renewal, ours or theirs
        self._lock = threading.Lock()

    def claim(self) -> bool:
        """Take the lease. If another process has it, the flight is the keeper's to land."""
        with self._lock:
            if self._landed:
                return False
            theirs = None
            with suppress(StoreError):  # without the store, we can still merge our own callers
                for _ in range(3):
                    self._held = self._store.add(self._lease, self._token, LEASE)
                    if self._held or (theirs := self._store.get(self._lease)):
                        break
            self._since, self._watched = ticks(), theirs
            if theirs:
                self.awaited, self.thread = theirs.startswith(_AWAITED), 0
        _keep(at_once=bool(theirs))
        return not theirs

    def land(self, entry: bytes | None = None) -> None:
        """Release the lease and wake the waiters. Safe to call again."""
        with self._lock:
            if self._landed or self._watched:
                return
            self._landed = True
            # With an answer the waiters go first. Without, the next one needs the lease gone.
            if entry is not None:
                self._wake_waiters(entry)
            if self._held:
                with suppress(StoreError):  # it will run out
                    if (self._store.get(self._lease) or b"").startswith(self._token):
                        self._store.delete(self._lease)
            if entry is None:
                self._wake_waiters(None)

    def _wake_waiters(self, entry: bytes | None) -> None:
        _flights.pop((self._store, self._address), None)
        self.done.set_result(entry)

    def tend(self) -> None:
        if self._watched:
            if not self._still_theirs(self._watched):
                self._watched = None
                self.land()
        elif self._held and ticks() - self._since > _RENEW:
            with self._lock, suppress(StoreError):
                if not self._landed:
                    self._store.set(self._lease, self._token + os.urandom(4), LEASE)
                    self._since = ticks()

    def _still_theirs(self, last: bytes) -> bool:
        with suppress(StoreError):
            lease = self._store.get(self._lease) or b""
            if lease != last and lease[:_TOKEN] == last[:_TOKEN]:
                self._since, self._watched = ticks(), lease
            if lease == self._watched:
                if ticks() - self._since < LEASE + 0.5:
                    return True
                self._store.delete(
                    self._lease
                )  # under frozen time the store would keep it for ever
        return False


def join(store: Guard, address: str, awaited: bool) -> tuple[Flight, bool]:
    """The flight for this address, and whether the caller is the first on it."""
    new = Flight(store, address, awaited)
    flight = _flights.setdefault((store, address), new)
    return flight, flight is new


def _keep(at_once: bool) -> None:
    global _keeper_runs
    with _lock, suppress(RuntimeError):  # no new threads at shutdown
        if not _keeper_runs:
            threading.Thread(target=_keeper, name="cachedllm-leases", daemon=True).start()
            _keeper_runs = True
    if at_once:
        _wake.set()


def _keeper() -> None:
    global _keeper_runs
    while True:
        watching = any(flight._watched for flight in _flights.copy().values())
        _wake.wait(_POLL if watching else _RENEW / 3)
        _wake.clear()
        with _lock:
            flights = list(_flights.copy().values())
            if not flights:
                _keeper_runs = False
                return
        for flight in flights:
            flight.tend()


def _after_fork() -> None:
    global _lock, _wake, _keeper_runs
    _flights.clear()
    _lock, _wake, _keeper_runs = threading.Lock(), threading.Event(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
