"""Reading a call's whole entry, and deciding whether it may be served."""

from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import NamedTuple

from cachedllm._calls.call import Call
from cachedllm._calls.key import CallKey, class_finder
from cachedllm._effects import changed_files
from cachedllm._entries.entry import Entry, parse
from cachedllm._serialization.codec import decode_all
from cachedllm.errors import StoreError


class MissReason(Enum):
    """Where there is an entry, each value completes "it has an entry, but"."""

    ABSENT = "absent"
    EXPIRED = "it has expired"
    FILE_CHANGED = "a file or library that it used has changed"
    REJECTED = "it is not worth keeping by today's cache_if"
    UNBUILDABLE = "it cannot be rebuilt, as when its class has changed"


@dataclass(slots=True, eq=False)
class Hit:
    entry: Entry
    values: list[object]  # the result; or what a stream returned, then its chunks
    data: bytes


class Miss(NamedTuple):
    reason: MissReason = MissReason.ABSENT
    entry: Entry | None = None
    data: bytes | None = None  # what the store held
    fault: StoreError | None = None


def look_up(call: Call, key: CallKey, data: bytes | None = None) -> Hit | Miss:
    """`data` is the entry, if another caller has just made it. Otherwise the store is read."""
    function, access = call.function, call.settings.access
    try:
        data, entry = (data, parse(key.address, data)) if data else access.reader.read(key.address)
    except StoreError as fault:
        return Miss(fault=fault)
    if entry is None or data is None:
        return Miss(data=data)
    if not (access.replay or entry.is_fresh(access.ttl)):
        return Miss(MissReason.EXPIRED, entry, data)
    try:
        if entry.files and changed_files(entry.files, function.keys.root):
            return Miss(MissReason.FILE_CHANGED, entry, data)
        values = decode_all(entry.values, partial(class_finder, call, key))
    except Exception:  # whoever can write to the store can put anything there
        return Miss(MissReason.UNBUILDABLE, entry, data)
    if function.options.cache_if is None:
        is_wanted = entry.worthy
    else:
        is_wanted = accepts(call, values[1:] if entry.stream else values[0])
    return Hit(entry, values, data) if is_wanted else Miss(MissReason.REJECTED, entry, data)


def accepts(call: Call, result: object) -> bool:
    """Ask `cache_if` about a result, or a stream's list of chunks."""
    cache_if = call.function.options.cache_if
    assert cache_if is not None
    return bool(call.function.ask("cache_if", lambda it: bool(cache_if(it)), result))
