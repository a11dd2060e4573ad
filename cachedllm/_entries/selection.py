"""The rows of a store that match a filter: for listing, export and removal.

Users count calls, not rows. A call is listed by its whole result or, if only its requests are
stored, by its note.
"""

from collections.abc import Callable, Iterator

from cachedllm._entries.entry import KINDS, NOTES, REPLIES, RESULTS, Entry, parse, tenant_part
from cachedllm._entries.records import CallNote, record_in
from cachedllm.errors import ConfigError
from cachedllm.scope import UNSET, Id, Scope, Unset, as_scope
from cachedllm.stores._resilient import ResilientStore


def sound_entries(store: ResilientStore, prefix: str) -> Iterator[Entry]:
    """The entries whose address begins so, one at a time, without any that are damaged."""
    for address, data in store.rows(prefix):
        entry = parse(address, data)
        if entry and entry.is_sound():
            yield entry


def stands_for_call(entry: Entry) -> bool:
    if entry.address.startswith(NOTES):
        note = record_in(entry, CallNote)
        return bool(note and note.size)
    return entry.address.startswith(RESULTS)


class Selection:
    """Read afresh at each use. A scope matches all that it covers, and None the shared rows."""

    def __init__(
        self,
        store: ResilientStore,
        namespace: str | None = None,
        scope: Scope | Id | Unset | None = UNSET,
    ) -> None:
        if not (namespace is None or isinstance(namespace, str)):
            raise ConfigError(f"namespace must be a string, not a {type(namespace).__name__}.")
        self.store, self.namespace = store, namespace
        self.scope = None if scope is None or isinstance(scope, Unset) else as_scope(scope)
        tenant = self.scope.tenant if self.scope else None
        self._tenant = "" if scope is UNSET else tenant_part(tenant)

    def calls(self) -> Iterator[Entry]:
        """One entry for each call."""
        return filter(stands_for_call, self.rows(RESULTS, NOTES))

    def exported(self) -> Iterator[Entry]:
        """All that another store needs in order to answer the same calls."""
        yield from self.rows(RESULTS, REPLIES)
        for entry in self.rows(NOTES):
            note = record_in(entry, CallNote)
            if note and (note.size or note.by_request):
                yield entry

    def rows(self, *kinds: str) -> Iterator[Entry]:
        for kind in kinds:
            yield from filter(self._matches, sound_entries(self.store, kind + self._tenant))

    def erase(self, is_wanted: Callable[[Entry], bool]) -> int:
        """Remove the rows that pass the test, and return how many calls they stood for."""
        calls = 0

        def addresses() -> Iterator[str]:
            nonlocal calls
            for entry in filter(is_wanted, self.rows(*KINDS)):
                calls += stands_for_call(entry)
                yield entry.address

        self.store.erase(addresses())
        return calls

    def erase_all(self) -> int:
        """A whole tenant goes by address alone, so that what cannot be read goes as well."""
        is_part_of_tenant = self.scope and self.scope.parts[1:] != (None, None)
        if is_part_of_tenant or self.namespace is not None:
            return self.erase(lambda _: True)
        by_request = sum(map(stands_for_call, self.rows(NOTES)))
        removed = {kind: self.store.erase_under(kind + self._tenant) for kind in KINDS}
        return removed[RESULTS] + by_request

    def _matches(self, entry: Entry) -> bool:
        if self.namespace is not None and entry.about.namespace != self.namespace:
            return False
        if self.scope is None:
            return True
        owner = entry.about.owner
        return owner is not None and self.scope.covers(owner)
