"""What counts in an object: for each type, a function that gives its content as simpler values."""

import enum
import io
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from functools import partial
from pathlib import Path, PurePath
from types import BuiltinFunctionType, MethodType, MethodWrapperType
from typing import Any

from cachedllm.keys import media
from cachedllm.keys.declarations import annotation_parts, field_defaults
from cachedllm.keys.files import content_digest
from cachedllm.keys.habits import habits
from cachedllm.keys.identity import ByIdentity, Unknown
from cachedllm.keys.media import OpaqueError as OpaqueError
from cachedllm.origins import (
    find,
    is_model,
    is_pure_python,
    is_users_class,
    package,
    per_type,
    short_name,
)
from cachedllm.providers import libraries
from cachedllm.providers.libraries import is_credential, is_key, is_transport
from cachedllm.results import kinds
from cachedllm.results.classes import attributes
from cachedllm.scope import UNSET

Content = Callable[[Any], Any]

_BUILTINS = str, bytes, int, float, list, tuple, set, frozenset, dict, deque
_COPY: dict[type, Content] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    dict: lambda mapping: dict(mapping.items()),
    deque: list,
}
_tokens = ByIdentity()


class Attributes(dict[str, Any]):
    """Content whose parts an error calls `.name`."""


def identity(value: object) -> bytes:
    token: bytes = _tokens.setdefault(value, _tokens.get(value) or os.urandom(16))
    return token


def nothing(value: object) -> None:
    """Plumbing."""


def spent(plumbing: Any) -> Any:
    """A progress bar may be the data. One that was run through, or is off, counts for its items."""
    is_off = package(type(plumbing).__module__) == "tqdm" and getattr(plumbing, "disable", False)
    items = getattr(plumbing, "iterable", None) if is_off else None
    ran = items is not None and hasattr(plumbing, "start_t")
    return items if isinstance(items, list | tuple) else ran


def opaque(value: Any) -> Any:
    """A library's constant goes by its name. Of anything else, nothing is known."""
    cls = type(value)
    name = getattr(value, "__name__", None) if callable(value) else None
    for module in (getattr(value, "__module__", None), package(cls.__module__)):
        if isinstance(name, str) and find(str(module), name) is value:
            return name
    if cls is not object and not getattr(value, "__dict__", None):
        held = list(getattr(sys.modules.get(package(cls.__module__)), "__dict__", {}).items())
        for name, constant in held:
            if constant is value and package(cls.__module__) not in ("builtins", "main__"):
                return name
    raise OpaqueError


def stand_in(value: Any) -> list[Any]:
    """For a read that is opaque: the object itself and, for a model, whether it was trained."""
    if type(value) is Unknown:
        return [identity(value.value)]
    torch = sys.modules.get("torch.nn")
    parts = [value, *attributes(value).values()] if torch else []
    models = [part for part in parts if torch and issubclass(type(part), torch.Module)]
    return [identity(value), *map(_training, models)]


def _training(model: Any) -> list[Any]:
    config = getattr(getattr(model, "generation_config", None), "__dict__", {})
    settings = {name: v for name, v in config.items() if isinstance(v, int | float | str)}
    weights = [w for w in model.parameters() if not w.is_inference()]
    # Writing to `.data` leaves the version alone, so a sample of the values goes in too.
    probes = weights[:: max(len(weights) // 4, 1)]
    sample = [w.detach().flatten()[:8].tolist() for w in probes if not w.is_meta]
    return [sum(weight._version for weight in weights), sample, model.training, settings]


@per_type
def content_of(cls: type, in_argument: bool) -> Content:
    for base in cls.__mro__:
        if base in kinds.KEY_FUNCTIONS:
            return kinds.KEY_FUNCTIONS[base]
    users = is_users_class(cls)
    names = [short_name(base) for base in cls.__mro__ if not is_users_class(base)]
    if "unittest.NonCallableMock" in names:
        return identity
    if cls.__name__ in libraries.SENTINELS and not users:
        return lambda _: None
    if issubclass(cls, enum.Enum):
        return _member
    for name in names:
        if libraries.is_plumbing(name) or (name in libraries.RANDOM and not in_argument):
            return nothing
        if name in libraries.FACETS:
            return partial(_facets, libraries.FACETS[name], users)
        if name in libraries.TEXTUAL:
            return str
        if name in libraries.NAMESPACES:
            return _attributes
        if name in _KNOWN:
            return _KNOWN[name]
    if issubclass(cls, PurePath):
        return _path if in_argument and issubclass(cls, Path) else PurePath.as_posix
    if package(cls.__module__) in ("typing", "typing_extensions") or names[0] in _ANNOTATIONS:
        return annotation_parts
    if (defaults := field_defaults(cls)) is not None:
        content = _fields(cls, defaults, users, "langchain_core.BaseMessage" in names)
        return _with_given if in_argument and content is _users_model else content
    return _by_structure(cls, users or in_argument, in_argument)


def _by_structure(cls: type, by_attributes: bool, in_argument: bool) -> Content:
    if hasattr(cls, "_get_current_object"):  # Flask's proxies
        return lambda proxy: proxy._get_current_object()
    if issubclass(cls, io.IOBase) or cls.__name__ == "_TemporaryFileWrapper":
        return _file if in_argument else _file_or_log
    for base in cls.__mro__:
        if base in _BUILTINS:
            return partial(_with_attributes, _COPY.get(base, base))
        if (name := kinds.kind_name(base)) and not issubclass(base, dict | deque):
            return partial(
                _with_attributes, media.array if "numpy" in name else kinds.KINDS[name].dump
            )
    if issubclass(cls, BaseException):
        return partial(_with_attributes, lambda error: [error.args, str(error)])
    if issubclass(cls, MappingView):
        return list
    if issubclass(cls, Mapping) and package(cls.__module__) in _IN_MEMORY_MAPPINGS:
        return _COPY[dict]
    if by_attributes and is_pure_python(cls) and not (in_argument and issubclass(cls, Iterator)):
        return _attributes
    return opaque


_IN_MEMORY_MAPPINGS = ("builtins", "collections", "configparser", "httpx", "requests", "starlette")
_ANNOTATIONS = ("types.GenericAlias", "typing.Union", "typing.ForwardRef")


def _attributes(value: Any) -> Attributes:
    return _without_keys(dict(sorted(attributes(value).items())))


def _without_keys(parts: dict[str, Any]) -> Attributes:
    return Attributes({name: part for name, part in parts.items() if not is_key(name, part)})


def _member(member: enum.Enum) -> list[Any]:
    extras = {n: text for n, text in vars(member).items() if type(text) is str and n[0] != "_"}
    return [member._name_, member._value_, extras]


def _with_attributes(content: Content, value: Any) -> Any:
    extra = _attributes(value)
    return [content(value), extra] if extra else content(value)


def _fields(cls: type, defaults: dict[str, Any], users: bool, is_message: bool) -> Content:
    """A user's object counts whole. A library's counts for what was set, bar how it travels."""
    model = is_model(cls)
    if users and not (model and is_message):
        return _users_model if model else _attributes
    wanted = [
        (name, default, type(default) is str or (type(default) in (list, dict) and not default))
        for name, default in defaults.items()
        if not (is_credential(name) or is_transport(name) or (is_message and name == "id"))
    ]

    def content(value: Any) -> Attributes:
        held = value.__dict__ if model else attributes(value)
        found = Attributes()
        for name, default, by_value in wanted:
            part = held.get(name)
            if part is not default and not (
                by_value and type(part) is type(default) and part == default
            ):
                found[name] = _public(part) if name.endswith("headers") else part
        if model and value.__pydantic_extra__:
            found.update(_public(value.__pydantic_extra__))
        return found

    return content


def _users_model(model: Any) -> Attributes:
    held = model.__dict__ | (model.__pydantic_extra__ or {}) | (model.__pydantic_private__ or {})
    return _without_keys(held)


def _with_given(model: Any) -> Attributes:
    """SDKs send only the fields that were given, even where one equals its default."""
    return Attributes(_users_model(model), __given__=sorted(model.__pydantic_fields_set__))


def _public(headers: Any) -> Any:
    if not isinstance(headers, Mapping):
        return headers
    return {name: value for name, value in headers.items() if not is_credential(str(name))}


def _facets(names: tuple[str, ...], users: bool, value: Any) -> Attributes:
    held = getattr(value, "__dict__", None) or attributes(value)
    found = Attributes()
    for name in names:
        if "." in name or not held:
            part = value
            for step in name.split("."):
                part = getattr(part, step, None)
        else:
            part = held.get(name)
        if part is not None:
            found[name] = _public(part) if type(part) is dict else part
    return Attributes(_added_settings(value) | found) if users else found


def _added_settings(client: Any) -> dict[str, Any]:
    """Of the user's subclass: data that is public or that it passes on, but not its books."""
    own, found = habits(type(client)), {}
    for name, part in _attributes(client).items():
        cls: type = type(part)
        is_record = is_users_class(cls) and field_defaults(cls) and not habits(cls).changed
        if name in own.changed | own.assigned:
            counts = name in own.passed and cls in (str, list)
        else:
            counts = bool(cls in _BUILTINS or is_record) and (name[0] != "_" or name in own.passed)
        if counts and not is_transport(name):
            found[name] = part
    return found


def _path(path: Path) -> list[Any]:
    return [PurePath(path), content_digest(os.fspath(path))]


def _file(file: Any) -> Any:
    """Its content. The describer adds the position."""
    try:
        if not file.readable():
            return None
        position = file.tell()
        file.seek(0)
        try:
            return [file.read()]
        finally:
            file.seek(position)
    except (OSError, ValueError):
        raise OpaqueError from None


def _file_or_log(file: Any) -> Any:
    in_memory = isinstance(file, io.StringIO | io.BytesIO)
    if file.closed or (file.writable() and not in_memory):
        return None
    return _file(file)


def _secret(secret: Any) -> Any:
    return secret.get_secret_value()


def _method(method: Any) -> list[Any]:
    return [getattr(method, "__func__", method.__name__), method.__self__]


def context_value(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return UNSET


FILES = _file, _file_or_log
_KNOWN: dict[str, Content] = {
    short_name(MethodType): _method,
    short_name(MethodWrapperType): _method,
    short_name(BuiltinFunctionType): _method,
    "contextvars.ContextVar": context_value,
    "functools.partial": lambda call: [call.func, call.args, _without_keys(call.keywords)],
    "builtins.memoryview": bytes,
    "builtins.dict_keys": list,
    "builtins.dict_values": list,
    "builtins.dict_items": list,
    "pydantic._SecretBase": _secret,
    "torch.Module": opaque,
    "torch.device": str,
    "collections.defaultdict": lambda table: [table.default_factory, dict(table)],
    "werkzeug.MultiDict": lambda table: list(table.lists()),
    "starlette.ImmutableMultiDict": lambda table: table.multi_items(),
    **media.CONTENTS,
}


@per_type
def facets_of(cls: type) -> tuple[str, ...]:
    """The attributes that are all that counts in a library's object, if it is of that kind."""
    content = content_of(cls, False)
    is_faceted = isinstance(content, partial) and content.func is _facets
    return content.args[0] if is_faceted and not is_users_class(cls) else ()  # type: ignore[attr-defined]


def own_parts(value: Any) -> Attributes:
    """Those of an object that counts as its attributes. Any other has none."""
    content = content_of(type(value), False)
    return content(value) if content in (_attributes, _users_model) else Attributes()


def speaks_for_all(content: Content) -> bool:
    """Whether this rule stands for the whole object, whichever part of it the code reads."""
    return content in (nothing, identity) or content in kinds.KEY_FUNCTIONS.values()
