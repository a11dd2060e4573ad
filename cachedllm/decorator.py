"""`cached_llm_call`, and the methods that it adds to a function."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Unpack, overload

from cachedllm._calls.batch import Batch
from cachedllm._calls.call import Args, Call, Kwargs, open_call
from cachedllm._calls.explain import Explanation, explain
from cachedllm._calls.function import name_of
from cachedllm._calls.key import CallKey, derive_key
from cachedllm._calls.options import checked_options
from cachedllm._calls.pipeline import CachingBehaviour
from cachedllm._calls.removal import clear, forget
from cachedllm._context.handoff import call_within
from cachedllm._context.state import ContextRunner, current_state
from cachedllm._keys.inputs import key_field_error
from cachedllm._support.wrapper import BoundWrapper, Wrapper
from cachedllm.errors import ConfigError
from cachedllm.signatures import (
    CachedClassMethod,
    CachedFunction,
    CachedMethod,
    ClassMethod,
    Decorator,
    Method,
    Options,
    P,
    R,
    S,
)
from cachedllm.stats import Stats


class _Methods:
    """Shared by the wrapper and its bound form, which has the instance."""

    if TYPE_CHECKING:  # at run time, annotations here would hide the function's own
        _self_wrapper: CachingBehaviour
        _self_instance: object
        __wrapped__: Callable[..., object]

    def _self_call(self, args: Args, kwargs: Kwargs) -> Call:
        instance = getattr(self.__wrapped__, "__self__", self._self_instance)
        return open_call(self._self_wrapper, self.__wrapped__, instance, args, kwargs)

    def _self_keyed(self, args: Args, kwargs: Kwargs) -> tuple[Call, CallKey]:
        call = self._self_call(args, kwargs)
        key = derive_key(call, peek=True)
        if isinstance(key, CallKey):
            return call, key
        with ThreadPoolExecutor(1) as pool:  # an async key function, and our loop may be busy
            return call, pool.submit(contextvars.copy_context().run, asyncio.run, key).result()

    def cache_key(self, /, *args: object, **kwargs: object) -> str:
        """The key of this call's whole entry."""
        _, key = self._self_keyed(args, kwargs)
        if key.snapshot and key.snapshot.unkeyable:
            raise key_field_error(self._self_wrapper.keys.name, key.snapshot.unkeyable)
        return str(key.key)

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """Would this call hit, and if not, why? Calls nothing and writes nothing."""
        return explain(*self._self_keyed(args, kwargs))

    def forget(self, /, *args: object, **kwargs: object) -> bool:
        """Remove this call's entry and its requests. Returns whether there was anything."""
        return forget(*self._self_keyed(args, kwargs))

    def cache_clear(self) -> int:
        """Remove all that this function's current code would use; in a scope, only that scope's."""
        return clear(self._self_wrapper)

    def cache_info(self) -> Stats:
        """The counts so far, in this process."""
        return self._self_wrapper.stats.snapshot()

    def map(
        self,
        inputs: Iterable[object],
        *,
        concurrency: int = 8,
        return_exceptions: bool = False,
        progress: bool = True,
        **kwargs: object,
    ) -> object:
        """`f(x, **kwargs)` for each input, in order. Awaitable when the function is async."""
        function = self._self_wrapper
        if function.is_generator:
            raise ConfigError(
                f"{function.label} is a generator, which does nothing until it is read. "
                "Map a cached function that reads it."
            )
        batch = Batch(function.label[:-2], inputs, concurrency, return_exceptions, progress)

        def make_call(item: object) -> Call:
            return self._self_call((item,), kwargs)

        if function.kind == "plain":
            return batch.run(make_call)
        return call_within(
            ContextRunner(current_state().captured()), batch.run_async, [make_call], {}
        )


class _BoundCached(BoundWrapper, _Methods):
    pass


class _Cached(Wrapper, _Methods):
    __bound_function_wrapper__ = _BoundCached


@overload
def cached_llm_call(function: None = None, /, **options: Unpack[Options]) -> Decorator: ...
@overload
def cached_llm_call(
    function: Method[S, P, R], /, **options: Unpack[Options]
) -> CachedMethod[S, P, R]: ...
@overload
def cached_llm_call(
    function: ClassMethod[S, P, R], /, **options: Unpack[Options]
) -> CachedClassMethod[S, P, R]: ...
@overload
def cached_llm_call(
    function: Callable[P, R], /, **options: Unpack[Options]
) -> CachedFunction[P, R]: ...
def cached_llm_call(function: Any = None, /, **options: Any) -> Any:
    """Keep a function's answers, and reuse one when the model would be asked the same thing.

    Where it is sure of that, it skips the function. Otherwise the function runs, and its model
    requests are answered from the cache.

    >>> @cached_llm_call(ttl=3600, ignore=("request_id",))
    ... def ask(prompt: str, request_id: str = "") -> str: ...

    store: a directory, a URL or a `Store`. By default, as `configure` says.
    ttl: seconds, a timedelta, or None for no expiry. By default 300.
    level: "auto", or "call" to store whole results in spite of doubts, or "request" to always run.
    max_wait: the longest that a call waits for an identical one. By default 60 seconds.
    key_fields: the parameters, or paths into them, that are keyed. By default all.
    ignore: arguments, paths into them, and variables that do not affect the answer.
    scope: a `Scope`, a tenant id, None for shared, or a function that gives one on each call.
    require_scope: refuse a call that has no scope.
    key: a string, or a function of `KeyInputs`, in place of the code, arguments and reads.
    bust: skip the read, and still write.
    namespace: the logical owner of the entries. By default the module's name.
    version: a label that stands in for the code.
    revisions: labels, or functions that give them, for what the function cannot see.
    cacheable: False, or a function of `KeyInputs`, to neither read nor write.
    cache_if: a function of the result, in place of the default rule on what is worth keeping.
    """
    if function is None:
        return lambda function: cached_llm_call(function, **options)
    if not (callable(function) or isinstance(function, classmethod)):
        raise ConfigError(
            f"cached_llm_call() takes a function, not a {type(function).__name__}. "
            "Give options by name, as in @cached_llm_call(ttl=3600)."
        )
    return _Cached(
        function, CachingBehaviour(function, checked_options(f"{name_of(function)}()", options))
    )
