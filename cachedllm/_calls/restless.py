"""Noticing a variable that changes so often that the same arguments never hit."""

from collections.abc import Hashable, Mapping

RESTLESS = 3  # misses running
_MOST_REMEMBERED = 256


class RestlessReads:
    """The latest misses of one function. A hit shows that all is well, and clears them."""

    def __init__(self) -> None:
        self.misses: dict[Hashable, tuple[Mapping[str, object], dict[str, int]]] = {}

    def add_miss(self, arguments: Hashable, reads: Mapping[str, object]) -> list[str]:
        """The names of the reads that have now differed in `RESTLESS` misses running."""
        last, counts = self.misses.get(arguments, (reads, {}))
        changed = [name for name, value in reads.items() if value != last.get(name, value)]
        counts = {name: counts.get(name, 1) + 1 for name in changed}
        if len(self.misses) > _MOST_REMEMBERED:
            self.clear()
        self.misses[arguments] = reads, counts
        return [name for name, count in counts.items() if count >= RESTLESS]

    def clear(self) -> None:
        self.misses = {}
