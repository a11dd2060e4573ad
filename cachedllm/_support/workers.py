"""The threads that do the store's I/O for event loops.

They are not a `ThreadPoolExecutor`, because Ctrl-C inside its `submit` can hang the exit, and so
can a store that never answers. These are daemons, and the exit waits for them only briefly.
"""

import atexit
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import Any, Generic, TypeVar

from cachedllm._support.clock import ticks
from cachedllm._support.latch import Latch

T = TypeVar("T")

_MOST_THREADS = 16
_EXIT_SECONDS = 3.0  # for all of the jobs that are unfinished at exit


class Job(Generic[T]):
    """An operation that a worker will run. Ask for its `result` once `done` is open."""

    _value: T
    _error: BaseException | None = None

    def __init__(self, operation: Callable[[], T]) -> None:
        self.done = Latch()
        self._operation = operation

    def run(self) -> None:
        try:
            self._value = self._operation()
        except BaseException as error:
            self._error = error

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value


class _Workers:
    def __init__(self) -> None:
        self.unfinished: set[Job[Any]] = set()
        self._queue: queue.SimpleQueue[Job[Any]] = queue.SimpleQueue()
        self._count = 0

    def submit(self, job: Job[Any]) -> None:
        if self._count <= len(self.unfinished) and self._count < _MOST_THREADS:
            with suppress(RuntimeError):  # the interpreter is shutting down
                start(threading.Thread(target=self._work, name="cachedllm-io", daemon=True))
                self._count += 1
        self.unfinished.add(job)
        if self._count:
            self._queue.put(job)
        else:
            self._run(job)

    def _work(self) -> None:
        while True:
            self._run(self._queue.get())

    def _run(self, job: Job[Any]) -> None:
        job.run()
        self.unfinished.discard(job)
        job.done.open()


def submit(operation: Callable[[], T]) -> Job[T]:
    """Run the operation in a worker, outside every block and cached call."""
    job = Job(operation)
    _workers(os.getpid(), queue.SimpleQueue).submit(job)
    return job


def start(thread: threading.Thread) -> None:
    """Start a thread of the library's own, which belongs to no block and to no cached call."""
    Context().run(thread.start)


@cache
def _workers(process: int, queue_class: object) -> _Workers:
    """A new set after a fork, which threads do not survive, and after gevent patches `queue`."""
    return _Workers()


@atexit.register
def _finish_jobs() -> None:
    deadline = ticks() + _EXIT_SECONDS
    for job in _workers(os.getpid(), queue.SimpleQueue).unfinished.copy():
        job.done.wait(deadline - ticks())
