"""The errors and the warning. No message holds a prompt, an answer or a credential."""

import logging
import warnings


class CachedLLMError(Exception):
    """The base of every error that this library raises."""


class ConfigError(CachedLLMError, ValueError):
    """An option is invalid, or a block is used in a way that cannot work."""


class KeyFieldError(CachedLLMError, ValueError):
    """An argument cannot go into the key. The function has not run."""


class ScopeError(CachedLLMError, ValueError):
    """A scope is invalid, or missing where one is required. The function has not run."""


class ReplayMissError(CachedLLMError, LookupError):
    """Replay found no stored answer."""


class StoreError(CachedLLMError):
    """The store failed during replay, or during a call whose whole job is the store."""


class CacheWarning(UserWarning):
    """The answer is right, but the cache could not do its job. Once per function and cause."""


def warn(message: str) -> None:
    """Issue a `CacheWarning`, which never costs the answer, even where warnings are errors."""
    try:
        # No location: Python would print the caller's line, which often holds a prompt.
        warnings.warn_explicit(message, CacheWarning, "cachedllm", 0, module="cachedllm")
    except CacheWarning:
        logging.getLogger("cachedllm").warning(message)
