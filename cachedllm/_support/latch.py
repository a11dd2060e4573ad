"""A one-time signal for threads, greenlets and event loops alike.

`threading.Event` and `concurrent.futures.Future` take their lock in Python code, where Ctrl-C can
leave it held for good. A latch has no shared lock, and opening it again finishes an opening that
was interrupted. The price is that a waiter's callback may be called more than once.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

Callback = Callable[[], object]


class Latch:
    """Closed at first, and then open for good."""

    def __init__(self) -> None:
        self.is_open = False
        self._callbacks: dict[Callback, None] = {}  # a set that keeps its order

    def open(self) -> None:
        """Wake every waiter."""
        self.is_open = True
        for callback in list(self._callbacks):
            with suppress(RuntimeError):  # it was woken already, or its event loop has closed
                callback()

    def subscribe(self, callback: Callback) -> None:
        """Have `open` call this. Check `is_open` afterwards, since it may have come first."""
        self._callbacks[callback] = None

    def unsubscribe(self, callback: Callback) -> None:
        self._callbacks.pop(callback, None)

    def wait(self, timeout: float) -> bool:
        """Block for at most `timeout` seconds. Returns whether the latch is open."""
        lock = threading.Lock()  # made now, so that it is gevent's if gevent has patched by now
        lock.acquire()
        try:
            self.subscribe(lock.release)
            if not self.is_open:
                lock.acquire(timeout=min(max(timeout, 0), threading.TIMEOUT_MAX))
        finally:
            self.unsubscribe(lock.release)
        return self.is_open
