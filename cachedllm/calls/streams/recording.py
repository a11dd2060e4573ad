"""A stream on a miss: each chunk is recorded as it passes, and all are stored at a real end."""

from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

from cachedllm.calls.run import Run
from cachedllm.calls.streams.beneath import Beneath
from cachedllm.calls.worth import Progress, is_failure
from cachedllm.clock import ticks
from cachedllm.context.flows import End, Source, close
from cachedllm.drivers import AWAITING, BLOCKING
from cachedllm.origins import package
from cachedllm.providers.libraries import is_sdk
from cachedllm.results.codec import decode_all


class Recording:
    def __init__(self, run: Run, stream: Any, is_async: bool, form: list[Any]) -> None:
        self._run, self._form = run, form
        self._source = Source(stream, is_async, run.passage)
        self._beneath = Beneath()
        self._progress = Progress()
        self._ready: deque[tuple[Any, Exception | None]] = deque()  # read ahead of the caller
        self._chunks: list[bytes] | None = []  # None once there is nothing to store
        self._finished = self._closed = False
        # An SDK's stream has sent its request by now. A generator has yet to read its inputs.
        self._is_sdks = is_sdk(package(form[1]))
        if self._is_sdks and not run.kept_its_inputs():
            self._chunks = None

    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        if sent is not None or thrown is not None:
            self._chunks = None
        if not self._ready:
            chunk = await self._pull(sent, thrown)
            # Many callers stop at the provider's last event, so finish before they see it.
            if type(chunk) is not End and self._progress.is_complete:
                await self._read_ahead()
            return chunk
        chunk, error = self._ready.popleft()
        if failure := thrown or error:
            raise failure
        return chunk

    async def _read_ahead(self) -> None:
        while (
            self._chunks is not None
            and self._progress.is_complete
            and self._beneath.can_run_ahead()
        ):
            try:
                self._ready.append((await self._pull(None, None), None))
            except Exception as error:  # raised in its turn
                self._ready.append((None, error))

    async def _pull(self, sent: Any, thrown: BaseException | None) -> Any:
        if self._closed:
            return End()
        began = ticks()
        try:
            chunk = await self._source.step(sent, thrown)
        except BaseException:
            await self.close()
            raise
        self._run.timed(began)
        if type(chunk) is End:
            await self._finish(chunk.value)
            return chunk
        if not self._is_sdks:
            self._beneath.look(self._source.stream)
        self._progress.add(chunk)
        if self._chunks is not None:
            if (data := self._run.encode(chunk)) is None:
                self._chunks = None
            else:
                self._chunks.append(data)
        return chunk

    async def _finish(self, returned: Any) -> None:
        progress, beneath, outer = self._progress, self._beneath, self._run.running.outer
        beneath.settle()
        # A generator may leave out the provider's last chunks, and still have been given them.
        left_out = beneath.reached_an_end and not progress.ended
        self._finished = not beneath.cut and (progress.is_whole or left_out)
        if outer and (not self._finished or beneath.bad or beneath.fell_back):
            for running in outer.and_outer():  # which see only text, and could not tell
                running.spoiled = "a stream inside it was cut short, refused or failed"
        data = self._seal(returned) if self._finished else None
        await self.close()
        if data:
            driver = AWAITING if self._source.is_async else BLOCKING
            await driver.io(partial(self._run.write, data))

    def _seal(self, returned: Any) -> bytes | None:
        run, call, progress, beneath = self._run, self._run.call, self._progress, self._beneath
        if self._chunks is None or (first := run.encode(returned)) is None:
            return None
        values = [first, *self._chunks]
        worthy = progress.is_worthy and not (beneath.bad or is_failure(returned))
        fallback = worthy and beneath.fell_back
        if not run.wants(
            worthy, fallback, partial(decode_all, values, call.finder), is_stream=True
        ):
            return None
        if not (self._is_sdks or run.kept_its_inputs()):
            return None
        return run.seal(
            values, worthy and not fallback, progress.usage or beneath.usage, self._form
        )

    async def close(self) -> None:
        if self._closed:
            return
        self._closed, self._chunks = True, None
        opened = self._beneath.let_go()
        try:
            await self._source.close()
            for stream in opened:  # left to themselves, they hang up when they are collected
                if self._source.is_async or hasattr(stream, "__next__"):
                    with suppress(Exception):
                        await close(stream, self._source.is_async)
        finally:
            self._run.end() if self._finished else self._run.fail()
