"""A decorator that keeps a model call from being paid for twice.

>>> from cachedllm import cached_llm_call
>>> @cached_llm_call(ttl=3600)
... def ask(prompt): ...
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cachedllm import stores
    from cachedllm._calls.explain import Explanation
    from cachedllm._config import DEFAULT_TTL
    from cachedllm._context.blocks import cache_context, carry
    from cachedllm._context.defaults import configure
    from cachedllm._context.state import Block
    from cachedllm._keys.inputs import KeyInputs, build_key
    from cachedllm._serialization.converters import register
    from cachedllm.admin import Entries, EntryInfo, entries, purge
    from cachedllm.decorator import cached_llm_call
    from cachedllm.errors import (
        CachedLLMError,
        CacheWarning,
        ConfigError,
        KeyFieldError,
        ReplayMissError,
        ScopeError,
        StoreError,
    )
    from cachedllm.scope import Scope
    from cachedllm.signatures import CachedFunction
    from cachedllm.stats import CallInfo, Stats
else:
    # Each name is loaded when it is first asked for, so that `cachedllm --help` is quick.
    _HOMES = (
        *("errors", "scope", "stats", "_serialization.converters", "_config"),
        *("_context.state", "_context.blocks", "_context.defaults"),
        *("_keys.inputs", "admin", "decorator"),
    )

    def __getattr__(name):
        if name == "stores":
            return import_module("cachedllm.stores")
        for home in _HOMES if name in __all__ else ():
            if name in (names := vars(import_module(f"cachedllm.{home}"))):
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module 'cachedllm' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "DEFAULT_TTL",
    "Block",
    "CacheWarning",
    "CachedFunction",
    "CachedLLMError",
    "CallInfo",
    "ConfigError",
    "Entries",
    "EntryInfo",
    "Explanation",
    "KeyFieldError",
    "KeyInputs",
    "ReplayMissError",
    "Scope",
    "ScopeError",
    "Stats",
    "StoreError",
    "build_key",
    "cache_context",
    "cached_llm_call",
    "carry",
    "configure",
    "entries",
    "purge",
    "register",
    "stores",
]
