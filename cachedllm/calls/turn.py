"""One call for many callers: whether a call that has missed runs the function, or waits."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Self

from cachedllm.calls import tally
from cachedllm.calls.call import Call
from cachedllm.calls.flight import Flight
from cachedllm.drivers import Blocking, running_loop

_MOST_WAITS = 2  # after this many other calls have come to nothing, a caller runs its own

_waiting: set[Call] = set()  # the calls that wait from inside another cached call


class Turn:
    """A call's place among identical ones. Leaving the `with` frees those that wait for it."""

    entry: bytes | None = None  # from the call that it waited for, if that ran in this process
    _leading: Flight | None = None

    def __init__(self, call: Call, driver: Blocking) -> None:
        self._call, self._driver = call, driver
        function = call.function
        # These return at once, and do their work when the caller gets round to it.
        lazy = function.kind.endswith("generator") or (driver.blocks and function.gives_awaitables)
        self._waits_left = 0 if call.bypass or call.terms.bust or lazy else _MOST_WAITS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._leading:
            self._driver.soon(self._leading.land)

    async def wait(self) -> bool:
        """True when there may be an answer by now, and False when the function is ours to run."""
        if self._leading or not self._waits_left:
            return False
        self._waits_left -= 1
        call, driver = self._call, self._driver
        self._leading = Flight(call.terms.store, str(call.key), awaited=not driver.blocks)
        flight = self._leading.join()
        if flight is self._leading and await driver.io(flight.take_off):
            if flight.lease.fault:
                tally.fault(call, flight.lease.fault)
            return True  # someone may have finished between our read and our lease
        self._leading = None
        try:
            if call.state.held:
                _waiting.add(call)
            if _waits_for_itself(call) or (driver.blocks and _would_block(flight)):
                return False
            self.entry = await driver.wait(flight.done)
            return True
        finally:
            _waiting.discard(call)

    async def share(self, entry: bytes, write: Callable[[bytes], bool]) -> None:
        """Write the entry and hand it to the waiters, even if this caller is cancelled."""
        flight, self._leading = self._leading, None
        await self._driver.io(partial(_write_and_land, entry, write, flight))


def _write_and_land(entry: bytes, write: Callable[[bytes], bool], flight: Flight | None) -> None:
    is_newest = False
    try:
        is_newest = write(entry)
    finally:
        if flight:
            flight.land(entry if is_newest else None)


def _would_block(flight: Flight) -> bool:
    """Whether to wait would stop the thread that has to answer, or an event loop needlessly."""
    return flight.thread == threading.get_ident() or (flight.lease.awaited and bool(running_loop()))


def _waits_for_itself(call: Call) -> bool:
    """Whether it is inside the call that it wants, or inside one for which that call waits."""
    needed: set[str] = set()
    more = {call.address}
    while call.state.held and more:
        needed |= more
        more = {it.address for it in _waiting.copy() if more.intersection(it.state.held)} - needed
    return not needed.isdisjoint(call.state.held)
