"""Digests of files and folders, which tell whether one has changed.

Invariant: a digest is reused without reading the file only if the system would have shown any
write. Trade-off: Windows has no such timestamp, so there a file is read at every check.
"""

import os
import stat
import time
from collections.abc import Iterable

from blake3 import blake3

from cachedllm._support.packing import digest, pack

# Any write moves `st_ctime`, and no program can set it. But on Windows it is the time of creation.
CTIME_SHOWS_WRITES = os.name != "nt"
_SETTLED = 2.0  # seconds after which no further write could leave a file's timestamps unchanged
_MOST_REMEMBERED = 10_000
_BLOCK = 2**18

_remembered: dict[tuple[str, bool], tuple[tuple[int, ...], bytes]] = {}


def content_digest(path: str, *, as_text: bool = False) -> bytes | None:
    """Of a regular file's bytes or a folder's names. None for anything else.

    `as_text` reads every kind of line ending as a newline, as `open` does in text mode.
    """
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return names_digest(names_in(path))
        return _file_digest(path, as_text, status) if stat.S_ISREG(status.st_mode) else None
    except (OSError, ValueError):
        return None


def _file_digest(path: str, as_text: bool, status: os.stat_result) -> bytes:
    version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    known_version, known = _remembered.get((path, as_text), ((), b""))
    if known_version == version:
        return known
    content = blake3()
    # Latin-1 has one character for each byte, so only the line endings can change on the way.
    with open(path, encoding="latin-1", newline=None if as_text else "") as file:
        while block := file.read(_BLOCK):
            content.update(block.encode("latin-1"))
    if CTIME_SHOWS_WRITES and time.time() - status.st_ctime > _SETTLED:
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[path, as_text] = version, content.digest()
    return content.digest()


def names_in(folder: str) -> frozenset[str]:
    """What a folder holds, but for hidden files and compiled code."""
    return frozenset(n for n in os.listdir(folder) if not n.startswith((".", "__pycache__")))


def names_digest(names: Iterable[str]) -> bytes:
    return digest(pack(sorted(names)))
