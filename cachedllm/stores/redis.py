"""A store that many hosts share: Redis, Valkey or Redis Cluster."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

from cachedllm.errors import ConfigError
from cachedllm.stores.limits import check_grace

_TIMEOUT = 0.4  # to connect, and again to answer


class RedisStore:
    """Answers in Redis, under one prefix. Needs the `redis` extra.

    Given a URL, it connects at first use, with short timeouts. Given a client, it uses that as it
    is. The server removes an entry at its TTL, or `grace` later.

    >>> configure(store=RedisStore("redis://localhost:6379/0"))
    """

    def __init__(
        self, url: Any, *, prefix: str = "cachedllm:", grace: float | timedelta = 0
    ) -> None:
        self.prefix = prefix
        self.grace = check_grace(self, grace)
        self.url = url if isinstance(url, str) else None
        self._node = url
        if self.url is not None:
            self._node = _connect(self.url)
        elif not hasattr(url, "scan_iter") or "asyncio" in type(url).__module__:
            raise ConfigError(
                "RedisStore takes a URL or a blocking client, also for async functions."
            )
        elif url.get_connection_kwargs().get("decode_responses"):
            raise ConfigError("RedisStore stores bytes. Give it a client without decode_responses.")

    @cached_property
    def _client(self) -> Any:
        if self.url is None:
            return self._node
        from redis import ResponseError

        with suppress(ResponseError):  # an access list may forbid the question
            if self._node.info("cluster").get("cluster_enabled"):
                self._node.close()
                return _connect(self.url, cluster=True)
        return self._node

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._client.get(self.prefix + key)
        return value

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._client.set(self.prefix + key, value, px=_milliseconds(ttl))

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._client.set(self.prefix + key, value, px=_milliseconds(ttl), nx=True))

    def delete(self, key: str) -> bool:
        return bool(self._client.unlink(self.prefix + key))

    def scan(self, prefix: str) -> Iterator[str]:
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self.prefix + prefix) + "*"
        for key in self._client.scan_iter(match=pattern, count=5000):
            yield key.decode(errors="replace").removeprefix(self.prefix)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.url or self._node,), {"prefix": self.prefix, "grace": self.grace}


def _connect(url: str, cluster: bool = False) -> Any:
    try:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError:
        raise ConfigError(
            "A Redis store needs the redis extra: install cachedllm[redis], or the redis package."
        ) from None
    client: Any = redis.RedisCluster if cluster else redis.Redis
    try:
        connected = client.from_url(
            url,
            socket_timeout=_TIMEOUT,
            socket_connect_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 1 if cluster else 0),  # a cluster retries to follow a failover
            max_connections=2**20,
        )
    except ValueError:  # its message may quote the password
        raise ConfigError(
            "The Redis URL is not valid. Its form is redis://user:password@host:6379/0, "
            "with special characters in the password percent-encoded."
        ) from None
    if connected.get_connection_kwargs().get("decode_responses"):
        raise ConfigError("RedisStore stores bytes. Take decode_responses out of its URL.")
    return connected


def _milliseconds(ttl: float | None) -> int | None:
    return None if ttl is None else min(math.ceil(ttl * 1000), 2**53)
