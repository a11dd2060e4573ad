"""What the rows other than whole results hold: a model's reply, or a note on a call.

Each is a flat record in the entry's one value, so that it reads as plain JSON in an export.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from cachedllm._entries.entry import About, Entry, StoredUsage
from cachedllm._support import clock
from cachedllm._support.packing import pack, unpack


class ReplyRecord(NamedTuple):
    """A complete reply, whose status was 2xx."""

    status: int
    headers: list[list[str]]
    body: str | bytes  # text if it is UTF-8
    in_flight: list[float]  # from when until when, by the monotonic clock
    withheld_from: list[str]  # `code:reads`, the digests of each run that failed on it

    def is_withheld_from(self, logic: str) -> bool:
        """Code that has failed with two sets of reads may have new ones at every call."""
        same_code = [it for it in self.withheld_from if it.split(":")[0] == logic.split(":")[0]]
        return logic in same_code or len(same_code) > 1


class VectorRecord(NamedTuple):
    """One text's embedding. All but the model is JSON."""

    model: str
    vector: str  # a list of floats, or base64
    item: str = "{}"  # any other fields that came with the vector
    reply: str = "{}"  # those of the reply as a whole, such as its `id`


class BatchRecord(NamedTuple):
    """The vectors that one request asked for. They belong to no call, so `forget` needs this."""

    vectors: list[str]  # their keys


class CallNote(NamedTuple):
    """Why a call's latest result was not stored whole."""

    reason: str
    is_doubt: bool  # the result was fine, but the function has to run every time
    by_request: bool  # all that it paid for was cached request by request
    size: int  # bytes of its stored replies. With any, the note stands for the call in listings
    logic: str  # a digest of the code and reads that the streaks are about
    streaks: dict[str, int]  # what it sent: in how many runs running
    echoes: dict[str, int]  # bits of its last answer: how often each was in the request for it


Record = TypeVar("Record", ReplyRecord, VectorRecord, BatchRecord, CallNote)


def entry_of(
    record: Record,
    address: str,
    about: About,
    ttl: float | None,
    seconds: float = 0.0,
    usage: Sequence[StoredUsage] = (),
) -> Entry:
    values = values_of(record)
    return Entry(
        address, clock.now(), ttl, seconds, usage, [], True, False, None, values, about.to_bytes()
    )


def values_of(record: Record) -> list[bytes]:
    return [pack([record._asdict(), []])]  # as the codec writes plain data: a tree, and no objects


def record_in(entry: Entry | None, kind: type[Record]) -> Record | None:
    """None if there is no entry, or it holds something else."""
    if entry is None:
        return None
    try:
        return kind(**unpack(entry.values[0])[0])
    except (ValueError, TypeError, LookupError):
        return None
