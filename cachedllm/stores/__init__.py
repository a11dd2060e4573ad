"""Where answers are kept."""

from cachedllm.stores.conformance import check_store
from cachedllm.stores.disk import DiskStore
from cachedllm.stores.memory import MemoryStore
from cachedllm.stores.protocol import Store
from cachedllm.stores.redis import RedisStore

__all__ = ["DiskStore", "MemoryStore", "RedisStore", "Store", "check_store"]
