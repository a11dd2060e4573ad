"""Looking after a store: `entries` and `purge`."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from typing import Any

from cachedllm import _config as config
from cachedllm._entries.entry import KINDS, NOTES, Entry
from cachedllm._entries.records import CallNote, record_in
from cachedllm._entries.selection import Selection
from cachedllm._flight import release_waiters
from cachedllm._support import clock
from cachedllm._support.clock import MICROSECONDS, span
from cachedllm._support.display import count_of_entries, html_note, html_table, text_table
from cachedllm.errors import ConfigError, StoreError, warn
from cachedllm.scope import UNSET, Id, Scope
from cachedllm.stores._limits import seconds
from cachedllm.stores._locate import StoreOption, check_store_option, resilient
from cachedllm.stores._resilient import ResilientStore

_SHOWN = 20  # rows of a table


@dataclass(frozen=True)
class EntryInfo:
    """About one stored call. `inputs` is None unless it was written with `keep_inputs`."""

    key: str
    namespace: str
    function: str
    scope: Scope | None
    created: datetime
    age: float
    ttl: float | None
    expired: bool
    seconds: float
    model: str | None
    tokens: int
    size: int
    inputs: dict[str, str] | None

    @classmethod
    def of(cls, entry: Entry) -> "EntryInfo":
        about = entry.about
        note = record_in(entry, CallNote) if entry.address.startswith(NOTES) else None
        return cls(
            entry.key,
            about.namespace,
            about.function,
            about.owner,
            datetime.fromtimestamp(entry.created / MICROSECONDS, UTC),
            entry.age,
            entry.ttl,
            not entry.is_fresh(entry.ttl),
            entry.seconds,
            next((usage[0] for usage in entry.usage if usage[0]), None),
            sum(usage[1] + usage[2] for usage in entry.usage),
            note.size if note else sum(map(len, entry.values)),
            about.inputs,
        )

    def row(self) -> dict[str, str]:
        inputs = ", ".join(
            f"{name}={text[:60]}" for name, text in reversed((self.inputs or {}).items())
        )
        return {
            "key": self.key[:12],
            "function": f"{self.namespace}.{self.function}",
            "scope": " / ".join(filter(None, self.scope.parts)) if self.scope else "(shared)",
            "age": f"{span(self.age)} (expired)" if self.expired else span(self.age),
            "took": span(self.seconds),
            "model": self.model or "",
            "tokens": f"{self.tokens:,}" if self.tokens else "",
            "inputs": inputs if len(inputs) <= 60 else f"{inputs[:59]}…",
        }


def tabulate(infos: list[EntryInfo]) -> list[list[str]]:
    """A header and rows, without the columns that no row fills."""
    rows = [info.row() for info in infos]
    header = [name for name in rows[0] if any(row[name] for row in rows)] if rows else []
    return [header, *[[row[name] for name in header] for row in rows]]


class Entries:
    """What `entries` returns: it has a length, iterates as `EntryInfo`, and shows as a table."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __iter__(self) -> Iterator[EntryInfo]:
        return map(EntryInfo.of, self._selection.calls())

    def __len__(self) -> int:
        return sum(1 for _ in self._selection.calls())

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each entry. Needs pandas."""
        import pandas

        return pandas.DataFrame(
            map(vars, self), columns=[field.name for field in fields(EntryInfo)]
        )

    def _table(self) -> tuple[list[list[str]], str]:
        newest = nlargest(_SHOWN, iter(self), key=lambda info: info.created)
        count = len(newest) if len(newest) < _SHOWN else len(self)
        total = count_of_entries(count)
        return tabulate(newest), total if count <= _SHOWN else f"The newest {_SHOWN} of {total}"

    def __repr__(self) -> str:
        table, caption = self._table()
        return f"{text_table(table)}\n{caption}".lstrip()

    def _repr_html_(self) -> str:
        (header, *rows), caption = self._table()
        return f"<div>{html_table(header, rows)}{html_note(caption)}</div>"


def open_store(store: StoreOption | None) -> ResilientStore:
    settings = config.current()
    if settings.stand_in is not None and store is None:
        return resilient(settings.stand_in, None)
    return resilient(
        settings.store if store is None else check_store_option(store), settings.secret
    )


def entries(
    *,
    store: StoreOption | None = None,
    namespace: str | None = None,
    scope: Scope | Id | None = UNSET,
) -> Entries:
    """What is stored. A scope matches all that it covers, and `scope=None` the shared entries.

    >>> entries(scope=Scope("acme")).to_pandas()
    """
    selection = Selection(open_store(store), namespace, scope)
    next(selection.calls(), None)  # so that a store that is down says so now
    return Entries(selection)


def purge(
    *,
    store: StoreOption | None = None,
    namespace: str | None = None,
    scope: Scope | Id | None = UNSET,
    older_than: float | timedelta | None = None,
    everything: bool = False,
) -> int:
    """Remove what matches, as in `entries`, and return how many.

    >>> purge(scope=Scope("acme"))
    >>> purge(older_than=timedelta(days=30))
    """
    if namespace is None and scope is UNSET and older_than is None and everything is not True:
        raise ConfigError(
            "purge() with no filter removes every entry. If you mean it, say everything=True."
        )
    if older_than is not None and not seconds(older_than) >= 0:
        raise ConfigError("purge(): older_than must be seconds or a timedelta, from 0.")
    opened = open_store(store)
    plain = resilient(opened.store, None)  # entries from before there was a secret must go too
    try:
        views = dict.fromkeys([opened, plain])
        count = sum(_purge(Selection(view, namespace, scope), older_than) for view in views)
        incomplete = any(map(opened.has_foreign, KINDS))
        release_waiters(opened)
    except StoreError as error:
        raise StoreError(f"purge(): {error}. Some entries may remain; run it again.") from None
    if incomplete:
        warn(
            "purge() cannot read the entries that were written under another secret, so they "
            "remain. Run it again with that secret in CACHEDLLM_SECRET."
        )
    return count


def is_unreadable(store: ResilientStore) -> bool:
    """Whether it holds entries, and none for us: the secret is probably missing or wrong."""
    plain = resilient(store.store, None)
    return not any(Selection(store).rows(*KINDS)) and any(any(plain.rows(it)) for it in KINDS)


def _purge(selection: Selection, older_than: float | timedelta | None) -> int:
    if older_than is None:
        return selection.erase_all()
    before = clock.now() - seconds(older_than) * MICROSECONDS
    return selection.erase(lambda entry: entry.created <= before)
