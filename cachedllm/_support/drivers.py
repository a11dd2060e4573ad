"""Logic that may wait is written once, as a coroutine. A driver makes it block, or await.

Under the blocking driver no coroutine ever suspends, so `finish` runs one without an event loop.
Under the awaiting driver the loop is never blocked: I/O goes to threads, and a crowd of calls is
let through a few at a time.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from cachedllm._support import workers
from cachedllm._support.clock import ticks
from cachedllm._support.latch import Latch

T = TypeVar("T")

_CALLS_PER_TURN = 100  # of an event loop: a few milliseconds of work


class _StoppedError(Exception):
    """Carries a function's own StopIteration, which a coroutine would turn into a RuntimeError."""


def finish(coroutine: Coroutine[object, None, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    except _StoppedError as carried:
        stop = carried.args[0]
    raise stop


async def ready(value: T) -> T:
    """A value that is known already, where a coroutine is wanted."""
    return value


class Blocking:
    """Does everything at once, in the caller's thread."""

    blocks = True

    async def pace(self) -> None:
        """Await this as a call begins, so that a burst of calls does not stall an event loop."""

    async def run(self, function: Callable[[], Any]) -> Any:
        """Call the user's function."""
        try:
            return function()
        except StopIteration as stop:
            raise _StoppedError(stop) from None

    async def io(self, operation: Callable[[], T]) -> T:
        """Do some I/O, and give its result."""
        return operation()

    async def wait(self, latch: Latch, timeout: float) -> bool:
        """Wait for at most `timeout` seconds. Returns whether the latch is open."""
        return latch.wait(timeout)

    def soon(self, operation: Callable[[], object]) -> None:
        """Do some I/O whose end no one needs to see."""
        operation()


class Awaiting(Blocking):
    """I/O goes to threads of our own, and runs to its end even if the caller is cancelled.

    A loop that is not asyncio's, such as trio's, cannot be woken from here. There I/O is done in
    place, and nothing waits.
    """

    blocks = False

    async def pace(self) -> None:
        if loop := running_loop():
            turnstile = _turnstile(loop)
            turnstile.passed += 1
            if turnstile.passed > _CALLS_PER_TURN:
                await turnstile.join(loop)

    async def run(self, function: Callable[[], Any]) -> Any:
        return await function()

    async def io(self, operation: Callable[[], T]) -> T:
        if running_loop() is None:
            return operation()
        job = workers.submit(operation)
        await self.wait(job.done, math.inf)
        return job.result()

    async def wait(self, latch: Latch, timeout: float) -> bool:
        loop = running_loop()
        if loop is None:
            return latch.is_open
        waiter = loop.create_future()
        wake = partial(_turnstile(loop).wake, waiter)
        timer = loop.call_later(timeout, wake)
        try:
            latch.subscribe(wake)
            if not latch.is_open:
                await waiter
        finally:
            latch.unsubscribe(wake)
            timer.cancel()
        return latch.is_open

    def soon(self, operation: Callable[[], object]) -> None:
        workers.submit(operation)


class _Turnstile:
    """Resumes the calls that are ready on one event loop, `_CALLS_PER_TURN` at a time."""

    def __init__(self) -> None:
        self.passed = 0  # calls that have begun since the last admission
        self._ready: deque[asyncio.Future[None]] = deque()
        self._scheduled_at = -math.inf

    def join(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """Queue a call that has yet to begin."""
        waiter = loop.create_future()
        self._ready.append(waiter)
        self._schedule(loop)
        return waiter

    def wake(self, waiter: asyncio.Future[None]) -> None:
        """Queue a call that is under way, ahead of those that are not. From any thread."""
        self._ready.appendleft(waiter)
        self._schedule(waiter.get_loop())

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> None:
        # A time and not a flag, because Ctrl-C can lose the callback, and the loop may live on.
        if ticks() > self._scheduled_at + 1:
            self._scheduled_at = ticks()
            loop.call_soon_threadsafe(self._admit, loop)

    def _admit(self, loop: asyncio.AbstractEventLoop) -> None:
        self._scheduled_at = -math.inf
        self.passed = min(len(self._ready), _CALLS_PER_TURN)
        for _ in range(self.passed):
            if not (waiter := self._ready.popleft()).done():
                waiter.set_result(None)
        if self._ready:
            self._schedule(loop)


_turnstiles: WeakKeyDictionary[asyncio.AbstractEventLoop, _Turnstile] = WeakKeyDictionary()


def _turnstile(loop: asyncio.AbstractEventLoop) -> _Turnstile:
    return _turnstiles.get(loop) or _turnstiles.setdefault(loop, _Turnstile())


def running_loop() -> asyncio.AbstractEventLoop | None:
    """This thread's asyncio loop, if one is running."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


BLOCKING, AWAITING = Blocking(), Awaiting()
