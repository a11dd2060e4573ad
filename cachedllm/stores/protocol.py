"""What a store is."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

# Keys that say "this call is running". They are tiny and short-lived, and never worth evicting.
LEASES = "lease:"

WEEK = 7 * 86400.0


@runtime_checkable
class Store(Protocol):
    """Bytes under ASCII keys, safe to use from many threads. Any method may raise.

    `ttl` is in seconds, or None for no expiry. An expired key is an absent one.

    Four members are optional: `grace`, the seconds to keep an entry after its TTL; `instant`,
    true while `get` is quick enough for an event loop; `scrub()`, called after a removal to wipe
    what is left of it; and `set_many(rows)`, for imports.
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
        """The keys that start with the prefix. Keys may be deleted while this runs."""


def set_many(store: Store, rows: Iterable[tuple[str, bytes, float | None]]) -> None:
    if hasattr(store, "set_many"):
        store.set_many(rows)
    else:
        for row in rows:
            store.set(*row)
