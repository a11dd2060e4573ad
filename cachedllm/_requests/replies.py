"""The stored replies of one call: finding, saving and withholding them.

A reply can be complete and good, and still be one that the function cannot use, such as JSON with
a field missing. If that were replayed, every retry would fail in the same way. So when the function
fails, its last answer is *withheld*: it is marked with a digest of the code and reads that failed,
and that code is not given it again. Other code is, so mending a parser costs nothing.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from cachedllm._entries.access import EntryAccess
from cachedllm._entries.entry import About, Entry
from cachedllm._entries.reader import Row
from cachedllm._entries.records import ReplyRecord, record_in, values_of
from cachedllm._flight import release_waiters
from cachedllm._requests.traffic import Traffic
from cachedllm.errors import StoreError

_MOST_WITHHELD = 8  # versions of the code that a reply remembers


class ReplyOwner(Protocol):
    """What the request level needs to know of its call. The digests are made only if asked for."""

    @property
    def access(self) -> EntryAccess: ...

    @property
    def about(self) -> About: ...

    @property
    def prefix(self) -> str:
        """Of the addresses of this call's replies."""

    @property
    def shared_prefix(self) -> str:
        """Of those that the function's calls share, whatever their arguments."""

    @property
    def logic(self) -> str:
        """A digest of the call's real code and reads."""

    @property
    def started(self) -> int:
        """When the call began."""

    @property
    def refreshes(self) -> bool:
        """Whether every request is to be sent, as in a bust."""

    def report_fault(self, error: StoreError) -> None:
        """Raises only in replay mode."""

    def report_expiry(self, entry: Entry) -> None: ...


class StoredReply(NamedTuple):
    entry: Entry
    record: ReplyRecord
    data: bytes  # the entry, as the store holds it


class _UsedReply(NamedTuple):
    """What is needed to withhold a reply later. A call may use too many to hold their bodies."""

    created: int
    is_good: bool
    in_flight: list[float]
    size: int

    def overlaps(self, other: "_UsedReply") -> bool:
        """Whether the two were in flight together when they were paid for."""
        (start, end), (other_start, other_end) = self.in_flight, other.in_flight
        return start <= other_end and other_start <= end


class Replies:
    """No method raises for a fault of the store, except in replay mode."""

    def __init__(self, owner: ReplyOwner, traffic: Traffic) -> None:
        self.owner, self.access = owner, owner.access
        self._used: dict[str, _UsedReply] = {}  # by address, the latest last
        self._vector_bytes = 0
        self._traffic = traffic
        self._withholds = False  # the call has failed, and so late replies are withheld too

    @property
    def size(self) -> int:
        """Bytes of the stored answers that the next identical call would be given."""
        return self._vector_bytes + sum(reply.size for reply in list(self._used.values()))

    def fetch(self, address: str) -> Row:
        try:  # not `_reporting_faults`, which would double the time of this read
            return self.access.reader.read(address)
        except StoreError as error:
            self.owner.report_fault(error)
            return None, None

    def fetch_many(self, addresses: list[str]) -> Sequence[bytes | None]:
        with self._reporting_faults():
            return self.access.store.get_many(addresses)
        return [None] * len(addresses)

    def current(self, entry: Entry | None) -> Entry | None:
        """The entry, if the call's `ttl`, `bust` and `mode` let it be served."""
        if entry is None or self.access.replay:
            return entry
        if self.owner.refreshes:
            return None
        if not entry.is_fresh(self.access.ttl):
            self._traffic.excuse_payment()
            self.owner.report_expiry(entry)
            return None
        return entry

    def servable(self, data: bytes | None, entry: Entry | None) -> StoredReply | None:
        entry = self.current(entry)
        record = record_in(entry, ReplyRecord)
        if not (data and entry and record and (entry.worthy or self._traffic.has_cache_if)):
            return None
        is_withheld = record.withheld_from and record.is_withheld_from(self.owner.logic)
        return None if is_withheld and not self.access.replay else StoredReply(entry, record, data)

    def use(self, reply: StoredReply) -> None:
        entry, record, _ = reply
        used = _UsedReply(entry.created, entry.worthy, record.in_flight, len(record.body))
        self._used.pop(entry.address, None)
        self._used[entry.address] = used

    def save_vectors(self, index: Entry, new: list[Entry], old: Iterable[Entry], size: int) -> None:
        """Store a batch's new vectors and its index, and keep the old for this reader's TTL."""
        self._vector_bytes += size
        if self.access.replay:
            return
        if new or self.fetch(index.address)[1] is None:
            rows = [(entry.address, entry.to_bytes(), self.access.life) for entry in (*new, index)]
            with self._reporting_faults():
                self.access.store.set_many(rows)
        for entry in filter(self.access.outlives, old):
            self.access.extend_life(entry, entry.to_bytes())

    def save(self, entry: Entry, record: ReplyRecord, seen: bytes | None) -> bytes:
        """Gives the entry as it is stored. `seen` is what the address held at the last look."""
        reply = StoredReply(entry, record, entry.to_bytes())
        with self._reporting_faults():
            self.access.write(entry.address, reply.data, seen, self.owner.started)
            self.use(reply)
        if self.access.bust:
            release_waiters(self.access.store, entry.address)
        if self._withholds and (used := self._used.get(entry.address)):
            self._withhold({entry.address: used})
        return reply.data

    def remove(self, address: str) -> None:
        self._used.pop(address, None)
        with self._reporting_faults():
            self.access.store.delete(address)

    def remove_unaccepted(self) -> None:
        """Those that were stored only in case `cache_if` accepted them, if it was never asked."""
        for address, reply in self._used.copy().items():
            if not reply.is_good:
                self.remove(address)

    def withhold_last(self) -> None:
        """Withhold the last answer, and any that were in flight with it."""
        used = self._used.copy()
        last = list(used.values())[-1:]
        self._withhold({a: it for a, it in used.items() if it.overlaps(*last)})

    def withhold_all(self) -> None:
        self._withhold(self._used.copy())

    def _withhold(self, replies: dict[str, _UsedReply]) -> None:
        self._withholds = True
        for address, reply in replies.items():
            if reply.is_good:
                self._mark_withheld(address, reply)
            else:  # it was stored only in case `cache_if` accepted it
                self.remove(address)

    def _mark_withheld(self, address: str, reply: _UsedReply) -> None:
        self._used.pop(address, None)
        _, there = self.fetch(address)
        record = record_in(there, ReplyRecord)
        if not (there and record and there.created == reply.created):  # purged, or answered anew
            return
        digests = [*record.withheld_from, self.owner.logic][-_MOST_WITHHELD:]
        values = values_of(record._replace(withheld_from=digests))
        life = self.access.store.life(there.ttl)
        with self._reporting_faults():
            self.access.store.set(address, there._replace(values=values).to_bytes(), life)

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.owner.report_fault(error)
