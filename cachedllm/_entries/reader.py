"""Reads a store's entries, and remembers them until the store next changes.

Fetching and checking an entry is a third of a small hit. A disk store can say, far more cheaply,
whether any process has written to it.

Invariant: an entry is given from memory only while the store has the revision that it had before
that entry was read, and only within the entry's own TTL. So it is what the store would give.

Trade-off: any write forgets everything. That suits a rerun, and does nothing for a store that is
always being written to.
"""

import math
import time
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from cachedllm._entries.entry import Entry, parse
from cachedllm._support.clock import MICROSECONDS
from cachedllm.stores._resilient import ResilientStore

Row = tuple[bytes | None, Entry | None]  # what an address holds, and the entry in that, if any

_MOST_BYTES = 16 * 2**20
_OVERHEAD = 500  # bytes for each entry


@dataclass(slots=True)
class _Memory:
    """What was read under one revision. It is replaced and not cleared, so it needs no lock."""

    revision: bytes | None
    rows: dict[str, tuple[Row, float]] = field(default_factory=dict)  # and when each expires
    size: int = 0

    def add(self, data: bytes, entry: Entry) -> None:
        self.size += len(data) + _OVERHEAD
        if self.size <= _MOST_BYTES:
            expiry = entry.created / MICROSECONDS + (entry.ttl or math.inf)
            self.rows[entry.address] = (data, entry), expiry


class EntryReader:
    def __init__(self, store: ResilientStore) -> None:
        self._store = store
        self._memory = _Memory(None)

    def read(self, address: str) -> Row:
        """Raises StoreError."""
        revision, memory = self._store.revision(), self._memory
        if revision != memory.revision:
            memory = self._memory = _Memory(revision)
        elif (known := memory.rows.get(address)) and time.time() < known[1]:
            return known[0]
        data = self._store.get(address)
        entry = parse(address, data)
        if revision and data and entry:
            memory.add(data, entry)
        return data, entry


_readers: WeakValueDictionary[int, EntryReader] = WeakValueDictionary()


def reader_for(store: ResilientStore) -> EntryReader:
    """Functions that share a store share its memory."""
    return _readers.setdefault(id(store), EntryReader(store))
