"""Reading a call's entry, and deciding whether it may be served."""

from typing import Any

from cachedllm.calls import tally
from cachedllm.calls.call import Call
from cachedllm.errors import StoreError
from cachedllm.keys import files
from cachedllm.results.codec import decode_all
from cachedllm.results.entry import Entry, parse

EXPIRED = "expired"
UNBUILDABLE = "it cannot be rebuilt, as when its class has changed"


def fetch(call: Call) -> bytes | None:
    try:
        return call.terms.store.get(call.address)
    except StoreError as error:
        tally.fault(call, error)
        return None


def examine(call: Call, data: bytes | None) -> tuple[Entry, list[Any]] | None:
    """The entry and its values, if it may be served. If not, the call's `objection` says why."""
    call.seen = data
    entry = parse(call.address, data)
    if entry is None:
        return None
    function = call.function
    try:
        if not (call.terms.replay or entry.is_fresh(call.terms.ttl)):
            call.objection = EXPIRED
        elif entry.files and files.changed(entry.files, function.keyer.root):
            call.objection = "a file that it read has changed"
        else:
            values = decode_all(entry.values, call.finder)
            if accepts(call, values, entry.stream) if function.options.cache_if else entry.worthy:
                return entry, values
            call.objection = "it is not worth keeping by today's cache_if"
    except Exception:  # whoever can write to the store can put anything there
        call.objection = UNBUILDABLE
    return None


def accepts(call: Call, values: list[Any], is_stream: object) -> bool:
    """Ask `cache_if`. A stream's first value is what it returned, and the rest its chunks."""
    cache_if: Any = call.function.options.cache_if
    result = values[1:] if is_stream else values[0]
    return bool(call.function.ask("cache_if", lambda it: bool(cache_if(it)), result))
