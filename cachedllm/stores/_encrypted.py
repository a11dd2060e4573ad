"""Encryption, around any store."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from blake3 import blake3

from cachedllm._support.packing import utf8
from cachedllm.errors import ConfigError
from cachedllm.stores._protocol import Row, Store, get_many, read_all, set_many, swap

_NONCE = 12
HIDDEN = "~"  # begins the second part of every key under a secret, and of no other


def cipher_class() -> Any:
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    except ImportError:
        raise ConfigError(
            "A secret needs the crypto extra: install cachedllm[crypto], or cryptography."
        ) from None
    return AESGCM


@lru_cache(8)
def _keys(secret: str | bytes) -> bytes:
    """Stretched, since a secret may be a passphrase. The salt is fixed so that hosts agree."""
    data = utf8(secret) if isinstance(secret, str) else secret
    return hashlib.scrypt(data, salt=b"cachedllm-secret-v1", n=2**14, r=8, p=1, dklen=64)


class Encrypted:
    """Values under AES-256-GCM, bound to their key, and keys as keyed hashes.

    Each part of a key after the first is hashed with those before it, so a scan by whole parts
    still works, and equal parts under different tenants do not look alike.
    """

    def __init__(self, store: Store, secret: str | bytes) -> None:
        self._store = store
        self._cipher = cipher_class()(_keys(secret)[:32])
        self._hash_key = _keys(secret)[32:]
        self._fingerprint = HIDDEN + blake3(key=self._hash_key).hexdigest(4)  # tells secrets apart
        self._hide_recent = lru_cache(4096)(self._hide)
        from cryptography.exceptions import InvalidTag

        self._invalid = InvalidTag, ValueError, TypeError

    def get(self, key: str) -> bytes | None:
        hidden = self._hide(key)
        _, value = self._open(hidden, self._store.get(hidden))
        return value

    def get_many(self, keys: list[str]) -> list[bytes | None]:
        hidden = list(map(self._hide, keys))
        opened = map(self._open, hidden, get_many(self._store, hidden))
        return [value for _, value in opened]

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._store.set(*self._seal(key, value), ttl)

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return self._store.add(*self._seal(key, value), ttl)

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        hidden, sealed = self._seal(key, value)
        there = self._store.get(hidden)
        if there and self._open(hidden, there) == (key, old):
            swap(self._store, hidden, there, sealed, ttl)

    def set_many(self, rows: Iterable[Row]) -> None:
        set_many(self._store, ((*self._seal(key, value), ttl) for key, value, ttl in rows))

    def delete(self, key: str) -> bool:
        return self._store.delete(self._hide(key))

    def scan(self, prefix: str) -> Iterator[str]:
        return (key for key, _ in self.rows(prefix))

    def rows(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        whole_parts = prefix[: prefix.rfind(":") + 1]
        for hidden, data in read_all(self._store, self.hide_prefix(whole_parts)):
            key, value = self._open(hidden, data)
            if value is not None and key.startswith(prefix):
                yield key, value

    def hide_prefix(self, prefix: str) -> str:
        """Where the keys are that begin with these whole parts, each ending in a colon."""
        return f"{self._hide(prefix[:-1])}:" if prefix else ""

    def _hide(self, key: str) -> str:
        prefix, colon, _ = key.rpartition(":")
        if not colon:
            return f"{key}:{self._fingerprint}"  # the kind of key, such as "entry"
        part = blake3(key.encode(), key=self._hash_key).hexdigest(16)
        return f"{self._hide_recent(prefix)}:{part}"

    def _seal(self, key: str, value: bytes) -> tuple[str, bytes]:
        hidden, nonce = self._hide(key), os.urandom(_NONCE)
        plain = b"\0".join((key.encode(), value))  # with the key, which `scan` has to give back
        return hidden, nonce + self._cipher.encrypt(nonce, plain, hidden.encode())

    def _open(self, hidden: str, data: bytes | None) -> tuple[str, bytes | None]:
        """The key and the value. The value is None unless this secret sealed it for `hidden`."""
        if data is None:
            return "", None
        try:
            plain: bytes = self._cipher.decrypt(data[:_NONCE], data[_NONCE:], hidden.encode())
        except self._invalid:
            return "", None
        key, _, value = plain.partition(b"\0")
        return key.decode(), value
