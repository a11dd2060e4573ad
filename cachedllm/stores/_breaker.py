"""A circuit breaker, so that a store that fails slowly is waited for once, and not by every call.

While the breaker is open, calls fail at once, and a background thread probes the store. It closes
as soon as a probe succeeds, or after 30 seconds. It holds no lock, so neither Ctrl-C nor a fork can
leave it open. The price is that two threads which fail together may each start a probe.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cachedllm._support import workers
from cachedllm._support.clock import ticks
from cachedllm.errors import StoreError

_OPEN_FOR = 30.0  # seconds
_PROBE_EVERY = 0.02


class CircuitBreaker:
    def __init__(self) -> None:
        self.prober: threading.Thread | None = None  # None is the quick sign of a closed breaker
        self._cause = ""
        self._until = 0.0

    def check(self) -> None:
        """Raise the StoreError that opened the breaker, if it is still open."""
        if self._is_open():
            raise StoreError(self._cause)

    def open(self, cause: str, probe: Callable[[], object]) -> None:
        """Fail calls with `cause`, until `probe` stops raising."""
        if self._is_open():
            return
        self._cause, self._until = cause, ticks() + _OPEN_FOR
        prober = threading.Thread(target=self._watch, args=(probe, self._until), daemon=True)
        self.prober = prober
        with suppress(RuntimeError):  # the interpreter is shutting down
            workers.start(prober)

    def _is_open(self) -> bool:
        prober = self.prober  # no thread survives a fork
        return prober is not None and prober.is_alive() and ticks() < self._until

    def _watch(self, probe: Callable[[], object], until: float) -> None:
        while ticks() < until:
            try:
                probe()
            except Exception:  # the calls that fail meanwhile report it
                time.sleep(_PROBE_EVERY)
            else:
                self.prober = None
                return
