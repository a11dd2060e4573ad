"""The nth identical thing gets the number n: calls with `sample="auto"`, and a call's requests.

Each step that takes or frees a number is atomic, so there is no lock for Ctrl-C to leave held.
"""

import heapq
import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from cachedllm.errors import ConfigError

_process_id = cache(os.getpid)  # or each request's hit would make two system calls
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process_id.cache_clear)


class Numbering:
    """For one process. A copy that is pickled to another refuses to give numbers."""

    def __init__(self, usable: bool = True) -> None:
        self._process = _process_id() if usable else None
        self._counters: dict[str, Iterator[int]] = {}
        self._given_back: dict[str, list[int]] = {}  # heaps
        self._upcoming: dict[str, int] = {}  # what each counter will give, which it cannot be asked

    def take(self, key: str, peek: bool = False) -> int:
        """The lowest number that is free for this key. To `peek` is to leave it free."""
        if self._process != _process_id():
            raise ConfigError(
                'sample="auto" cannot number calls in another process. Pass each its own sample=n.'
            )
        given_back = self._given_back.get(key, [])
        if peek:
            return min(given_back, default=self._upcoming.get(key, 0))
        if given_back:
            with suppress(IndexError):  # another thread was quicker
                return heapq.heappop(given_back)
        number = next(self._counters.setdefault(key, itertools.count()))
        self._upcoming[key] = number + 1
        return number

    def give_back(self, key: str, number: int) -> None:
        """Free the number of a call that failed."""
        heapq.heappush(self._given_back.setdefault(key, []), number)

    def __reduce__(self) -> tuple[object, ...]:
        return Numbering, (False,)
