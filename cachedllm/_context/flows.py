"""Generators and async generators as one thing, so that logic around them is written once."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from cachedllm._context.state import ContextRunner
from cachedllm._support.drivers import finish, ready


class End(NamedTuple):
    """What a step gives when there are no more chunks."""

    value: object = None  # what the generator returned


class Flow(ABC):
    """A stream of chunks. Its coroutines suspend only if the stream is async.

    Only a step has a form for each kind, since to run a coroutine for every chunk of a plain
    generator would take longer than all the rest of the step.
    """

    @abstractmethod
    def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        """The next chunk, or an `End`. Only a flow that `driven` gave is sent anything."""

    @abstractmethod
    async def async_step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        """The same, of an async stream."""

    async def driven(self) -> "Flow":
        """The reader is sending in a value or an exception. Gives the flow that is to take it."""
        return self

    async def end(self, returned: object) -> None:
        """The reader has had the last chunk."""
        await self.close()

    @abstractmethod
    async def close(self, error: BaseException | None = None) -> None:
        """The reader has left, or a step has raised `error`. Safe to call again."""


Start = Callable[[], Coroutine[object, None, Flow]]


class Source(Flow):
    """An iterator of either kind as a flow. Each step runs inside `runner`."""

    def __init__(self, stream: Any, is_async: bool, runner: ContextRunner) -> None:
        self.stream = stream  # None once it is closed
        self.is_async = is_async
        self._runner = runner
        self._must_hide = inspect.isasyncgen(stream)

    def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        if self.stream is None:
            return End()
        try:
            with self._runner:
                if thrown is not None:
                    return self.stream.throw(thrown)
                return next(self.stream) if sent is None else self.stream.send(sent)
        except StopIteration as stop:
            return End(stop.value)

    async def async_step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        if self.stream is None:
            return End()
        try:
            with self._runner:
                if thrown is not None:
                    return await self.stream.athrow(thrown)
                if self._must_hide:
                    self._must_hide = False
                    return await _first_step(self.stream)
                return await (anext(self.stream) if sent is None else self.stream.asend(sent))
        except StopAsyncIteration:
            return End()

    async def close(self, error: BaseException | None = None) -> None:
        # Letting go matters too: Gemini's async stream hangs up only when it is collected.
        stream, self.stream = self.stream, None
        # Only a generator runs code as it closes. Other streams may be closed in mid-step.
        runs = inspect.isgenerator(stream) or inspect.isasyncgen(stream)
        try:
            with self._runner if runs else nullcontext():
                await close(stream, self.is_async)
        finally:
            self._runner.close()


def _first_step(stream: AsyncGenerator[object, object]) -> Awaitable[object]:
    """Hides an async generator from the event loop, which closes ours, and ours closes it.

    At shutdown the loop would close both at once, and this one outside its runner.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(stream)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def close(stream: object, is_async: bool) -> None:
    """Close a stream of either kind, if it can be closed."""
    method = (is_async and getattr(stream, "aclose", None)) or getattr(stream, "close", None)
    if method and inspect.isawaitable(closing := method()):
        await closing


def generator(start: Start) -> Generator[object, object, object]:
    flow, sent, thrown = finish(start()), None, None
    try:
        while type(chunk := flow.step(sent, thrown)) is not End:
            try:
                sent, thrown = (yield chunk), None
            except GeneratorExit:
                raise
            except BaseException as error:
                sent, thrown = None, error
            if sent is not None or thrown is not None:
                flow = finish(flow.driven())
        finish(flow.end(chunk.value))
    except BaseException as error:
        finish(flow.close(error))
        raise
    return chunk.value


async def async_generator(start: Start) -> AsyncGenerator[object, object]:
    flow, sent, thrown = await start(), None, None
    try:
        while type(chunk := await flow.async_step(sent, thrown)) is not End:
            try:
                sent, thrown = (yield chunk), None
            except GeneratorExit:
                raise
            except BaseException as error:
                sent, thrown = None, error
            if sent is not None or thrown is not None:
                flow = await flow.driven()
        await flow.end(chunk.value)
    except BaseException as error:
        await flow.close(error)
        raise


def as_generator(flow: Flow, is_async: bool) -> Any:
    """A real generator, or async generator, over the flow. It closes the flow when it ends."""
    return as_lazy_generator(partial(ready, flow), is_async)


def as_lazy_generator(start: Start, is_async: bool) -> Any:
    """The same, over a flow that is made when the first chunk is asked for."""
    return async_generator(start) if is_async else generator(start)
