"""The default store: a diskcache database in a directory."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import diskcache

from cachedllm.stores.database import BUSY_TIMEOUT, Database
from cachedllm.stores.limits import FULL, check_grace, check_size, warn_full
from cachedllm.stores.pool import Pool
from cachedllm.stores.protocol import LEASES, WEEK

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SWEEP_EVERY = 60  # seconds


class DiskStore:
    """Answers in a directory, created at the first write and private to its user.

    An entry is kept for `grace` after its TTL. Past `size_limit` expired entries go first, then
    the oldest.

    >>> configure(store=DiskStore("answers", size_limit=2**30))
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        size_limit: int = 4 * 2**30,
        grace: float | timedelta = WEEK,
    ) -> None:
        self.directory = Path(os.path.abspath(os.path.expanduser(directory)))
        self.size_limit = check_size(self, size_limit)
        self.grace = check_grace(self, grace)
        self._pool = Pool(self.directory / diskcache.core.DBNAME)
        self._swept = 0.0

    @property
    def instant(self) -> bool:
        return bool(self._pool.idle)

    @property
    def exists(self) -> bool:
        return self._pool.file.is_file()

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._use(False, Database.get, key)
        return value

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._write(Database.set, key, value, ttl)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._write(Database.add, key, value, ttl))

    def set_many(self, rows: Iterable[tuple[str, bytes, float | None]]) -> None:
        """Write all of the rows or, on a fault, none."""

        def write(database: Database, _: str) -> None:
            with database.transact():
                for row in rows:
                    database.set(*row)

        self._write(write, "")

    def delete(self, key: str) -> bool:
        return self.exists and bool(self._write(Database.delete, key))

    def scan(self, prefix: str) -> Iterator[str]:
        last = ""
        while page := self._use(False, Database.keys_after, last, prefix):
            yield from page
            last = page[-1]

    def scrub(self) -> None:
        """Leave nothing in the files of what was deleted, or is past its grace."""
        self._pool.damaged.unlink(missing_ok=True)
        if self.exists:
            self._use(True, Database.expire)
            if not any(self._use(True, Database.empty_log) for _ in range(4)):
                raise TimeoutError(
                    "the database is busy, so its log may still hold what was removed"
                )

    def _write(self, operation: Callable[..., Any], key: str, *args: Any) -> Any:
        writing = self._pool.writing
        if not writing.acquire(timeout=0.8 * BUSY_TIMEOUT):
            raise TimeoutError("the database is locked")
        try:
            outcome = self._use(True, operation, key, *args)
            if not key.startswith(LEASES):
                self._use(True, self._tidy)
            return outcome
        finally:
            writing.release()

    def _use(self, write: bool, operation: Callable[..., Any], *args: Any) -> Any:
        pool, database = self._pool, None
        try:
            database = pool.take(write)
            if database is None:
                return None
            outcome = operation(database, *args)
        except BaseException as error:
            identity = pool.identity if database is None else database.identity
            if database is not None:
                pool.discard(database)
            pool.close_idle()  # what went wrong may be mended by the time we connect again
            # diskcache reports every failure to begin a write as a Timeout.
            cause = isinstance(error, diskcache.Timeout) and error.__context__
            if getattr(cause or error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                pool.set_aside(identity)
            if cause:
                raise cause from None
            raise
        pool.give_back(database)
        return outcome

    def _tidy(self, database: Database) -> None:
        now = time.time()
        if abs(now - self._swept) > _SWEEP_EVERY:
            self._swept = now
            if database.expire():
                database.empty_log()
        if database.bytes_used() <= self.size_limit:
            return
        while (excess := database.bytes_used() - self.size_limit * FULL) > 0:
            if not database.evict_bytes(excess, expiring_before=now + self.grace):
                if not database.evict_bytes(excess, expiring_before=None):
                    break
                warn_full(self, self.size_limit)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.directory, self.size_limit, self.grace)

    def __repr__(self) -> str:
        return f"DiskStore({str(self.directory)!r})"
