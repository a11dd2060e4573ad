"""A stream on a hit."""

from collections.abc import Awaitable, Callable

from cachedllm._context.flows import End, Flow, Source


class Replay(Flow):
    """Gives the stored chunks. If it is sent a value or an exception, the real one takes over."""

    def __init__(self, values: list[object], start_real: Callable[[], Awaitable[Source]]) -> None:
        self._values = values  # what the stream returned, then its chunks
        self._start_real = start_real
        self._given = 0
        self._real: Source | None = None

    def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        self._given += 1
        if self._given < len(self._values):
            return self._values[self._given]
        return End(self._values[0])

    async def async_step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        return self.step()

    async def driven(self) -> Flow:
        real = self._real = await self._start_real()
        for _ in range(self._given):
            if real.is_async:
                await real.async_step()
            else:
                real.step()
        return real

    async def close(self, error: BaseException | None = None) -> None:
        self._given = len(self._values)
        if self._real is not None:
            await self._real.close()
