"""What type checkers see of the decorator, its options and the functions that it returns."""

# mypy takes the overloads of `map` for a use of R as a parameter, and asks for invariance.
# mypy: disable-error-code="misc"

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, Protocol, TypedDict, TypeVar, overload

from cachedllm._calls.explain import Explanation
from cachedllm._config import Level
from cachedllm._keys.inputs import KeyInputs
from cachedllm.scope import ScopeOption
from cachedllm.stats import Stats
from cachedllm.stores._locate import StoreOption

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)
S = TypeVar("S", contravariant=True)


class Options(TypedDict, total=False):
    store: StoreOption | None
    ttl: float | timedelta | None
    level: Level | None
    max_wait: float | timedelta | None
    key_fields: Iterable[str] | None
    ignore: Iterable[str]
    scope: ScopeOption
    require_scope: bool
    key: str | Callable[[KeyInputs], str | Awaitable[str]] | None
    bust: bool
    namespace: str | None
    version: str | None
    revisions: Mapping[str, str | Callable[[], str]] | None
    cacheable: bool | Callable[[KeyInputs], object]
    cache_if: Callable[[Any], object] | None


class CachedFunction(Protocol[P, R]):
    """The type of a decorated function, or of a decorated method once it is bound."""

    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def cache_key(self, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation: ...
    def forget(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...
    def cache_clear(self) -> int: ...
    def cache_info(self) -> Stats: ...
    @overload
    def map(
        self: "CachedFunction[..., Coroutine[Any, Any, T]]", inputs: Iterable[Any], **options: Any
    ) -> Coroutine[Any, Any, list[T]]: ...
    @overload
    def map(self: "CachedFunction[..., T]", inputs: Iterable[Any], **options: Any) -> list[T]: ...


# A method is known by the name of its first parameter: by type alone, a static one looks the same.
class Method(Protocol[S, P, R]):
    def __call__(_, /, self: S, *args: P.args, **kwargs: P.kwargs) -> R: ...


class ClassMethod(Protocol[S, P, R]):
    def __call__(_, /, cls: type[S], *args: P.args, **kwargs: P.kwargs) -> R: ...


class CachedMethod(CachedFunction[Concatenate[S, P], R], Protocol[S, P, R]):
    @overload
    def __get__(self, instance: None, owner: type, /) -> CachedFunction[Concatenate[S, P], R]: ...
    @overload
    def __get__(self, instance: S, owner: type | None = None, /) -> CachedFunction[P, R]: ...


class CachedClassMethod(CachedFunction[Concatenate[type[S], P], R], Protocol[S, P, R]):
    def __get__(self, instance: object, owner: type | None = None, /) -> CachedFunction[P, R]: ...


class Decorator(Protocol):
    @overload
    def __call__(self, function: Method[S, P, R], /) -> CachedMethod[S, P, R]: ...
    @overload
    def __call__(self, function: ClassMethod[S, P, R], /) -> CachedClassMethod[S, P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> CachedFunction[P, R]: ...
