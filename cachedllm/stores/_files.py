"""The files of a disk store: their names, their creation, and whether they are still the same."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

_NAME = "cache.db"
_WINDOWS = os.name == "nt"
_EXTENDED = "\\\\?\\"  # with this prefix, a Windows path may be longer than 260 characters
_LONG = 230  # characters in a directory's path, leaving room for the names of its files
_LEAST_INDEX = 32768  # bytes of the log's index that every connection maps


class FileIdentity(NamedTuple):
    """Which file the database is. A connection is good for as long as this stays the same."""

    inode: tuple[int, int]
    access: str  # how SQLite can open it, as the query of a URI
    version: int = 0  # tells of a change that SQLite would not notice
    is_fixed: bool = False  # while it is open: Windows lets no one delete, replace or shorten it


def absolute(directory: str | os.PathLike[str]) -> str:
    """The path that a later `chdir` does not move. It stays relative if there is no telling."""
    path = os.path.expanduser(directory)
    try:
        return os.path.abspath(path)
    except OSError:  # the working directory has been deleted
        return path


class DatabaseFiles:
    """The paths are strings, since a `Path` would double the cost of `identify`."""

    def __init__(self, directory: str) -> None:
        self._is_absolute = os.path.isabs(directory)
        self.directory = _extended(directory)
        self.database = os.path.join(self.directory, _NAME)
        self.log = f"{self.database}-wal"
        self.index = f"{self.database}-shm"
        self.damaged = f"{self.database}.damaged"
        self._index_size = _LEAST_INDEX

    def uri(self, access: str) -> str:
        """Separators are quoted too, or SQLite would take the start of a UNC path for a host."""
        options = f"{access}&vfs=win32-longpath" if _WINDOWS else access
        return f"file:{quote(os.fsencode(self.database), safe='')}?{options}"

    def identify(self) -> FileIdentity | None:
        """The database as it is now, or None if there is none."""
        if not self._is_absolute:
            raise OSError("the working directory has been deleted. Give store an absolute path")
        try:
            status = os.stat(self.database)
        except FileNotFoundError:
            return None
        inode = status.st_dev, status.st_ino
        if _is_writable(self.database) and _is_writable(self.directory):
            return FileIdentity(inode, "mode=rw", is_fixed=_WINDOWS)
        # Without write access SQLite reads a WAL database only beside its log, or as frozen.
        if os.path.exists(self.log):
            return FileIdentity(inode, "mode=ro", os.stat(self.log).st_ino)
        return FileIdentity(inode, "immutable=1", status.st_mtime_ns)

    def create(self) -> None:
        """Make an empty database, private to its user. SQLite gives its other files that mode."""
        folder = Path(self.directory)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        ignored = f"/{_NAME}*\n/.gitignore\n" if any(folder.iterdir()) else "*\n"
        for name, content in ((".gitignore", ignored), (_NAME, "")):
            with suppress(FileExistsError), open(folder / name, "x", opener=_private) as file:
                file.write(content)

    def set_aside(self, damaged: FileIdentity) -> None:
        """Move a damaged database out of the way, unless someone else already has."""
        with suppress(OSError):
            if self.identify() == damaged:
                Path(self.log).unlink(missing_ok=True)
                Path(self.index).unlink(missing_ok=True)
                os.replace(self.database, self.damaged)

    def regrow_index(self) -> None:
        """Undo any shortening of the index: reading past a mapped file's end kills the process."""
        with suppress(OSError):
            size = os.path.getsize(self.index)
            if size < self._index_size:
                os.truncate(self.index, self._index_size)
            self._index_size = max(size, self._index_size)

    def log_size(self) -> int:
        try:
            return os.path.getsize(self.log)
        except FileNotFoundError:
            return 0


def _extended(path: str) -> str:
    if not _WINDOWS or len(path) < _LONG or path.startswith(_EXTENDED):
        return path
    return f"{_EXTENDED}UNC{path[1:]}" if path.startswith("\\\\") else _EXTENDED + path


def _is_writable(path: str) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
