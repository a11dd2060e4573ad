"""What a store is."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Protocol, TypeVar, runtime_checkable

# Keys that say "this call is running". They are tiny and short-lived, and never worth evicting.
# Every other key holds data, whatever it begins with.
LEASES = "lease:"

WEEK = 7 * 86400.0

Row = tuple[str, bytes, float | None]  # the arguments of `set`
T = TypeVar("T")


@runtime_checkable
class Store(Protocol):
    """Bytes under ASCII keys, safe to use from many threads. Any method may raise.

    `ttl` is in seconds, or None for no expiry. An expired key is an absent one.

    These members are optional:

    grace: the seconds to keep an entry after its TTL.
    swap(key, old, value, ttl): `set`, atomically and only if the key holds `old`. Without it, a
        reader with a longer TTL does not extend an entry's life.
    instant: true while `get` is quick enough for an event loop.
    scrub(): called after a removal, to wipe what is left of it.
    get_many(keys), set_many(rows): these save round trips.
    """

    def get(self, key: str) -> bytes | None:
        """The value, or None."""

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        """Write, replacing any value and expiry."""

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        """Write only if the key is absent, atomically. Returns whether it wrote."""

    def delete(self, key: str) -> bool:
        """Returns whether there was a value."""

    def scan(self, prefix: str) -> Iterable[str]:
        """The keys that start with the prefix, once each. Keys may be deleted while this runs."""


def pages(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while page := list(islice(rest, 100)):
        yield page


def read_all(store: Store, prefix: str) -> Iterator[tuple[str, bytes]]:
    for keys in pages(store.scan(prefix)):
        for key, value in zip(keys, get_many(store, keys), strict=True):
            if value is not None:
                yield key, value


def get_many(store: Store, keys: list[str]) -> Iterable[bytes | None]:
    return store.get_many(keys) if hasattr(store, "get_many") else map(store.get, keys)


def swap(store: Store, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
    if hasattr(store, "swap"):
        store.swap(key, old, value, ttl)


def set_many(store: Store, rows: Iterable[Row]) -> None:
    if hasattr(store, "set_many"):
        store.set_many(rows)
    else:
        for row in rows:
            store.set(*row)
