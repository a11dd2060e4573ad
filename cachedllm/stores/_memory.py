"""A store in this process's memory."""

import os
import time
import weakref
from _thread import RLock  # always the one in C, whether or not gevent has patched threading
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from cachedllm.stores._limits import FULL, check_fits, check_grace, check_size, warn_full
from cachedllm.stores._protocol import LEASES, WEEK

P = ParamSpec("P")
T = TypeVar("T")

_NEVER = float("inf")


def _locked(
    method: Callable[Concatenate["MemoryStore", P], T],
) -> Callable[Concatenate["MemoryStore", P], T]:
    """Run the method under the store's lock. On Python 3.14, Ctrl-C can make a `with` leak it."""

    @wraps(method)
    def locked(store: "MemoryStore", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            store._lock.acquire()
            return method(store, *args, **kwargs)
        finally:
            try:  # noqa: SIM105 (Ctrl-C could interrupt `suppress` itself)
                store._lock.release()
            except RuntimeError:  # interrupted while waiting for it
                pass

    return locked


class MemoryStore:
    """For tests and short-lived processes. Past the limit expired entries go, then the oldest.

    >>> configure(store=MemoryStore())
    """

    instant = True

    def __init__(self, size_limit: int = 256 * 2**20, grace: float | timedelta = WEEK) -> None:
        self.size_limit = check_size(self, size_limit)
        self.grace = check_grace(self, grace)
        self._rows: dict[str, tuple[bytes, float]] = {}  # oldest first
        self._size = 0
        self._lock = RLock()
        _stores.add(self)

    def get(self, key: str) -> bytes | None:
        row = self._rows.get(key)
        return row[0] if row and time.time() < row[1] else None

    @_locked
    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        check_fits(value, self.size_limit)
        self.delete(key)
        self._rows[key] = value, _NEVER if ttl is None else time.time() + ttl
        self._size += len(key) + len(value)
        if self._size > self.size_limit:
            self._evict()

    @_locked
    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        absent = self.get(key) is None
        if absent:
            self.set(key, value, ttl)
        return absent

    @_locked
    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        if self.get(key) == old:
            self.set(key, value, ttl)

    @_locked
    def delete(self, key: str) -> bool:
        present = self.get(key) is not None
        if row := self._rows.pop(key, None):
            self._size -= len(key) + len(row[0])
        return present

    def scan(self, prefix: str) -> Iterator[str]:
        keys = list(self._rows)
        return (key for key in keys if key.startswith(prefix) and self.get(key) is not None)

    @_locked
    def scrub(self) -> None:
        """Let go of what is past its grace, which `scan` does not show."""
        for key in self._rows.keys() - set(self.scan("")):
            self.delete(key)

    def close(self) -> None:
        """Does nothing: the entries stay. It is here so that any built-in store can be closed."""

    def _evict(self) -> None:
        horizon = time.time() + self.grace
        entries = [key for key in self._rows if not key.startswith(LEASES)]
        for key in sorted(entries, key=lambda key: self._rows[key][1] > horizon):
            if self._size <= self.size_limit * FULL:
                break
            if self._rows[key][1] > horizon:
                warn_full(self, self.size_limit)
            self.delete(key)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.size_limit, self.grace)  # another process starts with an empty one


_stores: weakref.WeakSet[MemoryStore] = weakref.WeakSet()


def _after_fork() -> None:
    for store in _stores:
        store._lock = RLock()
        for lease in list(store.scan(LEASES)):  # their holders are in the parent
            store.delete(lease)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
