"""A stream on a miss: each chunk is recorded as it passes, and all are stored at a real end."""

from collections import deque
from functools import partial
from typing import Any

from cachedllm.clock import ticks
from cachedllm.codec import decode
from cachedllm.context.flows import End, Source
from cachedllm.drivers import AWAITING, BLOCKING
from cachedllm.providers import answers
from cachedllm.providers.answers import Usage
from cachedllm.run import Run
from cachedllm.streams.beneath import Beneath
from cachedllm.worth import is_failure


class Progress:
    """What the chunks so far amount to."""

    def __init__(self) -> None:
        self.content = self.bad = self.ended = False
        self.running: set[int] = set()
        self.usage: list[Usage] = []

    def add(self, chunk: Any) -> None:
        reading = None if type(chunk) is str else answers.read(chunk)
        if reading is None:
            blank = chunk is None or (isinstance(chunk, str | bytes) and not chunk.strip())
            # In the middle of an answer, "error" is just a word.
            self.bad |= not (self.content and isinstance(chunk, str)) and is_failure(chunk)
            self.content |= not blank
            return
        self.content |= reading.content
        self.bad |= reading.bad
        if reading.running:
            self.running.update(reading.running)
        if reading.ended:
            self.running.difference_update(reading.ended)
            self.ended = True
        if reading.usage:  # providers report running totals, some of them in parts
            self.usage = [Usage(*map(max, reading.usage, *self.usage or [reading.usage]))]

    @property
    def is_complete(self) -> bool:
        return self.ended and not self.running


class Recording:
    def __init__(self, run: Run, stream: Any, is_async: bool, form: list[Any]) -> None:
        self._run, self._form = run, form
        self._source = Source(stream, is_async, run.passage)
        self._beneath: Beneath | None = Beneath(stream)
        self._progress = Progress()
        self._ready: deque[tuple[Any, Exception | None]] = deque()  # read ahead of the caller
        self._chunks: list[bytes] | None = []  # None once there is nothing to store
        self._finished = False
        # An SDK's stream has sent its request by now. A generator has yet to read its inputs.
        self._inputs_checked = bool(form[1])
        if self._inputs_checked and not run.kept_its_inputs():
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
            and self._beneath
            and self._beneath.can_run_ahead()
        ):
            try:
                self._ready.append((await self._pull(None, None), None))
            except Exception as error:  # raised in its turn
                self._ready.append((None, error))

    async def _pull(self, sent: Any, thrown: BaseException | None) -> Any:
        if self._beneath is None:
            return End()
        began = ticks()
        try:
            chunk = await self._source.step(sent, thrown)
        except BaseException:
            await self.close()
            raise
        self._run.timed(began)
        if type(chunk) is End:
            await self._finish(chunk.value, self._beneath)
        elif self._chunks is not None:
            self._beneath.look(self._source.stream)
            self._progress.add(chunk)
            data = self._run.encode(chunk)
            if data is None:
                self._chunks = None
            else:
                self._chunks.append(data)
        return chunk

    async def _finish(self, returned: Any, beneath: Beneath) -> None:
        self._finished = self._is_whole(beneath)
        if not self._finished and self._run.running.outer:
            for outer in self._run.running.outer.and_outer():
                outer.spoiled = "a stream inside it was cut short"
        data = self._seal(returned, beneath) if self._finished else None
        await self.close()
        if data:
            driver = AWAITING if self._source.is_async else BLOCKING
            await driver.io(partial(self._run.write, data))

    def _is_whole(self, beneath: Beneath) -> bool:
        progress, held = self._progress, beneath.last_chunks()
        for readings in held:
            progress.bad |= any(reading.bad for reading in readings)
            progress.usage = progress.usage or [r.usage for r in readings if r.usage][:1]
        if not all(any(reading.final for reading in readings) for readings in held):
            return False
        # A generator may leave out the provider's last chunks, and still have been given them.
        return not progress.running or (bool(held) and not progress.ended)

    def _seal(self, returned: Any, beneath: Beneath) -> bytes | None:
        run, call, progress = self._run, self._run.call, self._progress
        if self._chunks is None or (first := run.encode(returned)) is None:
            return None
        values = [first, *self._chunks]
        worthy = progress.content and not (progress.bad or beneath.fell_back)
        if call.function.options.cache_if:
            found: dict[str, Any] = {}
            if not call.accepts([decode(value, call.finder, found) for value in values], True):
                return None
        elif not worthy:
            if beneath.fell_back:
                run.refuse_fallback()
            return None
        if not (self._inputs_checked or run.kept_its_inputs()):
            return None
        return run.seal(values, worthy, progress.usage, self._form)

    async def close(self) -> None:
        if self._beneath is not None:
            self._beneath = self._chunks = None
            try:
                await self._source.close()
            finally:
                self._run.end() if self._finished else self._run.fail()
