"""One connection to a diskcache database, and the little SQL that diskcache has no call for."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import diskcache

from cachedllm.stores.protocol import LEASES

# SQLite waits for a lock in ever longer sleeps, which starves a busy writer. The pool retries.
_BUSY_TIMEOUT = 0.01
_PAGE_SIZE = 2048  # an entry takes whole pages: see `_padding`
_APPLICATION_ID = int.from_bytes(b"CLLM")
_BATCH = 500  # rows
_LIVE = "(expire_time IS NULL OR expire_time > ?)"
_GET = f"SELECT value FROM Cache WHERE key = ? AND raw = 1 AND {_LIVE}"


class BusyError(sqlite3.OperationalError):
    """A lock is held elsewhere, as SQLite would say it."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


class BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """Text keys and inline bytes. diskcache's own Disk unpickles rows and opens files they name."""

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: str, raw: bool) -> str:
        return key

    def store(self, value: bytes, read: bool, key: object = None) -> tuple[int, int, None, bytes]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> bytes:
        return value if type(value) is bytes else b""

    def remove(self, file_path: object) -> None:
        """No value is ever in a file."""


class Database(diskcache.Cache):  # type: ignore[misc]
    """A `diskcache.Cache` on a connection of our own, for one thread at a time.

    diskcache opens a connection per thread and closes none, and its constructor writes, waits 60 s
    for a lock and obeys the settings in the file. Here it runs only to create the tables.
    """

    eviction_policy = "least-recently-stored"
    statistics = tag_index = cull_limit = 0
    is_ready = False
    _sql = _sql_retry = None  # properties in diskcache, and plain attributes here

    def __init__(self, file: Path, access: str) -> None:
        self._disk = BytesOnly(str(file.parent))
        self._connection = sqlite3.connect(
            f"{file.as_uri()}?{access}",
            uri=True,
            timeout=_BUSY_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
        )
        self.sql: Any = self._connection.execute
        self._sql = self._sql_retry = self.sql
        self._reader = self._connection.cursor()

    def prepare(self, create: bool) -> bool:
        """Set the connection up. False if there are no tables yet, and none are to be created."""
        # No mmap: a file that is truncated under a mapping kills the process.
        for pragma in ("secure_delete=1", "cache_size=-16000", "mmap_size=0"):
            self.sql(f"PRAGMA {pragma}")
        tables = {name for (name,) in self.sql("SELECT name FROM sqlite_master")}
        if "Cache" not in tables or "Settings" not in tables:
            if tables and not self.is_ours():
                raise FileExistsError("its cache.db belongs to another program")
            if not create:
                return False
            for pragma in (
                "synchronous=0",  # nothing to lose yet, and other processes may be waiting
                f"page_size={_PAGE_SIZE}",
                "auto_vacuum=1",
                f"application_id={_APPLICATION_ID}",
                "journal_mode=wal",
            ):
                self.sql(f"PRAGMA {pragma}").fetchall()
            with self.transact():
                # Not our directory: it would expand a `$` in the name, and create the result.
                super().__init__(os.sep, disk=BytesOnly)
        [(self._page_size,)] = self.sql("PRAGMA page_size")
        self.sql("PRAGMA synchronous=1")
        self.is_ready = True
        return True

    def is_ours(self) -> bool:
        return bool(self.sql("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)])

    @contextmanager
    def _transact(self, retry: bool = False, filename: None = None) -> Iterator[tuple[Any, Any]]:
        """diskcache's hides the cause: a Timeout if it cannot begin, a failed rollback if full."""
        if self._connection.in_transaction:
            yield self.sql, self._disk.remove
        else:
            self.sql("BEGIN IMMEDIATE")
            with self._connection:
                yield self.sql, self._disk.remove

    def reset(self, key: str, value: object = None, update: bool = True) -> None:
        """Settings come from this class, never from the file."""

    def close(self) -> None:
        """diskcache's constructor calls this. See `disconnect`."""

    def disconnect(self) -> None:
        with suppress(sqlite3.Error, AttributeError):  # or it never connected
            self._connection.close()

    __del__ = disconnect

    def get(self, key: str) -> bytes | None:
        """diskcache's query, less the four columns that we never use: a tenth of a small hit."""
        row = self._reader.execute(_GET, (key, time.time())).fetchone()
        if row is None:
            return None
        return row[0] if type(row[0]) is bytes else b""

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        super().set(key, value, ttl, tag=self._padding(key, value))

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(super().add(key, value, ttl, tag=self._padding(key, value)))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        with self.transact():
            if self.get(key) == old:
                self.set(key, value, ttl)

    def _padding(self, key: str, value: bytes) -> bytes | None:
        """Zeros to go before a value in its row, which push all of it onto overflow pages.

        Only those does `secure_delete` wipe without fail. The start of a row shares a page with
        other rows, and SQLite leaves stale copies behind when it moves them. The numbers are from
        "Cell Payload Overflow Pages" in its file format.
        """
        if key.startswith(LEASES):
            return None
        least_shared = (self._page_size - 12) * 32 // 255 - 23
        return bytes(least_shared + -len(value) % (self._page_size - 4))

    def keys_after(self, last: str, prefix: str) -> list[str]:
        """The next page of keys in order. diskcache can only iterate them all."""
        query = f"SELECT key FROM Cache WHERE key >= ? AND key < ? AND {_LIVE} ORDER BY key LIMIT ?"
        start = f"{last}\x00" if last else prefix
        found = self.sql(query, (start, f"{prefix}\x7f", time.time(), _BATCH))
        return [key for (key,) in found]

    def bytes_used(self) -> int:
        [(pages,)] = self.sql("PRAGMA page_count")
        return int(pages * self._page_size)

    def evict(self, wanted: float, expiring_before: float | None) -> bool:
        """Remove about `wanted` bytes of the first rows to expire, or else of the oldest.

        Returns whether there were any. diskcache's `cull` would take live leases too, and its
        `expire` passes over rows that expire at the same moment.
        """
        order = "ORDER BY store_time"
        if expiring_before is not None:
            order = "AND expire_time <= :before ORDER BY expire_time"
        query = (
            "SELECT rowid, length(tag) + length(value) FROM Cache "
            f"WHERE (key NOT LIKE '{LEASES}%' OR expire_time <= :now) {order} LIMIT {_BATCH}"
        )
        with self.transact():
            rows = self.sql(query, {"now": time.time(), "before": expiring_before}).fetchall()
            for rowid, size in rows:
                self.sql("DELETE FROM Cache WHERE rowid = ?", (rowid,))
                if (wanted := wanted - (size or 0)) <= 0:
                    break
        return bool(rows)

    def empty_log(self) -> None:
        """Deleted values stay in the write-ahead log until this succeeds."""
        [(busy, _, _)] = self.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise BusyError("the database is busy, so its log may still hold what was removed")
