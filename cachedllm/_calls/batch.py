"""`f.map`: many calls, a bounded number at a time, with a progress bar."""

import asyncio
import contextvars
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from queue import Empty, SimpleQueue
from typing import Any

from cachedllm._calls.call import Call
from cachedllm._calls.lookup import Hit, MissReason
from cachedllm._calls.pipeline import Answer, answer_later, find, resolve_miss, serve
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import AWAITING, BLOCKING, finish
from cachedllm.errors import ConfigError

_REDRAW = 0.1  # seconds
_LAST_WRITES = 0.3  # after Ctrl-C, for answers that have arrived to reach the store
_LONGEST_TURN = 0.002  # hits never suspend, so the event loop has to be given its turn


class Batch:
    """Results in order, or the first failure, after which calls end and no more are started."""

    def __init__(
        self,
        name: str,
        inputs: Iterable[object],
        concurrency: int,
        return_exceptions: bool,
        progress: bool,
    ) -> None:
        if type(concurrency) is not int or concurrency < 1:
            raise ConfigError(f"{name}.map(): concurrency must be a whole number from 1.")
        is_table = all(hasattr(type(inputs), part) for part in ("columns", "shape"))
        if is_table or isinstance(inputs, str | bytes):
            raise ConfigError(
                f"{name}.map(): one {type(inputs).__name__} was given, which would be taken apart "
                "into letters or column names. Give a list, or one column."
            )
        self._name, self._progress = name, progress
        self._total = length_hint(inputs) or None
        self._rows = self._numbered(iter(inputs))
        self._concurrency, self._return_exceptions = concurrency, return_exceptions
        self._results: list[object] = []
        self._failures: list[BaseException] = []
        self._counts = Counter(hits=0, calls=0)
        self._done = 0
        self._threads: dict[int, threading.Thread] = {}
        self._finished: SimpleQueue[tuple[int, Answer | BaseException]] = SimpleQueue()
        self._bar: Any = None
        self._redraw_at = 0.0

    def run(self, make_call: Callable[[object], Call]) -> list[object]:
        """Hits are served right here, and each miss gets a thread, which stores its own answer."""
        with self._showing_progress():
            try:
                for index, item in self._rows:
                    try:
                        self._start(index, make_call(item))
                    except Exception as error:
                        self._note(index, error)
                    if self._threads:
                        self._wait_until(self._concurrency - 1)
                self._wait_until(0)
            finally:
                deadline = ticks() + _LAST_WRITES
                for thread in self._threads.values():
                    thread.join(deadline - ticks())
        return self._outcome()

    def _start(self, index: int, call: Call) -> None:
        key, found = find(call)
        if isinstance(found, Hit):
            self._note(index, Answer(serve(call, key, found, BLOCKING), is_hit=True))
            return

        def resolve() -> Answer:
            return finish(resolve_miss(call, key, found, BLOCKING))

        def work() -> None:
            try:
                self._finished.put((index, resolve()))
            except BaseException as error:
                self._finished.put((index, error))

        if self._concurrency == 1:  # for what must stay in the caller's thread
            self._note(index, resolve())
            return
        # A daemon, so that Ctrl-C need not wait for the model.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
        thread.start()
        self._threads[index] = thread

    def _wait_until(self, most_threads: int) -> None:
        while len(self._threads) > most_threads or not self._finished.empty():
            try:
                index, outcome = self._finished.get(timeout=_REDRAW)
            except Empty:
                self._redraw()
            else:
                del self._threads[index]
                self._note(index, outcome)

    async def run_async(self, make_call: Callable[[object], Call]) -> list[object]:
        async def work() -> None:
            turn = ticks()
            for index, item in self._rows:
                try:
                    self._note(index, await answer_later(make_call(item), None, AWAITING))
                except Exception as error:
                    self._note(index, error)
                if ticks() - turn > _LONGEST_TURN / self._concurrency:
                    await asyncio.sleep(0)
                    turn = ticks()

        with self._showing_progress():
            running = {asyncio.ensure_future(work()) for _ in range(self._concurrency)}
            try:
                while running:
                    ended, running = await asyncio.wait(running, timeout=_REDRAW)
                    for worker in ended:
                        worker.result()
                    self._redraw()
            finally:
                for worker in running:
                    worker.cancel()
        return self._outcome()

    def _numbered(self, inputs: Iterator[object]) -> Iterator[tuple[int, object]]:
        """Ends at the first failure, the inputs' own included: the calls in flight are paid for."""
        try:
            for row in enumerate(inputs):
                self._results.append(None)
                yield row
                if self._failures:
                    return
        except Exception as error:
            self._failures.append(error)

    def _note(self, index: int, outcome: Answer | BaseException) -> None:
        self._done += 1
        if isinstance(outcome, BaseException):
            self._results[index] = outcome
            self._counts["failed"] += 1
            if not (self._return_exceptions and isinstance(outcome, Exception)):
                self._failures.append(outcome)
        else:
            self._results[index] = outcome.value
            self._counts["hits" if outcome.is_hit else "calls"] += 1
            if outcome.miss.reason is MissReason.EXPIRED:
                self._counts["expired"] += 1
        if ticks() > self._redraw_at:
            self._redraw()

    def _outcome(self) -> list[object]:
        if self._failures:
            raise self._failures[0]
        return self._results

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        if self._progress:
            self._bar = _new_bar(self._name, self._total)
        try:
            yield
        finally:
            if self._bar is not None:
                self._redraw()
                self._bar.close()

    def _redraw(self) -> None:
        self._redraw_at = ticks() + _REDRAW
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(f"{n}={c}" for n, c in self._counts.items()), False)
            self._bar.update(self._done - self._bar.n)


def _new_bar(name: str, total: int | None) -> Any:
    with warnings.catch_warnings(action="ignore"):  # without widgets, a notebook gets text
        from tqdm.auto import tqdm

    in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    return tqdm(
        total=total,
        desc=name,
        unit="row",
        file=sys.stdout if in_notebook else sys.stderr,  # a notebook shows stderr as an error
        miniters=0,  # or after a run of hits, tqdm would wait for as many calls before it drew
    )
