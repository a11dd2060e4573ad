"""A decorated function: what is fixed about it, and what it has learned in this process."""

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, TypeVar

from cachedllm import _config as config
from cachedllm._calls.options import Options
from cachedllm._calls.restless import RestlessReads
from cachedllm._calls.settings import ResolvedSettings, resolve_settings
from cachedllm._config import Sent, Settings
from cachedllm._context.state import State, in_scoped_work
from cachedllm._keys.builder import KeyBuilder
from cachedllm._providers.libraries import is_sdk
from cachedllm._support.origins import MAIN, adopt_package, is_users, package
from cachedllm.errors import ScopeError, StoreError, warn
from cachedllm.stats import Stats

T = TypeVar("T")
FunctionKind = Literal["plain", "coroutine", "generator", "async generator"]

_MOST_SETTINGS = 1024  # one for each scope in use
_MOST_NOTES = 10_000
_CONSEQUENCES = {
    "key": "The derived key was used in its place.",
    "cache_if": "The result was taken as not worth keeping.",
    "on_call": "The call itself was not affected.",
}


class Function:
    """`sent` and `left_a_scope` are for one that was pickled in another process."""

    def __init__(
        self, original: Any, options: Options, sent: Sent = (), left_a_scope: bool = False
    ) -> None:
        self.original, self.options = original, options
        self._sent, self._left_a_scope = sent, left_a_scope
        target = original.__func__ if type(original) in (classmethod, staticmethod) else original
        self.name = name_of(target)
        self.label = f"{self.name.rpartition('<locals>.')[2]}()"  # for messages
        self.namespace = options.namespace or _namespace(_innermost(target))
        self.kind = _kind(target)
        self.is_generator = self.kind in ("generator", "async generator")
        self.is_bound = hasattr(original, "__self__")
        _adopt(target)
        self.keys = KeyBuilder(
            self.name, target, options.key_fields, options.ignore, options.version
        )

        self.stats = Stats()
        self.restless_reads = RestlessReads()
        self.made_classes: dict[str, type] = {}  # that it has returned, and no module holds
        self.gives_awaitables = False  # although it is a plain function
        self.asks_over_http = False  # a model request has been seen inside it
        self.has_run_unseen = False  # it has run, but no model request has ever been seen
        self.runs_by_request = False  # its latest run asked a model, and had a doubt
        self.settled_notes: set[Hashable] = set()  # that a free run would leave as they are
        self._warned: dict[object, object] = {}
        self._resolver: tuple[Settings | None, Callable[..., ResolvedSettings]]
        self._resolver = None, resolve_settings

    def settings(self, state: State) -> ResolvedSettings:
        """For a call made in this state."""
        configured = config.current(state.sent or self._sent)
        known, resolve = self._resolver
        if configured is not known:
            fixed = (self.namespace, self.name), self.options, self._left_a_scope, configured
            resolve = functools.lru_cache(_MOST_SETTINGS)(
                functools.partial(resolve_settings, *fixed)
            )
            self._resolver = configured, resolve
        try:
            scope = state.resolve_scope(self.options.scope, configured.scope)
        except ScopeError as error:
            raise ScopeError(f"{self.label}: {error}") from None
        overrides = state.overrides
        return resolve(scope, overrides.mode, overrides.bust)

    def learn_of_awaitable(self) -> None:
        self.gives_awaitables = True

    def learn_of_run(self, asked_model: bool, has_doubt: bool) -> None:
        self.asks_over_http |= asked_model
        self.has_run_unseen = not self.asks_over_http
        self.runs_by_request = asked_model and has_doubt

    def learn_of_note(self, name: Hashable, is_settled: bool) -> None:
        if len(self.settled_notes) > _MOST_NOTES:
            self.settled_notes = set()
        if is_settled:
            self.settled_notes.add(name)
        else:
            self.settled_notes.discard(name)

    def warn(self, cause: object, message: str) -> None:
        """Once for each cause."""
        token = object()
        is_first = self._warned.setdefault(cause, token) is token  # atomic, unlike a test and a set
        if is_first:
            warn(f"{self.label}: {message}")

    def ask(self, option: str, callback: Callable[[Any], T], argument: object) -> T | None:
        """Call one of the user's functions whose failure must not fail the call."""
        try:
            return callback(argument)
        except Exception as error:
            problem = f"its {option} function raised {type(error).__name__}."
            self.warn(option, f"{problem} {_CONSEQUENCES[option]}")
            return None

    @contextmanager
    def store_job(self) -> Iterator[None]:
        """Around work whose whole job is the store, so that its failure names this function."""
        try:
            yield
        except StoreError as error:
            raise StoreError(f"{self.label}: {error}. Try again when it is back.") from None

    def __reduce__(self) -> tuple[object, ...]:
        options = replace(self.options, namespace=self.namespace)
        scoped = self._left_a_scope or in_scoped_work()
        return type(self), (self.original, options, self._sent or config.to_send(), scoped)


def _innermost(target: Any) -> Any:
    while type(target) is functools.partial:
        target = target.func
    return target if isinstance(getattr(target, "__qualname__", None), str) else type(target)


def name_of(target: object) -> str:
    return str(_innermost(target).__qualname__)


def _namespace(function: Callable[..., object]) -> str:
    module = str(getattr(function, "__module__", None))
    if module not in MAIN:
        return module
    inner = inspect.unwrap(function.__call__ if isinstance(function, type) else function)
    file = Path(getattr(inner, "__globals__", {}).get("__file__") or "<stdin>")
    if file.name.startswith("<"):
        return "__main__"
    return file.absolute().parent.name if file.stem == "__main__" else file.stem


def _kind(target: Any) -> FunctionKind:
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


def _adopt(target: Callable[..., object]) -> None:
    """A decorated function's package is the user's code, wherever it is installed."""
    inner = inspect.unwrap(target)
    if type(inner) is FunctionType and not (
        inspect.ismethod(target) or is_users(inner.__globals__)
    ):
        top = str(inner.__globals__.get("__name__")).partition(".")[0]
        if not is_sdk(top):
            adopt_package(top)
