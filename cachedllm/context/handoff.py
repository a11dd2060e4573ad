"""Handing the current block to work that runs later, or elsewhere."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from cachedllm import config
from cachedllm.context.flows import Source, as_generator
from cachedllm.context.state import CURRENT, Passage, State, Visit, any_open
from cachedllm.origins import find
from cachedllm.scope import UNSET, resolve


def call_within(passage: Passage, function: Any, args: Any, kwargs: Any) -> Any:
    """Call a function of any kind. A coroutine or generator stays in the passage to its end."""
    if inspect.iscoroutinefunction(function):
        return _await_within(passage, lambda: function(*args, **kwargs))
    try:
        with passage:
            result = function(*args, **kwargs)
    except BaseException:
        passage.close()
        raise
    if inspect.iscoroutine(result):
        return _await_within(passage, lambda: result)
    is_async = inspect.isasyncgen(result)
    if is_async or inspect.isgenerator(result):
        return as_generator(Source(result, is_async, passage), is_async)
    passage.close()
    return result


async def _await_within(passage: Passage, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    try:
        with passage:
            return await start()
    finally:
        passage.close()


class Handoff:
    """The current block, ready to be taken up in another thread or process."""

    def __init__(self, far: bool, state: State | None = None) -> None:
        self._state = state or CURRENT.get().handed()
        # Now, because pools pickle in a thread of their own, where a scope function is blind.
        self._far = _for_another_process(self._state) if far else None

    def __call__(self, function: Any, instance: object, args: Any, kwargs: Any) -> Any:
        return call_within(Passage(self._state), function, args, kwargs)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, and give back exactly what it returns."""
        passage = Passage(self._state)
        try:
            with passage:
                return function(*args, **kwargs)
        finally:
            passage.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handoff, (False, self._far or self._state)


def _for_another_process(state: State) -> State:
    """Plain values only. Where a part cannot travel, the work arrives lost, and runs uncached."""
    far = State(
        bust=state.bust,
        sample=state.sample,
        mode=state.mode,
        inherited=state.inherited,
        held=state.held,
        sent=state.sent or config.to_send(),
        stray=(Visit(),) if any_open(state.stray) else (),
        stray_overrides=state.stray_overrides,
    )
    key = state.key
    if callable(key) and find(key.__module__, getattr(key, "__qualname__", "")) is not key:
        return replace(far, stray=(Visit(),), stray_overrides=True)
    far.key = key
    try:
        if (scope := resolve(state.scopes)) is not UNSET:
            far.scopes = (scope,)
        if (scope := resolve([config.current(state.sent).scope])) is not UNSET:
            far.sent = tuple((dict(far.sent) | {"scope": scope}).items())
    except Exception:  # the calls that needed this scope will say that they lost it
        far.stray = (Visit(),)
    return far
