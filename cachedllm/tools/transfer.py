"""Entries as JSON Lines: one readable entry a line, in a stable order."""

import base64
import io
import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cachedllm.errors import CachedLLMError, ConfigError
from cachedllm.packing import pack
from cachedllm.results.codec import Encoder, Unbuilt, UnstorableError, decode
from cachedllm.results.entry import FORMAT, About, Entry
from cachedllm.stores.guard import Guard

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ENTRY_PARTS = "ttl", "seconds", "usage", "files", "worthy", "awaited", "stream", "address"
_LINE_BREAKS = "\x85\u2028\u2029"  # to some editors, although JSON lets them stand
_HALVES = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # JSON would read these two as one


class DamagedExportError(CachedLLMError, ValueError):
    """A line of an export or a recording cannot be read."""


def _to_json(value: Any) -> Any:
    if type(value) is Unbuilt:
        return {"$": value.name, "parts": value.parts}
    return {"$": "bytes", "parts": base64.b64encode(value).decode()}


def _from_json(found: dict[str, Any]) -> Any:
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
    entry = Entry(
        created=(datetime.fromisoformat(record["created"]) - _EPOCH) // _MICROSECOND,
        values=record.get("packed") or [encoder.encode(value) for value in record["values"]],
        details=pack([record[name] for name in About._fields]),
        **{name: record[name] for name in _ENTRY_PARTS},
    )
    if not (entry.is_sound() and (entry.stream or len(entry.values) == 1)):
        raise DamagedExportError(
            "a part has the wrong type, or its namespace, function or scope has been changed"
        )
    return entry


@contextmanager
def _sorted_on_disk(rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[int, Iterator[Any]]]:
    """Takes in every row before it gives any, in constant memory. The last of a key wins."""
    with closing(sqlite3.connect("")) as spool:  # a private temporary file
        spool.execute("CREATE TABLE rows (key PRIMARY KEY, data, life)")
        spool.executemany("REPLACE INTO rows VALUES (?, ?, ?)", rows)
        [(count,)] = spool.execute("SELECT count(*) FROM rows")
        yield count, spool.execute("SELECT * FROM rows ORDER BY key")


def export_entries(entries: Iterable[Entry], path: Path) -> int:
    """The file is replaced only once the new one is whole."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ConfigError(f"cannot export to {path}. Name a file, in a directory that exists.")
    path = path.resolve()  # a link stays a link
    lines = ((e.address, to_line(e).encode("utf-8", "backslashreplace"), None) for e in entries)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with (
            _sorted_on_disk(lines) as (count, rows),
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


def import_entries(store: Guard, path: Path) -> int:
    """Nothing is written unless every line is sound. Entries keep their age."""
    rows = ((e.address, e.to_bytes(), store.life(e.ttl)) for e in read_entries(path))
    with _sorted_on_disk(rows) as (count, checked):
        store.put(checked)
    return count
