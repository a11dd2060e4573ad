"""What is stored for one answer, and under which address."""

import re
import time
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from cachedllm import clock
from cachedllm.clock import MICROSECONDS
from cachedllm.packing import digest, pack, unpack
from cachedllm.scope import Owner, Scope, owner_of

FORMAT = 1
ENTRIES = "entry:"
_MAGIC = f"CLM{FORMAT}"
_ADDRESS = re.compile(r"entry:\w{16}:\w{16}:[0-9a-f]*:[0-9a-f]{64}")
_USAGE = [str, int, int, int, int]
_INTACT = 0x2144DF1C  # the CRC-32 of any data that ends with its own CRC-32
_CLOCK_SKEW = 5 * MICROSECONDS  # how far ahead of ours the writer's clock may be


class About(NamedTuple):
    """The part of an entry that a hit does not need."""

    namespace: str
    function: str
    scope: list[str | None] | None
    code: str  # of the function that wrote it, for `cache_clear`
    marks: dict[str, str]  # a short digest of each named input, for `explain`
    inputs: dict[str, str] | None  # with `keep_inputs`
    busted: int  # when the bust that wrote it began, or 0

    @property
    def owner(self) -> Scope | None:
        return Scope.of(self.scope) if self.scope else None


@dataclass(slots=True)
class Entry:
    address: str
    created: int  # microseconds since 1970
    ttl: float | None  # the longest that a writer or reader has asked for
    seconds: float  # that the call took
    usage: list[Any]  # of `Usage`
    files: list[Any]  # [name, what its content must still be] of each that the call read
    worthy: bool  # by the default rule
    awaited: bool  # the function returned an awaitable
    stream: list[Any] | None  # [is it async, the module of its class, that class's name]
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
                and self.address.startswith(owner_prefix(owner))
                and _ADDRESS.fullmatch(self.address) is not None
                and about.busted >= 0
                and {type(text) for text in texts} == {str}
                and {type(value) for value in self.values} == {bytes}
            )
        except (ValueError, TypeError, AttributeError):
            return False

    def to_bytes(self) -> bytes:
        data = pack([_MAGIC, *_PARTS(self), bytes(4)])[:-4]  # the checksum is the last item
        return data + crc32(data).to_bytes(4, "little")


_PARTS = attrgetter(*[field.name for field in fields(Entry)])
_OPENING = pack([_MAGIC, *[None] * len(fields(Entry)), None])[:6]  # the array's length, and _MAGIC


def parse(address: str, data: bytes | None) -> Entry | None:
    """None if the data is missing, damaged, of another format or written for another address."""
    if data is None or data[:6] != _OPENING or crc32(data) != _INTACT:
        return None
    try:
        entry = Entry(*unpack(data)[1:-1])
        return entry if entry.address == address and entry.is_usable() else None
    except (ValueError, TypeError):
        return None


# An address is `entry:tenant:owner:prompt:key`, each part a digest, so that one scan finds a
# tenant's entries, one function's within a scope, or those that share a prompt.


def tenant_prefix(tenant: str | None) -> str:
    return f"{ENTRIES}{digest(pack(tenant)).hex()[:16]}:"


@lru_cache(1024)
def owner_prefix(owner: Owner) -> str:
    return f"{tenant_prefix(owner[2])}{digest(pack(owner)).hex()[:16]}:"
