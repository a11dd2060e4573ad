"""The default store: a diskcache database in a directory."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

from cachedllm._support.clock import ticks
from cachedllm.errors import ConfigError, StoreError
from cachedllm.stores._database import Database, is_store
from cachedllm.stores._faults import BusyError
from cachedllm.stores._files import absolute
from cachedllm.stores._limits import FULL, check_fits, check_grace, check_size, warn_full
from cachedllm.stores._pool import pool_for
from cachedllm.stores._protocol import LEASES, WEEK, Row

_SWEEP_EVERY = 1.0  # seconds between looks for what is past its grace
_TIDY_FOR = 0.2  # seconds that one write may spend on removals. The next write goes on from there.
_TIDY_PER_ROW = 0.001  # and more for each row that it wrote
_SCRUB_TIMEOUT = 3.0  # seconds to wait for readers to leave the log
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
        self.directory = Path(absolute(directory))
        self.size_limit = check_size(self, size_limit)
        self.grace = check_grace(self, grace)
        self._pool = pool_for(str(self.directory))
        self._swept = 0.0

    @property
    def instant(self) -> bool:
        """Whether a connection is ready, so that `get` need not open one."""
        return bool(self._pool.idle)

    @property
    def exists(self) -> bool:
        return os.path.isfile(self._pool.files.database)

    @property
    def is_store(self) -> bool:
        """Whether the database there is one that this library made. Changes nothing."""
        return is_store(self._pool.files)

    def get(self, key: str) -> bytes | None:
        return self._pool.get(key)

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        check_fits(value, self.size_limit)
        self._pool.write(lambda database: database.set_many([(key, value, ttl)]), create=True)
        self._tidy_after(key)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        check_fits(value, self.size_limit)
        added = self._pool.write(lambda database: database.add(key, value, ttl), create=True)
        self._tidy_after(key)
        return bool(added)

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        self._pool.write(lambda database: database.swap(key, old, value, ttl))

    def set_many(self, rows: Iterable[Row]) -> None:
        """Write all of the rows or, on a fault, none."""
        count = 0

        def checked() -> Iterator[Row]:
            nonlocal count
            for row in rows:
                check_fits(row[1], self.size_limit)
                count += 1
                yield row

        self._pool.write(lambda database: database.set_many(checked()), create=True)
        self._tidy(_TIDY_FOR + count * _TIDY_PER_ROW)

    def delete(self, key: str) -> bool:
        return bool(self._pool.write(lambda database: database.delete(key)))

    def scan(self, prefix: str) -> Iterator[str]:
        last = ""
        while page := self._pool.read(partial(Database.keys_after, last=last, prefix=prefix)):
            yield from page
            last = page[-1]

    def scrub(self) -> None:
        """Leave nothing in the files of what was deleted, or is past its grace."""
        Path(self._pool.files.damaged).unlink(missing_ok=True)
        while self._pool.write(lambda database: database.evict(_STEP, time.time())):
            pass
        self._pool.write(Database.empty_log, _SCRUB_TIMEOUT)

    def close(self) -> None:
        """Let go of the directory's files, as Windows requires before they can be deleted.

        It closes them for the whole process, however the store was named. Any use opens them again.
        """
        self._pool.close()

    def copy_to(self, directory: str | os.PathLike[str]) -> None:
        """Replace what the store in `directory` holds with what this one holds, in one step.

        Both stores may be in use meanwhile, by any process. Raises StoreError if it fails.

        >>> DiskStore("answers").copy_to("backup")
        >>> DiskStore("backup").copy_to("answers")
        """
        if not self.is_store:
            raise StoreError(f"{self.directory} is not a cachedllm store.")

        def overwrite(target: Database) -> None:
            self._pool.read(lambda source: source.copy_to(target))

        try:
            DiskStore(directory)._pool.write(overwrite, create=True)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"cannot copy {self.directory} to {directory}: {error}.") from None

    def _tidy_after(self, key: str) -> None:
        if not key.startswith(LEASES):
            self._tidy(_TIDY_FOR)

    def _tidy(self, seconds: float) -> None:
        remove = partial(self._remove_surplus, deadline=ticks() + seconds)
        with suppress(BusyError):  # the write itself is done, and the next one tidies too
            self._pool.write(remove, _TIDY_FOR / 2)

    def _remove_surplus(self, database: Database, deadline: float) -> None:
        """Remove what is past its grace, and then what is over the size limit."""
        swept = self._sweep(database, deadline)
        full = database.bytes_used() + self._pool.files.log_size() > self.size_limit
        if full:
            self._make_room(database, deadline)
        if swept or full:
            database.empty_log()

    def _sweep(self, database: Database, deadline: float) -> bool:
        """Returns whether anything was past its grace."""
        now, removed = time.time(), False
        if abs(now - self._swept) <= _SWEEP_EVERY:
            return False
        while database.evict(_STEP, now):
            removed = True
            if ticks() > deadline:
                return True
        self._swept = now
        return removed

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
