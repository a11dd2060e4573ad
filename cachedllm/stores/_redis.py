"""A store that many hosts share: Redis, Valkey or Redis Cluster."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from cachedllm.errors import ConfigError
from cachedllm.stores._limits import check_grace
from cachedllm.stores._protocol import LEASES, Row, pages

_TIMEOUT = 0.4  # to connect, and again to answer
_PROBES = [f"{LEASES}probe:{n}" for n in range(32)]  # a cluster spreads these over its nodes
_SWAP = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], unpack(ARGV, 2)) end
"""


class RedisStore:
    """Answers in Redis, under one prefix. Needs the `redis` extra.

    It connects at first use, with short timeouts. Given a client, it does so with that client's
    settings. The server removes an entry at its TTL, or `grace` later.

    >>> configure(store=RedisStore("redis://localhost:6379/0"))
    """

    def __init__(
        self, url: Any, *, prefix: str = "cachedllm:", grace: float | timedelta = 0
    ) -> None:
        if not isinstance(prefix, str):
            raise ConfigError(
                f"RedisStore: prefix must be a string, not a {type(prefix).__name__}."
            )
        self.prefix = prefix
        self.grace = check_grace(self, grace)
        self.url = url if isinstance(url, str) else None
        self._given = url
        self._connected: Any = None
        client = url if self.url is None else _from_url(url)  # so that a bad URL shows now
        if not hasattr(client, "scan_iter") or "asyncio" in type(client).__module__:
            raise ConfigError(
                "RedisStore takes a URL or a blocking client, also for async functions."
            )
        if client.get_connection_kwargs().get("decode_responses"):
            raise ConfigError(
                "RedisStore stores bytes. Give it a URL or a client without decode_responses."
            )

    @property
    def _client(self) -> Any:
        # Without a lock: threads would wait in line for a server that is frozen.
        if (client := self._connected) is None:
            client = _impatient_copy(self._given) if self.url is None else self._connect(self.url)
            self._connected = client
        return client

    def _connect(self, url: str) -> Any:
        """A client for a cluster or for a single server, whichever is at the URL.

        A node of a cluster may refuse CLUSTER SLOTS too, for a while. It still redirects some keys.
        """
        from redis.exceptions import MovedError, ResponseError

        node = _from_url(url)
        try:
            node.execute_command("CLUSTER SLOTS")  # access lists often forbid INFO
        except ResponseError:
            with suppress(MovedError):
                self._get_from(node, _PROBES)
                return node
        node.close()
        return _from_url(url, cluster=True)

    def _get_from(self, client: Any, keys: list[str]) -> list[bytes | None]:
        pipeline = client.pipeline(transaction=False)
        for key in keys:
            pipeline.get(self.prefix + key)
        return list(pipeline.execute())

    def get(self, key: str) -> bytes | None:
        value: bytes | None = self._client.get(self.prefix + key)
        return value

    def set(self, key: str, value: bytes, ttl: float | None) -> None:
        self._client.set(self.prefix + key, value, px=_milliseconds(ttl))

    def add(self, key: str, value: bytes, ttl: float | None) -> bool:
        return bool(self._client.set(self.prefix + key, value, px=_milliseconds(ttl), nx=True))

    def swap(self, key: str, old: bytes, value: bytes, ttl: float | None) -> None:
        expiry = () if ttl is None else ("PX", _milliseconds(ttl))
        self._client.eval(_SWAP, 1, self.prefix + key, old, value, *expiry)

    def get_many(self, keys: list[str]) -> list[bytes | None]:
        return self._get_from(self._client, keys)

    def set_many(self, rows: Iterable[Row]) -> None:
        for page in pages(rows):
            pipeline = self._client.pipeline(transaction=False)
            for key, value, ttl in page:
                pipeline.set(self.prefix + key, value, px=_milliseconds(ttl))
            pipeline.execute()

    def delete(self, key: str) -> bool:
        return bool(self._client.unlink(self.prefix + key))

    def scan(self, prefix: str) -> Iterator[str]:
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", self.prefix + prefix) + "*"
        seen: set[bytes] = set()  # SCAN repeats keys while the server resizes its table
        for key in self._client.scan_iter(match=pattern, count=5000):
            if key not in seen:
                seen.add(key)
                yield key.decode(errors="replace").removeprefix(self.prefix)

    def close(self) -> None:
        """Close the store's own connections, but no client that you gave. Any use reconnects."""
        client, self._connected = self._connected, None
        if client not in (None, self._given):
            client.close()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._given,), {"prefix": self.prefix, "grace": self.grace}


def _impatience() -> dict[str, Any]:
    """Without these, redis-py spends up to a minute on one command, and fails past 100 at once."""
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return {
        "socket_timeout": _TIMEOUT,
        "socket_connect_timeout": _TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "max_connections": 2**20,
    }


def _from_url(url: str, cluster: bool = False) -> Any:
    try:
        import redis
    except ImportError:
        raise ConfigError(
            "A Redis store needs the redis extra: install cachedllm[redis], or the redis package."
        ) from None
    kind: Any = redis.RedisCluster if cluster else redis.Redis
    try:
        parts = urlsplit(url)
        after_host = parts.path, parts.fragment, re.sub(r"=[^&]*", "", parts.query)
        if parts.netloc and "@" in "".join(after_host):
            raise ValueError("part of the password would be taken for the host")
        return kind.from_url(url, **_impatience())
    except ValueError:  # its message may quote the password
        raise ConfigError(
            "The Redis URL is not valid. Its form is redis://user:password@host:6379/0, "
            "with special characters in the password percent-encoded."
        ) from None


def _impatient_copy(client: Any) -> Any:
    """A client for the same server, leaving the user's as it is. One of unknown make is kept."""
    import redis

    settings = {
        name: value
        for name, value in client.get_connection_kwargs().items()
        if not (name.startswith("orig_") or name.endswith("_handler"))  # these serve its own pool
    } | _impatience()
    kind: Any = type(client)
    if kind is redis.RedisCluster:
        nodes = [type(node)(node.host, node.port) for node in client.get_nodes()]
        settings.pop("db", None)
        if client.nodes_manager.from_url:  # its settings are then in the form that a URL gives
            settings["url"] = f"redis://{nodes[0].name}"
        settings["redis_connect_func"] = client.user_on_connect_func
        remap = client.nodes_manager.address_remap
        return redis.RedisCluster(startup_nodes=nodes, address_remap=remap, **settings)
    if kind is redis.Redis:
        pool = client.connection_pool
        if type(pool) in (redis.ConnectionPool, redis.BlockingConnectionPool):
            return redis.Redis.from_pool(redis.ConnectionPool(pool.connection_class, **settings))
    return client


def _milliseconds(ttl: float | None) -> int | None:
    return None if ttl is None else math.ceil(min(ttl * 1000, 2**53))
