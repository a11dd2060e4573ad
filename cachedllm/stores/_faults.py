"""What SQLite's errors mean for a disk store."""

import sqlite3

_LOCAL_DISK = (
    "SQLite's write-ahead log cannot work on a network or synced drive. If the store is on one, "
    "move it to a local disk with store= or CACHEDLLM_STORE, or use Redis"
)
_DAMAGE = (
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_ERROR,  # a table or a column is missing
)
_FILE_SYSTEM = sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_CANTOPEN


class BusyError(sqlite3.OperationalError):
    """A lock is held elsewhere. A drive that has no locks looks the same to SQLite."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY

    def __init__(self, message: str = f"database is locked. {_LOCAL_DISK}") -> None:
        super().__init__(message)


def is_busy(error: BaseException) -> bool:
    return _primary_code(error) == sqlite3.SQLITE_BUSY


def is_damage(error: BaseException) -> bool:
    """Whether the fault is in the file's content. Locked, full and read-only are not."""
    if not _code(error):  # Python's own complaints, about text that is not UTF-8
        return type(error) in (sqlite3.OperationalError, UnicodeDecodeError)
    return _code(error) == sqlite3.SQLITE_IOERR_SHORT_READ or _primary_code(error) in _DAMAGE


def with_advice(error: Exception) -> Exception:
    """The error to report: one that the file system caused says what to do about it."""
    if type(error) is sqlite3.OperationalError and is_busy(error):
        return BusyError()
    if _primary_code(error) in _FILE_SYSTEM:
        return OSError(f"{error}. {_LOCAL_DISK}")
    return error


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _primary_code(error: BaseException) -> int:
    return _code(error) & 0xFF
