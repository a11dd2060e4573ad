"""A generator function's stream, before its first chunk is asked for."""

from collections.abc import Awaitable, Callable, Coroutine

from cachedllm._context.flows import Flow


class LazyFlow:
    """Like the generator that it stands for, it does nothing until it is read."""

    def __init__(self, start: Callable[[], Awaitable[Flow]]) -> None:
        self._start = start
        self._flow: Flow | None = None

    def step(
        self, sent: object = None, thrown: BaseException | None = None
    ) -> Coroutine[None, None, object]:
        """Not itself a coroutine, which would be one more for each chunk to pass through."""
        return self._flow.step(sent, thrown) if self._flow else self._first_step(sent, thrown)

    async def _first_step(self, sent: object, thrown: BaseException | None) -> object:
        self._flow = await self._start()
        return await self._flow.step(sent, thrown)

    async def close(self) -> None:
        if self._flow is not None:
            await self._flow.close()
