"""The default store: a diskcache database in a directory."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import diskcache

from cachedllm.clock import ticks
from cachedllm.errors import ConfigError
from cachedllm.stores.database import BusyError, Database
from cachedllm.stores.limits import FULL, check_fits, check_grace, check_size, warn_full
from cachedllm.stores.pool import Pool
from cachedllm.stores.protocol import LEASES, WEEK, Row

_SWEEP_EVERY = 1.0  # seconds between looks for what is past its grace
_TIDY_FOR = 0.2  # seconds that one write may spend on removals. The next write goes on from there.
_STEP = 8 * 2**20  # bytes to remove at a time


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
        if not (isinstance(directory, str | os.PathLike) and os.fspath(directory)):
            raise ConfigError("DiskStore: give a directory, as a string or a path.")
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

    @property
    def is_store(self) -> bool:
        """Whether the database there is one that we made. Changes nothing."""
        try:
            return self.exists and Database(self._pool.file, "immutable=1").is_ours()
        except sqlite3.Error:
            return False

    def get(self, key: str) -> bytes | None:
        return self._pool.run(Database.get, key)

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._write(Database.set, key, value, ttl)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._write(Database.add, key, value, ttl))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        if self.exists:
            self._pool.write(Database.swap, key, old, value, ttl)

    def set_many(self, rows: Iterable[Row]) -> None:
        """Write all of the rows or, on a fault, none."""

        def write(database: Database) -> None:
            with database.transact():
                for row in rows:
                    database.set(*row)

        self._pool.write(write)
        self._tidy(float("inf"))

    def delete(self, key: str) -> bool:
        return self.exists and bool(self._pool.write(Database.delete, key))

    def scan(self, prefix: str) -> Iterator[str]:
        last = ""
        while page := self._pool.run(partial(Database.keys_after, prefix=prefix), last):
            yield from page
            last = page[-1]

    def scrub(self) -> None:
        """Leave nothing in the files of what was deleted, or is past its grace."""
        Path(self._pool.damaged).unlink(missing_ok=True)
        if self.exists:
            while self._pool.write(Database.evict, _STEP, time.time()):
                pass
            self._pool.write(Database.empty_log, patience=3.0)

    def _write(
        self, operation: Callable[..., Any], key: str, value: bytes, ttl: float | None
    ) -> Any:
        if key.startswith(LEASES):
            return self._pool.write(operation, key, value, ttl)
        check_fits(value, self.size_limit)
        outcome = self._pool.write(operation, key, value, ttl)
        self._tidy(ticks() + _TIDY_FOR)
        return outcome

    def _tidy(self, deadline: float) -> None:
        with suppress(BusyError):  # the write itself is done, and the next one tidies too
            self._pool.write(self._remove_surplus, deadline, patience=_TIDY_FOR / 2)

    def _remove_surplus(self, database: Database, deadline: float) -> None:
        now, swept = time.time(), False
        while abs(now - self._swept) > _SWEEP_EVERY and not (swept and ticks() > deadline):
            if database.evict(_STEP, now):
                swept = True
            else:
                self._swept = now
        full = database.bytes_used() + self._pool.log_size() > self.size_limit
        if full:
            self._make_room(database, deadline)
        if swept or full:
            database.empty_log()

    def _make_room(self, database: Database, deadline: float) -> None:
        target = max(self.size_limit * FULL, self.size_limit - _STEP)  # the rest is for the log
        while (excess := min(database.bytes_used() - target, _STEP)) > 0:
            if not database.evict(excess, expiring_before=time.time() + self.grace):
                if not database.evict(excess, expiring_before=None):
                    return
                warn_full(self, self.size_limit)
            if ticks() > deadline:
                return

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.directory, self.size_limit, self.grace)

    def __repr__(self) -> str:
        return f"DiskStore({str(self.directory)!r})"
