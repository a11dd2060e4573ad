"""Plain data as bytes, and bytes as digests. Keys and entries both stand on this."""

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


def pack(tree: Any, option: int | None = None) -> bytes:
    """MessagePack, extended to lone surrogates and to integers of any size."""
    try:
        return packb(tree, option=option)
    except MsgpackEncodeError:
        return packb(_escape(tree), option=option)


def pack_if_plain(value: Any) -> bytes | None:
    """None unless it is made of exactly the types that JSON has, and bytes."""
    try:
        return packb(value, option=_EXACT)
    except MsgpackEncodeError:
        return None


def unpack(data: bytes | memoryview) -> Any:
    return unpackb(data, ext_hook=_unescape)


def digest(data: bytes) -> bytes:
    """A cryptographic digest: SHA-256, or BLAKE3 at the sizes where that is faster."""
    return (sha256(data) if len(data) < 8192 else blake3(data)).digest()


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def join_utf8(texts: list[str]) -> bytes:
    if all(map(str.isascii, texts)):
        return "".join(texts).encode()
    return b"".join(map(utf8, texts))  # or one emoji would widen them all


def is_unicode(text: str) -> bool:
    """Whether the text is free of lone surrogates."""
    return text.isascii() or text.encode("utf-8", "ignore") == utf8(text)


def _escape(tree: Any) -> Any:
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


def _unescape(tag: int, data: bytes) -> Any:
    if tag == _TEXT:
        return data.decode("utf-8", "surrogatepass")
    return int.from_bytes(data, signed=True) if tag == _INTEGER else dict(unpack(data))
