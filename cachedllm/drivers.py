"""Logic that may wait is written once, as a coroutine. A driver makes it block, or await.

Under the blocking driver no coroutine ever suspends, so `finish` runs one without an event loop.
"""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


class _StoppedError(Exception):
    """Carries a function's own StopIteration, which a coroutine would turn into a RuntimeError."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    except _StoppedError as carried:
        stop = carried.args[0]
    raise stop


class Blocking:
    blocks = True

    async def run(self, function: Callable[[], Any]) -> Any:
        """Call the user's function."""
        try:
            return function()
        except StopIteration as stop:
            raise _StoppedError(stop) from None

    async def io(self, operation: Callable[[], T]) -> T:
        return operation()

    async def wait(self, future: Future[T]) -> T | None:
        return future.result()

    def soon(self, operation: Callable[[], object]) -> None:
        """Do some I/O whose end no one needs to see."""
        operation()


class Awaiting(Blocking):
    """I/O goes to threads of our own, and runs to its end even if the caller is cancelled."""

    blocks = False

    async def run(self, function: Callable[[], Any]) -> Any:
        return await function()

    async def io(self, operation: Callable[[], T]) -> T:
        future = _submit(operation)
        await self.wait(future)
        return future.result()

    async def wait(self, future: Future[T]) -> T | None:
        loop = running_loop()
        if loop is None:  # trio, say: it cannot be woken from here, so it does not wait
            return None
        done = asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the waiter was cancelled, and its loop has closed
                loop.call_soon_threadsafe(done.set)

        future.add_done_callback(wake)
        await done.wait()
        return future.result()

    def soon(self, operation: Callable[[], object]) -> None:
        _submit(operation)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _submit(operation: Callable[[], T]) -> Future[T]:
    try:
        return _threads(os.getpid()).submit(operation)
    except RuntimeError:  # the interpreter is shutting down
        future: Future[T] = Future()
        future.set_result(operation())
        return future


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(16, "cachedllm")


BLOCKING, AWAITING = Blocking(), Awaiting()
