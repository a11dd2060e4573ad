"""The classes that an entry may name: how each is named, found again and rebuilt.

Invariant: only data classes are rebuilt, and none of their own code runs for it. So whoever can
write to a store cannot run code in its readers.

Trade-off: a class is found among those that are loaded, or that the call's inputs hold, and almost
nothing is imported for it. If it is not found, or its fields have changed, the entry is a miss.
"""

import dataclasses
import enum
import importlib
import re
import sys
import zlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from cachedllm._providers.libraries import is_result_module, is_sdk
from cachedllm._serialization.converters import Convert
from cachedllm._support.attributes import attributes, set_attributes
from cachedllm._support.origins import (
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

T = TypeVar("T")

# Words in an annotation that differ between Python versions, for one and the same type.
_SPELLINGS = {"class", "enum", "Optional", "Union", "None", "NoneType"}
_PLAIN_ARGUMENTS = {cls.__name__: cls for cls in (str, int, float, bool, object, type(None))}


class ModelParts(tuple[Any, ...]):
    """Of a pydantic model: its fields, the names of those that were given, extras and privates."""


class Layout(NamedTuple):
    """How one family of data classes is taken apart and put together."""

    dump: Convert
    build: Callable[..., object]  # from the class and the parts


@per_type
def layout_of(cls: type) -> Layout | None:
    """None unless it is a data class."""
    if hasattr(cls, "__del__"):
        return None
    if is_model(cls):
        return Layout(_dump_model, _model_builder())
    if issubclass(cls, enum.Enum):
        return Layout(lambda member: [member._name_, member._value_], _build_member)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Layout(_items_and_attributes, _build_named_tuple)
    if dataclasses.is_dataclass(cls) and is_pure_python(cls):
        return Layout(attributes, lambda cls, fields: _filled(object.__new__(cls), fields))
    return None if is_users_class(cls) else _library_layout(cls)


def _library_layout(cls: type) -> Layout | None:
    """For a URL, or an SDK's text or list with a few extras."""
    if "pydantic._BaseUrl" in map(short_name, cls.__mro__):
        return Layout(str, lambda cls, text: cls(text))
    if not is_sdk(package(cls.__module__)):
        return None
    if issubclass(cls, str):
        return Layout(str.__str__, str.__new__)
    return Layout(_items_and_attributes, _build_list) if issubclass(cls, list) else None


def _dump_model(model: Any) -> ModelParts:
    given = sorted(model.__pydantic_fields_set__)
    return ModelParts((model.__dict__, given, model.__pydantic_extra__, model.__pydantic_private__))


@cache
def _model_builder() -> Callable[[type, list[Any]], object]:
    """It sets pydantic's slots directly, so that no validator or `__setattr__` runs."""
    slots = vars(sys.modules["pydantic.main"].BaseModel)
    set_fields = slots["__dict__"].__set__
    set_given = slots["__pydantic_fields_set__"].__set__
    set_extra = slots["__pydantic_extra__"].__set__
    set_private = slots["__pydantic_private__"].__set__

    def build(cls: type, parts: list[Any]) -> object:
        model: object = object.__new__(cls)
        fields, given, extra, private = parts
        set_fields(model, fields)
        set_given(model, {*given})
        set_extra(model, extra)
        set_private(model, private)
        return model

    return build


def _build_upgraded(cls: Any, parts: list[Any]) -> object:
    """Builds what another release of an SDK stored, so that recordings outlast an upgrade."""
    fields, _, extra, _ = parts
    for name in cls.model_fields.keys() - fields.keys():
        if cls.model_fields[name].is_required():
            raise LookupError(name)
        default = cls.model_fields[name].get_default(call_default_factory=True)
        fields[name] = (extra or {}).pop(name, default)
    return _model_builder()(cls, parts)


def _build_member(cls: Any, parts: tuple[str, object]) -> object:
    name, value = parts
    if issubclass(cls, enum.Flag):
        return cls(value)
    if name in cls.__members__:
        return cls.__members__[name]
    # Gemini makes up a member for a value that the SDK does not know yet.
    return _filled(str.__new__(cls, value), {"_name_": name, "_value_": value})


_ItemsAndAttributes = tuple[list[object], dict[str, object]]


def _items_and_attributes(items: Iterable[object]) -> object:
    return [list(items), attributes(items)]


def _build_named_tuple(cls: type[tuple[object, ...]], parts: _ItemsAndAttributes) -> object:
    return _filled(tuple.__new__(cls, parts[0]), parts[1])


def _build_list(cls: type[list[object]], parts: _ItemsAndAttributes) -> object:
    items = list.__new__(cls)
    list.extend(items, parts[0])
    return _filled(items, parts[1])


def _filled(instance: T, fields: dict[str, object]) -> T:
    set_attributes(instance, fields)
    return instance


def _reference(cls: type | TypeVar) -> str:
    """`module:Name:checksum of its fields`, then `|` and the same for each type argument."""
    if isinstance(cls, TypeVar):
        return f"{module_of(cls)}:{cls.__name__}:"
    return _class_reference(cls)


@per_type
def _class_reference(cls: type) -> str:
    origin = generic_origin(cls)
    name = f"{module_of(origin)}:{origin.__qualname__}:{_checksum(origin):x}"
    arguments = vars(cls).get("__pydantic_generic_metadata__", {}).get("args", ())
    if not all(map(_is_argument, arguments)):
        return name
    return "|".join([name, *map(_reference, arguments)])


def _is_argument(cls: object) -> bool:
    """Whether a generic model may be made again with this as a type argument."""
    if isinstance(cls, TypeVar):  # as in what OpenAI's `.parse` returns
        return find(cls.__module__, cls.__name__) is cls
    if cls in _PLAIN_ARGUMENTS.values():
        return True
    return isinstance(cls, type) and layout_of(cls) is not None and generic_origin(cls) is cls


def _checksum(cls: type) -> int:
    """Of its fields' names, and for a class of the user's, of their types too."""
    fields = _annotations(cls)
    words = list(fields)
    if is_users_class(cls):
        for annotation in fields.values():
            words += sorted(set(re.findall(r"\w+(?![\w.])", str(annotation))) - _SPELLINGS)
        if issubclass(cls, enum.Enum):
            words += cls.__members__
    return zlib.crc32(ascii(words).encode())


def _annotations(cls: Any) -> dict[str, object]:
    if is_model(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        return {field.name: field.type for field in dataclasses.fields(cls)}
    return dict.fromkeys(getattr(cls, "_fields", ()), "")


class Finder:
    """Names classes and finds them again, for one call.

    `met` is the code among the call's inputs, and `imports` are the modules that the function
    imports. `made` keeps the classes that it has returned in this process, and no module holds.
    """

    def __init__(
        self, met: Iterable[object], imports: Iterable[str], made: dict[str, type]
    ) -> None:
        self._met = [thing for thing in met if isinstance(thing, type)]
        self._imports = imports
        self._made = made

    def name(self, cls: type) -> str:
        """The reference to store. A subclass made on the fly goes by its base, if it can."""
        for base in cls.__mro__:
            if layout_of(base) is None or _checksum(base) != _checksum(cls):
                break
            origin = generic_origin(base)
            if origin in self._met or find(origin.__module__, origin.__qualname__) is origin:
                return _reference(base)
        self._made[_reference(cls)] = cls
        return _reference(cls)

    def loader(self, name: str) -> tuple[Convert, bool]:
        """What rebuilds an instance, and whether that holds for every call. Raises LookupError."""
        first, *rest = name.split("|")
        cls = self._find(first)
        if _reference(cls) != first:
            if not is_model(cls) or is_users_class(cls):
                raise LookupError(name)
            return partial(_build_upgraded, cls), True
        arguments = tuple(map(self._find, rest))
        is_lasting = not any(isinstance(it, type) and _is_users(it) for it in (cls, *arguments))
        if arguments:
            if not (is_model(cls) and all(map(_is_argument, arguments))):
                raise LookupError(name)
            cls = cls[arguments]
        if (layout := layout_of(cls)) is None:
            raise LookupError(name)
        build = layout.build
        return lambda parts: build(cls, parts), is_lasting  # quicker to call than a partial

    def _find(self, name: str) -> Any:
        for cls in self._met:
            if _reference(cls) == name:
                return cls
        module, qualname, _ = name.split(":")
        if module not in sys.modules:
            self._import(module)
        found = _PLAIN_ARGUMENTS.get(qualname) if module == "builtins" else find(module, qualname)
        return found if isinstance(found, type | TypeVar) else self._made[name]

    def _import(self, module: str) -> None:
        """Only the types of an SDK's answers, or what the function would have imported itself."""
        if "__" not in module and is_result_module(module):
            importlib.import_module(module)
        for imported in self._imports:
            if package(imported) == package(module):
                importlib.import_module(imported)


_is_users = per_type(is_users_class)
