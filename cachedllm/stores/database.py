"""One connection to a diskcache database, and the little SQL that diskcache has no call for."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import diskcache

from cachedllm.clock import ticks
from cachedllm.stores.protocol import LEASES

BUSY_TIMEOUT = 0.5
_LIVE = "(expire_time IS NULL OR expire_time > ?)"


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
    _txn_id = None
    _connection: sqlite3.Connection
    _sql = _sql_retry = None  # properties in diskcache, and plain attributes here

    def __init__(self, file: Path, identity: object, create: bool) -> None:
        self.identity = identity
        self._disk = BytesOnly(str(file.parent))
        writable = os.access(file.parent, os.W_OK) and os.access(file, os.W_OK)
        # Without write access SQLite reads a WAL database only beside a live writer, or as frozen.
        mode = (
            "mode=rw" if writable else "mode=ro" if os.path.exists(f"{file}-wal") else "immutable=1"
        )
        self._connection = sqlite3.connect(
            f"{file.as_uri()}?{mode}",
            uri=True,
            timeout=BUSY_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
        )
        self.sql: Any = self._connection.execute
        self._sql = self._sql_retry = self.sql
        try:
            # No mmap: a file that is truncated under a mapping kills the process.
            for pragma in ("synchronous=1", "secure_delete=1", "cache_size=-16000", "mmap_size=0"):
                self.sql(f"PRAGMA {pragma}")
            tables = self.sql("SELECT 1 FROM sqlite_master WHERE name = 'Cache'").fetchall()
            self.blank = not (tables or create)
            if create and not tables:
                self._create(file)
        except BaseException:
            self.disconnect()
            raise

    def _create(self, file: Path) -> None:
        deadline = ticks() + BUSY_TIMEOUT
        self.sql("PRAGMA auto_vacuum=1")
        while True:  # this pragma does not wait for other processes that are also starting
            try:
                self.sql("PRAGMA journal_mode=wal")
                break
            except sqlite3.OperationalError:
                if ticks() > deadline:
                    raise
                time.sleep(0.002)
        with self.transact():
            owner = self._txn_id
            super().__init__(file.parent, disk=BytesOnly)
            self._txn_id = owner

    def reset(self, key: str, value: object = None, update: bool = True) -> None:
        """Settings come from this class, never from the file."""

    def close(self) -> None:
        """diskcache's constructor calls this. See `disconnect`."""

    def disconnect(self) -> None:
        with suppress(sqlite3.Error, AttributeError):  # or it never connected
            self._connection.close()

    __del__ = disconnect

    def keys_after(self, last: str, prefix: str) -> list[str]:
        """The next page of keys in order. diskcache can only iterate them all."""
        query = (
            f"SELECT key FROM Cache WHERE key >= ? AND key < ? AND {_LIVE} ORDER BY key LIMIT 500"
        )
        start = f"{last}\x01" if last else prefix
        return [key for (key,) in self.sql(query, (start, f"{prefix}\x7f", time.time()))]

    def bytes_used(self) -> int:
        [(pages,)], [(size,)] = self.sql("PRAGMA page_count"), self.sql("PRAGMA page_size")
        return int(pages * size)

    def evict_bytes(self, wanted: float, expiring_before: float | None) -> int:
        """Remove the oldest rows, or the first to expire. `cull` would take leases too."""
        rows = "SELECT rowid, length(value) + length(key) FROM Cache WHERE key NOT LIKE ?"
        if expiring_before is None:
            found = self.sql(f"{rows} ORDER BY store_time LIMIT 500", (f"{LEASES}%",))
        else:
            order = "AND expire_time <= ? ORDER BY expire_time LIMIT 500"
            found = self.sql(f"{rows} {order}", (f"{LEASES}%", expiring_before))
        doomed = []
        for rowid, size in found.fetchall():
            if wanted > 0:
                doomed.append((rowid,))
                wanted -= size or 0
        with self.transact():
            self._connection.executemany("DELETE FROM Cache WHERE rowid = ?", doomed)
        return len(doomed)

    def empty_log(self) -> bool:
        """Deleted values stay in the write-ahead log until this succeeds."""
        [(busy, _, _)] = self.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return not busy
