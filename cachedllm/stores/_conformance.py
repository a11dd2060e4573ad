"""The checks that every store has to pass."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from cachedllm.stores._protocol import Store, swap


def check_store(store: Store) -> None:
    """Raise AssertionError, naming the rule, if the store breaks one. Takes about a second.

    It touches only keys of its own, and removes them.

    >>> check_store(MemoryStore())
    """
    prefix = f"check:{uuid.uuid4().hex}:"
    try:
        for check in (_values, _adding, _swapping, _expiry, _scanning):
            check(store, f"{prefix}{check.__name__}:")
    finally:
        for key in list(store.scan(prefix)):
            store.delete(key)


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"A store must keep this rule: {rule}.")


def _values(store: Store, key: str) -> None:
    _require(store.get(key) is None, "get returns None for an absent key")
    for value in (b"first", b"", bytes(range(256)) * 4096):
        store.set(key, value, None)
        found = store.get(key)
        _require(
            type(found) is bytes and found == value, "get returns the bytes that were last set"
        )
    _require(store.delete(key), "delete returns True for a key that was there")
    _require(store.get(key) is None, "a deleted key is absent")
    _require(not store.delete(key), "delete returns False for an absent key")


def _adding(store: Store, prefix: str) -> None:
    with ThreadPoolExecutor(8) as pool:
        for key in (f"{prefix}{n}" for n in range(20)):
            values = [bytes([n]) for n in range(8)]
            wrote = list(pool.map(store.add, [key] * 8, values, [60] * 8))
            _require(wrote.count(True) == 1, "of many adds of one key, exactly one returns True")
            _require(
                store.get(key) == values[wrote.index(True)], "an add that fails writes nothing"
            )


def _swapping(store: Store, key: str) -> None:
    swap(store, key, b"old", b"new", 60)
    _require(store.get(key) is None, "swap leaves an absent key absent")
    store.set(key, b"old", 60)
    swap(store, key, b"other", b"new", 60)
    _require(store.get(key) == b"old", "swap leaves any other value alone")


def _expiry(store: Store, prefix: str) -> None:
    brief, added, renewed = (prefix + name for name in ("brief", "added", "renewed"))
    store.set(renewed, b"x", 0.5)
    store.set(renewed, b"x", None)
    store.add(added, b"x", 0.5)
    store.set(brief, b"x", 0.5)
    _require(store.get(brief) == b"x", "a key lasts until its ttl, which may be a fraction")
    time.sleep(1.05)  # a backend may round up to whole seconds
    _require(store.get(brief) is None, "a key is absent after its ttl")
    _require(store.get(renewed) == b"x", "set replaces the ttl, and None means no expiry")
    _require(list(store.scan(prefix)) == [renewed], "scan leaves out expired keys")
    _require(store.add(added, b"y", 60), "add takes the place of an expired key")


def _scanning(store: Store, prefix: str) -> None:
    odd = f"{prefix}*_%[a]?:"
    keys = {f"{odd}{n}" for n in range(600)}
    for key in (*keys, f"{prefix}x_%a?:0"):
        store.set(key, b"x", 60)
    _require(set(store.scan(odd)) == keys, "scan finds exactly the keys with the literal prefix")
    deleted = {key for key in store.scan(odd) if store.delete(key)}
    _require(deleted == keys, "scan misses no key while those that it gave are being deleted")
