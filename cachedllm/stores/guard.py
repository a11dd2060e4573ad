"""The fault guard, around any store: every fault is a `StoreError`, and a slow one is paid once."""

import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from cachedllm.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.origins import package
from cachedllm.stores.encrypted import HIDDEN, Encrypted
from cachedllm.stores.limits import seconds
from cachedllm.stores.protocol import LEASES, Row, Store, read_all, set_many, swap

_SLOW = 0.05  # seconds. A fault that comes sooner than this is cheap to meet again.
_REST = 30.0  # calls leave a slow store alone for this long, unless a probe finds it well
_PROBE = f"{LEASES}probe"


class _Rest(NamedTuple):
    probe: threading.Thread
    until: float
    cause: str

    def holds(self) -> bool:
        return self.probe.is_alive() and ticks() < self.until  # no probe survives a fork


class Guard:
    """`get` and the writes of one key serve calls, which must not wait for a store that is down.

    Reads and writes rest separately, since a locked database still serves hits.
    """

    def __init__(self, store: Store, secret: str | bytes | None) -> None:
        self.store = store
        self.encrypted = secret is not None
        self._inner: Store = store if secret is None else Encrypted(store, secret)
        self._resting: dict[bool, _Rest] = {}  # by whether it is for writes
        grace = seconds(getattr(store, "grace", 0))
        self._grace = grace if grace > 0 else 0

    def get(self, key: str) -> bytes | None:
        began = self._begin(False) if self._resting else ticks()
        try:
            value = self._inner.get(key)
        except Exception as error:
            raise self._fault(False, key, began, error) from None
        if type(value) is bytes or value is None:
            return value
        raise StoreError(f"the {type(self.store).__name__} gave a {type(value).__name__} for bytes")

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._write(self._inner.set, key, value, ttl)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._write(self._inner.add, key, value, ttl))

    def delete(self, key: str) -> bool:
        return bool(self._write(self._inner.delete, key))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        self._write(partial(swap, self._inner), key, old, value, ttl)

    def life(self, ttl: float | None) -> float | None:
        """How long the store should keep an entry that has this long to live."""
        return None if ttl is None else ttl + self._grace

    @contextmanager
    def directly(self) -> Iterator[Store]:
        """The store itself, for calls whose whole job it is: they try even while it rests."""
        try:
            yield self._inner
        except StoreError:
            raise
        except Exception as error:
            raise StoreError(self._cause(error)) from None

    def rows(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        with self.directly() as store:
            yield from store.rows(prefix) if type(store) is Encrypted else read_all(store, prefix)

    def put(self, rows: Iterable[Row]) -> None:
        with self.directly() as store:
            set_many(store, rows)

    def erase(self, keys: Iterable[str]) -> int:
        return self._erase(self._inner, keys)

    def erase_under(self, prefix: str) -> int:
        """By whole parts of the key alone, so that what we cannot read goes as well."""
        with self.directly():
            return self._erase(self.store, self.store.scan(self._stored(prefix)))

    def has_foreign(self, kind: str) -> bool:
        """Whether keys with this first part were written under a secret that is not ours."""
        ours = self._stored(kind)
        with self.directly():
            hidden = self.store.scan(kind + HIDDEN)
            return any(not (self.encrypted and key.startswith(ours)) for key in hidden)

    def _stored(self, prefix: str) -> str:
        return self._inner.hide_prefix(prefix) if isinstance(self._inner, Encrypted) else prefix

    def _erase(self, store: Store, keys: Iterable[str]) -> int:
        with self.directly():
            count = sum(bool(store.delete(key)) for key in keys)
            if hasattr(self.store, "scrub"):
                self.store.scrub()
        return count

    def _write(self, operation: Callable[..., Any], key: str, *rest: Any) -> Any:
        began = self._begin(True)
        try:
            return operation(key, *rest)
        except Exception as error:
            raise self._fault(True, key, began, error) from None

    def _begin(self, write: bool) -> float:
        if (rest := self._resting.get(write)) and rest.holds():
            raise StoreError(rest.cause)
        return ticks()

    def _fault(self, write: bool, key: str, began: float, error: Exception) -> StoreError:
        cause = self._cause(error)
        if ticks() - began > _SLOW:
            for side in {write, True}:
                self._rest(side, key, cause)
        return StoreError(cause)

    def _rest(self, write: bool, key: str, cause: str) -> None:
        if not ((rest := self._resting.get(write)) and rest.holds()):
            until = ticks() + _REST
            probe = threading.Thread(target=self._probe, args=(write, key, until), daemon=True)
            self._resting[write] = _Rest(probe, until, cause)
            with suppress(RuntimeError):  # at shutdown
                probe.start()

    def _probe(self, write: bool, key: str, until: float) -> None:
        """Ends when the store is well. It asks for the key that failed: a cluster fails in part."""
        while ticks() < until:
            try:
                self._inner.get(key)
                if write:
                    self._inner.delete(_PROBE)
            except Exception:  # the calls that it fails report it
                time.sleep(0.02)
            else:
                self._resting.pop(write, None)
                return

    def _cause(self, error: Exception) -> str:
        cause = f"the {type(self.store).__name__} failed with {type(error).__name__}"
        # An unknown error's text might quote a value or a password.
        if isinstance(error, OSError | sqlite3.Error) or package(type(error).__module__) == "redis":
            cause += ": " + re.sub(r"(?<=://)\S*@|, with args.*", "", str(error)).rstrip(".")
        return cause
