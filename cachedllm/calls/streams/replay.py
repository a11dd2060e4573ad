"""A stream on a hit."""

import inspect
from typing import Any

from cachedllm.calls.call import Call
from cachedllm.context.flows import End, Source
from cachedllm.context.state import Passage
from cachedllm.errors import CachedLLMError, ReplayMissError


class Replay:
    """Gives the stored chunks. If it is sent a value or an exception, the real one takes over."""

    def __init__(self, call: Call, values: list[Any], is_async: bool) -> None:
        self._call, self._is_async = call, is_async
        self._values = values  # what it returned, then its chunks
        self._given = 0
        self._live: Source | None = None

    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        if self._live is None and sent is None and thrown is None:
            self._given += 1
            if self._given < len(self._values):
                return self._values[self._given]
            return End(self._values[0])
        return await (self._live or await self._go_live()).step(sent, thrown)

    async def _go_live(self) -> Source:
        call = self._call
        problem = "a value or an exception was sent into its replayed stream"
        fix = "A generator that is driven this way should be cacheable=False."
        if call.terms.replay:
            raise ReplayMissError(
                f"{call.function.label}: {problem}, and replay never runs it. {fix}"
            )
        stream = call.run()
        if inspect.iscoroutine(stream) and not self._is_async:
            stream.close()
            raise CachedLLMError(f"{call.function.label}: {problem}, which cannot take it. {fix}")
        call.function.warn("sent", f"{problem}, so it was run again from its start. {fix}")
        stream = await stream if inspect.isawaitable(stream) else stream
        self._live = Source(stream, self._is_async, Passage(call.state, inherited=call.terms.scope))
        for _ in range(self._given):
            await self._live.step()
        return self._live

    async def close(self) -> None:
        self._given = len(self._values)
        if self._live is not None:
            await self._live.close()
