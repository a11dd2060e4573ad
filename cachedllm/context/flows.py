"""Generators and async generators as one thing, so that logic around them is written once."""

import inspect
import sys
from collections.abc import AsyncGenerator, Generator
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

from cachedllm.context.state import Passage
from cachedllm.drivers import finish


class End(NamedTuple):
    """What a step gives when there are no more chunks."""

    value: Any = None


class Flow(Protocol):
    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        """The next chunk, or an `End`."""

    async def close(self) -> None:
        """Safe to call again."""


class Source:
    """An iterator of either kind as a flow. Each step runs inside `passage`."""

    def __init__(self, stream: Any, is_async: bool, passage: Passage) -> None:
        self.stream = stream
        self.is_async = is_async
        self._passage = passage
        self._hidden = not inspect.isasyncgen(stream)

    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        stream = self.stream
        with self._passage:
            if self.is_async:
                try:
                    if thrown is not None:
                        return await stream.athrow(thrown)
                    if not self._hidden:
                        self._hidden = True
                        return await _first_step(stream)
                    return await (anext(stream) if sent is None else stream.asend(sent))
                except StopAsyncIteration:
                    return End()
            try:
                if thrown is not None:
                    return stream.throw(thrown)
                return next(stream) if sent is None else stream.send(sent)
            except StopIteration as stop:
                return End(stop.value)

    async def close(self) -> None:
        # Letting go matters too: Gemini's async stream hangs up only when it is collected.
        stream, self.stream = self.stream, None
        # Only a generator runs code as it closes. Other streams may be closed in mid-step.
        runs = inspect.isgenerator(stream) or inspect.isasyncgen(stream)
        try:
            with self._passage if runs else nullcontext():
                await close(stream, self.is_async)
        finally:
            self._passage.close()


def _first_step(stream: Any) -> Any:
    """Hides an async generator from the event loop, which closes ours, and ours closes it.

    At shutdown the loop would close both at once, and this one outside its passage.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(stream)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def close(stream: Any, is_async: bool) -> None:
    method = (is_async and getattr(stream, "aclose", None)) or getattr(stream, "close", None)
    if method and inspect.isawaitable(closing := method()):
        await closing


def generator(flow: Flow) -> Generator[Any, Any, Any]:
    sent = thrown = None
    try:
        while type(chunk := finish(flow.step(sent, thrown))) is not End:
            try:
                sent, thrown = (yield chunk), None
            except GeneratorExit:
                raise
            except BaseException as error:
                sent, thrown = None, error
        return chunk.value
    finally:
        finish(flow.close())


async def async_generator(flow: Flow) -> AsyncGenerator[Any, Any]:
    sent = thrown = None
    try:
        while type(chunk := await flow.step(sent, thrown)) is not End:
            try:
                sent, thrown = (yield chunk), None
            except GeneratorExit:
                raise
            except BaseException as error:
                sent, thrown = None, error
    finally:
        await flow.close()


def as_generator(flow: Flow, is_async: bool) -> Any:
    return async_generator(flow) if is_async else generator(flow)
