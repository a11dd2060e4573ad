"""From a `store` option to a store that is ready to use."""

import inspect
import os
import re
import weakref
from functools import cache, lru_cache

from cachedllm._support.origins import project_root
from cachedllm.errors import ConfigError
from cachedllm.stores._disk import DiskStore
from cachedllm.stores._files import absolute
from cachedllm.stores._memory import MemoryStore
from cachedllm.stores._protocol import Store
from cachedllm.stores._redis import RedisStore
from cachedllm.stores._resilient import ResilientStore

StoreOption = str | os.PathLike[str] | Store

_DEFAULT = ".cachedllm"

_by_url: dict[str, Store] = {}
_by_directory: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()
_wrappers: weakref.WeakValueDictionary[tuple[int, object], ResilientStore] = (
    weakref.WeakValueDictionary()
)


def check_store_option(store: object) -> str | Store:
    """A store, a URL, or a directory made absolute so that a later `chdir` does not move it."""
    if not isinstance(store, str | os.PathLike):
        if isinstance(store, Store) and not isinstance(store, type):
            if inspect.iscoroutinefunction(store.get):
                raise ConfigError("store has async methods. Give plain ones, also for async calls.")
            return store
        raise ConfigError(
            f"store is a {type(store).__name__}. Give a directory, a URL, or an object with the "
            "methods get, set, add, delete and scan."
        )
    name = os.fsdecode(store).strip()
    if url := re.match(r"([\w+.-]+)://", name):
        scheme = url[1].lower()
        if scheme not in ("redis", "rediss", "unix", "memory"):
            raise ConfigError(
                f"store is a {scheme}:// URL. Use redis://, rediss://, unix://, memory:// "
                "or a directory."
            )
        name = scheme + name[len(scheme) :]
        _open(name)  # a bad URL or a missing extra shows now; nothing connects yet
        return name
    if not name or "\0" in name:
        raise ConfigError("store is not a valid directory name. Give one, or leave it out.")
    return absolute(name)


def default_directory() -> str:
    try:
        return _in_project()
    except OSError:  # no working directory: the store says so at each use, and calls run uncached
        return _DEFAULT


@cache  # so that a later `chdir` does not move it
def _in_project() -> str:
    return str(project_root(os.getcwd()) / _DEFAULT)


def resilient(store: str | Store | None, secret: str | bytes | None) -> ResilientStore:
    """Functions that name the same store share its connections and its circuit breakers."""
    if store is None:
        store = default_directory()
    if isinstance(store, str):
        store = _open(store)
    name = id(store), secret
    return _wrappers.get(name) or _wrappers.setdefault(name, ResilientStore(store, secret))


@lru_cache(8)  # any other directory is closed once no function uses it
def _open(name: str) -> Store:
    if "://" not in name:
        return _by_directory.setdefault(name, DiskStore(name))
    store = MemoryStore() if name.startswith("memory://") else RedisStore(name)
    return _by_url.setdefault(name, store)
