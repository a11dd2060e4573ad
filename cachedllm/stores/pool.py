"""The connections to one database file, kept right across threads, forks and its deletion."""

import os
import sqlite3
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cachedllm.clock import ticks
from cachedllm.stores.database import BusyError, Database

T = TypeVar("T")

PATIENCE = 0.6  # seconds that a call waits for locks, all told
_STALL = 0.05  # no single attempt at a lock takes this long by itself
_MOST_IDLE = 8
_RECHECK = 0.025  # seconds between looks at whether the file is still there
_INDEX_SIZE = 32768  # the least that SQLite maps of the log's index


def _stalled(began: float) -> float:
    """Time in which the whole process stood still, as for a collection, is not the store's."""
    return max(ticks() - began - _STALL, 0)


class _Queue:
    """A lock whose waiters give up only if no one ahead of them is getting through."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._moved = 0.0

    @contextmanager
    def turn(self, deadline: float) -> Iterator[float]:
        """Gives the deadline, put off for as long as the wait was just a queue."""
        patience = deadline - ticks()
        began = ticks()
        while not self.lock.acquire(timeout=_STALL / 2):
            deadline = max(deadline + _stalled(began), self._moved + patience)
            if (began := ticks()) > deadline:
                raise BusyError("database is locked")
        try:
            yield max(deadline + _stalled(began), self._moved + patience)
            self._moved = ticks()
        finally:
            self.lock.release()


# Held to connect, and across a fork: SQLite loses a child's writes if it inherits a connection.
_connecting = _Queue()
_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()


class Sighting(NamedTuple):
    """The file as it was seen. A connection is good for as long as this stays the same."""

    inode: tuple[int, int]
    access: str  # how SQLite can open it
    modified: int = 0  # where SQLite would not notice a change


Lent = tuple[Database, Sighting]


class Pool:
    """Runs operations on its connections. Taking an idle one and giving it back needs no lock."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._log, self._index, self.damaged = (f"{file}{x}" for x in ("-wal", "-shm", ".damaged"))
        self._name, self._folder = str(file), str(file.parent)  # a Path doubles the cost of a look
        self.idle: deque[Lent] = deque(maxlen=_MOST_IDLE)  # one that falls out closes itself
        self._writing = _Queue()  # threads queue here, since waiting on SQLite is polling
        self._open: weakref.WeakSet[Database] = weakref.WeakSet()
        self._seen: Sighting | None = None
        self._recheck_at = 0.0
        with _connecting.lock:
            _pools.add(self)

    def write(self, operation: Callable[..., Any], *args: Any, patience: float = PATIENCE) -> Any:
        """`operation(database, *args)`, one thread at a time. Creates the database if need be."""
        deadline = ticks() + patience
        self._recheck()
        with self._writing.turn(deadline) as deadline:
            return self.run(lambda database, _: operation(database, *args), None, deadline, True)

    def log_size(self) -> int:
        try:
            return os.path.getsize(self._log)
        except FileNotFoundError:
            return 0

    def run(
        self, operation: Callable[..., T], argument: Any, deadline: float = 0, create: bool = False
    ) -> T | None:
        """`operation(database, argument)`, or None if there is no database."""
        now = ticks()
        if now > self._recheck_at:
            self._recheck()
        while True:
            try:
                lent: Lent | None = self.idle.pop()
            except IndexError:
                lent = None
            if (lent := lent or self._connect(create, deadline or now + PATIENCE)) is None:
                return None
            database, seen = lent
            if seen is not self._seen:
                self._discard(database)
                continue
            try:
                if not (database.is_ready or database.prepare(create)):
                    self._discard(database)
                    return None
                outcome = operation(database, argument)
            except BaseException as error:
                if _code(error) & 0xFF != sqlite3.SQLITE_BUSY:
                    self._discard(database)
                    self._close_idle()  # the fault may be mended by the time we connect again
                    if not _is_damage(error):
                        raise
                    self._set_aside(seen)
                    raise sqlite3.DatabaseError("the database is damaged, and set aside") from None
                if database.is_ready:
                    self.idle.append(lent)
                else:
                    self._discard(database)
                deadline = (deadline or now + PATIENCE) + _stalled(now)
                if (now := ticks()) > deadline:
                    raise BusyError(str(error)) from None
                time.sleep(0.001)
            else:
                self.idle.append(lent)
                return outcome

    def _discard(self, database: Database) -> None:
        database.disconnect()
        self._open.discard(database)

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._discard(self.idle.pop()[0])

    def _recheck(self) -> None:
        # SQLite maps this file, so touching it once it has been cut short would kill the process.
        with suppress(OSError):
            if os.path.getsize(self._index) < _INDEX_SIZE and self.idle:
                os.truncate(self._index, _INDEX_SIZE)
        self._sight()
        self._recheck_at = ticks() + _RECHECK

    def _sight(self) -> Sighting | None:
        """The same object for as long as the file stays as it was."""
        if (seen := self._look()) == (known := self._seen):
            return known
        self._seen = seen
        self._close_idle()
        return seen

    def _look(self) -> Sighting | None:
        try:
            status = os.stat(self._name)
        except FileNotFoundError:
            return None
        inode = status.st_dev, status.st_ino
        if _is_writable(self._name) and _is_writable(self._folder):
            return Sighting(inode, "mode=rw")
        # Without write access SQLite reads a WAL database only beside its log, or as frozen.
        if os.path.exists(self._log):
            return Sighting(inode, "mode=ro", os.stat(self._log).st_ino)
        return Sighting(inode, "immutable=1", status.st_mtime_ns)

    def _connect(self, create: bool, deadline: float) -> Lent | None:
        with _connecting.turn(deadline):
            if create and self._look() is None:
                self._create()
            if (seen := self._sight()) is None:
                return None
            database = Database(self.file, seen.access)
            self._open.add(database)
            return database, seen

    def _create(self) -> None:
        folder = self.file.parent
        folder.mkdir(0o700, parents=True, exist_ok=True)
        ignored = f"/{self.file.name}*\n/.gitignore\n" if any(folder.iterdir()) else "*\n"
        # SQLite gives its other files the mode of the first.
        for path, content in ((folder / ".gitignore", ignored), (self.file, "")):
            with suppress(FileExistsError), open(path, "x", opener=_private) as file:
                file.write(content)

    def _set_aside(self, seen: Sighting) -> None:
        """Move a damaged database out of the way, unless another process already has."""
        with _connecting.lock, suppress(OSError):
            self._seen = None
            if self._look() == seen:
                for path in (self._log, self._index):
                    Path(path).unlink(missing_ok=True)
                self.file.replace(self.damaged)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _is_damage(error: BaseException) -> bool:
    """Whether the fault is in the file's content. Locked, full and read-only are not."""
    if not _code(error):  # Python's own complaints, about text that is not UTF-8
        return type(error) in (sqlite3.OperationalError, UnicodeDecodeError)
    return _code(error) == sqlite3.SQLITE_IOERR_SHORT_READ or _code(error) & 0xFF in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_CONSTRAINT,
        sqlite3.SQLITE_ERROR,  # a table or a column is missing
    )


def _is_writable(path: str) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _before_fork() -> None:
    _connecting.lock.acquire()
    deadline = ticks() + 4 * PATIENCE
    for pool in _pools:
        while pool._open and ticks() < deadline:
            pool._seen = None  # those in use close on return
            pool._close_idle()
            if pool._open:
                time.sleep(0.001)


def _in_child() -> None:
    global _connecting
    _connecting = _Queue()
    for pool in _pools:
        pool._writing = _Queue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _connecting.lock.release(),
        after_in_child=_in_child,
    )
