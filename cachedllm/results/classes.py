"""The classes that an entry may name: how each is named, found again and rebuilt.

Only data classes are rebuilt, and none of their own code runs for it.
"""

import dataclasses
import enum
import importlib
import re
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import MemberDescriptorType
from typing import Any, TypeVar

from cachedllm.origins import (
    find,
    generic_origin,
    is_model,
    is_pure_python,
    is_users_class,
    module_of,
    package,
    per_type,
    short_name,
)
from cachedllm.providers.libraries import RESULT_MODULES, is_sdk
from cachedllm.results.kinds import Kind

# Words in an annotation that differ between Python versions, for one and the same type.
_SPELLINGS = {"class", "enum", "Optional", "Union", "None", "NoneType"}
_PLAIN_ARGUMENTS = {cls.__name__: cls for cls in (str, int, float, bool, object, type(None))}


class ModelParts(tuple[Any, ...]):
    """Of a pydantic model: its fields, the names of those that were given, extras and privates."""


def attributes(instance: Any) -> dict[str, Any]:
    """What an object holds, in its dict and its slots."""
    found = dict(getattr(instance, "__dict__", ()))
    for name, slot in _slots(type(instance)):
        with suppress(AttributeError):
            found[name] = slot.__get__(instance)
    return found


@per_type
def _slots(cls: type) -> list[tuple[str, Any]]:
    declared = [vars(base) for base in cls.__mro__ if "__slots__" in vars(base)]
    return [
        (name, slot)
        for members in declared
        for name, slot in members.items()
        if type(slot) is MemberDescriptorType
    ]


def kind_of(cls: Any) -> Kind | None:
    """How to take an instance of a data class apart and put one together."""
    if not isinstance(cls, type) or hasattr(cls, "__del__"):
        return None
    if is_model(cls):
        return _model(cls)
    if issubclass(cls, enum.Enum):
        return Kind(lambda member: [member._name_, member._value_], partial(_member, cls))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Kind(_items_and_attributes, partial(_named_tuple, cls))
    if dataclasses.is_dataclass(cls) and is_pure_python(cls):
        return Kind(attributes, lambda fields: _fill(object.__new__(cls), fields))
    if "pydantic._BaseUrl" in map(short_name, cls.__mro__) and not is_users_class(cls):
        return Kind(str, cls)
    if is_sdk(package(cls.__module__)):  # text or a list with a few extras
        if issubclass(cls, str):
            return Kind(str.__str__, partial(str.__new__, cls))
        if issubclass(cls, list):
            return Kind(_items_and_attributes, partial(_list, cls))
    return None


def _model(cls: Any) -> Kind:
    base = vars(sys.modules["pydantic.main"].BaseModel)
    set_fields, set_given, set_extra, set_private = (
        base[name].__set__
        for name in (
            "__dict__",
            "__pydantic_fields_set__",
            "__pydantic_extra__",
            "__pydantic_private__",
        )
    )

    def dump(model: Any) -> ModelParts:
        given = sorted(model.__pydantic_fields_set__)
        extra, private = model.__pydantic_extra__, model.__pydantic_private__
        return ModelParts((model.__dict__, given, extra, private))

    def load(parts: list[Any]) -> Any:
        model = object.__new__(cls)
        fields, given, extra, private = parts
        set_fields(model, fields)
        set_given(model, {*given})
        set_extra(model, extra)
        set_private(model, private)
        return model

    return Kind(dump, load)


def _upgraded(cls: Any) -> Callable[[list[Any]], Any]:
    """Loads what another release of an SDK stored, so that recordings outlast an upgrade."""
    fields, load = cls.model_fields, _model(cls).load

    def upgrade(parts: list[Any]) -> Any:
        for name in fields.keys() - parts[0].keys():
            if fields[name].is_required():
                raise LookupError(name)
            default = fields[name].get_default(call_default_factory=True)
            parts[0][name] = (parts[2] or {}).pop(name, default)
        return load(parts)

    return upgrade


def _member(cls: Any, parts: list[Any]) -> Any:
    name, value = parts
    if issubclass(cls, enum.Flag):
        return cls(value)
    if name in cls.__members__:
        return cls.__members__[name]
    # Gemini makes up a member for a value that the SDK does not know yet.
    return _fill(str.__new__(cls, value), {"_name_": name, "_value_": value})


def _items_and_attributes(items: Any) -> list[Any]:
    return [list(items), attributes(items)]


def _named_tuple(cls: Any, parts: list[Any]) -> Any:
    return _fill(tuple.__new__(cls, parts[0]), parts[1])


def _list(cls: Any, parts: list[Any]) -> Any:
    items = list.__new__(cls)
    list.extend(items, parts[0])
    return _fill(items, parts[1])


def _fill(instance: Any, fields: dict[str, Any]) -> Any:
    for name, slot in _slots(type(instance)):
        if name in fields:
            slot.__set__(instance, fields.pop(name))
    if fields:
        vars(instance).update(fields)
    return instance


@per_type
def reference(cls: Any) -> str:
    """`module:Name:checksum of its fields`, then `|` and the same for each type argument."""
    if isinstance(cls, TypeVar):
        return f"{module_of(cls)}:{cls.__name__}:"
    origin = generic_origin(cls)
    name = f"{module_of(origin)}:{origin.__qualname__}:{_checksum(origin):x}"
    if origin is not cls:
        arguments = vars(cls)["__pydantic_generic_metadata__"]["args"]
        if all(map(_is_argument, arguments)):
            return "|".join([name, *map(reference, arguments)])
    return name


def _is_argument(cls: Any) -> bool:
    if isinstance(cls, TypeVar):  # as in what OpenAI's `.parse` returns
        return find(cls.__module__, cls.__name__) is cls
    return cls in _PLAIN_ARGUMENTS.values() or (
        kind_of(cls) is not None and generic_origin(cls) is cls
    )


def _checksum(cls: Any) -> int:
    fields: dict[str, Any]
    if is_model(cls):
        fields = {name: field.annotation for name, field in cls.model_fields.items()}
    elif dataclasses.is_dataclass(cls):
        fields = {field.name: field.type for field in dataclasses.fields(cls)}
    else:
        fields = dict.fromkeys(getattr(cls, "_fields", ()), "")
    words = list(fields)
    if is_users_class(cls):
        for annotation in fields.values():
            words += sorted(set(re.findall(r"\w+(?![\w.])", str(annotation))) - _SPELLINGS)
        if issubclass(cls, enum.Enum):
            words += cls.__members__
    return zlib.crc32(ascii(words).encode())


class Finder:
    """Finds the class behind a reference, for one call."""

    def __init__(self, met: Iterable[Any], imports: Iterable[str], made: dict[str, type]) -> None:
        self._met = [thing for thing in met if isinstance(thing, type)]  # while keying the call
        self._imports = imports  # what the function itself imports
        self._made = made  # what it has returned in this process, and no module holds

    def name(self, cls: type) -> str:
        """The reference to store. A subclass made on the fly goes by its base, if it can."""
        for base in cls.__mro__:
            if kind_of(base) is None or _checksum(base) != _checksum(cls):
                break
            origin = generic_origin(base)
            if origin in self._met or find(origin.__module__, origin.__qualname__) is origin:
                return reference(base)
        self._made[reference(cls)] = cls
        return reference(cls)

    def loader(self, name: str) -> tuple[Callable[[Any], Any], bool]:
        """What rebuilds an instance, and whether that holds for every call."""
        first, *rest = name.split("|")
        cls = self._find(first)
        same = reference(cls) == first
        if not same and is_model(cls) and not is_users_class(cls):
            return _upgraded(cls), True
        arguments = tuple(map(self._find, rest))
        if same and rest:
            fitting = is_model(cls) and all(map(_is_argument, arguments))
            cls = cls[arguments] if fitting else None
        load = _loader(cls) if same else None
        if load is None:
            raise LookupError(name)
        return load, _is_lasting(cls, *arguments)

    def _find(self, name: str) -> Any:
        for cls in self._met:
            if reference(cls) == name:
                return cls
        module, qualname, _ = name.split(":")
        if module not in sys.modules:
            if "__" not in module and f"{module}.".startswith(_RESULT_PREFIXES):
                importlib.import_module(module)
            for imported in self._imports:
                if package(imported) == package(module):
                    importlib.import_module(imported)
        found = _PLAIN_ARGUMENTS.get(qualname) if module == "builtins" else find(module, qualname)
        return found if isinstance(found, type | TypeVar) else self._made[name]


_RESULT_PREFIXES = tuple(f"{module}." for module in (*RESULT_MODULES, "pydantic.networks"))


@per_type
def _is_lasting(*classes: Any) -> bool:
    return not any(isinstance(cls, type) and is_users_class(cls) for cls in classes)


@per_type
def _loader(cls: type) -> Callable[[Any], Any] | None:
    kind = kind_of(cls)
    return kind.load if kind else None
