"""One connection to a disk store's database, and the little SQL that diskcache has no call for."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress

from cachedllm.stores._diskcache import CacheAdapter
from cachedllm.stores._faults import BusyError
from cachedllm.stores._files import DatabaseFiles, FileIdentity
from cachedllm.stores._pin import Pin, pin_for
from cachedllm.stores._protocol import LEASES, Row

# SQLite waits for a lock in ever longer sleeps, which starves a busy writer. The pool retries.
_BUSY_TIMEOUT = 0.01
_PAGE_SIZE = 2048  # an entry takes whole pages: see `_padding`
_APPLICATION_ID = int.from_bytes(b"CLLM")
_BATCH = 500  # rows
_LIVE = "(expire_time IS NULL OR expire_time > ?)"

# diskcache's query, less the four columns that are never used here: a tenth of a small hit.
_GET = f"SELECT CAST(value AS BLOB) FROM Cache WHERE key = ? AND raw = 1 AND {_LIVE}"


class Database:
    """For one thread at a time. After any exception but a busy lock, it must be closed."""

    pin: Pin | None = None  # from `open` until `close`

    def __init__(self, files: DatabaseFiles, identity: FileIdentity) -> None:
        self._files = files
        self.identity = identity
        self.is_open = False

    def open(self, create: bool) -> bool:
        """Connect. False if there are no tables yet, and none are to be created."""
        self.pin = pin = pin_for(self.identity.inode)
        self._connection = sqlite3.connect(
            self._files.uri(self.identity.access),
            uri=True,
            timeout=_BUSY_TIMEOUT,
            isolation_level=None,
            check_same_thread=False,
        )
        self.reader = self._connection.cursor()  # kept for `get`, to save making one at each hit
        self._sql = self._connection.execute
        self._cache = CacheAdapter(self._connection)
        # The database is not mapped, since a file truncated under a mapping kills the process.
        self._pragmas("secure_delete=1", "cache_size=-16000", "mmap_size=0")
        tables = {name for (name,) in self._sql("SELECT name FROM sqlite_master").fetchall()}
        if not tables >= {"Cache", "Settings"}:
            if tables and not _is_ours(self._connection):
                raise FileExistsError("its cache.db belongs to another program")
            if not create:
                return False
            self._create_tables()
        self._pragmas("synchronous=1")
        [(self._page_size,)] = self._sql("PRAGMA page_size")
        if self._sql("PRAGMA journal_mode").fetchall() == [("wal",)]:
            pin.hold(id(self), self._files.database, self._files.index)
        self.is_open = True
        return True

    def close(self) -> None:
        """A statement or a transaction that Ctrl-C left open would keep its lock, so end those."""
        if self.pin is None:
            return
        with suppress(sqlite3.Error, AttributeError):  # or it failed to connect
            self.reader.close()
            self._connection.rollback()
        self.pin.release(id(self))
        with suppress(sqlite3.Error, AttributeError):
            self._connection.close()
        self.pin = None

    __del__ = close

    def get(self, key: str) -> bytes | None:
        row = self.reader.execute(_GET, (key, time.time())).fetchone()
        return row[0] if row else None

    def set_many(self, rows: Iterable[Row]) -> None:
        with self._transaction():
            for row in rows:
                self._set(*row)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        with self._transaction():
            return bool(self._cache.add(key, value, ttl, tag=self._padding(key, value)))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        with self._transaction():
            if self.get(key) == old:
                self._set(key, value, ttl)

    def delete(self, key: str) -> bool:
        with self._transaction():
            return bool(self._cache.delete(key))

    def keys_after(self, last: str, prefix: str) -> list[str]:
        """The next page of keys in order. diskcache can only iterate them all."""
        query = f"SELECT key FROM Cache WHERE key >= ? AND key < ? AND {_LIVE} ORDER BY key LIMIT ?"
        start = f"{last}\x00" if last else prefix
        rows = self._sql(query, (start, f"{prefix}\x7f", time.time(), _BATCH)).fetchall()
        return [key for (key,) in rows]

    def bytes_used(self) -> int:
        [(pages,)] = self._sql("PRAGMA page_count")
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
            "SELECT rowid, ifnull(length(tag) + length(value), 0) FROM Cache "
            f"WHERE (key NOT LIKE '{LEASES}%' OR expire_time <= :now) {order} LIMIT {_BATCH}"
        )
        with self._transaction():
            rows = self._sql(query, {"now": time.time(), "before": expiring_before}).fetchall()
            for rowid, size in rows:
                self._sql("DELETE FROM Cache WHERE rowid = ?", (rowid,))
                wanted -= size
                if wanted <= 0:
                    break
        return bool(rows)

    def empty_log(self) -> None:
        """Deleted values stay in the write-ahead log until this succeeds."""
        [(busy, _, _)] = self._sql("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise BusyError("the database is busy, so its log may still hold what was removed")

    def copy_to(self, target: "Database") -> None:
        """Replace all that `target` holds, in one transaction."""

        def give_up_if_busy(status: int, remaining: int, total: int) -> None:
            if status == sqlite3.SQLITE_BUSY:  # Python would try again for ever
                raise BusyError

        self._connection.backup(target._connection, progress=give_up_if_busy)

    def _transaction(self) -> sqlite3.Connection:
        """Take the write lock. A `with` on the result commits, or else rolls back."""
        self._sql("BEGIN IMMEDIATE")
        return self._connection

    def _pragmas(self, *settings: str) -> None:
        for setting in settings:
            self._sql(f"PRAGMA {setting}").fetchall()

    def _create_tables(self) -> None:
        self._pragmas(
            "synchronous=0",  # nothing to lose yet, and other processes may be waiting
            f"page_size={_PAGE_SIZE}",
            "auto_vacuum=1",
            f"application_id={_APPLICATION_ID}",
            "journal_mode=wal",
        )
        with self._transaction():
            self._cache.create_tables()

    def _set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._cache.set(key, value, ttl, tag=self._padding(key, value))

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


def is_store(files: DatabaseFiles) -> bool:
    """Whether there is a database that this library made. Changes nothing."""
    try:
        with closing(sqlite3.connect(files.uri("mode=ro&immutable=1"), uri=True)) as connection:
            return _is_ours(connection)
    except sqlite3.Error:
        return False


def _is_ours(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA application_id").fetchall() == [(_APPLICATION_ID,)]
