"""Handing the current block to work that runs later, or elsewhere."""

import inspect
import pkgutil
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from cachedllm import config
from cachedllm.context.flows import Source, as_generator
from cachedllm.context.state import CURRENT, FOR_GOOD, Passage, State
from cachedllm.origins import find, module_of
from cachedllm.providers.libraries import body_name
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
    return _leave(passage, result)


async def _await_within(passage: Passage, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    try:
        with passage:
            result = await start()
    except BaseException:
        passage.close()
        raise
    return _leave(passage, result)


def _leave(passage: Passage, result: Any) -> Any:
    """A generator has yet to run, also one that is the body of a web framework's response."""
    if type(result) is tuple and result:  # as Flask takes a body with its status or headers
        first = _leave(passage, result[0])
        return result if first is result[0] else (first, *result[1:])
    name = body_name(type(result))
    body = getattr(result, name, None) if name else result
    is_async = inspect.isasyncgen(body)
    if not (is_async or inspect.isgenerator(body)):
        passage.close()
        return result
    kept = as_generator(Source(body, is_async, passage), is_async)
    if name:
        setattr(result, name, kept)
    return result if name else kept


class Handoff:
    """The current block, ready to be taken up in another thread."""

    _opens_block = False

    def __init__(self) -> None:
        self._state = CURRENT.get().handed()

    def __call__(self, function: Any, instance: object, args: Any, kwargs: Any) -> Any:
        return call_within(Passage(self._state, self._opens_block), function, args, kwargs)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, and give back exactly what it returns."""
        passage = Passage(self._state, self._opens_block)
        try:
            with passage:
                return function(*args, **kwargs)
        finally:
            passage.close()


def pack(state: State) -> State:
    """Plain values, for another process. Where a part cannot travel, the work arrives lost."""
    far = State(
        bust=state.bust,
        key=_KeyFunctionName(state.key) if callable(state.key) else state.key,
        sample=state.sample,
        mode=state.mode,
        inherited=state.inherited,
        held=state.held,
        sent=state.sent or config.to_send(),
        stray=FOR_GOOD if state.astray else (),
        stray_overrides=state.stray_overrides,
        unsure=state.is_lost(UNSET),
    )
    try:
        if (scope := resolve(state.scopes)) is not UNSET:
            far.scopes = (scope,)
        if (scope := resolve([config.current(state.sent).scope])) is not UNSET:
            far.sent = tuple((dict(far.sent) | {"scope": scope}).items())
    except Exception:  # the calls that needed this scope will say that they lost it
        far.stray = FOR_GOOD
    return far


def unpack(far: State) -> State:
    if type(far.key) is not _KeyFunctionName:
        return far
    try:
        return replace(far, key=pkgutil.resolve_name(far.key.name))
    except Exception:  # the calls say that they lost it
        return replace(far, key=UNSET, stray=FOR_GOOD, stray_overrides=True)


class _KeyFunctionName:
    """pickle would send a name too, but where the worker lacks that name, the pool would break."""

    def __init__(self, function: Any) -> None:
        place = module_of(function), getattr(function, "__qualname__", "")
        self.name = ":".join(place) if find(*place) is function else ""
