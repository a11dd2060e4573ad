"""Questions about live objects that a survey asks. None of the user's code runs to answer them."""

import enum
import functools
import gc
import inspect
from collections.abc import Mapping
from contextvars import ContextVar
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cachedllm.keys import contents
from cachedllm.keys.declarations import field_defaults
from cachedllm.keys.identity import ByIdentity
from cachedllm.keys.instructions import and_nested
from cachedllm.keys.paths import ANY, Path, Step
from cachedllm.origins import (
    is_users,
    is_users_class,
    is_users_function,
    is_wrapper,
    package,
    short_name,
)
from cachedllm.providers import libraries
from cachedllm.scope import UNSET

PROPERTIES = property, functools.cached_property
_FUNCTIONS = FunctionType, BuiltinFunctionType, MethodType, functools.partial
_DESCRIPTORS = staticmethod, classmethod, *PROPERTIES
_SETTINGS = str, int, float, dict, list, tuple
_first_held = ByIdentity()


def is_memoized(value: Any) -> bool:
    return type(value).__name__ == "_lru_cache_wrapper"


def is_code(value: Any) -> bool:
    """The user's classes and modules are not: used whole, they count as data."""
    cls = type(value)
    if issubclass(cls, type):
        return not is_users_class(value)
    if issubclass(cls, ModuleType):
        return not is_users(vars(value))
    return (
        cls in _FUNCTIONS
        or issubclass(cls, _DESCRIPTORS)
        or is_wrapper(value)
        or is_memoized(value)
    )


def is_bound(value: Any, owner: Any) -> bool:
    method = type(value) in (MethodType, BuiltinFunctionType) or is_wrapper(value)
    held = getattr(value, "__self__", None) if method else None
    return held is owner and owner is not None and not issubclass(type(owner), ModuleType)


def is_callable_object(value: Any) -> bool:
    cls = type(value)
    return callable(value) and not issubclass(cls, type) and is_users_class(cls) and _is_open(value)


def has_items(value: Any) -> bool:
    """Whether `get` on it is a look-up, quick and without side effects."""
    cls = type(value)
    if is_users_class(cls) or hasattr(cls, "sections"):  # a ConfigParser's takes two names
        return False
    web = package(cls.__module__) in ("werkzeug", "flask", "streamlit") and hasattr(cls, "get")
    in_memory = issubclass(cls, Mapping) and contents.content_of(cls, False) is not contents.opaque
    return web or in_memory or cls is ContextVar


def is_client(cls: type) -> bool:
    return any(short_name(base) in libraries.FACETS for base in cls.__mro__)


def is_opaque(cls: type) -> bool:
    return not is_users_class(cls) and contents.content_of(cls, False) is contents.opaque


def class_member(owner: Any, name: str) -> Any:
    """What the owner's class holds under the name."""
    return next((vars(base)[name] for base in type(owner).__mro__ if name in vars(base)), UNSET)


def is_users_property(member: Any) -> bool:
    if not issubclass(type(member), PROPERTIES):
        return False
    getter = getattr(member, "fget", None) or getattr(member, "func", None)
    return is_users_function(inspect.unwrap(getter)) if getter else False


def _is_open(owner: Any) -> bool:
    """Whether to look inside. A registered key or a mock's identity speaks for the whole."""
    return not contents.speaks_for_all(contents.content_of(type(owner), False))


def can_enter(owner: Any, name: str) -> bool:
    """Whether one attribute can be read on its own. If not, the owner counts whole."""
    cls = type(owner)
    if issubclass(cls, type):
        return is_users_class(owner)
    if not _is_open(owner):
        return False
    held = getattr(owner, "__dict__", {})
    if is_users_class(cls):
        member = class_member(owner, name)
        missing = member is UNSET and name not in held
        hook = class_member(owner, "__getattr__" if missing else "__getattribute__")
        computed = hasattr(type(member), "__get__") and is_users_class(type(member))
        builtin = inspect.ismethoddescriptor(member) and hasattr(member, "__objclass__")
        return not (is_users_function(hook) or computed or builtin)
    if is_code(owner):
        return name in held or not hasattr(owner, name)
    names = {short_name(base) for base in cls.__mro__}
    if is_client(cls):  # whole, bar what the user has hung on it
        return name in held and isinstance(held[name], _SETTINGS)
    bag = names & libraries.NAMESPACES or "types.SimpleNamespace" in names
    if bag or name in (field_defaults(cls) or ()) or name in getattr(cls, "_fields", ()):
        return not callable(class_member(owner, name))
    if contents.content_of(cls, False) is not contents.opaque:
        return False
    # Of an object that has only its identity, a part that has more is the better key.
    try:
        part = getattr(owner, name)
    except Exception:  # the function will meet the same error
        return name in held
    known = contents.content_of(type(part), False) is not contents.opaque
    return name in held or (known and not callable(part))


def _users_code(member: Any) -> CodeType | None:
    function = getattr(member, "__func__", None) if isinstance(member, _DESCRIPTORS) else member
    function = inspect.unwrap(function) if function is not None and is_code(function) else None
    return function.__code__ if function and is_users_function(function) else None


def hidden_defaults(cls: type) -> list[Any]:
    """Those that a named tuple, attrs or pydantic has moved out of the class's attributes."""
    held = vars(cls)
    defaults = [field.default for field in held.get("__attrs_attrs__", ())]
    defaults += [
        p.default_factory or p.default for p in held.get("__private_attributes__", {}).values()
    ]
    defaults += held.get("_field_defaults", {}).values()
    return [
        default.factory if hasattr(type(default), "factory") else default for default in defaults
    ]


def loaded_texts(memoized: Any) -> list[str]:
    """What a function behind `lru_cache` held when we first met it, if it reads files.

    We did not see it open them, so their text has to speak for them.
    """
    names = {
        name for code in and_nested(inspect.unwrap(memoized).__code__) for name in code.co_names
    }
    if _first_held.get(memoized) is None and names & {"open", "read_text", "read_bytes"}:
        held, texts = (
            [each for each in gc.get_referents(memoized) if each is not vars(memoized)],
            set(),
        )
        for _ in range(8):
            texts |= {each for each in held if type(each) is str}
            held = gc.get_referents(*[each for each in held if type(each) in (dict, list, tuple)])
        _first_held.setdefault(memoized, sorted(texts))
    return _first_held.get(memoized) or []


def declared(cls: type) -> list[str]:
    """The members that were written in a class body, not those that some machinery put there."""
    names = []
    for name, member in vars(cls).items():
        if type(member) is str and name.startswith("__"):
            if name in ("__module__", "__qualname__", "__doc__"):
                continue
        elif name.startswith("__") or (name.startswith("_") and name.endswith("_")):
            code = _users_code(member)
            made_up = code and code.co_filename.startswith(("<string", "<attrs"))
            if not code or "annotate" in name or (made_up and cls.__name__ not in code.co_qualname):
                continue
        elif not is_code(member):
            machinery = hasattr(type(member), "__get__") and not is_users_class(type(member))
            if machinery or name in _MACHINERY or issubclass(cls, enum.Enum):
                continue
        elif name in _MACHINERY or (name[0] == "_" and hasattr(cls, "_fields")):
            continue
        names.append(name)
    return sorted(names)


_MACHINERY = {"_abc_impl", "_is_protocol", "model_config", "_field_defaults", "_fields"}


def settings_variables(cls: Any) -> list[str]:
    """The environment variables that a pydantic-settings class reads when it is made."""
    if "pydantic_settings.BaseSettings" not in map(short_name, cls.__mro__):
        return []
    names = set()
    for name, field in cls.model_fields.items():
        alias = field.validation_alias
        aliases = [alias] if isinstance(alias, str) else getattr(alias, "choices", [])
        names |= {cls.model_config.get("env_prefix", "") + name, *map(str, aliases)}
    return sorted(names | {name.upper() for name in names})


def from_instance(code: CodeType, path: Path) -> tuple[Step, ...] | None:
    """The steps from `self` or `args[0]`, if that is where a method's path begins."""
    if path.root != "parameter":
        return None
    if code.co_argcount:
        return path.steps if path.name == code.co_varnames[0] else None
    if path.name != inspect.getargs(code).varargs:
        return None
    index = path.steps[0][1] if path.steps else ANY
    return path.steps[1:] if index == 0 else None if type(index) is int and index > 0 else ()


def default_of(function: FunctionType, name: str) -> tuple[str, Any] | None:
    """Where a parameter's default is kept, if it has one."""
    if name in (function.__kwdefaults__ or ()):
        return "__kwdefaults__", name
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    optional = positional[len(positional) - len(function.__defaults__ or ()) :]
    return ("__defaults__", optional.index(name)) if name in optional else None
