"""A decorated function: what is fixed about it, and what it has learned in this process."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Literal

from cachedllm import config
from cachedllm.calls.options import Options
from cachedllm.calls.terms import Terms
from cachedllm.config import Sent, Settings
from cachedllm.context.state import CURRENT, OPEN_SCOPES, State
from cachedllm.errors import ScopeError, StoreError, warn
from cachedllm.keys.request import Keyer
from cachedllm.origins import MAIN, adopt_package, is_users, is_users_function, package
from cachedllm.providers.libraries import is_sdk
from cachedllm.scope import UNSET, resolve
from cachedllm.stats import Stats

Kind = Literal["plain", "coroutine", "generator", "async generator"]
_MOST_TERMS = 1024  # one for each scope in use
_THEN = {
    "key": "The derived key was used in its place.",
    "cache_if": "The result was taken as not worth keeping.",
    "on_call": "The call itself was not affected.",
}


class Function:
    def __init__(
        self, original: Any, options: Options, sent: Sent = (), left_a_scope: bool = False
    ) -> None:
        self.original, self.options, self.sent = original, options, sent
        self.left_a_scope = left_a_scope  # it was sent to this process while one was open
        target = original.__func__ if type(original) in (classmethod, staticmethod) else original
        self.name = name_of(target)
        self.label = f"{self.name.rpartition('<locals>.')[2]}()"  # for messages
        self.namespace = options.namespace or _namespace(_innermost(target))
        self.kind = _kind(target)
        self.is_bound = hasattr(original, "__self__")
        _adopt(target)
        self.own_code = _own_code(target)
        self.keyer = Keyer(self.name, target, options.key_fields, options.ignore, options.version)
        self.stats = Stats()
        self.gives_awaitables = False  # although it is a plain function
        self.made_classes: dict[str, type] = {}
        self.recent_misses: dict[Any, Any] = {}
        self._warned: dict[object, object] = {}
        self._terms: tuple[Any, Any] = None, None  # the latest settings, and the terms under them

    def terms(self, state: State) -> Terms:
        settings, (known, recall) = config.current(state.sent or self.sent), self._terms
        if settings is not known:
            fixed = (self.namespace, self.name), self.options, self.left_a_scope, settings
            recall = functools.lru_cache(_MOST_TERMS)(functools.partial(Terms, *fixed))
            self._terms = settings, recall
        terms: Terms = recall(self._scope(state, settings), state.mode, state.bust)
        return terms

    def _scope(self, state: State, settings: Settings) -> Any:
        """A Scope, None if it is explicitly shared, or UNSET."""
        own = self.options.scope
        if own is UNSET is state.inherited is settings.scope:  # the usual case, and quick
            scopes = state.scopes
            if not scopes:
                return UNSET
            if len(scopes) == 1 and not callable(scopes[0]):
                return scopes[0]
        if own is None:
            return None
        try:
            scope = resolve((*state.scopes, own, state.inherited or UNSET, settings.scope))
        except ScopeError as error:
            raise ScopeError(f"{self.label}: {error}") from None
        shared = scope is UNSET and state.inherited is None and state.running and state.running.open
        return None if shared else scope

    def warn(self, cause: object, message: str) -> None:
        first = object()
        if self._warned.setdefault(cause, first) is first:
            warn(f"{self.label}: {message}")

    def ask(self, option: str, callback: Any, argument: Any) -> Any:
        """Call one of the user's functions whose failure must not fail the call."""
        try:
            return callback(argument)
        except Exception as error:
            self.warn(
                option, f"its {option} function raised {type(error).__name__}. {_THEN[option]}"
            )
            return None

    @contextmanager
    def store_job(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise StoreError(f"{self.label}: {error}. Try again when it is back.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        options = replace(self.options, namespace=self.namespace)
        scoped = self.left_a_scope or bool(OPEN_SCOPES) or CURRENT.get().scoped
        return type(self), (self.original, options, self.sent or config.to_send(), scoped)


def _innermost(target: Any) -> Any:
    while type(target) is functools.partial:
        target = target.func
    return target if isinstance(getattr(target, "__qualname__", None), str) else type(target)


def name_of(target: Any) -> str:
    return str(_innermost(target).__qualname__)


def _namespace(function: Any) -> str:
    module = str(getattr(function, "__module__", None))
    if module not in MAIN:
        return module
    inner = inspect.unwrap(function.__call__ if isinstance(function, type) else function)
    file = Path(getattr(inner, "__globals__", {}).get("__file__") or "<stdin>")
    if file.name.startswith("<"):
        return "__main__"
    return file.absolute().parent.name if file.stem == "__main__" else file.stem


def _kind(target: Any) -> Kind:
    while type(target) is functools.partial:
        target = target.func
    candidates = [target, getattr(type(target), "__call__", None)]  # noqa: B004
    if is_sdk(package(getattr(target, "__module__", None))):
        candidates.append(inspect.unwrap(target))  # its async methods sit behind a plain wrapper
    if any(map(inspect.iscoroutinefunction, candidates)):
        return "coroutine"
    if any(map(inspect.isasyncgenfunction, candidates[:2])):
        return "async generator"
    return "generator" if any(map(inspect.isgeneratorfunction, candidates[:2])) else "plain"


def _adopt(target: Any) -> None:
    """A decorated function's package is the user's code, wherever it is installed."""
    inner = inspect.unwrap(target)
    if type(inner) is FunctionType and not (
        inspect.ismethod(target) or is_users(inner.__globals__)
    ):
        top = str(inner.__globals__.get("__name__")).partition(".")[0]
        if not is_sdk(top):
            adopt_package(top)


def _own_code(target: Any) -> list[CodeType]:
    """Its code and that of the user's decorators on it."""
    found = []
    target = _innermost(target)
    target = target.__call__ if isinstance(target, type) else target
    while target is not None:
        function = getattr(target, "__func__", target)
        if is_users_function(function):
            found.append(function.__code__)
        target = getattr(target, "__wrapped__", None)
    return found
