"""A process's connections to one disk store.

A connection is used by one thread at a time, only while the database is still the file that it
opened, and never across a fork, since SQLite loses the writes of a child that inherits one. A
connection that meets any fault but a busy lock is closed, so Ctrl-C leaves no transaction open.

Taking an idle connection and giving it back needs no lock. Each operation looks at the file
first, except that a hit does so only every 25 ms: for that long a deleted store may give hits.
"""

import os
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import TypeVar

from cachedllm._support.clock import ticks
from cachedllm.stores._database import Database
from cachedllm.stores._faults import BusyError, is_busy, is_damage, with_advice
from cachedllm.stores._files import DatabaseFiles, FileIdentity
from cachedllm.stores._queue import Deadline, WriterQueue

T = TypeVar("T")

_TIMEOUT = 0.6  # seconds that an operation waits for locks, all told
_CLOSE_TIMEOUT = 4 * _TIMEOUT  # that closing waits for connections that are in use
_RETRY_EVERY = 0.001
_RECHECK_EVERY = 0.025
_MOST_IDLE = 8

_pools: weakref.WeakValueDictionary[str, "ConnectionPool"] = weakref.WeakValueDictionary()
_forks: list[None] = []  # an item for each fork that is under way


def pool_for(directory: str) -> "ConnectionPool":
    """Stores on one directory share their connections, so that closing one closes them all."""
    return _pools.setdefault(directory, ConnectionPool(directory))


class ConnectionPool:
    def __init__(self, directory: str) -> None:
        self.files = DatabaseFiles(directory)
        self.idle: deque[Database] = deque(maxlen=_MOST_IDLE)  # one that falls out closes itself
        self._open: weakref.WeakSet[Database] = weakref.WeakSet()  # idle, in use or being opened
        self._writers = WriterQueue()
        self._identity: FileIdentity | None = None
        self._recheck_at = 0.0

    def get(self, key: str) -> bytes | None:
        """`read` of one key, with a shortcut for the usual hit, where an idle connection works."""
        try:
            database = self.idle.pop()
        except IndexError:
            return self.read(methodcaller("get", key))
        try:
            if database.identity is self._identity and ticks() < self._recheck_at:
                return database.get(key)
        except sqlite3.Error:
            pass  # `read` meets the fault again, and deals with it
        except BaseException:
            database.reader.fetchall()  # or Ctrl-C would leave the query holding its read lock
            raise
        finally:
            self.idle.append(database)
        return self.read(methodcaller("get", key))

    def revision(self) -> bytes | None:
        """Other bytes after each write by any process. None if that cannot be told just now."""
        try:
            if ticks() > self._recheck_at:
                self._recheck()
            database = self.idle[-1]
            pin = database.pin
            return pin.index_header() if pin and database.identity is self._identity else None
        except (OSError, IndexError, ValueError):  # the last, if the index has been emptied
            return None

    def read(self, operation: Callable[[Database], T]) -> T | None:
        """`operation(database)`, or None if there is no database."""
        self._recheck()
        return self._retry(operation, Deadline(_TIMEOUT), create=False)

    def write(
        self, operation: Callable[[Database], T], timeout: float = _TIMEOUT, create: bool = False
    ) -> T | None:
        """`read`, for one thread at a time. With `create`, it makes the database if need be."""
        deadline = Deadline(timeout)
        self._recheck()
        return self._writers.run(partial(self._retry, operation, deadline, create), deadline)

    def close(self) -> None:
        """Close every connection, waiting for those that are in use."""
        until = ticks() + _CLOSE_TIMEOUT
        self._retire_connections()
        while self._open and ticks() < until:
            time.sleep(_RETRY_EVERY)
            self._retire_connections()

    def _retry(
        self, operation: Callable[[Database], T], deadline: Deadline, create: bool
    ) -> T | None:
        while True:
            try:
                return self._attempt(operation, create)
            except sqlite3.Error as error:
                if not is_busy(error) or deadline.has_passed():
                    raise with_advice(error) from None
            time.sleep(_RETRY_EVERY)

    def _attempt(self, operation: Callable[[Database], T], create: bool) -> T | None:
        database = None
        try:
            database = self._take_idle() or self._new_connection(create)
            if database is None:
                return None
            if not (database.is_open or database.open(create)):
                self._discard(database)
                return None
            outcome = operation(database)
        except BaseException as error:
            if database is not None:
                self._recover(database, error)
            raise
        self.idle.append(database)
        return outcome

    def _recover(self, database: Database, error: BaseException) -> None:
        if is_busy(error) and database.is_open:
            self.idle.append(database)
            return
        self._discard(database)
        self._retire_connections()  # the fault may be mended by the time we connect again
        if is_damage(error):
            self.files.set_aside(database.identity)
            raise sqlite3.DatabaseError("the database is damaged, and set aside") from None

    def _take_idle(self) -> Database | None:
        try:
            while (database := self.idle.pop()).identity is not self._identity:
                self._discard(database)
        except IndexError:
            return None
        return database

    def _new_connection(self, create: bool) -> Database | None:
        """One that is yet to be opened. It counts as open from now, so that a fork waits for it."""
        if create and self.files.identify() is None:
            self.files.create()
        if (identity := self._identify()) is None:
            return None
        database = Database(self.files, identity)
        self._open.add(database)
        if _forks:
            self._open.discard(database)
            raise BusyError
        return database

    def _recheck(self) -> None:
        if not any(database.identity.is_fixed for database in self.idle.copy()):
            if self.idle:
                self.files.regrow_index()
            self._identify()
        self._recheck_at = ticks() + _RECHECK_EVERY

    def _identify(self) -> FileIdentity | None:
        """The same object for as long as the file stays as it was."""
        identity, known = self.files.identify(), self._identity
        if identity == known:
            return known
        self._retire_connections()
        self._identity = identity
        return identity

    def _retire_connections(self) -> None:
        """Close those that are idle. The others are closed when they are next found idle."""
        self._identity = None
        with suppress(IndexError):
            while True:
                self._discard(self.idle.pop())

    def _discard(self, database: Database) -> None:
        database.close()
        self._open.discard(database)


def _close_for_fork() -> None:
    for pool in _pools.copy().values():
        pool.close()


def _reset_in_child() -> None:
    _forks.clear()
    for pool in _pools.values():
        pool._writers = WriterQueue()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_for_fork, after_in_child=_reset_in_child)
    # Registered last, this runs first. Both are calls into C, so Ctrl-C cannot skip just one.
    os.register_at_fork(before=partial(_forks.append, None), after_in_parent=_forks.pop)
