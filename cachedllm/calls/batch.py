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

from cachedllm.calls.call import Call
from cachedllm.calls.lookup import EXPIRED
from cachedllm.calls.pipeline import MISS, answer_later, complete, look_up
from cachedllm.clock import ticks
from cachedllm.drivers import AWAITING
from cachedllm.errors import ConfigError

_REDRAW = 0.1  # seconds
_LAST_WRITES = 0.3  # after Ctrl-C, for answers that have arrived to reach the store
_LONGEST_TURN = 0.002  # hits never suspend, so the event loop has to be given its turn


class Batch:
    """Results in order, or the first failure, after which calls end and no more are started."""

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
        self._results: list[Any] = []
        self._failures: list[BaseException] = []
        self._counts = Counter(hits=0, calls=0)
        self._done = 0
        self._bar: Any = None
        self._redraw_at = 0.0

    def run(self, make_call: Callable[[Any], Call]) -> list[Any]:
        """Hits are served right here, and each miss gets a thread, which stores its own answer."""
        finished: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        flying: dict[int, threading.Thread] = {}

        def work(index: int, call: Call) -> None:
            try:
                finished.put((index, call, complete(call), None))
            except BaseException as error:
                finished.put((index, call, None, error))

        def start(index: int, call: Call) -> None:
            within = contextvars.copy_context().run
            # A daemon, so that Ctrl-C need not wait for the model.
            thread = threading.Thread(target=within, args=(work, index, call), daemon=True)
            thread.start()
            flying[index] = thread

        def wait_until(most: int) -> None:
            while len(flying) > most or not finished.empty():
                try:
                    outcome = finished.get(timeout=_REDRAW)
                except Empty:
                    self._redraw()
                else:
                    del flying[outcome[0]]
                    self._note(*outcome)

        with self._showing_progress():
            try:
                for index, item in self._rows:
                    try:
                        call = make_call(item)
                        if (answer := look_up(call)) is not MISS:
                            self._note(index, call, answer, None)
                        elif self._concurrency == 1:  # for what must stay in the caller's thread
                            self._note(index, call, complete(call), None)
                        else:
                            start(index, call)
                    except Exception as error:
                        self._note(index, None, None, error)
                    if flying:
                        wait_until(self._concurrency - 1)
                wait_until(0)
            finally:
                deadline = ticks() + _LAST_WRITES
                for thread in flying.values():
                    thread.join(deadline - ticks())
        return self._outcome()

    async def run_async(self, make_call: Callable[[Any], Call]) -> list[Any]:
        async def work() -> None:
            turn = ticks()
            for index, item in self._rows:
                try:
                    call = make_call(item)
                    self._note(index, call, await answer_later(call, AWAITING), None)
                except Exception as error:
                    self._note(index, None, None, error)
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

    def _numbered(self, inputs: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        """Ends at the first failure, the inputs' own included: the calls in flight are paid for."""
        try:
            for row in enumerate(inputs):
                self._results.append(None)
                yield row
                if self._failures:
                    return
        except Exception as error:
            self._failures.append(error)

    def _note(
        self, index: int, call: Call | None, answer: Any, error: BaseException | None
    ) -> None:
        self._results[index] = answer if error is None else error
        self._done += 1
        if call is None or error is not None:
            self._counts["failed"] += 1
            if not (self._return_exceptions and isinstance(error, Exception)):
                self._failures.append(self._results[index])
        elif call.was_hit:
            self._counts["hits"] += 1
        else:
            self._counts["calls"] += 1
            if call.objection == EXPIRED:
                self._counts["expired"] += 1
        if ticks() > self._redraw_at:
            self._redraw()

    def _outcome(self) -> list[Any]:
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
