"""Telling objects apart by identity, without taking a new one for an old one at its address."""

import weakref
from typing import Any

_MOST_PINNED = 1024


class ByIdentity:
    """A mapping from objects, which forgets each as it dies.

    One that takes no weak reference is kept alive instead, so that its address stays its own.
    """

    def __init__(self) -> None:
        self._values: dict[int, object] = {}
        self._pinned: dict[int, object] = {}

    def get(self, thing: object) -> Any:
        """Its value, or None."""
        return self._values.get(id(thing))

    def setdefault(self, thing: object, value: object) -> Any:
        """Its value, which is `value` unless it had one."""
        address = id(thing)
        if address not in self._values:
            try:
                weakref.finalize(thing, self._values.pop, address, None).atexit = False
            except TypeError:
                self._pinned[address] = thing
                for oldest in list(self._pinned)[:-_MOST_PINNED]:
                    self._values.pop(oldest, None)
                    self._pinned.pop(oldest, None)
        return self._values.setdefault(address, value)

    def put(self, thing: object, value: object) -> None:
        self.setdefault(thing, value)
        self._values[id(thing)] = value


class Unknown:
    """Holds a value that could not be looked into, for it to count by identity."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value
