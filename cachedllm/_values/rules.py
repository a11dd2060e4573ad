"""For each class, the rule for what counts in its instances.

Invariant: no rule runs the user's code, apart from a function that was given to `register`. So a
subclass is read with its base's methods, and nothing here asks a value for its `__class__`.

Trade-off: a library's object is looked into only as an argument, where the alternative is to have
no key. As a read it counts by identity, since its attributes may not be all that it knows.
"""

import enum
import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, MappingView
from functools import partial
from itertools import filterfalse
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import NamedTuple

from cachedllm._providers.libraries import KeyAttributes, Treatment, treatment_of
from cachedllm._serialization import converters
from cachedllm._support.attributes import instance_dict
from cachedllm._support.origins import (
    declares,
    hides_attributes,
    is_model,
    is_pure_python,
    is_users_class,
    is_wrapper_class,
    module_of,
    package,
    per_type,
    short_name,
)
from cachedllm._values import media
from cachedllm._values.clients import ClientContent, SubclassContent
from cachedllm._values.declarations import annotation_parts, field_defaults
from cachedllm._values.objects import (
    ChangedFields,
    Content,
    all_attributes,
    enum_member,
    model_argument,
    model_attributes,
    with_attributes,
    without_api_keys,
)
from cachedllm._values.opaque import (
    FLASK_PROXY,
    constant_name,
    context_value,
    current_object,
    identity,
)


class Counts(enum.Enum):
    """What an instance counts for."""

    NOTHING = enum.auto()  # an ignored type, such as a lock or a logger
    IDENTITY = enum.auto()  # a mock
    REGISTERED = enum.auto()  # what the function given to `register` returns
    KEY_ATTRIBUTES = enum.auto()  # a few listed attributes, as a client does
    ATTRIBUTES = enum.auto()  # all of its attributes
    CONTENT = enum.auto()  # something else that is known to say what it is
    CODE = enum.auto()  # it is a function, a class or a module
    OPAQUE = enum.auto()  # as an argument it is refused, and as a read it counts by identity


class Rule(NamedTuple):
    """All that the encoder has to know of a class. It does not refer to a class of the user's."""

    counts: Counts
    content: Content
    name: str
    is_users: bool
    is_third_party: bool  # from a library other than the standard one
    is_function: bool  # a method, a partial, or a callable object of the user's
    gives_attributes: bool  # its content is always `Attributes`, and needs no other care


_Choice = tuple[Counts, Content]


@per_type
def argument_rule(cls: type) -> Rule:
    return _rule(cls, in_argument=True)


@per_type
def read_rule(cls: type) -> Rule:
    return _rule(cls, in_argument=False)


def counts_as(cls: type) -> Counts:
    """What an instance counts for when the code reads it."""
    return read_rule(cls).counts


def own_attributes(value: object) -> dict[str, object]:
    """Those of an object that counts as its attributes. Any other has none."""
    content = read_rule(type(value)).content
    return content(value) if content in (all_attributes, model_attributes) else {}


def wraps_data(value: object) -> bool:
    """Whether it is a progress bar around items, which count although the bar does not."""
    is_bar = read_rule(type(value)).content is _read_bar
    return is_bar and instance_dict(value).get("iterable") is not None


def _portable_name(cls: type) -> str:
    """A path has the same key on Windows as elsewhere."""
    name = short_name(cls)
    return name.replace("WindowsPath", "PosixPath") if sys.platform == "win32" else name


def _rule(cls: type, *, in_argument: bool) -> Rule:
    users = is_users_class(cls)
    counts, content = _choose(cls, in_argument)
    is_callable = issubclass(cls, _METHODS) or (users and declares(cls, "__call__"))
    return Rule(
        counts,
        content,
        name=f"{module_of(cls)}.{cls.__qualname__}" if users else _portable_name(cls),
        is_users=users,
        is_third_party=not users and package(cls.__module__) not in sys.stdlib_module_names,
        is_function=is_callable and counts in (Counts.ATTRIBUTES, Counts.CONTENT),
        gives_attributes=content in _ATTRIBUTE_CONTENTS or isinstance(content, _ATTRIBUTE_CLASSES),
    )


def _choose(cls: type, in_argument: bool) -> _Choice:
    for base in cls.__mro__:
        if base in converters.KEY_FUNCTIONS:
            return Counts.REGISTERED, converters.KEY_FUNCTIONS[base]
    is_wrapper = is_wrapper_class(cls) or cls.__name__ == "_lru_cache_wrapper"
    if is_wrapper or issubclass(cls, type | ModuleType | FunctionType):
        return Counts.CODE, constant_name
    if issubclass(cls, enum.Enum):
        return Counts.CONTENT, enum_member
    for base in filterfalse(is_users_class, cls.__mro__):
        if choice := _listed(base, cls, in_argument):
            return choice
    return _declared(cls, in_argument) or _by_structure(cls, in_argument)


def _listed(base: type, cls: type, in_argument: bool) -> _Choice | None:
    """The rule that is listed for a library's class, as it applies to `cls`, its subclass."""
    name = short_name(base)
    if choice := (_AS_ARGUMENT if in_argument else _AS_READ).get(name):
        return choice
    treatment = treatment_of(base)
    if treatment is Treatment.JITTER and in_argument:
        return None
    if not isinstance(treatment, KeyAttributes):
        return _TREATED.get(treatment)
    if is_users_class(cls):
        return Counts.KEY_ATTRIBUTES, SubclassContent(treatment, cls)
    return Counts.KEY_ATTRIBUTES, ClientContent(treatment)


def _declared(cls: type, in_argument: bool) -> _Choice | None:
    """For an annotation, a dataclass or a pydantic model."""
    if package(cls.__module__) in ("typing", "typing_extensions"):
        return Counts.CONTENT, annotation_parts
    if field_defaults(cls) is None or hides_attributes(cls):
        return None
    is_message = "langchain_core.BaseMessage" in map(short_name, cls.__mro__)
    if is_message or not is_users_class(cls):
        return Counts.CONTENT, ChangedFields(cls, is_message=is_message)
    if is_model(cls):
        return Counts.ATTRIBUTES, model_argument if in_argument else model_attributes
    return Counts.ATTRIBUTES, all_attributes


def _by_structure(cls: type, in_argument: bool) -> _Choice:
    for base in cls.__mro__:
        if content := _inherited_content(base):
            counts = Counts.ATTRIBUTES if base is SimpleNamespace else Counts.CONTENT
            return counts, partial(with_attributes, content)
    if issubclass(cls, MappingView):
        return Counts.CONTENT, list
    if issubclass(cls, Mapping) and package(cls.__module__) in _IN_MEMORY_MAPPINGS:
        return Counts.CONTENT, lambda mapping: dict(mapping.items())
    may_look = not issubclass(cls, Iterator) if in_argument else is_users_class(cls)
    if may_look and is_pure_python(cls):
        return Counts.ATTRIBUTES, all_attributes
    return Counts.OPAQUE, constant_name


def _inherited_content(base: type) -> Content | None:
    """What an instance holds by virtue of this base, if that amounts to plain data."""
    if base in _BUILT_IN:
        return _BUILT_IN[base]
    if issubclass(base, BaseException) and not is_users_class(base):
        return lambda error: [error.args, base.__str__(error)]
    name = converters.converter_name(base)
    if name is None or issubclass(base, dict):
        return None
    return media.array if name.startswith("numpy.") else converters.CONVERTERS[name].dump


def _method(method: MethodType) -> object:
    return [getattr(method, "__func__", method.__name__), method.__self__]


def _read_bar(bar: object) -> object:
    items = instance_dict(bar).get("iterable")
    return False if items is None else items


def _argument_bar(bar: object) -> object:
    """One that is running is there to be updated. One that is off or has ended is the data."""
    return _read_bar(bar) if instance_dict(bar).get("disable") else False


_ATTRIBUTE_CONTENTS = all_attributes, model_attributes, model_argument
_ATTRIBUTE_CLASSES = ChangedFields, ClientContent
_METHODS = MethodType, MethodWrapperType, BuiltinFunctionType, partial
_IN_MEMORY_MAPPINGS = ("builtins", "collections", "configparser", "httpx", "requests", "starlette")

_BUILT_IN: dict[type, Content] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda data: bytes(memoryview(data)),
    list: list.copy,
    tuple: lambda items: tuple(tuple.__iter__(items)),
    set: set.copy,
    frozenset: lambda items: frozenset(frozenset.__iter__(items)),
    deque: lambda items: list(deque.__iter__(items)),
    OrderedDict: lambda mapping: dict(OrderedDict.items(mapping)),
    dict: lambda mapping: dict(dict.items(mapping)),
}

_TREATED: dict[Treatment | None, _Choice] = {
    Treatment.IGNORED: (Counts.NOTHING, lambda _: False),
    Treatment.JITTER: (Counts.NOTHING, lambda _: False),
    Treatment.TEXT: (Counts.CONTENT, str),
    Treatment.NAMESPACE: (Counts.ATTRIBUTES, all_attributes),
    Treatment.SENTINEL: (Counts.CONTENT, lambda _: None),
}

_CONTENTS: dict[str, Content] = {
    short_name(MethodType): _method,
    short_name(MethodWrapperType): _method,
    short_name(BuiltinFunctionType): _method,
    "builtins.memoryview": bytes,
    "collections.defaultdict": lambda table: [table.default_factory, dict(dict.items(table))],
    "contextvars.ContextVar": context_value,
    "functools.partial": lambda call: [call.func, call.args, without_api_keys(call.keywords)],
    "pathlib.PurePath": media.path_text,
    "pydantic._SecretBase": operator.methodcaller("get_secret_value"),
    "starlette.ImmutableMultiDict": operator.methodcaller("multi_items"),
    "types.GenericAlias": annotation_parts,
    "typing.ForwardRef": annotation_parts,
    "typing.Union": annotation_parts,
    "werkzeug.MultiDict": lambda table: list(table.lists()),
    FLASK_PROXY: current_object,
    **media.CONTENTS,
}

_AS_READ: dict[str, _Choice] = {
    **{name: (Counts.CONTENT, content) for name, content in _CONTENTS.items()},
    "io._IOBase": (Counts.CONTENT, media.file_unless_log),
    "tempfile._TemporaryFileWrapper": (Counts.CONTENT, media.file_unless_log),
    "torch.Module": (Counts.OPAQUE, constant_name),
    "tqdm.tqdm": (Counts.NOTHING, _read_bar),
    "unittest.NonCallableMock": (Counts.IDENTITY, identity),
}

_AS_ARGUMENT: dict[str, _Choice] = {
    **_AS_READ,
    "io._IOBase": (Counts.CONTENT, media.file_content),
    "pathlib.Path": (Counts.CONTENT, media.path_and_content),
    "tempfile._TemporaryFileWrapper": (Counts.CONTENT, media.file_content),
    "tqdm.tqdm": (Counts.NOTHING, _argument_bar),
}
