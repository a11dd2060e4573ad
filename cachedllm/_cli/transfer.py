"""Entries as JSON Lines: one readable entry a line, in a stable order."""

import base64
import io
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cachedllm._entries.entry import FORMAT, About, Entry
from cachedllm._entries.selection import stands_for_call
from cachedllm._serialization.codec import Encoder, Unbuilt, UnstorableError, decode
from cachedllm.errors import CachedLLMError, ConfigError
from cachedllm.stores._protocol import Row
from cachedllm.stores._resilient import ResilientStore

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ENTRY_PARTS = "ttl", "seconds", "usage", "files", "worthy", "awaited", "stream", "address"
_LINE_BREAKS = "\x85\u2028\u2029"  # to some editors, although JSON lets them stand
_HALVES = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # JSON would read these two as one


class DamagedExportError(CachedLLMError, ValueError):
    """A line of an export or a recording cannot be read."""


def _to_json(value: Any) -> object:
    if type(value) is Unbuilt:
        return {"$": value.name, "parts": value.parts}
    return {"$": "bytes", "parts": base64.b64encode(value).decode()}


def _from_json(found: dict[str, Any]) -> object:
    if "$" not in found:
        return found
    if found["$"] == "bytes":
        return base64.b64decode(found["parts"], validate=True)
    return Unbuilt(found["$"], found["parts"])


_dumps = json.JSONEncoder(ensure_ascii=False, default=_to_json, check_circular=False).encode
_loads = json.JSONDecoder(object_hook=_from_json).decode


def to_line(entry: Entry) -> str:
    about = entry.about
    record = {
        "format": FORMAT,
        "namespace": about.namespace,
        "function": about.function,
        "scope": about.scope,
        "inputs": about.inputs,
        "values": [decode(value, None, {}) for value in entry.values],
        "created": (_EPOCH + entry.created * _MICROSECOND).isoformat(),
        **{name: getattr(entry, name) for name in _ENTRY_PARTS},
        **{name: getattr(about, name) for name in ("code", "marks", "busted")},
        **({"over_http": True} if about.over_http else {}),
    }
    try:
        line = _dumps(record)
    except ValueError:  # an integer of more digits than Python will print
        line = ""
    if not line or (not line.isascii() and _HALVES.search(line)):
        line = _dumps(record | {"values": None, "packed": entry.values})
    if not line.isascii():
        for mark in _LINE_BREAKS:
            line = line.replace(mark, f"\\u{ord(mark):04x}")
    return line


def _from_line(line: str) -> Entry:
    record = _loads(line)
    if record["format"] != FORMAT:
        raise DamagedExportError("it is in a format that this release of cachedllm does not know")
    if "packed" not in record and type(record["values"]) is not list:
        raise DamagedExportError("its values are not a list")
    encoder = Encoder(None)
    about = About(**{name: ({"over_http": False} | record)[name] for name in About._fields})
    entry = Entry(
        created=(datetime.fromisoformat(record["created"]) - _EPOCH) // _MICROSECOND,
        values=record.get("packed") or [encoder.encode(value) for value in record["values"]],
        details=about.to_bytes(),
        **{name: record[name] for name in _ENTRY_PARTS},
    )
    if not (entry.is_sound() and (entry.stream or len(entry.values) == 1)):
        raise DamagedExportError(
            "a part has the wrong type, or its namespace, function or scope has been changed"
        )
    return entry


@contextmanager
def _sorted_on_disk(
    entries: Iterable[Entry], to_row: Callable[[Entry], Row]
) -> Iterator[tuple[int, Iterator[Row]]]:
    """How many calls the entries stand for, and their rows. The last of an address wins.

    It takes in every entry before it gives any, in constant memory.
    """
    rows = ((*to_row(entry), stands_for_call(entry)) for entry in entries)
    with closing(sqlite3.connect("")) as spool:  # a private temporary file
        spool.execute("CREATE TABLE rows (key PRIMARY KEY, data, life, is_call)")
        spool.executemany("REPLACE INTO rows VALUES (?, ?, ?, ?)", rows)
        [(count,)] = spool.execute("SELECT count(*) FROM rows WHERE is_call")
        yield count, spool.execute("SELECT key, data, life FROM rows ORDER BY key")


def _as_line(entry: Entry) -> Row:
    return entry.address, to_line(entry).encode("utf-8", "backslashreplace"), None


def export_entries(entries: Iterable[Entry], path: Path) -> int:
    """The file is replaced only once the new one is whole."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ConfigError(f"cannot export to {path}. Name a file, in a directory that exists.")
    path = path.resolve()  # a link stays a link
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with (
            _sorted_on_disk(entries, _as_line) as (count, rows),
            open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        ):
            file.writelines(line + b"\n" for _, line, _ in rows)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return count


def read_entries(path: Path) -> Iterator[Entry]:
    number = 1
    with (
        path.open("rb") as file,
        # Bad bytes are let through to `encode`, so that they are met on their own line.
        io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape") as lines,
    ):
        try:
            for line in lines:
                if text := line.encode().decode("utf-8-sig").strip():
                    yield _from_line(text)
                number += 1
        except (ValueError, TypeError, LookupError, RecursionError, UnstorableError) as error:
            raise DamagedExportError(f"{path}, line {number}: {_fault(error)}.") from None


def _fault(error: Exception) -> str:
    match error:
        case DamagedExportError():
            return str(error)
        case UnicodeError():
            return "it is not UTF-8. Save the file as UTF-8"
        case json.JSONDecodeError():
            return f"it is not valid JSON, from column {error.colno}"
        case KeyError():
            return f"it has no {error}, so it is not an entry"
    return "it is not an entry"


def import_entries(store: ResilientStore, path: Path) -> int:
    """Nothing is written unless every line is sound. Entries keep their age."""

    def as_row(entry: Entry) -> Row:
        return entry.address, entry.to_bytes(), store.life(entry.ttl)

    with _sorted_on_disk(read_entries(path), as_row) as (count, checked):
        store.put(checked)
    return count
