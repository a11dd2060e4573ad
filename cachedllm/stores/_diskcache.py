"""Everything that depends on diskcache's insides.

diskcache defines the tables, and writes and deletes the rows. It does so on a connection of ours,
because it opens one for each thread and closes none, and because its constructor writes, waits 60 s
for a lock and obeys settings found in the file. That takes overriding private names, and a test
fails if a release of diskcache changes them.
"""

import os
import sqlite3
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING


def _load_core() -> ModuleType:
    """A private copy of `diskcache.core`, which needs nothing else from its package.

    Importing the package would import Django, where that is installed. The copy is not entered in
    `sys.modules`, so the program's own `import diskcache` is unaffected.
    """
    package = find_spec("diskcache")
    spec = package and PathFinder.find_spec("diskcache.core", package.submodule_search_locations)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError("No module named 'diskcache'", name="diskcache")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from diskcache import core
else:
    core = _load_core()


class BytesOnly(core.Disk):  # type: ignore[misc]
    """Text keys and inline bytes. diskcache's own Disk unpickles rows and opens files they name."""

    def put(self, key: str) -> tuple[str, bool]:
        return key, True

    def get(self, key: str, raw: bool) -> str:
        return key

    def store(self, value: bytes, read: bool, key: object = None) -> tuple[int, int, None, bytes]:
        return 0, core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: object, value: object, read: bool) -> object:
        return value

    def remove(self, file_path: object) -> None:
        """No value is ever in a file."""


class CacheAdapter(core.Cache):  # type: ignore[misc]
    """A `diskcache.Cache` that works on the given connection, inside its caller's transaction."""

    eviction_policy = "least-recently-stored"
    statistics = tag_index = cull_limit = 0
    _sql: object = None  # these two are properties in diskcache, and plain attributes here
    _sql_retry: object = None

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = self._sql_retry = connection.execute
        self._disk = BytesOnly(os.sep)

    def create_tables(self) -> None:
        # Not the real directory: diskcache would expand a `$` in its name, and create the result.
        super().__init__(os.sep, disk=BytesOnly)

    def _transact(
        self, retry: bool = False, filename: None = None
    ) -> AbstractContextManager[tuple[object, object]]:
        """diskcache's own hides a fault's cause behind a Timeout, or behind a failed rollback."""
        return nullcontext((self._sql, self._disk.remove))

    def reset(self, key: str, value: object = None, update: bool = True) -> None:
        """Settings come from this class, never from the file."""

    def close(self) -> None:
        """diskcache's constructor calls this, but the connection is not the adapter's to close."""
