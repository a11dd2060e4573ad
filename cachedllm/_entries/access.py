"""Reading and writing entries under a call's `ttl`, `bust` and `mode`.

Whole results and single replies both go through here, so that the options mean the same for both.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from cachedllm._entries.entry import Entry, parse
from cachedllm._entries.reader import EntryReader
from cachedllm._support.drivers import Blocking
from cachedllm.errors import StoreError
from cachedllm.stores._resilient import ResilientStore

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class EntryAccess:
    """A store, and the options under which some calls use it. Its faults are `StoreError`."""

    store: ResilientStore
    reader: EntryReader
    ttl: float | None
    bust: bool
    replay: bool

    @property
    def life(self) -> float | None:
        """How long the store should keep a new entry."""
        return self.store.life(self.ttl)

    async def reading(self, read: Callable[[], T], driver: Blocking) -> T:
        """Do a short read, in another thread if it could make an event loop wait."""
        if driver.blocks or self.store.instant:
            return read()
        return await driver.io(read)

    def write(self, address: str, data: bytes, seen: bytes | None, started: int) -> bool:
        """Store an answer, unless a newer one is there: a slow call must not undo a bust.

        `seen` is what the address held when the call last looked, and `started` is when the call
        began. Returns whether it wrote.
        """
        if seen is None and not self.bust and self.store.add(address, data, self.life):
            return True
        there = self.store.get(address)
        other = parse(address, there)
        if other and other.is_sound():
            is_newer = other.about.busted > started if self.bust else there != seen
            if is_newer:
                return False
        self.store.set(address, data, self.life)
        return True

    def outlives(self, entry: Entry) -> bool:
        """Whether this reader would keep the entry for longer than anyone has asked so far."""
        if entry.ttl is None or self.replay:
            return False
        return self.ttl is None or self.ttl > entry.ttl

    def extend_life(self, entry: Entry, data: bytes) -> None:
        """Keep the entry for this reader's TTL, unless it has been removed or replaced."""
        life = self.store.life(self.ttl and self.ttl - entry.age)
        with suppress(StoreError):  # a read-only store serves its hits all the same
            self.store.swap(entry.address, data, entry._replace(ttl=self.ttl).to_bytes(), life)
