"""What one running call has read, and whether it has touched the outside."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from weakref import WeakKeyDictionary

from cachedllm._effects import audit
from cachedllm._effects.digests import names_digest
from cachedllm._effects.files import (
    FileContent,
    Records,
    is_text,
    is_unchanged,
    locate,
    record_name,
)

# Code that keeps what it reads, such as a lazy variable's or an `lru_cache`'s, and the offsets of
# its instructions that do so.
Memoizer = tuple[CodeType, range]
# A folder's names stay as they are until the end, when the call's own files are known.
_Seen = FileContent | frozenset[str]
_Files = dict[tuple[str, bool], _Seen]  # by path, and whether it was read as text

# Later calls depend on the files that a memoizer read, although they do not open them.
_memoized_files: WeakKeyDictionary[CodeType, _Files] = WeakKeyDictionary()


class Effects:
    """The audit hook reports here, and each report also reaches the calls that this one is inside.

    A call that does not record files has no use for the hook, and does not install it.
    """

    def __init__(
        self,
        root: Path,
        outer: Effects | None,
        *,
        records_files: bool,
        memoizers: Iterable[Memoizer] = (),
    ) -> None:
        self.root = root
        self.outside: str | None = None  # the first touch of the outside, completing "because ..."
        self.opened_socket = False
        self.records_files: bool = records_files or (outer is not None and outer.records_files)
        self._outer = outer
        self._memoizers = tuple(memoizers)
        self._open = True
        self._read: _Files = {}
        self._written: set[str] = set()
        self._updated: set[str] = set()  # opened to read, and perhaps to write
        if records_files:
            audit.install()

    def close(self) -> None:
        """The call has ended. It depends on what its memoizers have read, now or earlier."""
        for code, _ in self._memoizers:
            self._depend(_memoized_files.get(code, {}).copy())
        self._open = False

    def _and_outer(self) -> Iterator[Effects]:
        effects: Effects | None = self
        while effects is not None and effects._open:
            yield effects
            effects = effects._outer

    def note_outside(self, what: str, *, is_socket: bool = False) -> None:
        for each in self._and_outer():
            each.outside = each.outside or what
            each.opened_socket |= is_socket

    def note_write(self, path: str, *, may_only_read: bool) -> None:
        for each in self._and_outer():
            paths = each._updated if may_only_read else each._written
            paths.add(os.path.abspath(path))

    def note_read(self, path: str, content: _Seen, stack: Iterable[FrameType]) -> None:
        file = {(path, is_text(content)): content}
        self._depend(file)
        memoizers = [memoizer for each in self._and_outer() for memoizer in each._memoizers]
        for frame in stack:
            if any(
                frame.f_lasti in offsets and code == frame.f_code for code, offsets in memoizers
            ):
                _memoized_files.setdefault(frame.f_code, {}).update(file)

    def depend_on(self, files: Records, root: Path) -> None:
        """Take on the files of an inner call's entry that hit."""
        self._depend({(locate(name, root), is_text(content)): content for name, content in files})

    def _depend(self, files: _Files) -> None:
        """What was read first counts, so that a change during the call is a miss later."""
        for each in self._and_outer():
            for file, content in files.items():
                each._read.setdefault(file, content)

    def files(self) -> list[list[object]]:
        """The records for the entry, after `close`. A file that the call wrote is no input."""
        records: list[list[object]] = []
        for (path, _), seen in sorted(self._read.copy().items()):
            content = self._without_own_files(path, seen)
            if self._is_input(path, content):
                records.append([record_name(path, self.root), content])
        return records

    def _is_input(self, path: str, content: FileContent) -> bool:
        whole = os.path.abspath(path)
        was_updated = whole in self._updated and not is_unchanged(path, content)
        return not (was_updated or whole in self._written)

    def _without_own_files(self, path: str, seen: _Seen) -> FileContent:
        if not isinstance(seen, frozenset):
            return seen
        folder = os.path.abspath(path)
        written = map(os.path.split, self._written.copy())
        own = sorted(name for parent, name in written if parent == folder)
        others = names_digest(seen.difference(own))
        return [others, own] if own else others
