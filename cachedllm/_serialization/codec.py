"""Results as bytes, and back. Nothing is pickled.

A result is stored as `[tree, paths]`. The tree is plain data in which each other object stands as
`[name of its type, its parts]`, and the paths lead to those, innermost first.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cachedllm._providers.libraries import HEADER_HOLDERS
from cachedllm._serialization.classes import Finder, ModelParts, layout_of
from cachedllm._serialization.converters import CONVERTERS, VECTOR, Convert, converter_name
from cachedllm._serialization.scrub import scrub_fields
from cachedllm._support.origins import is_users_class, type_caches
from cachedllm._support.packing import is_unicode, pack, unpack

SIZE_LIMIT = 100_000_000

_ATOMS = frozenset((str, int, float, bool, bytes, type(None)))
_TEXT, _FLOAT = frozenset((str,)), frozenset((float,))
_Path = tuple[int | str, ...]
_LARGE = 100_000  # bytes
_SHORTEST_VECTOR = 128  # floats, from which a list is stored as an array

# What has been worked out for the types of libraries, which do not change.
_dumpers: dict[type, tuple[str, Convert]] = {}
_loaders: dict[str, Convert] = {}
type_caches.extend((_dumpers.clear, _loaders.clear))


class UnstorableError(Exception):
    """Its message completes "the result was not stored, because ..."."""


@dataclass
class Unbuilt:
    """An object that is left as its parts, where its class is not wanted."""

    name: str
    parts: object


class Encoder:
    """Encodes the result of one call. With no finder, it takes only what `decode` left unbuilt."""

    def __init__(self, finder: Callable[[], Finder] | None) -> None:
        self._finder = finder
        self._dumpers: dict[type, tuple[str, Convert]] = {}
        self._paths: list[_Path] = []
        self._size = 0

    def encode(self, value: object) -> bytes:
        """The size limit holds for all that one encoder is given, such as a stream's chunks."""
        self._paths = []
        try:
            data = pack([self._flatten(value, (0,)), self._paths])
        except UnstorableError:
            raise
        except RecursionError:
            raise UnstorableError("it contains itself, or is nested too deeply") from None
        except Exception as error:
            raise UnstorableError(f"taking it apart raised {type(error).__name__}") from None
        self._size += len(data)
        if self._size > SIZE_LIMIT:
            raise UnstorableError(f"it is over {SIZE_LIMIT // 1_000_000} MB. Return less of it")
        return data

    def _flatten(self, value: Any, path: _Path) -> object:
        """The tree for a value. `path` leads to where it will stand."""
        cls = type(value)
        if cls in _ATOMS:
            return value
        if cls is dict and _is_plain(value):
            return self._flatten_fields(value, path)
        if cls is list and not _is_vector(value):
            return self._flatten_list(value, path)
        if cls is ModelParts:
            return self._flatten_model(value, path)
        name, parts = self._take_apart(value)
        tree = [name, self._flatten(parts, (*path, 1))]
        self._paths.append(path)
        return tree

    def _take_apart(self, value: Any) -> tuple[str, object]:
        """The name of an object's type, and its parts."""
        cls = type(value)
        if cls is list:
            return VECTOR, CONVERTERS[VECTOR].dump(value)
        if cls is Unbuilt:
            return value.name, value.parts
        name, dump = _dumpers.get(cls) or self._dumpers.get(cls) or self._dumper(cls)
        return name, dump(value)

    def _flatten_model(self, parts: ModelParts, path: _Path) -> object:
        """Their form is known in advance, which halves the cost of a chunk."""
        fields, given, extra, private = parts
        return [
            self._flatten_fields(fields, (*path, 0)),
            given,
            extra and self._flatten(extra, (*path, 2)),
            private and self._flatten(private, (*path, 3)),
        ]

    def _flatten_list(self, items: list[object], path: _Path) -> object:
        if _ATOMS.issuperset(map(type, items)):
            return items
        return self._flatten_items(items, enumerate(items), path)

    def _flatten_fields(self, fields: dict[str, object], path: _Path) -> object:
        if not HEADER_HOLDERS.isdisjoint(fields):
            fields = scrub_fields(fields)
        return self._flatten_items(fields, fields.items(), path)

    def _flatten_items(
        self, holder: Any, items: Iterable[tuple[int | str, object]], path: _Path
    ) -> object:
        tree = holder.copy()
        for step, item in items:
            if type(item) not in _ATOMS:
                tree[step] = self._flatten(item, (*path, step))
        return tree

    def _dumper(self, cls: type) -> tuple[str, Convert]:
        if name := converter_name(cls):
            dumper = name, CONVERTERS[name].dump
        elif self._finder and (layout := layout_of(cls)):
            dumper = self._finder().name(cls), layout.dump
        else:
            raise UnstorableError(
                f"it holds a value of type {cls.__qualname__}, which cannot be rebuilt. Return "
                "plain data, a dataclass or a pydantic model, or call "
                f"register({cls.__name__}, dump=..., load=...)"
            )
        known = self._dumpers if is_users_class(cls) else _dumpers
        known[cls] = dumper
        return dumper


def _is_vector(items: list[object]) -> bool:
    return len(items) >= _SHORTEST_VECTOR and _FLOAT.issuperset(map(type, items))


def _is_plain(mapping: dict[str, object]) -> bool:
    """Whether it can stand as it is in MessagePack, and in an export, where "$" marks an object."""
    texts = _TEXT.issuperset(map(type, mapping))
    return texts and "$" not in mapping and is_unicode("".join(mapping))


def decode(data: bytes, finder: Callable[[], Finder] | None, found: dict[str, Convert]) -> Any:
    """Rebuild a result, or with no finder, leave its objects `Unbuilt`. Raises on bad data.

    `found` keeps the user's classes between the chunks of one stream.
    """
    root = unpack(data)
    for path in root[1]:
        last = path.pop()
        holder = root
        for step in path:
            holder = holder[step]
        name, parts = holder[last]
        if finder is None:  # a vector is only a list, and reads better as one
            is_vector = name == VECTOR
            holder[last] = CONVERTERS[name].load(parts) if is_vector else Unbuilt(name, parts)
        else:
            load = _loaders.get(name) or found.get(name) or _loader(name, finder, found)
            holder[last] = load(parts)
    return root[0]


def decode_all(values: list[bytes], finder: Callable[[], Finder] | None) -> list[Any]:
    """Rebuild the values of one entry: a result, or the chunks of a stream."""
    found: dict[str, Convert] = {}
    if len(values) == 1 and len(values[0]) < _LARGE:
        return [decode(values[0], finder, found)]
    with _collector_paused():
        return [decode(value, finder, found) for value in values]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, for the milliseconds that a large entry takes to rebuild.

    Rebuilding makes thousands of objects and no garbage, and each collection on the way scans them
    in vain: a stream of 2,000 chunks would take three to four times as long. If the collector is
    already off, whoever switched it off is left to switch it on.
    """
    was_on = gc.isenabled()
    try:
        if was_on:  # or we might switch it off just after another thread switched it back on
            gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


def _loader(name: str, finder: Callable[[], Finder], found: dict[str, Convert]) -> Convert:
    if name in CONVERTERS:
        load, is_lasting = CONVERTERS[name].load, True
    else:
        load, is_lasting = finder().loader(name)
    known = _loaders if is_lasting else found
    known[name] = load
    return load
