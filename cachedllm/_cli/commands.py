"""What each `cachedllm` command does. None of them imports the user's code."""

import json
import sys
from argparse import Namespace
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cachedllm import admin
from cachedllm._cli import transfer
from cachedllm._entries.entry import NOTES, REPLIES, Entry
from cachedllm._entries.records import ReplyRecord, record_in
from cachedllm._entries.selection import Selection, sound_entries
from cachedllm._support.clock import span
from cachedllm._support.display import count_of_entries, dollars, printable, text_table
from cachedllm.admin import EntryInfo
from cachedllm.errors import ConfigError, StoreError
from cachedllm.scope import UNSET, Scope
from cachedllm.stats import Stats
from cachedllm.stores import DiskStore
from cachedllm.stores._resilient import ResilientStore

_PAGE = 5000  # rows that are aligned with each other, so that memory stays bounded


def run(arguments: Namespace) -> None:
    store = admin.open_store(arguments.store)
    tenant, principal = (getattr(arguments, name, None) for name in ("tenant", "principal"))
    if tenant is None and principal is not None:
        raise ConfigError("--principal needs --scope, to say whose principal it is.")
    scope = UNSET if tenant is None else Scope.of([tenant, principal])
    _check(store, arguments.command)
    selection = Selection(store, getattr(arguments, "namespace", None), scope)
    _COMMANDS[arguments.command](selection, arguments)


def _check(store: ResilientStore, command: str) -> None:
    disk = store.store
    if isinstance(disk, DiskStore) and not disk.is_store:
        unused = not disk.directory.exists() or not any(disk.directory.iterdir())
        if not (command == "import" and unused):
            raise StoreError(f"{disk.directory} is not a cachedllm store. Name one with --store.")
    # Or an export would be empty, and an import would put plain text among encrypted entries.
    needs_no_reading = command == "purge" or (command == "import" and store.encrypted)
    if not needs_no_reading and admin.is_unreadable(store):
        raise StoreError("no entry in the store can be read. Is CACHEDLLM_SECRET missing or wrong?")


def _record(info: EntryInfo) -> dict[str, object]:
    scope = info.scope and vars(info.scope)
    return vars(info) | {"scope": scope, "created": info.created.isoformat()}


def _report(arguments: Namespace, verb: str, count: int) -> None:
    text = f"{verb.capitalize()} {count_of_entries(count)}."
    print(json.dumps({verb: count}) if arguments.json else text)


@dataclass
class _Totals:
    expired: int = 0
    size: int = 0
    took: Stats = field(default_factory=Stats)  # what an entry took is what a hit on it saves

    def add(self, entry: Entry, info: EntryInfo) -> None:
        self.expired += info.expired
        self.size += info.size
        self.took.count("hit", entry.seconds, entry.usage)

    def record(self) -> dict[str, object]:
        return {
            "entries": self.took.hits,
            "expired": self.expired,
            "bytes": self.size,
            "seconds": self.took.seconds_saved,
            "tokens": self.took.tokens_saved,
            "cost": self.took.cost_saved,
        }

    def row(self) -> list[str]:
        counts = [f"{count:,}" for count in (self.took.hits, self.expired, self.size)]
        cost = "" if self.took.cost_saved is None else dollars(self.took.cost_saved)
        return [*counts, span(self.took.seconds_saved), f"{self.took.tokens_saved:,}", cost]


def _stats(selection: Selection, arguments: Namespace) -> None:
    total, by_function = _Totals(), defaultdict[str, _Totals](_Totals)
    for entry in selection.calls():
        info = EntryInfo.of(entry)
        total.add(entry, info)
        by_function[f"{info.namespace}.{info.function}"].add(entry, info)
    functions = sorted(by_function.items())
    if arguments.json:
        records = {name: totals.record() for name, totals in functions}
        print(json.dumps(total.record() | {"functions": records}, indent=2))
    else:
        header = ["function", "entries", "expired", "bytes", "took", "tokens", "cost"]
        rows = [[name, *totals.row()] for name, totals in [*functions, ("total", total)]]
        print(text_table([header, *rows]))


def _ls(selection: Selection, arguments: Namespace) -> None:
    infos = map(EntryInfo.of, selection.calls())
    if arguments.json:
        print("[", end="")
        separator = ""
        for info in infos:
            print(separator + json.dumps(_record(info)), end="")
            separator = ",\n"
        print("]")
        return
    page = list(islice(infos, _PAGE))
    if not page:
        print("No entries.")
    while page:
        print(text_table(admin.tabulate(sorted(page, key=lambda info: info.age))))
        page = list(islice(infos, _PAGE))


def _fields(part: dict[str, object]) -> dict[str, object]:
    """A pydantic model as the provider sent it, without what is only there to rebuild it."""
    match part:
        case {"$": str(kind), "parts": [dict(fields), list(), dict() | None as extra, _]}:
            return fields | (extra or {}) if ":" in kind else part
    return part


def _answer(entry: Entry) -> object:
    values = json.loads(transfer.to_line(entry), object_hook=_fields)["values"]
    return values and (values[1:] if entry.stream else values[0])


def _replies(selection: Selection, note: Entry) -> list[object]:
    """The bodies of the replies of a call that is cached request by request, oldest first."""
    prefix = REPLIES + note.address.removeprefix(NOTES).replace("::", ":") + ":"
    entries = sorted(sound_entries(selection.store, prefix), key=lambda entry: entry.created)
    bodies = [record.body for entry in entries if (record := record_in(entry, ReplyRecord))]
    return [body if isinstance(body, str) else f"<{len(body):,} bytes>" for body in bodies]


def _show(selection: Selection, arguments: Namespace) -> None:
    start = arguments.key.strip().lower()
    found = list(islice((entry for entry in selection.calls() if entry.key.startswith(start)), 2))
    if len(found) != 1:
        problem = "more than one entry has" if found else "no entry has"
        raise ConfigError(f"{problem} a key that starts with {start!r}. `cachedllm ls` lists them.")
    [entry] = found
    info = EntryInfo.of(entry)
    answer = _replies(selection, entry) if entry.address.startswith(NOTES) else _answer(entry)
    if arguments.json:
        print(json.dumps(_record(info) | {"answer": answer}, indent=2))
        return
    facts = info.row() | {"key": info.key, "inputs": ""}
    facts |= {f"input {name}": text for name, text in (info.inputs or {}).items()}
    print(text_table([[name, text] for name, text in facts.items() if text]), end="\n\n")
    text = answer if isinstance(answer, str) else json.dumps(answer, indent=2, ensure_ascii=False)
    print("\n".join(map(printable, text.split("\n"))))


def _purge(selection: Selection, arguments: Namespace) -> None:
    filters = {"namespace": selection.namespace, "older_than": arguments.older_than}
    has_filter = selection.scope or any(value is not None for value in filters.values())
    if not (arguments.everything or has_filter):
        raise ConfigError("purge needs --namespace, --scope or --older-than, or else --everything.")
    count = admin.purge(
        store=arguments.store, scope=selection.scope or UNSET, everything=True, **filters
    )
    _report(arguments, "removed", count)


def _export(selection: Selection, arguments: Namespace) -> None:
    disk, file = selection.store.store, arguments.file.resolve()
    if isinstance(disk, DiskStore) and _is_part_of(disk, file):
        raise ConfigError(f"{arguments.file} is one of the store's own files. Name another.")
    _report(arguments, "exported", transfer.export_entries(selection.exported(), file))
    if selection.store.encrypted:
        print("cachedllm: the store is encrypted, but this export is plain text.", file=sys.stderr)


def _is_part_of(store: DiskStore, file: Path) -> bool:
    """Letter case is ignored, as some file systems do."""
    is_beside = file.parent.is_dir() and file.parent.samefile(store.directory)
    return is_beside and file.name.lower().startswith(("cache.db", ".gitignore"))


def _import(selection: Selection, arguments: Namespace) -> None:
    try:
        _report(arguments, "imported", transfer.import_entries(selection.store, arguments.file))
    except transfer.DamagedExportError as error:
        raise StoreError(f"{error} Nothing was imported.") from None


_COMMANDS = {
    "stats": _stats,
    "ls": _ls,
    "show": _show,
    "purge": _purge,
    "export": _export,
    "import": _import,
}
