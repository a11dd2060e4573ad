"""One row of a store, and its address.

There are three kinds of row, all in the one format of `Entry`:

    entry:TENANT:OWNER:PROMPT:KEY     a call's whole result
    request:TENANT:OWNER:CALL:KEY     a model's reply to one request of a call
    call:TENANT:OWNER::CALL           a note on a call whose result was not stored whole

Each part is a digest, so that one scan finds a tenant's rows, one function's within a scope, or
those that share a prompt or a call.
"""

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from cachedllm._support import clock
from cachedllm._support.clock import MICROSECONDS
from cachedllm._support.packing import digest, pack, unpack
from cachedllm.scope import Owner, Scope, owner_of

FORMAT = 1
RESULTS, REPLIES, NOTES = KINDS = "entry:", "request:", "call:"

_MAGIC = f"CLM{FORMAT}"
_ADDRESS = re.compile(rf"({'|'.join(KINDS)})\w{{16}}:\w{{16}}:[0-9a-f]*:[0-9a-f]{{64}}")
_USAGE = [str, int, int, int, int]
_INTACT = 0x2144DF1C  # the CRC-32 of any data that ends with its own CRC-32
_CLOCK_SKEW = 5 * MICROSECONDS  # how far ahead of ours the writer's clock may be

StoredUsage = Sequence[Any]  # the fields of a `Usage`


class About(NamedTuple):
    """The part of an entry that a hit does not need. The names are part of the export format."""

    namespace: str
    function: str
    scope: list[str | None] | None
    code: str  # of the function that wrote it, for `cache_clear`. Of a reply or note, its `version`
    marks: dict[str, str]  # a short digest of each named input, for `explain`
    inputs: dict[str, str] | None  # with `keep_inputs`
    busted: int  # when the bust that wrote it began, or 0
    over_http: bool = False  # it asked a model over HTTP. Entries from 0.1.0 lack this field

    @property
    def owner(self) -> Scope | None:
        return Scope.of(self.scope) if self.scope else None

    def to_bytes(self) -> bytes:
        return pack(list(self if self.over_http else self[:-1]))


class Entry(NamedTuple):
    """The order of the fields is the stored format, and their names are the export's."""

    address: str
    created: int  # microseconds since 1970
    ttl: float | None  # the longest that a writer or reader has asked for
    seconds: float  # that the answer took
    usage: Sequence[StoredUsage]
    files: list[Any]  # [name, what its content must still be] of each that the call read
    worthy: bool  # the default rule would store it, and so it does not depend on a `cache_if`
    awaited: bool  # the function returned an awaitable
    stream: Sequence[Any] | None  # the fields of a `StreamForm`
    values: list[bytes]  # the result; or what a stream returned, then its chunks
    details: bytes  # `About`, packed

    @property
    def key(self) -> str:
        return self.address.rpartition(":")[2]

    @property
    def about(self) -> About:
        return About(*unpack(self.details))

    @property
    def age(self) -> float:
        return (clock.now() - self.created) / MICROSECONDS

    def is_fresh(self, ttl: float | None) -> bool:
        age = time.time() * MICROSECONDS - self.created
        return ttl is None or -_CLOCK_SKEW <= age < ttl * MICROSECONDS - 0.5  # to the microsecond

    def is_usable(self) -> bool:
        """Whether the parts that a hit relies on have their types. May raise if they do not."""
        for used in self.usage:
            if list(map(type, used)) != _USAGE:
                return False
        return (
            0 <= self.created < 2**57
            and 0.0 <= self.seconds < 1e12
            and (self.ttl is None or 0.0 < self.ttl <= 1e12)
            and (self.stream is None or list(map(type, self.stream)) == [bool, str, str])
            and type(self.files) is type(self.usage) is list
            and len(self.values) > 0
        )

    def is_sound(self) -> bool:
        """Whether every part has its type, and the address is the owner's. Too slow for a hit."""
        try:
            about = self.about
            owner = owner_of(about.namespace, about.function, about.owner)
            texts = [about.namespace, about.function, about.code, *about.marks.values()]
            texts += [*(about.inputs or {}).values(), *[name for name, _ in self.files]]
            return (
                self.is_usable()
                and _ADDRESS.fullmatch(self.address) is not None
                and self.address.partition(":")[2].startswith(owner_part(owner))
                and about.busted >= 0
                and {type(text) for text in texts} == {str}
                and {type(value) for value in self.values} == {bytes}
            )
        except (ValueError, TypeError, AttributeError):
            return False

    def to_bytes(self) -> bytes:
        plain = self._replace(
            usage=[list(used) for used in self.usage], stream=self.stream and list(self.stream)
        )
        data = pack([_MAGIC, *plain, bytes(4)])[:-4]  # the checksum is the last item
        return data + crc32(data).to_bytes(4, "little")


_OPENING = pack([_MAGIC, *Entry._fields, None])[:6]  # the array's length, and _MAGIC


def parse(address: str, data: bytes | None) -> Entry | None:
    """None if the data is missing, damaged, of another format or written for another address."""
    if data is None or data[:6] != _OPENING or crc32(data) != _INTACT:
        return None
    try:
        entry = tuple.__new__(Entry, unpack(data)[1:-1])  # the opening has vouched for its length
        return entry if entry.address == address and entry.is_usable() else None
    except (ValueError, TypeError):
        return None


def tenant_part(tenant: str | None) -> str:
    """`TENANT:`"""
    return f"{digest(pack(tenant)).hex()[:16]}:"


@lru_cache(1024)
def owner_part(owner: Owner) -> str:
    """`TENANT:OWNER:`"""
    return f"{tenant_part(owner[2])}{digest(pack(owner)).hex()[:16]}:"
