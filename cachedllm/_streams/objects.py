"""Which results are streams, and what the caller gets in their place."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import NamedTuple, Self

from cachedllm._bytecode.outcomes import delegates, yields_in_except
from cachedllm._context.flows import End, Flow, as_generator
from cachedllm._providers.libraries import is_sdk
from cachedllm._support.drivers import finish
from cachedllm._support.origins import find, is_users, package


class StreamForm(NamedTuple):
    """What a replay has to look like. The class's module and name are empty for a generator."""

    is_async: bool
    module: str = ""
    name: str = ""

    @property
    def is_sdks(self) -> bool:
        return is_sdk(package(self.module))


def stream_form(result: object, awaited: bool) -> StreamForm | None:
    """None if the result is no stream."""
    cls = type(result)
    is_sync, is_async = hasattr(cls, "__next__"), hasattr(cls, "__anext__")
    if not (is_sync or is_async):
        return None
    if inspect.isgenerator(result) and result.gi_suspended:
        return None  # primed to be sent values, or someone else's to read
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        return StreamForm(is_async)
    # A file or a cursor iterates too, but a replay could not do all else that it does.
    offers = {name for name in dir(cls) if not name.startswith("_")}
    if not (is_sdk(package(cls.__module__)) or offers <= {"close", "aclose"}) or "read" in offers:
        return None
    cls = result.__class__
    return StreamForm(is_async and (awaited or not is_sync), cls.__module__, cls.__qualname__)


def may_yield_in_except(stream: object) -> bool:
    """Whether it is a generator with a `yield` inside an `except` block, or a `yield from`."""
    code = getattr(stream, "gi_code", None) or getattr(stream, "ag_code", None)
    return bool(code and (yields_in_except(code) or delegates(code)))


def is_in_except_block(stream: object) -> bool:
    """Whether a generator of the user's, or one that it delegates to, has yielded from one."""
    while frame := getattr(stream, "gi_frame", None) or getattr(stream, "ag_frame", None):
        if frame.f_lasti in yields_in_except(frame.f_code) and is_users(frame.f_globals):
            return True
        stream = getattr(stream, "gi_yieldfrom", None)
    return False


def is_lazy_manager(result: object) -> bool:
    """Such as `client.messages.stream(...)`, which sends nothing until it is entered."""
    return type(result).__name__.endswith(("ContextManager", "StreamManager"))


def present(flow: Flow, form: StreamForm, original: object = None) -> object:
    """The flow as a stream of this form. `original` is the real one, at a miss."""
    is_async, module, name = form
    if not name:
        return as_generator(flow, is_async)
    cls = find(module, name) if original is None else original.__class__
    return (AsyncStream if is_async else Stream)(flow, cls, original)


class _StreamProxy:
    """Passes for an SDK's stream. On a miss, the original answers for all but iterating."""

    def __init__(self, flow: Flow, cls: object, original: object) -> None:
        self._flow, self._cls, self._original = flow, cls, original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls if isinstance(self._cls, type) else type(self)

    def __getattr__(self, name: str) -> object:
        original = vars(self).get("_original")
        if original is None or name.startswith("__"):
            raise AttributeError(f"a stream that comes through the cache has no {name!r}")
        return getattr(original, name)


class Stream(_StreamProxy):
    def __iter__(self) -> Iterator[object]:
        return self

    def __next__(self) -> object:
        """With no generator between, since the original may let two threads read it at once."""
        try:
            chunk = self._flow.step()
        except BaseException as error:
            finish(self._flow.close(error))
            raise
        if type(chunk) is End:
            finish(self._flow.end(chunk.value))
            raise StopIteration
        return chunk

    def close(self) -> None:
        finish(self._flow.close())

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncStream(_StreamProxy):
    def __init__(self, flow: Flow, cls: object, original: object) -> None:
        super().__init__(flow, cls, original)
        self._chunks = as_generator(flow, True)  # which the event loop closes, if it is abandoned

    def __aiter__(self) -> AsyncIterator[object]:
        return self

    def __anext__(self) -> Awaitable[object]:
        step: Awaitable[object] = anext(self._chunks)
        return step

    async def close(self) -> None:
        await self._flow.close()
        if not self._chunks.ag_running:
            await self._chunks.aclose()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
