"""The connections to one database file, kept right across threads, forks and its deletion."""

import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from cachedllm.clock import ticks
from cachedllm.stores.database import BUSY_TIMEOUT, Database

_MOST_IDLE = 8
_RECHECK = 0.025  # seconds between looks at whether the file is still there

# Held to connect, and across a fork: SQLite loses a child's writes if it inherits a connection.
_connecting = threading.RLock()
_pools: weakref.WeakSet["Pool"] = weakref.WeakSet()


class Pool:
    """Lends connections. Taking an idle one and giving it back needs no lock."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.idle: list[Database] = []
        self.writing = threading.RLock()  # threads queue here: SQLite's own waiting is by sleeping
        self._open: weakref.WeakSet[Database] = weakref.WeakSet()
        self._identity: object = None
        self._recheck_at = 0.0
        with _connecting:
            _pools.add(self)

    def take(self, write: bool) -> Database | None:
        """A connection, or None if there is no database and no need for one."""
        if write or ticks() > self._recheck_at:
            identity = self._look()
            if identity != self._identity:
                self._identity = identity
                self.close_idle()
            self._recheck_at = ticks() + _RECHECK
        try:
            return self.idle.pop()
        except IndexError:
            return self._connect(write)

    def give_back(self, database: Database) -> None:
        if database.identity == self._identity and len(self.idle) < _MOST_IDLE:
            self.idle.append(database)
        else:
            self.discard(database)

    def discard(self, database: Database) -> None:
        database.disconnect()
        self._open.discard(database)

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.discard(self.idle.pop())

    def set_aside(self, identity: object) -> None:
        """Move a damaged database out of the way, unless another process already has."""
        with _connecting, suppress(OSError):
            self._identity = None
            self.close_idle()
            if self._look() == identity:
                for suffix in ("-wal", "-shm"):
                    Path(f"{self.file}{suffix}").unlink(missing_ok=True)
                self.file.replace(self.damaged)

    @property
    def damaged(self) -> Path:
        return Path(f"{self.file}.damaged")

    @property
    def identity(self) -> object:
        return self._identity

    def _look(self) -> object:
        try:
            status = os.stat(self.file)
        except FileNotFoundError:
            return None
        return status.st_dev, status.st_ino

    def _connect(self, create: bool) -> Database | None:
        if not _connecting.acquire(timeout=BUSY_TIMEOUT):
            raise TimeoutError("the database is locked")
        try:
            if create and self._look() is None:
                self._create()
            self._identity = self._look()
            if self._identity is None:
                return None
            database = Database(self.file, self._identity, create)
            if database.blank:
                database.disconnect()
                return None
            self._open.add(database)
            return database
        finally:
            _connecting.release()

    def _create(self) -> None:
        folder = self.file.parent
        folder.mkdir(0o700, parents=True, exist_ok=True)
        ignored = f"/{self.file.name}*\n/.gitignore\n" if any(folder.iterdir()) else "*\n"
        # SQLite gives its other files the mode of the first.
        for path, content in ((folder / ".gitignore", ignored), (self.file, "")):
            with suppress(FileExistsError), open(path, "x", opener=_private) as file:
                file.write(content)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _before_fork() -> None:
    _connecting.acquire()
    deadline = ticks() + 4 * BUSY_TIMEOUT
    for pool in _pools:
        while pool._open and ticks() < deadline:
            pool._identity, pool._recheck_at = None, float("inf")  # those in use close on return
            pool.close_idle()
            if pool._open:
                time.sleep(0.001)
        pool._recheck_at = 0.0


def _in_child() -> None:
    global _connecting
    _connecting = threading.RLock()
    for pool in _pools:
        pool.writing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lambda: _connecting.release(), after_in_child=_in_child
    )
