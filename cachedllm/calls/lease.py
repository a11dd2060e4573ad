"""A lease: the key in a store that tells other processes that a call is running."""

import os
from contextlib import suppress

from cachedllm.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.stores.guard import Guard
from cachedllm.stores.protocol import LEASES

TERM = 8.0  # seconds until a killed caller's lease runs out
_NAME = 17  # bytes of a lease that name its holder. The rest changes at each renewal.
_AWAITED, _BLOCKING = b"a", b"b"


class Lease:
    """No method raises: without the store, a process can still merge its own callers."""

    def __init__(self, store: Guard, key: str, awaited: bool) -> None:
        self.ours = False
        self.theirs: bytes | None = None  # another holder's lease, as we last saw it
        self.fault: StoreError | None = None  # why it could not be taken
        self._store, self._key = store, LEASES + key
        self._name = (_AWAITED if awaited else _BLOCKING) + os.urandom(_NAME - 1)
        self._renewed = ticks()  # by us or by them

    @property
    def awaited(self) -> bool:
        """Whether its holder is a coroutine."""
        return (self.theirs or self._name).startswith(_AWAITED)

    def take(self) -> None:
        try:
            for _ in range(3):  # its holder may let go between our two steps
                self.ours = self._store.add(self._key, self._name, TERM)
                self.theirs = None if self.ours else self._store.get(self._key)
                if self.ours or self.theirs:
                    break
        except StoreError as error:
            self.fault = error
        self._renewed = ticks()

    def renew(self) -> None:
        if self.ours and ticks() - self._renewed > TERM / 5:
            with suppress(StoreError):
                self.ours = self._is_free_or_ours()
                if self.ours:
                    self._store.set(self._key, self._name + os.urandom(4), TERM)
                    self._renewed = ticks()

    def release(self) -> None:
        """If the store fails, the lease stays ours until this succeeds or its term is over."""
        try:
            if self.ours and self._is_free_or_ours():
                self._store.delete(self._key)
            self.ours = False
        except StoreError:
            self.ours = ticks() - self._renewed < TERM

    def watch(self) -> None:
        """Forget the other holder if it has finished, or died."""
        last, now = self.theirs or b"", None
        with suppress(StoreError):
            seen = self._store.get(self._key)
            if seen == last and ticks() - self._renewed > TERM + 0.5:
                self._store.delete(self._key)  # under frozen time the store would keep it for ever
            elif seen and seen[:_NAME] == last[:_NAME]:
                now = seen
        if now != last:
            self.theirs, self._renewed = now, ticks()

    def _is_free_or_ours(self) -> bool:
        return (self._store.get(self._key) or self._name).startswith(self._name)
