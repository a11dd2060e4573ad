"""Results as bytes, and back. Nothing is pickled.

A result is stored as `[tree, paths]`. The tree is plain data in which each other object stands as
`[name of its kind, its parts]`, and the paths lead to those, innermost first.
"""

import copy
import gc
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cachedllm.origins import is_model, is_users_class, type_caches
from cachedllm.packing import is_unicode, pack, unpack
from cachedllm.providers.libraries import HEADER_HOLDERS, is_api_key, is_credential
from cachedllm.results import kinds
from cachedllm.results.classes import Finder, ModelParts, kind_of

SIZE_LIMIT = 100_000_000

_ATOMS = frozenset((str, int, float, bool, bytes, type(None)))
_TEXT, _FLOAT = frozenset((str,)), frozenset((float,))
_VECTOR = 128  # floats, from which a list is stored as an array

# What has been worked out for the types of libraries, which do not change.
_dumpers: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_loaders: dict[str, Callable[[Any], Any]] = {}
type_caches.extend((_dumpers.clear, _loaders.clear))


class UnstorableError(Exception):
    """Its message completes "the result was not stored, because ..."."""


@dataclass
class Unbuilt:
    """An object that is left as its parts, where its class is not wanted."""

    name: str
    parts: Any


class Encoder:
    def __init__(self, finder: Callable[[], Finder] | None) -> None:
        self._finder = finder
        self._dumpers: dict[type, tuple[str, Callable[[Any], Any]]] = {}
        self._paths: list[tuple[Any, ...]] = []
        self._size = 0

    def encode(self, value: Any) -> bytes:
        """The size limit holds for all that one encoder is given, such as a stream's chunks."""
        self._paths = []
        try:
            tree = value if type(value) in _ATOMS else self._flatten(value, (0,))
            data = pack([tree, self._paths])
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

    def _flatten(self, value: Any, path: tuple[Any, ...]) -> Any:
        cls = type(value)
        if cls is dict and _is_plain(value):
            return self._flatten_fields(value, path)
        if cls is list:
            if not (len(value) >= _VECTOR and _FLOAT.issuperset(map(type, value))):
                return self._flatten_list(value, path)
            name, parts = kinds.VECTOR, kinds.KINDS[kinds.VECTOR].dump(value)
        elif cls is Unbuilt:
            name, parts = value.name, value.parts
        else:
            name, dump = _dumpers.get(cls) or self._dumpers.get(cls) or self._dumper(cls)
            parts = dump(value)
        if type(parts) is ModelParts:  # known in advance, which halves the cost of a chunk
            fields, given, extra, private = parts
            parts = [
                self._flatten_fields(fields, (*path, 1, 0)),
                given,
                extra and self._flatten(extra, (*path, 1, 2)),
                private and self._flatten(private, (*path, 1, 3)),
            ]
        elif type(parts) not in _ATOMS:
            parts = self._flatten(parts, (*path, 1))
        self._paths.append(path)
        return [name, parts]

    def _flatten_list(self, items: list[Any], path: tuple[Any, ...]) -> Any:
        if _ATOMS.issuperset(map(type, items)):
            return items
        return self._flatten_items(items, enumerate(items), path)

    def _flatten_fields(self, fields: dict[str, Any], path: tuple[Any, ...]) -> Any:
        if not HEADER_HOLDERS.isdisjoint(fields):
            fields = {n: _scrub(n, v) if n in HEADER_HOLDERS else v for n, v in fields.items()}
        return self._flatten_items(fields, fields.items(), path)

    def _flatten_items(self, holder: Any, items: Any, path: tuple[Any, ...]) -> Any:
        tree = holder.copy()
        for step, item in items:
            if type(item) not in _ATOMS:
                tree[step] = self._flatten(item, (*path, step))
        return tree

    def _dumper(self, cls: type) -> tuple[str, Callable[[Any], Any]]:
        if name := kinds.kind_name(cls):
            dumper = name, kinds.KINDS[name].dump
        elif self._finder and (kind := kind_of(cls)):
            dumper = self._finder().name(cls), kind.dump
        else:
            raise UnstorableError(
                f"it holds a value of type {cls.__qualname__}, which cannot be rebuilt. Return "
                "plain data, a dataclass or a pydantic model, or call "
                f"register({cls.__name__}, dump=..., load=...)"
            )
        (self._dumpers if is_users_class(cls) else _dumpers)[cls] = dumper
        return dumper


def _is_plain(mapping: dict[Any, Any]) -> bool:
    """Whether it can stand as it is in MessagePack, and in an export, where "$" marks an object."""
    texts = _TEXT.issuperset(map(type, mapping))
    return texts and "$" not in mapping and is_unicode("".join(mapping))


def _scrub(name: object, value: Any) -> Any:
    """A response's metadata without API keys, or the cookies and credentials in its headers."""
    if isinstance(value, Mapping):
        is_secret = is_credential if str(name).lower().endswith("headers") else is_api_key
        kept = {
            inner: item if type(item) is str else _scrub(inner, item)
            for inner, item in value.items()
            if not (isinstance(item, str | list) and is_secret(str(inner)))
        }
        return value if isinstance(value, dict) and _is_same(kept, value) else kept
    if is_model(type(value)):
        value = copy.copy(value)
        for fields in (value.__dict__, value.__pydantic_extra__ or {}):
            fields.update({n: _scrub(n, v) for n, v in fields.items() if n.endswith("headers")})
    return value


def _is_same(kept: dict[Any, Any], whole: dict[Any, Any]) -> bool:
    return len(kept) == len(whole) and all(map(operator.is_, kept.values(), whole.values()))


def decode(data: bytes, finder: Callable[[], Finder] | None, found: dict[str, Any]) -> Any:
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
            is_vector = name == kinds.VECTOR
            holder[last] = kinds.KINDS[name].load(parts) if is_vector else Unbuilt(name, parts)
        else:
            load = _loaders.get(name) or found.get(name) or _loader(name, finder, found)
            holder[last] = load(parts)
    return root[0]


def decode_all(values: list[bytes], finder: Callable[[], Finder] | None) -> list[Any]:
    found: dict[str, Any] = {}
    if len(values) == 1 and len(values[0]) < 100_000:
        return [decode(values[0], finder, found)]
    # Thousands of new objects and no garbage. Collections would triple the time of a stream.
    if collecting := gc.isenabled():  # or another thread has paused them, and is about to resume
        gc.disable()
    try:
        return [decode(value, finder, found) for value in values]
    finally:
        if collecting:
            gc.enable()


def _loader(name: str, finder: Callable[[], Finder], found: dict[str, Any]) -> Callable[[Any], Any]:
    load, lasting = (kinds.KINDS[name].load, True) if name in kinds.KINDS else finder().loader(name)
    (_loaders if lasting else found)[name] = load
    return load
