"""A stream on a hit."""

from collections.abc import Awaitable, Callable

from cachedllm._context.flows import End, Flow


class Replay:
    """Gives the stored chunks. If it is sent a value or an exception, the real one takes over."""

    def __init__(self, values: list[object], start_real: Callable[[], Awaitable[Flow]]) -> None:
        self._values = values  # what the stream returned, then its chunks
        self._start_real = start_real
        self._given = 0
        self._real: Flow | None = None

    async def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        if self._real is None and sent is None and thrown is None:
            self._given += 1
            if self._given < len(self._values):
                return self._values[self._given]
            return End(self._values[0])
        if self._real is None:
            self._real = await self._start_real()
            for _ in range(self._given):
                await self._real.step()
        return await self._real.step(sent, thrown)

    async def close(self) -> None:
        self._given = len(self._values)
        if self._real is not None:
            await self._real.close()
