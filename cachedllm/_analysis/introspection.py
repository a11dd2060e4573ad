"""Questions about live objects.

Invariant: none of the user's code runs to answer one, and no query or lazy object is set off. So
these go by `type(value)` and never by `isinstance`, which may ask the object for its `__class__`.
"""

import enum
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from cachedllm._analysis.places import attempt
from cachedllm._providers.libraries import is_sdk
from cachedllm._support.attributes import instance_dict
from cachedllm._support.origins import (
    declares,
    is_users,
    is_users_class,
    is_users_function,
    is_wrapper,
    package,
    short_name,
)
from cachedllm._values.declarations import field_defaults
from cachedllm._values.rules import Counts, counts_as
from cachedllm.scope import UNSET

PROPERTIES = property, functools.cached_property
MEMOIZED = type(functools.cache(print))
_CODE = FunctionType, BuiltinFunctionType, MethodType, functools.partial, MEMOIZED
_DESCRIPTORS = staticmethod, classmethod, *PROPERTIES
_SETTINGS = str, int, float, dict, list, tuple
_COUNTS_WHOLE = Counts.NOTHING, Counts.IDENTITY, Counts.REGISTERED
# Their objects hold the current request or session, behind properties and `get`.
_WEB = frozenset(("flask", "quart", "starlette", "streamlit", "werkzeug"))
_HARMLESS = _WEB.union(map(package, sys.stdlib_module_names), ["pydantic"])
_MACHINERY = {
    *("__module__", "__qualname__", "__doc__"),
    *("_abc_impl", "_is_protocol", "model_config", "_field_defaults", "_fields"),
}


def is_a(value: object, cls: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), cls)


def class_of(value: Any) -> type:
    """A class itself, or else the value's class."""
    cls: type = value if is_a(value, type) else type(value)
    return cls


def is_code(value: Any) -> bool:
    """The user's classes and modules are not: used whole, they count as data."""
    if is_a(value, type):
        return not is_users_class(value)
    if is_a(value, ModuleType):
        return not is_users(vars(value))
    return type(value) in _CODE or is_a(value, _DESCRIPTORS) or is_wrapper(value)


def is_bound(value: object, owner: object) -> bool:
    is_method = type(value) in (MethodType, BuiltinFunctionType) or is_wrapper(value)
    if not is_method or owner is None or is_a(owner, ModuleType):
        return False
    return getattr(value, "__self__", None) is owner


def is_callable_object(value: object) -> bool:
    is_instance = callable(value) and not is_a(value, type)
    return is_instance and is_users_class(type(value)) and can_enter(value, "__call__")


def has_own_attributes(value: object) -> bool:
    """Whether it is a function of the user's on which something has been hung."""
    return is_users_function(value) and bool(vars(value).keys() - {"__wrapped__"})


def has_items(value: object) -> bool:
    """Whether `get` on it is a look-up, quick and without side effects."""
    cls = type(value)
    if is_users_class(cls) or declares(cls, "sections"):  # as a ConfigParser has
        return False
    if package(cls.__module__) in _WEB:
        return declares(cls, "get")
    return cls is ContextVar or (issubclass(cls, Mapping) and counts_as(cls) is not Counts.OPAQUE)


def class_member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), UNSET)


def _function_of(member: Any) -> Any:
    """The function behind a property, a static method or a class method."""
    for cls, name in _FUNCTION_ATTRIBUTES:
        if is_a(member, cls):
            return getattr(member, name)
    return member


_FUNCTION_ATTRIBUTES = [
    (property, "fget"),
    (functools.cached_property, "func"),
    (staticmethod, "__func__"),
    (classmethod, "__func__"),
]


def users_function(member: object) -> FunctionType | None:
    """The user's function that a class's member comes down to, if there is one."""
    function = _function_of(member)
    function = inspect.unwrap(function) if is_code(function) else None
    return function if is_users_function(function) else None


def _is_harmless(hook: object) -> bool:
    """Whether a property's getter, a descriptor's class or a `__getattr__` may be run for a key."""
    top = package(getattr(hook, "__module__", None))
    return top in _HARMLESS or is_sdk(top)


def _is_descriptor(member: object) -> bool:
    return declares(type(member), "__get__")


def _computes(member: object) -> bool:
    """Whether reading this member of a class runs code that is not harmless."""
    if is_a(member, PROPERTIES):
        return not _is_harmless(_function_of(member))
    return _is_descriptor(member) and not is_code(member) and not _is_harmless(type(member))


def is_loaded_field(owner: object, name: str) -> bool:
    """Whether a library's descriptor has put its value in the object's dict, as an ORM's does."""
    member = class_member(type(owner), name)
    return _computes(member) and not is_users_class(type(member)) and name in instance_dict(owner)


def _has_hook(cls: type, name: str) -> bool:
    """Whether it has a `__getattr__` or the like that is not harmless."""
    is_settings = cls.__name__ == "LazySettings"  # Django's only looks in the settings module
    hook = class_member(cls, name)
    return hook is not UNSET and not (is_settings or _is_harmless(hook))


def _runs_code(owner: Any, name: str) -> bool:
    cls = type(owner)
    member = class_member(class_of(owner), name)
    is_missing = member is UNSET and name not in instance_dict(owner)
    if _has_hook(cls, "__getattribute__") or (is_missing and _has_hook(cls, "__getattr__")):
        return True
    return _computes(member) and not is_loaded_field(owner, name)


def can_enter(owner: Any, name: str) -> bool:
    """Whether one attribute can be read on its own. If not, the owner counts whole."""
    cls = type(owner)
    if is_a(owner, type):
        return is_users_class(owner) and not _runs_code(owner, name)
    if is_code(owner):
        return name in getattr(owner, "__dict__", ()) or not hasattr(owner, name)
    if counts_as(cls) in _COUNTS_WHOLE or _runs_code(owner, name):
        return False
    if is_users_class(cls):  # a method that it inherits from `dict`, say, may use all of it
        return type(class_member(cls, name)) not in (MethodDescriptorType, WrapperDescriptorType)
    return _can_enter_library_object(owner, name)


def _can_enter_library_object(owner: object, name: str) -> bool:
    cls, held = type(owner), instance_dict(owner)
    counts = counts_as(cls)
    if counts is Counts.KEY_ATTRIBUTES:  # a client counts whole, bar what the user has hung on it
        return is_a(held.get(name), _SETTINGS)
    if counts is Counts.OPAQUE:  # a part that can be described is a better key than its identity
        part = attempt(lambda it: getattr(it, name), owner)
        is_data = part is not UNSET and counts_as(type(part)) is not Counts.OPAQUE
        return name in held or (is_data and not callable(part))
    fields = [*(field_defaults(cls) or ()), *getattr(cls, "_fields", ())]
    is_field = counts is Counts.ATTRIBUTES or name in fields
    return is_field and not callable(class_member(cls, name))


def declared_members(cls: type) -> list[str]:
    """The names that were written in a class's body, not those that some machinery put there."""
    names = sorted(vars(cls).keys() - _MACHINERY)
    return [name for name in names if _is_declared(cls, name, vars(cls)[name])]


def _is_declared(cls: type, name: str, member: object) -> bool:
    if name.startswith("__") and type(member) is str:
        return True
    if name.startswith("__") or (name.startswith("_") and name.endswith("_")):
        function = None if is_a(member, PROPERTIES) else users_function(member)
        if function is None or "annotate" in name:
            return False
        code = function.__code__
        is_generated = code.co_filename.startswith(("<string", "<attrs"))
        return not is_generated or cls.__name__ in code.co_qualname
    if is_code(member):
        return not (name.startswith("_") and declares(cls, "_fields"))
    is_machinery = _is_descriptor(member) and not is_users_class(type(member))  # such as a slot
    return not (issubclass(cls, enum.Enum) or is_machinery)


def hidden_defaults(cls: type) -> list[object]:
    """Those that a named tuple, attrs or pydantic has moved out of the class's attributes."""
    held = vars(cls)
    private = held.get("__private_attributes__", {}).values()
    defaults = [field.default for field in held.get("__attrs_attrs__", ())]
    defaults += [attribute.default_factory or attribute.default for attribute in private]
    defaults += held.get("_field_defaults", {}).values()
    return [each.factory if hasattr(type(each), "factory") else each for each in defaults]


def default_factories(cls: type) -> list[object]:
    """The libraries' functions that fill the fields of a dataclass or a pydantic model."""
    held = vars(cls)
    fields = held.get("__dataclass_fields__", {}) | held.get("__pydantic_fields__", {})
    factories = [
        getattr(field.default_factory, "func", field.default_factory) for field in fields.values()
    ]
    return [each for each in factories if is_code(each) and not users_function(each)]


def has_settings_files(cls: Any) -> bool:
    """Whether it is a pydantic-settings class that reads files, if they are there."""
    config = cls.model_config if settings_variables(cls) else {}
    return any(value for name, value in config.items() if name.endswith(("_file", "_dir")))


def settings_variables(cls: Any) -> list[str]:
    """The environment variables that a pydantic-settings class reads when it is made."""
    if "pydantic_settings.BaseSettings" not in map(short_name, cls.__mro__):
        return []
    names = set()
    for name, field in cls.model_fields.items():
        alias = field.validation_alias
        aliases = [alias] if isinstance(alias, str) else getattr(alias, "choices", [])
        names |= {cls.model_config.get("env_prefix", "") + name, *map(str, aliases)}
    return sorted(names.union(map(str.upper, names)))


def users_bases(cls: type) -> Iterator[type]:
    """The user's classes whose methods may run when this one is used, its metaclasses included."""
    return filter(is_users_class, (*cls.__mro__, *inspect.getmro(type(cls))))
