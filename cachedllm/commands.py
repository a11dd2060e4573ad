"""What each `cachedllm` command does. None of them imports the user's code."""

import json
import sys
from argparse import Namespace
from collections import defaultdict
from itertools import islice
from typing import Any

from cachedllm import admin, transfer
from cachedllm.admin import EntryInfo, Selection
from cachedllm.clock import span
from cachedllm.display import printable, text_table
from cachedllm.errors import ConfigError, StoreError
from cachedllm.scope import UNSET, Scope
from cachedllm.stats import Stats
from cachedllm.stores import DiskStore

_PAGE = 5000  # rows that are aligned with each other, so that memory stays bounded


def run(arguments: Namespace) -> None:
    store = admin.open_store(arguments.store)
    disk = store.store
    if isinstance(disk, DiskStore) and not disk.exists:
        unused = not disk.directory.exists() or not any(disk.directory.iterdir())
        if not (arguments.command == "import" and unused):
            raise StoreError(f"{disk.directory} is not a cachedllm store. Name one with --store.")
    tenant, principal = (getattr(arguments, name, None) for name in ("tenant", "principal"))
    if tenant is None and principal is not None:
        raise ConfigError("--principal needs --scope, to say whose principal it is.")
    scope = UNSET if tenant is None else Scope.of([tenant, principal])
    selection = Selection(store, getattr(arguments, "namespace", None), scope)
    if arguments.command not in ("import", "purge") and admin.is_unreadable(store):
        print("cachedllm: no entry can be read. Does it need CACHEDLLM_SECRET?", file=sys.stderr)
    _COMMANDS[arguments.command](selection, arguments)


def _record(info: EntryInfo) -> dict[str, Any]:
    scope = info.scope and vars(info.scope)
    return vars(info) | {"scope": scope, "created": info.created.isoformat()}


def _report(arguments: Namespace, verb: str, count: int) -> None:
    text = f"{verb.capitalize()} {count:,} {'entry' if count == 1 else 'entries'}."
    print(json.dumps({verb: count}) if arguments.json else text)


def _stats(selection: Selection, arguments: Namespace) -> None:
    groups: dict[str, list[Any]] = defaultdict(lambda: [Stats(), 0, 0])
    for entry in selection:
        info = EntryInfo.of(entry)
        for group in (groups[""], groups[f"{info.namespace}.{info.function}"]):
            group[0].count_hit(entry.seconds, entry.usage)  # a hit saves what the entry took
            group[1] += info.expired
            group[2] += info.size
    total = groups[""]
    summaries = {
        name: {
            "entries": stats.hits,
            "expired": expired,
            "bytes": size,
            "seconds": stats.seconds_saved,
            "tokens": stats.tokens_saved,
            "cost": stats.cost_saved,
        }
        for name, (stats, expired, size) in [*sorted(groups.items())[1:], ("", total)]
    }
    if arguments.json:
        print(json.dumps({**summaries.pop(""), "functions": summaries}, indent=2))
        return
    rows = [
        [
            name or "total",
            *[f"{each[column]:,}" for column in ("entries", "expired", "bytes")],
            span(each["seconds"]),
            f"{each['tokens']:,}",
            "" if each["cost"] is None else f"${each['cost']:,.4f}",
        ]
        for name, each in summaries.items()
    ]
    print(
        text_table([["function", "entries", "expired", "bytes", "took", "tokens", "cost"], *rows])
    )


def _ls(selection: Selection, arguments: Namespace) -> None:
    infos = map(EntryInfo.of, selection)
    if arguments.json:
        print("[", end="")
        for number, info in enumerate(infos):
            print(",\n" * bool(number) + json.dumps(_record(info)), end="")
        print("]")
        return
    page = list(islice(infos, _PAGE))
    if not page:
        print("No entries.")
    while page:
        print(text_table(admin.tabulate(sorted(page, key=lambda info: info.age))))
        page = list(islice(infos, _PAGE))


def _show(selection: Selection, arguments: Namespace) -> None:
    start = arguments.key.strip().lower()
    found = list(islice((entry for entry in selection if entry.key.startswith(start)), 2))
    if len(found) != 1:
        problem = "more than one entry has" if found else "no entry has"
        raise ConfigError(f"{problem} a key that starts with {start!r}. `cachedllm ls` lists them.")
    info, values = EntryInfo.of(found[0]), json.loads(transfer.to_line(found[0]))["values"]
    answer = values and (values[1:] if found[0].stream else values[0])
    if arguments.json:
        print(json.dumps(_record(info) | {"answer": answer}, indent=2))
        return
    facts = info.row() | {"key": info.key, "inputs": ""} | (info.inputs or {})
    print(text_table([[name, text] for name, text in facts.items() if text]), end="\n\n")
    text = answer if isinstance(answer, str) else json.dumps(answer, indent=2, ensure_ascii=False)
    print("\n".join(map(printable, text.split("\n"))))


def _purge(selection: Selection, arguments: Namespace) -> None:
    filters = {"namespace": selection.namespace, "older_than": arguments.older_than}
    if not (
        arguments.everything or selection.scope or any(f is not None for f in filters.values())
    ):
        raise ConfigError("purge needs --namespace, --scope or --older-than, or else --everything.")
    store = selection.store.store
    _report(
        arguments,
        "removed",
        admin.purge(store=store, scope=selection.scope, everything=True, **filters),
    )


def _export(selection: Selection, arguments: Namespace) -> None:
    _report(arguments, "exported", transfer.export_entries(selection, arguments.file))
    if selection.store.encrypted:
        print("cachedllm: the store is encrypted, but this export is plain text.", file=sys.stderr)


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
