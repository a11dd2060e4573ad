"""A lease: the key in a store that tells other processes that a call is running.

Its value names its holder, and changes at each renewal, so a watcher can tell a live holder from
a dead one without trusting any clock but its own. Whoever deletes it releases the waiters, and
its holder does not take it back.
"""

import os
import time
from contextlib import suppress

from cachedllm._support.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.stores._protocol import LEASES
from cachedllm.stores._resilient import ResilientStore

TERM = 8.0  # seconds until a killed holder's lease runs out
_RENEWALS_PER_TERM = 8
_NAME = 17  # bytes of a lease that name its holder. The rest changes at each renewal.
_AWAITED, _BLOCKING = b"a", b"b"


class Lease:
    """No method raises: without the store, a process can still merge its own callers."""

    def __init__(self, store: ResilientStore, key: str, awaited: bool) -> None:
        self.ours = False  # or it may be, if a write was interrupted
        self.theirs: bytes | None = None  # another holder's lease, as we last saw it
        self.fault: StoreError | None = None  # why it could not be taken
        self._store, self._key = store, LEASES + key
        self._name = (_AWAITED if awaited else _BLOCKING) + os.urandom(_NAME - 1)
        self._renewed = ticks()  # by us or by them
        self._written = time.time()  # the date, which is what stores expire their keys by

    @property
    def awaited(self) -> bool:
        """Whether its holder is a coroutine."""
        return (self.theirs or self._name).startswith(_AWAITED)

    def take(self) -> None:
        """Take the lease, or learn who has it."""
        try:
            for _ in range(3):  # its holder may let go between our two steps
                self.ours = self._store.add(self._key, self._name, TERM)
                self.theirs = None if self.ours else self._store.get(self._key)
                if self.ours or self.theirs:
                    break
        except StoreError as error:
            self.fault = error
        except BaseException:
            self.ours = True  # Ctrl-C may have come after the write. `release` will look.
            raise
        self._renewed = ticks()

    def renew(self) -> bool:
        """Extend our lease if that is due. False if someone has taken it away."""
        if self.ours and ticks() - self._renewed > TERM / _RENEWALS_PER_TERM:
            with suppress(StoreError):
                value, now = self._name + os.urandom(4), time.time()
                if self._is_in_store():
                    self._store.set(self._key, value, TERM)
                    self.ours = True  # a release between those two steps has to be done again
                elif now < self._written + TERM:
                    return False
                else:  # it ran out while this process stood still, which is no reason to give up
                    self.ours = self._store.add(self._key, value, TERM)
                self._renewed, self._written = ticks(), now
        return True

    def release(self) -> None:
        """If the store fails, the lease stays ours until this succeeds or its term is over."""
        try:
            if self.ours and self._is_in_store():
                self._store.delete(self._key)
            self.ours = False
        except StoreError:
            self.ours = ticks() - self._renewed < TERM

    def is_still_theirs(self) -> bool:
        """Look at the other holder's lease. False if that holder has finished, or died."""
        last, seen = self.theirs or b"", b""
        with suppress(StoreError):
            seen = self._store.get(self._key) or b""
            if seen != last:
                self.theirs, self._renewed = seen or last, ticks()
            elif ticks() - self._renewed > TERM + 0.5:
                seen = b""
                self._store.delete(self._key)  # under frozen time the store would keep it for ever
        return seen[:_NAME] == last[:_NAME]

    def _is_in_store(self) -> bool:
        return (self._store.get(self._key) or b"").startswith(self._name)


def revoke(store: ResilientStore, key: str | None) -> None:
    """Delete a lease, whoever holds it. With no key, delete them all."""
    with suppress(StoreError):  # then their waiters cannot see them either
        if key is None:
            store.erase_under(LEASES)
        else:
            store.delete(LEASES + key)
