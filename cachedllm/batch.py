"""`f.map`: many calls, a bounded number at a time, with a progress bar."""

import asyncio
import contextvars
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from cachedllm.call import EXPIRED, Call
from cachedllm.clock import ticks
from cachedllm.drivers import AWAITING
from cachedllm.errors import ConfigError
from cachedllm.pipeline import MISS, answer_later, complete, look_up

_REDRAW = 0.1  # seconds
_LONGEST_TURN = 0.002  # hits never suspend, so the event loop has to be given its turn


class Batch:
    """Results in order, and the first failure. After that one, no more calls are started."""

    def __init__(
        self,
        name: str,
        inputs: Iterable[Any],
        concurrency: int,
        return_exceptions: bool,
        progress: bool,
    ) -> None:
        if type(concurrency) is not int or concurrency < 1:
            raise ConfigError(f"{name}.map(): concurrency must be a whole number from 1.")
        if isinstance(inputs, str | bytes) or hasattr(inputs, "columns"):
            raise ConfigError(
                f"{name}.map(): one {type(inputs).__name__} was given, which would be taken apart "
                "into letters or column names. Give a list, or one column."
            )
        self._name, self._progress = name, progress
        self._total = len(inputs) if isinstance(inputs, Sized) else None
        self._inputs = enumerate(inputs)
        self._concurrency, self._return_exceptions = concurrency, return_exceptions
        self._results: list[Any] = []
        self._failure: BaseException | None = None
        self._counts = Counter(hits=0, calls=0)
        self._done = 0
        self._redraw_at = 0.0

    def run(self, make_call: Callable[[Any], Call]) -> list[Any]:
        """Hits are served right here, and each miss gets a thread.

        The threads are daemons, so Ctrl-C need not wait for them. Each stores its own answer.
        """
        finished: SimpleQueue[tuple[Any, ...]] = SimpleQueue()

        def work(index: int, call: Call) -> None:
            try:
                finished.put((index, call, complete(call), None))
            except BaseException as error:
                finished.put((index, call, None, error))

        flying = 0
        with self._bar():
            for index, item in self._inputs:
                self._results.append(None)
                try:
                    call = make_call(item)
                    answer = look_up(call)
                except Exception as error:
                    self._note(index, None, None, error)
                else:
                    if answer is MISS:
                        start = contextvars.copy_context().run
                        threading.Thread(
                            target=start, args=(work, index, call), daemon=True
                        ).start()
                        flying += 1
                    else:
                        self._note(index, call, answer, None)
                while flying and (flying == self._concurrency or not finished.empty()):
                    self._note(*finished.get())
                    flying -= 1
                if self._failure:
                    break
            for _ in range(flying):
                self._note(*finished.get())
        return self._outcome()

    async def run_async(self, make_call: Callable[[Any], Call]) -> list[Any]:
        async def work() -> None:
            turn = ticks()
            while not self._failure and (taken := next(self._inputs, None)):
                self._results.append(None)
                call = None
                try:
                    call = make_call(taken[1])
                    self._note(taken[0], call, await answer_later(call, AWAITING), None)
                except Exception as error:
                    self._note(taken[0], call, None, error)
                if ticks() - turn > _LONGEST_TURN / self._concurrency:
                    await asyncio.sleep(0)
                    turn = ticks()

        with self._bar():
            workers = [asyncio.ensure_future(work()) for _ in range(self._concurrency)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
        return self._outcome()

    @contextmanager
    def _bar(self) -> Iterator[None]:
        with warnings.catch_warnings(action="ignore"):  # without widgets, a notebook gets text
            from tqdm.auto import tqdm

        self._tqdm = tqdm(
            total=self._total, desc=self._name, unit="row", disable=not self._progress
        )
        with self._tqdm:
            try:
                yield
            finally:
                self._redraw()

    def _note(
        self, index: int, call: Call | None, answer: Any, error: BaseException | None
    ) -> None:
        self._results[index] = answer if error is None else error
        self._done += 1
        if error is not None:
            self._counts["failed"] += 1
            if not (self._return_exceptions and isinstance(error, Exception)):
                self._failure = self._failure or error
        elif call is not None and call.was_hit:
            self._counts["hits"] += 1
        else:
            self._counts["calls"] += 1
            if call is not None and call.objection == EXPIRED:
                self._counts["expired"] += 1
        if ticks() > self._redraw_at:
            self._redraw()

    def _redraw(self) -> None:
        self._redraw_at = ticks() + _REDRAW
        self._tqdm.set_postfix_str(", ".join(f"{n}={c}" for n, c in self._counts.items()), False)
        self._tqdm.update(self._done - self._tqdm.n)

    def _outcome(self) -> list[Any]:
        if self._failure:
            raise self._failure
        return self._results
