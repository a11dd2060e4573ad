"""Reads a store's entries, and remembers those that are read again and again.

Fetching and checking an entry is a third of a small hit. A disk store can say, far more cheaply,
whether any process has written to it.

Invariant: an entry is given from memory only while the store has the revision that it had before
that entry was read, and only within the entry's own TTL. So it is what the store would give. Each
row carries its own revision, so threads need no lock.

Trade-off: any write forgets everything, so this does nothing for a store that is always being
written to. An entry is remembered only at its second read, or every first hit would pay for this.
"""

import math
import time
from weakref import WeakValueDictionary

from cachedllm._entries.entry import Entry, parse
from cachedllm._support.clock import MICROSECONDS
from cachedllm.stores._resilient import ResilientStore

Row = tuple[bytes | None, Entry | None]  # what an address holds, and the entry in that, if any
_Known = tuple[Row, bytes | None, float]  # a row, the revision before it was read, and its expiry

_READ_ONCE: _Known = (None, None), None, 0.0
_MOST_BYTES = 16 * 2**20
_OVERHEAD = 250  # bytes for each address


class EntryReader:
    def __init__(self, store: ResilientStore) -> None:
        self._store = store
        self._forget()

    def read(self, address: str) -> Row:
        """Raises StoreError."""
        revision = None
        if known := self._known.get(address):
            row, read_at, expiry = known
            revision = self._store.revision()
            if read_at is not None:
                if read_at == revision and time.time() < expiry:
                    return row
                self._forget()
        data = self._store.get(address)
        entry = parse(address, data)
        if data and entry:
            if revision:
                expiry = entry.created / MICROSECONDS + (entry.ttl or math.inf)
                self._known[address] = (data, entry), revision, expiry
                self._size += len(data)
            else:
                self._known[address] = _READ_ONCE
                self._size += _OVERHEAD
            if self._size > _MOST_BYTES:
                self._forget()
        return data, entry

    def _forget(self) -> None:
        self._known: dict[str, _Known] = {}
        self._size = 0


_readers: WeakValueDictionary[int, EntryReader] = WeakValueDictionary()


def reader_for(store: ResilientStore) -> EntryReader:
    """Functions that share a store share its memory."""
    return _readers.setdefault(id(store), EntryReader(store))
