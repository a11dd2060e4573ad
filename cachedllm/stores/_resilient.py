"""The wrapper through which the library uses every store.

Whatever the store raises comes out as a `StoreError` that quotes no value and no password. The
methods that serve calls go through a circuit breaker, since a call must not wait for a store that
is down. Those that look after the store (`rows`, `put`, `erase` and so on) always try it.
"""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import NoneType
from typing import TypeVar

from cachedllm._support.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.stores._breaker import CircuitBreaker
from cachedllm.stores._disk import DiskStore
from cachedllm.stores._encrypted import HIDDEN, Encrypted
from cachedllm.stores._limits import seconds
from cachedllm.stores._protocol import LEASES, Row, Store, get_many, pages, read_all, set_many, swap

T = TypeVar("T")

_SLOW = 0.05  # seconds. A fault that comes sooner is cheap to meet again, and opens no breaker.


def _unknown() -> bytes | None:
    return None


class ResilientStore:
    """`store`, encrypted if there is a secret, with its faults contained.

    Reads and writes have a breaker each, since a locked database still serves hits.
    """

    def __init__(self, store: Store, secret: str | bytes | None) -> None:
        self.store = store
        self.encrypted = secret is not None
        self._inner: Store = store if secret is None else Encrypted(store, secret)
        self._reads, self._writes = CircuitBreaker(), CircuitBreaker()
        self._grace = max(0, seconds(getattr(store, "grace", 0)))
        # Gives other bytes after any process's write, or None where that cannot be told.
        self.revision = store._pool.revision if type(store) is DiskStore else _unknown

    @property
    def instant(self) -> bool:
        """Whether `get` is now quick enough to call on an event loop."""
        return getattr(self.store, "instant", False)

    def life(self, ttl: float | None) -> float | None:
        """How long the store should keep an entry that has this long to live."""
        return None if ttl is None else ttl + self._grace

    def get(self, key: str) -> bytes | None:
        """Every hit comes through here, so `_attempt` is written out to save its calls."""
        if self._reads.prober:
            self._reads.check()
        began = ticks()
        try:
            value = self._inner.get(key)
        except Exception as error:
            raise self._fault(self._reads, key, began, error) from None
        if type(value) is bytes or value is None:
            return value
        raise self._not_bytes(type(value))

    def get_many(self, keys: Iterable[str]) -> list[bytes | None]:
        """The value of each key, in order, in few round trips."""
        values: list[bytes | None] = []
        for page in pages(keys):
            values += self._attempt(self._reads, page[0], partial(self._get_page, page))
        if odd := set(map(type, values)) - {bytes, NoneType}:
            raise self._not_bytes(odd.pop())
        return values

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._attempt(self._writes, key, lambda: self._inner.set(key, value, ttl))

    def set_many(self, rows: Iterable[Row]) -> None:
        """Write a page at a time, so that other writers get a turn. A fault may leave some."""
        for page in pages(rows):
            self._attempt(self._writes, page[0][0], partial(set_many, self._inner, page))

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._attempt(self._writes, key, lambda: self._inner.add(key, value, ttl)))

    def delete(self, key: str) -> bool:
        return bool(self._attempt(self._writes, key, lambda: self._inner.delete(key)))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        self._attempt(self._writes, key, lambda: swap(self._inner, key, old, value, ttl))

    def rows(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """The keys that start with the prefix, with their values."""
        store = self._inner
        with self._as_store_errors():
            yield from store.rows(prefix) if type(store) is Encrypted else read_all(store, prefix)

    def put(self, rows: Iterable[Row]) -> None:
        """Write the rows of an import: on disk, all of them or none."""
        with self._as_store_errors():
            set_many(self._inner, rows)

    def erase(self, keys: Iterable[str]) -> int:
        """Delete the keys and wipe what is left of them. Returns how many there were."""
        return self._erase(self._inner, keys)

    def erase_under(self, prefix: str) -> int:
        """Erase by whole parts of the key, so that values which cannot be read go as well."""
        with self._as_store_errors():
            return self._erase(self.store, self.store.scan(self._stored_prefix(prefix)))

    def has_foreign(self, kind: str) -> bool:
        """Whether keys with this first part were written under a secret that is not ours."""
        ours = self._stored_prefix(kind)
        with self._as_store_errors():
            hidden = self.store.scan(kind + HIDDEN)
            return any(not (self.encrypted and key.startswith(ours)) for key in hidden)

    def _get_page(self, keys: list[str]) -> list[bytes | None]:
        return list(get_many(self._inner, keys))

    def _stored_prefix(self, prefix: str) -> str:
        return self._inner.hide_prefix(prefix) if isinstance(self._inner, Encrypted) else prefix

    def _erase(self, store: Store, keys: Iterable[str]) -> int:
        with self._as_store_errors():
            count = sum(bool(store.delete(key)) for key in keys)
            if hasattr(self.store, "scrub"):
                self.store.scrub()
        return count

    @contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(self._cause(error)) from None

    def _attempt(self, breaker: CircuitBreaker, key: str, operation: Callable[[], T]) -> T:
        breaker.check()
        began = ticks()
        try:
            return operation()
        except Exception as error:
            raise self._fault(breaker, key, began, error) from None

    def _fault(
        self, breaker: CircuitBreaker, key: str, began: float, error: Exception
    ) -> StoreError:
        """A slow fault stops writes, and reads too if it was a read that failed.

        The probes ask for the key that failed, since a cluster can fail in part.
        """
        cause = self._cause(error)
        if ticks() - began > _SLOW:
            self._writes.open(cause, partial(self._probe_writes, key))
            if breaker is self._reads:
                self._reads.open(cause, partial(self._inner.get, key))
        return StoreError(cause)

    def _probe_writes(self, key: str) -> None:
        self._inner.get(key)
        self._inner.delete(f"{LEASES}probe")

    def _cause(self, error: Exception) -> str:
        cause = f"the {type(self.store).__name__} failed with {type(error).__name__}"
        library = type(error).__module__.partition(".")[0]
        # An unknown error's text might quote a value or a password.
        if isinstance(error, OSError | sqlite3.Error) or library == "redis":
            cause += ": " + re.sub(r"(?<=://)\S*@|, with args.*", "", str(error)).rstrip(".")
        return cause

    def _not_bytes(self, given: type) -> StoreError:
        return StoreError(f"the {type(self.store).__name__} gave a {given.__name__} for bytes")
