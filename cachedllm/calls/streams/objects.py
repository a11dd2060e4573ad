"""Which results are streams, and what the caller gets in their place."""

import inspect
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from cachedllm.context.flows import End, Flow, as_generator
from cachedllm.drivers import finish
from cachedllm.origins import find, package
from cachedllm.providers.libraries import is_sdk


def stream_form(result: Any, awaited: bool) -> list[Any] | None:
    """[is it async, its class's module, its class's name], the last two empty for a generator."""
    cls = type(result)
    is_sync, is_async = hasattr(cls, "__next__"), hasattr(cls, "__anext__")
    if not (is_sync or is_async):
        return None
    if inspect.isgenerator(result) and result.gi_suspended:
        return None  # primed to be sent values, or someone else's to read
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return [is_async, "", ""]
    # A file or a cursor iterates too, but a replay could not do all else that it does.
    offers = {name for name in dir(cls) if not name.startswith("_")}
    if not (is_sdk(package(cls.__module__)) or offers <= {"close", "aclose"}) or "read" in offers:
        return None
    cls = result.__class__
    return [is_async and (awaited or not is_sync), cls.__module__, cls.__qualname__]


def is_lazy_manager(result: Any) -> bool:
    """Such as `client.messages.stream(...)`, which sends nothing until it is entered."""
    cls = type(result)
    return cls.__name__.endswith("ContextManager") or cls.__name__.endswith("StreamManager")


def present(flow: Flow, form: list[Any], original: Any = None) -> Any:
    is_async, module, name = form
    if not name:
        return as_generator(flow, is_async)
    cls = find(module, name) if original is None else original.__class__
    return (AsyncStream if is_async else Stream)(flow, cls, original)


class _StandIn:
    """Passes for an SDK's stream. On a miss, the original answers for all but iterating."""

    def __init__(self, flow: Flow, cls: Any, original: Any) -> None:
        self._flow, self._cls, self._original = flow, cls, original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls if isinstance(self._cls, type) else type(self)

    def __getattr__(self, name: str) -> Any:
        original = vars(self).get("_original")
        if original is None or name.startswith("__"):
            raise AttributeError(f"a stream that comes through the cache has no {name!r}")
        return getattr(original, name)


class Stream(_StandIn):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        chunk = finish(self._flow.step())
        if type(chunk) is End:
            raise StopIteration
        return chunk

    def close(self) -> None:
        finish(self._flow.close())

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncStream(_StandIn):
    def __init__(self, flow: Flow, cls: Any, original: Any) -> None:
        super().__init__(flow, cls, original)
        self._chunks = as_generator(flow, True)  # which the event loop closes, if it is abandoned

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    def __anext__(self) -> Any:
        return anext(self._chunks)

    async def close(self) -> None:
        await self._flow.close()
        if not self._chunks.ag_running:
            await self._chunks.aclose()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
