"""`configure`."""

from collections.abc import Callable
from datetime import timedelta

from cachedllm import _config as config
from cachedllm._context import hooks
from cachedllm.scope import UNSET, ScopeOption
from cachedllm.stats import CallInfo
from cachedllm.stores._locate import StoreOption


def configure(
    *,
    store: StoreOption | None = UNSET,
    ttl: float | timedelta | None = UNSET,
    mode: config.Mode | None = UNSET,
    level: config.Level | None = UNSET,
    max_wait: float | timedelta | None = UNSET,
    secret: str | bytes | None = UNSET,
    scope: ScopeOption = UNSET,
    require_scope: bool = UNSET,
    keep_inputs: bool = UNSET,
    on_call: Callable[[CallInfo], object] | None = UNSET,
) -> None:
    """Set defaults for every cached function, including those decorated earlier.

    Only what is named changes. `None` undoes a setting, except that `ttl=None` means no expiry.

    >>> configure(store="redis://localhost:6379/0", ttl=3600, require_scope=True)
    """
    config.update(dict(locals()))
    hooks.install()  # a worker process that lacked these settings could leak, or spend
