"""A call as it was made: its arguments, and the block, scope and settings of that moment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cachedllm._calls.function import Function
from cachedllm._calls.settings import Bypass, ResolvedSettings
from cachedllm._context.active_call import ActiveCall
from cachedllm._context.state import State, current_state
from cachedllm._support.clock import ticks
from cachedllm.errors import ScopeError
from cachedllm.scope import Scope

Args = tuple[object, ...]
Kwargs = dict[str, object]


@dataclass(slots=True, eq=False)
class Call:
    """Never changed once it is made. It is not declared frozen, which would slow each hit."""

    function: Function
    wrapped: Callable[..., Any]  # bound, if it is a method
    args: Args
    kwargs: Kwargs
    all_args: Args  # with the instance first, as the signature has them
    instance: object
    fields: dict[str, object]  # the keyed arguments, by name
    settings: ResolvedSettings
    state: State
    bypass: Bypass | None
    began: float

    @property
    def scope(self) -> Scope | None:
        return self.settings.private_scope

    @property
    def outer(self) -> ActiveCall | None:
        """The cached call that this one is inside, if that is still running."""
        outer = self.state.call
        return outer if outer is not None and outer.open else None

    def run(self) -> Any:
        return self.wrapped(*self.args, **self.kwargs)


def open_call(
    function: Function, wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Call:
    began = ticks()
    all_args = args if instance is None or function.is_bound else (instance, *args)
    bound = function.keys.bind(all_args, kwargs)
    if bound is None:
        wrapped(*args, **kwargs)  # for the TypeError that it always raised
        raise AssertionError("the function took arguments that its signature does not")
    state = current_state()
    settings = function.settings(state)
    if settings.lacks_scope:
        raise ScopeError(
            f"{function.label} requires a scope, and this call has none. Make it inside "
            "cache_context(scope=...); from another thread or process, use carry()."
        )
    bypass = settings.bypass or (Bypass.LOST if state.why_lost(settings.scope) else None)
    state = state.captured()
    instance, fields = bound
    return Call(
        function, wrapped, args, kwargs, all_args, instance, fields, settings, state, bypass, began
    )
