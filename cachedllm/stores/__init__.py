"""Where answers are kept."""

from cachedllm.stores._conformance import check_store
from cachedllm.stores._disk import DiskStore
from cachedllm.stores._memory import MemoryStore
from cachedllm.stores._protocol import Store
from cachedllm.stores._redis import RedisStore

__all__ = ["DiskStore", "MemoryStore", "RedisStore", "Store", "check_store"]
