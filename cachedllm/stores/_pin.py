"""Keeps SQLite's claim on a store when the program itself opens the store's files.

An open connection holds two shared POSIX locks, which tell other processes not to delete the
write-ahead log or reset its index. But a process loses its POSIX locks on a file when it closes
any descriptor of that file, as `shutil.copytree` does, and its later writes can then be lost. A pin
takes the same two locks as open file description locks, which only their own descriptor releases.

Closing the pin's descriptors would drop SQLite's locks too. So a process has one pin for each
database, and it closes only after the last connection. Windows has no such fault and needs no pin.
"""

import mmap
import os
import struct
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

# The first byte and the length of each lock, from SQLite's os_unix.c.
_DATABASE_IN_USE = 0x40000002, 510
_INDEX_IN_USE = 128, 1
_INDEX_HEADER = 96  # bytes, which each commit rewrites. See "The WAL-Index Header" in SQLite's docs

if sys.platform == "win32":
    _SET_LOCK = None
else:
    import fcntl

    _SET_LOCK = getattr(fcntl, "F_OFD_SETLK", None)


class Pin:
    def __init__(self) -> None:
        self._ranges: dict[int, tuple[int, int]] = {}  # by descriptor
        self._holders: set[int] = set()
        self._index: int | None = None  # the descriptor of the log's index
        # By that descriptor. A mapping has one of its own, so not even a spare one may be dropped.
        self._mappings: defaultdict[int, list[mmap.mmap]] = defaultdict(list)

    def hold(self, holder: int, database: str, index: str) -> None:
        if _SET_LOCK is None:
            return
        self._holders.add(holder)
        with suppress(OSError):  # SQLite's own locks are still there
            if self._index is None:
                self._index = os.open(index, os.O_RDONLY)
                self._ranges[self._index] = _INDEX_IN_USE
                self._ranges[os.open(database, os.O_RDONLY)] = _DATABASE_IN_USE
            self._set(fcntl.F_RDLCK)

    def index_header(self) -> bytes | None:
        """Read with no system call. SQLite maps this file too, so this adds no way to crash."""
        index = self._index
        if index is None:
            return None
        mappings = self._mappings[index]
        if not mappings:
            mappings.append(mmap.mmap(index, _INDEX_HEADER, access=mmap.ACCESS_READ))
        return mappings[0][:]

    def release(self, holder: int) -> None:
        """The last holder unlocks, so that SQLite can fold the log into the file as it closes."""
        self._holders.discard(holder)
        if self._ranges and not self._holders:
            self._index = None  # SQLite may now delete that file, and make another
            with suppress(OSError):
                self._set(fcntl.F_UNLCK)

    def _set(self, kind: int) -> None:
        assert _SET_LOCK is not None
        for descriptor, (start, length) in list(self._ranges.items()):
            if sys.platform == "darwin":  # the fields of `struct flock` are in another order
                lock = struct.pack("qqihh", start, length, 0, kind, os.SEEK_SET)
            else:
                lock = struct.pack("hhqqi0q", kind, os.SEEK_SET, start, length, 0)
            fcntl.fcntl(descriptor, _SET_LOCK, lock)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:  # `os` may be gone at exit
        for descriptor in self._ranges:
            close(descriptor)


_pins: weakref.WeakValueDictionary[tuple[int, int], Pin] = weakref.WeakValueDictionary()


def pin_for(inode: tuple[int, int]) -> Pin:
    return _pins.setdefault(inode, Pin())
