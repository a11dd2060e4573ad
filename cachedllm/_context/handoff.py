"""Handing the current block to work that runs later, or in another thread."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from cachedllm._context.flows import Source, as_generator
from cachedllm._context.state import CURRENT, ContextRunner
from cachedllm._providers.libraries import body_name
from cachedllm._support.wrapper import Arguments, Function, Keywords

P = ParamSpec("P")
T = TypeVar("T")


def call_within(
    runner: ContextRunner, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    """Call a function of any kind. A coroutine or generator stays in the runner to its end."""
    if inspect.iscoroutinefunction(function):
        return _await_within(runner, lambda: function(*args, **kwargs))
    try:
        with runner:
            result = function(*args, **kwargs)
    except BaseException:
        runner.close()
        raise
    if inspect.iscoroutine(result):
        return _await_within(runner, lambda: result)
    return _close_after(runner, result)


async def _await_within(runner: ContextRunner, start: Callable[[], Awaitable[object]]) -> object:
    try:
        with runner:
            result = await start()
    except BaseException:
        runner.close()
        raise
    return _close_after(runner, result)


def _close_after(runner: ContextRunner, result: object) -> object:
    """Close the runner, unless the result is a generator or a web response that streams one."""
    if type(result) is tuple and result:  # as Flask takes a body with its status or headers
        first = _close_after(runner, result[0])
        return result if first is result[0] else (first, *result[1:])
    name = body_name(type(result))
    body = getattr(result, name, None) if name else result
    is_async = inspect.isasyncgen(body)
    if not (is_async or inspect.isgenerator(body)):
        runner.close()
        return result
    within = as_generator(Source(body, is_async, runner), is_async)
    if not name:
        return within
    setattr(result, name, within)
    return result


class CapturedContext:
    """The current block, ready to be taken up in another thread."""

    _opens_scope = False

    def __init__(self) -> None:
        self._state = CURRENT.get().captured()

    def __call__(
        self, function: Function, instance: object, args: Arguments, kwargs: Keywords
    ) -> object:
        """As a wrapt wrapper, for `carry`."""
        return call_within(ContextRunner(self._state, self._opens_scope), function, args, kwargs)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function, and give back exactly what it returns."""
        runner = ContextRunner(self._state, self._opens_scope)
        try:
            with runner:
                return function(*args, **kwargs)
        finally:
            runner.close()
