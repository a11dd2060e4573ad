"""Generators and async generators as one thing, so that logic around them is written once."""

import inspect
from collections.abc import AsyncGenerator, Generator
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

    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        stream = self.stream
        with self._passage:
            if self.is_async:
                try:
                    if thrown is not None:
                        return await stream.athrow(thrown)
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
        close = (self.is_async and getattr(stream, "aclose", None)) or getattr(
            stream, "close", None
        )
        try:
            with self._passage:
                if close and inspect.isawaitable(closing := close()):
                    await closing
        finally:
            self._passage.close()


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
