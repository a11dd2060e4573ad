"""`configure`."""

from collections.abc import Callable
from datetime import timedelta

from cachedllm import config
from cachedllm.context import hooks
from cachedllm.scope import UNSET, ScopeOption
from cachedllm.stats import CallInfo
from cachedllm.stores.locate import StoreOption


def configure(
    *,
    store: StoreOption | None = UNSET,
    ttl: float | timedelta | None = UNSET,
    mode: config.Mode | None = UNSET,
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
    if scope or require_scope or secret or mode == "replay":
        hooks.install()  # a worker process that lacked one of these would leak, or spend
