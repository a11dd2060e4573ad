"""Plain data as bytes, and bytes as digests. Keys and entries both stand on this."""

from functools import cache
from hashlib import sha256
from typing import Any

import ormsgpack
from blake3 import blake3
from ormsgpack import Ext, MsgpackEncodeError, packb, unpackb

_TEXT, _INTEGER, _PAIRS = range(3)
_EXACT = sum(
    getattr(ormsgpack, f"OPT_PASSTHROUGH_{kind}")
    for kind in ("DATACLASS", "DATETIME", "ENUM", "SUBCLASS", "TUPLE", "UUID")
)


def pack(tree: object, option: int | None = None) -> bytes:
    """MessagePack, extended to lone surrogates and to integers of any size."""
    try:
        return packb(tree, None, option)
    except MsgpackEncodeError:
        return packb(_escape(tree), option=option)


def pack_if_plain(value: object, option: int = 0) -> bytes | None:
    """None unless it is made of exactly JSON's types and bytes, and does not contain itself."""
    try:
        return packb(value, None, _EXACT | option)
    except MsgpackEncodeError:
        return None


def unpack(data: bytes) -> Any:
    """The tree that `pack` was given, with lists for its tuples."""
    return unpackb(data, ext_hook=_unescape)


def digest(data: bytes) -> bytes:
    """A cryptographic digest: SHA-256, or BLAKE3 at the sizes where that is faster."""
    if len(data) < 8192:
        return sha256(data).digest()
    _make_room(min(len(data).bit_length() + 1, 24))
    return blake3(data).digest()


@cache
def _make_room(bits: int) -> None:
    """Free one untouched block of this size, so that the next large request reuses memory.

    glibc maps a block afresh, page by page, unless it has once freed a larger one, and `packb`
    shrinks its block before that is freed. The mapping takes four times as long as the hash.
    """
    bytes(1 << bits)


def utf8(text: str) -> bytes:
    """UTF-8, extended to lone surrogates."""
    return text.encode("utf-8", "surrogatepass")


def is_unicode(text: str) -> bool:
    """Whether the text is free of lone surrogates."""
    return text.isascii() or text.encode("utf-8", "ignore") == utf8(text)


def _escape(tree: object) -> object:
    match tree:
        case str() if not is_unicode(tree):
            return Ext(_TEXT, utf8(tree))
        case int() if tree.bit_length() > 63:
            return Ext(_INTEGER, tree.to_bytes(tree.bit_length() // 8 + 1, signed=True))
        case list() | tuple():
            return [_escape(item) for item in tree]
        case dict() if is_unicode("".join(tree)):
            return {name: _escape(item) for name, item in tree.items()}
        case dict():
            return Ext(_PAIRS, pack(list(tree.items())))
    return tree


def _unescape(tag: int, data: bytes) -> object:
    if tag == _TEXT:
        return data.decode("utf-8", "surrogatepass")
    return int.from_bytes(data, signed=True) if tag == _INTEGER else dict(unpack(data))
