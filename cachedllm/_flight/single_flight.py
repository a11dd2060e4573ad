"""Single flight: of the callers that miss the same key at once, one runs and the others wait.

The protocol, for a whole call or for a single request:

1. A caller that has missed looks in this process's table of calls in flight. If its key is not
   there, it enters an `InFlightCall` and becomes the *leader*. Otherwise it is a *waiter*.
2. The leader tries to add a *lease* to the store. If another process holds the lease, the leader
   becomes a waiter too, and the `LeaseRenewer` thread watches that lease for the whole process.
3. With the lease, the leader looks in the store once more and then runs. The renewer extends the
   lease meanwhile, so it runs out only if the process dies.
4. The leader writes its entry, deletes the lease and wakes the waiters. Those in its process are
   handed the entry, and the others read the store.
5. A leader that has no entry just wakes them. They never inherit its error: they start again at 1.

Invariant: no one waits without a bound. A waiter runs the work itself after `max_wait` seconds, or
once two leaders have come to nothing, or at once if it can see that the leader is waiting for it.
`release_waiters` ends a wait early, in every process.

Trade-off: this saves money, and is not mutual exclusion. In any doubt, such as a store that is
down or a lease that has vanished, the work is done twice rather than not at all.
"""

import threading
from collections.abc import Callable, Collection
from functools import partial

from cachedllm._context.state import outside_calls
from cachedllm._flight import lease
from cachedllm._flight.in_flight import IN_FLIGHT, InFlightCall
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import AWAITING, Blocking
from cachedllm.errors import StoreError
from cachedllm.stores._resilient import ResilientStore

_MOST_ROUNDS = 2


class SingleFlight:
    """One caller's place among those that want the same key.

    `inside` holds the keys of the calls that this one runs within. Call `release` when done. A
    leader that is garbage collected without it is released as well.
    """

    def __init__(
        self,
        store: ResilientStore,
        key: str,
        driver: Blocking,
        *,
        max_wait: float,
        inside: Collection[str],
    ) -> None:
        self.entry: bytes | None = None  # handed over by a leader in this process
        self.fault: StoreError | None = None  # why the lease could not be taken
        self._store, self._key, self._driver, self._inside = store, key, driver, inside
        self._deadline = ticks() + max_wait
        self._thread = threading.get_ident()
        self._rounds = 0
        self._leading: InFlightCall | None = None

    @property
    def time_left(self) -> float:
        """Of `max_wait`."""
        return max(self._deadline - ticks(), 0)

    async def wait(self) -> bool:
        """True if the caller should look for an entry again, and False if it should run."""
        if self._leading or self._rounds == _MOST_ROUNDS:
            return False
        self._rounds += 1
        self.entry = None
        call = IN_FLIGHT.get((self._store, self._key)) or await self._try_to_lead()
        # Even a leader looks again: someone may have finished between its read and its lease.
        return call is None or await self._wait_for(call)

    async def publish(self, entry: bytes, write: Callable[[bytes], bool]) -> None:
        """Write the entry and hand it to the waiters, even if this caller is cancelled.

        `write` returns False if the store had a newer entry, which the waiters then read.
        """
        leading, self._leading = self._leading, None
        await self._driver.io(partial(self._write_and_wake, entry, write, leading))

    def release(self) -> None:
        """Wake the waiters without an entry. Safe to call again, late, or from another thread."""
        leading, self._leading = self._leading, None
        if leading:
            # Another thread may be running an event loop.
            driver = self._driver if threading.get_ident() == self._thread else AWAITING
            driver.soon(leading.end)

    async def _try_to_lead(self) -> InFlightCall | None:
        """Gives the call to wait for, or None if this caller is the leader."""
        ours = self._leading = InFlightCall(self._store, self._key, self, not self._driver.blocks)
        call = ours.enter()
        if call is not ours:
            ours.end()
        elif await self._driver.io(ours.take_lease):
            self.fault = ours.lease.fault
            return None
        self._leading = None
        return call

    async def _wait_for(self, call: InFlightCall) -> bool:
        if self._driver.blocks and call.would_block_its_leader():
            return False
        call.wanted_until = max(call.wanted_until, self._deadline)
        try:
            _note_wait(self._inside, self._key)  # first, so that a cycle's last waiter sees it all
            if _needs(self._key, self._inside):
                return False
            ended = await self._driver.wait(call.ended, self.time_left)
        finally:
            _forget_wait(self._inside, self._key)
        self.entry = call.entry
        return ended

    def _write_and_wake(
        self, entry: bytes, write: Callable[[bytes], bool], leading: InFlightCall | None
    ) -> None:
        is_newest = False
        try:
            is_newest = write(entry)
        finally:
            if leading:
                leading.end(entry if is_newest else None)
        if self._rounds and not leading:  # we gave up on a leader, and the others may too
            release_waiters(self._store, self._key)


def release_waiters(store: ResilientStore, key: str | None = None) -> None:
    """Stop every process waiting for this key, or for any. It does I/O, and never raises."""
    with outside_calls():
        lease.revoke(store, key)
    for name in list(IN_FLIGHT) if key is None else [(store, key)]:
        if name[0] is store and (call := IN_FLIGHT.get(name)):
            call.end()


# For each running call, the keys that calls inside it are waiting for. If a race loses one, a cycle
# goes unseen, and `max_wait` ends it.
_waits: dict[str, set[str]] = {}


def _note_wait(outer_keys: Collection[str], key: str) -> None:
    for outer in outer_keys:
        _waits.setdefault(outer, set()).add(key)


def _forget_wait(outer_keys: Collection[str], key: str) -> None:
    for outer in outer_keys:
        keys = _waits.get(outer, set())
        keys.discard(key)
        if not keys:
            _waits.pop(outer, None)


def _needs(key: str, outer_keys: Collection[str]) -> bool:
    """Whether the call with this key is one of those, or waits for one, however indirectly."""
    needed: set[str] = set()
    more = {key}
    while more:
        needed |= more
        more = set().union(*[_waits.get(each, ()) for each in more]) - needed
    return not needed.isdisjoint(outer_keys)
