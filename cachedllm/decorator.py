"""`cached_llm_call`, and the methods that it adds to a function."""

import asyncio
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import (
    TYPE_CHECKING,
    Any,
    Unpack,
    overload,
)

from cachedllm.admin import Selection
from cachedllm.calls.batch import Batch
from cachedllm.calls.call import Call
from cachedllm.calls.explain import Explanation, explain
from cachedllm.calls.function import name_of
from cachedllm.calls.options import checked_options
from cachedllm.calls.pipeline import Caching
from cachedllm.context.handoff import call_within
from cachedllm.context.state import CURRENT, Passage
from cachedllm.errors import ConfigError, ScopeError
from cachedllm.scope import UNSET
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
from cachedllm.wrapper import BoundWrapper, Wrapper


class _Methods:
    """Shared by the wrapper and its bound form, which has the instance."""

    if TYPE_CHECKING:  # at run time, annotations here would hide the function's own
        _self_wrapper: Caching
        _self_instance: Any
        __wrapped__: Any

    def _self_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        instance = getattr(self.__wrapped__, "__self__", self._self_instance)
        return Call(self._self_wrapper, self.__wrapped__, instance, args, kwargs)

    def _self_prepared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        call = self._self_call(args, kwargs)
        pending: Any = call.prepare(peek=True)
        if pending is not None:  # an async key function, and this thread's loop may be busy with us
            with ThreadPoolExecutor(1) as pool:
                pool.submit(contextvars.copy_context().run, asyncio.run, pending).result()
        return call

    def cache_key(self, /, *args: Any, **kwargs: Any) -> str:
        """The key of this call."""
        return str(self._self_prepared(args, kwargs).key)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Would this call hit, and if not, why? Calls nothing and writes nothing."""
        return explain(self._self_prepared(args, kwargs))

    def forget(self, /, *args: Any, **kwargs: Any) -> bool:
        """Remove this call's entry. Returns whether there was one."""
        call = self._self_prepared(args, kwargs)
        with call.function.store_job():
            return bool(call.terms.store.erase([call.address]))

    def cache_clear(self) -> int:
        """Remove what this function's current code wrote; inside a scope, that scope's only."""
        function, state = self._self_wrapper, CURRENT.get()
        terms, ours = function.terms(state), (function.name, function.keyer.origin())
        if (scope := terms.scope) is UNSET and state.astray:
            raise ScopeError(
                f"{function.label}: cache_clear() has lost its context, and would clear every "
                "scope. Wrap the work that calls it in carry()."
            )
        with function.store_job():
            return Selection(terms.store, function.namespace, scope).erase(
                lambda _, about: (
                    (about.function, about.code) == ours and scope in (UNSET, about.owner)
                )
            )

    def cache_info(self) -> Stats:
        """The counts so far, in this process."""
        return self._self_wrapper.stats.snapshot()

    def map(
        self,
        inputs: Iterable[Any],
        *,
        concurrency: int = 8,
        return_exceptions: bool = False,
        progress: bool = True,
        **kwargs: Any,
    ) -> Any:
        """`f(x, **kwargs)` for each input, in order. Awaitable when the function is async."""
        function = self._self_wrapper
        if function.kind.endswith("generator"):
            raise ConfigError(
                f"{function.label} is a generator, which does nothing until it is read. "
                "Map a cached function that reads it."
            )
        batch = Batch(function.label[:-2], inputs, concurrency, return_exceptions, progress)

        def make_call(item: Any) -> Call:
            return self._self_call((item,), kwargs)

        if function.kind == "plain":
            return batch.run(make_call)
        return call_within(Passage(CURRENT.get().handed()), batch.run_async, [make_call], {})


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
    """Keep a function's answers, and reuse one when the same code is asked the same thing.

    >>> @cached_llm_call(ttl=3600, ignore=("request_id",))
    ... def ask(prompt: str, request_id: str = "") -> str: ...

    store: a directory, a URL or a `Store`. By default, as `configure` says.
    ttl: seconds, a timedelta, or None for no expiry. By default 300.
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
    return _Cached(function, Caching(function, checked_options(f"{name_of(function)}()", options)))
