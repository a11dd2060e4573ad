"""The fault guard, around any store: every fault is a `StoreError`, and a slow one is paid once."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cachedllm.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.origins import package
from cachedllm.stores.encrypted import Encrypted
from cachedllm.stores.protocol import LEASES, Store, set_many

_SLOW = 0.05  # seconds. A fault that comes sooner than this is cheap to meet again.
_REST = 30.0  # calls leave a slow store alone for this long, unless a probe finds it well
_PROBE = f"{LEASES}probe"


class Guard:
    """`get`, `set`, `add` and `delete` serve calls, which must not wait for a store that is down.

    Reads and writes rest separately, since a locked database still serves hits.
    """

    def __init__(self, store: Store, secret: str | bytes | None) -> None:
        self.store = store
        self.encrypted = secret is not None
        self._inner: Store = store if secret is None else Encrypted(store, secret)
        self._resting: dict[bool, tuple[float, str]] = {}  # by whether it is for writes

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._use(False, self._inner.get, key)
        return value

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._use(True, self._inner.set, key, value, ttl)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._use(True, self._inner.add, key, value, ttl))

    def delete(self, key: str) -> bool:
        return bool(self._use(True, self._inner.delete, key))

    def life(self, ttl: float | None) -> float | None:
        """How long the store should keep an entry that has this long to live."""
        return None if ttl is None else ttl + getattr(self.store, "grace", 0)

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
            for key in store.scan(prefix):
                if (value := store.get(key)) is not None:
                    yield key, value

    def put(self, rows: Iterable[tuple[str, bytes, float | None]]) -> None:
        with self.directly() as store:
            set_many(store, rows)

    def erase(self, keys: Iterable[str]) -> int:
        with self.directly() as store:
            count = sum(map(store.delete, keys))
            if hasattr(self.store, "scrub"):
                self.store.scrub()
        return count

    def _use(self, write: bool, operation: Callable[..., Any], *args: Any) -> Any:
        began = ticks()
        if self._resting and (rest := self._resting.get(write)) and began < rest[0]:
            raise StoreError(rest[1])
        try:
            return operation(*args)
        except Exception as error:
            cause = self._cause(error)
            if ticks() - began > _SLOW:
                for side in {write, True}:
                    self._rest(side, cause)
            raise StoreError(cause) from None

    def _rest(self, write: bool, cause: str) -> None:
        until, _ = self._resting.get(write, (0.0, ""))
        if ticks() >= until:
            rest = self._resting[write] = ticks() + _REST, cause
            with suppress(RuntimeError):  # at shutdown
                threading.Thread(target=self._probe, args=(write, rest[0]), daemon=True).start()

    def _probe(self, write: bool, until: float) -> None:
        while ticks() < until:
            try:
                (self._inner.delete if write else self._inner.get)(_PROBE)
            except Exception:  # the calls that it fails report it
                time.sleep(0.05)
            else:
                self._resting.pop(write, None)
                return

    def _cause(self, error: Exception) -> str:
        cause = f"the {type(self.store).__name__} failed with {type(error).__name__}"
        # An unknown error's text might quote a value or a password.
        if isinstance(error, OSError) or package(type(error).__module__) in ("sqlite3", "redis"):
            cause += ": " + re.sub(r"(?<=://)\S*@|, with args.*", "", str(error)).rstrip(".")
        return cause
