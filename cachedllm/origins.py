"""Where a piece of code comes from: the user's project, or a library."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

MAIN = ("__main__", "__mp_main__")
_IMMUTABLE_TYPE = 1 << 8
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

# What some Pythons call by another name.
_RENAMED = {
    "types.UnionType": "typing.Union",
    "typing._UnionGenericAlias": "typing.Union",
    "annotationlib.ForwardRef": "typing.ForwardRef",
}

# Packages that hold a decorated function. They are the user's code wherever they are installed.
own_packages: set[str] = set()

# Each drops what was worked out about types, which `adopt_package` and `register` put out of date.
type_caches: list[Callable[[], None]] = []


def per_type(work_out: F) -> F:
    """Remember what a function works out about a type."""
    remembering = lru_cache(4096)(work_out)
    type_caches.append(remembering.cache_clear)
    return cast(F, remembering)


def forget_types() -> None:
    for clear in type_caches:
        clear()


def adopt_package(name: str) -> None:
    if name not in sys.stdlib_module_names and name != "cachedllm":
        own_packages.add(name)
        forget_types()


def package(module: object) -> str:
    """The top-level package of a module name. A C accelerator goes by its package: `_json`."""
    return module.partition(".")[0].lstrip("_") if isinstance(module, str) else "builtins"


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(STANDARD_LIBRARY)


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether a module, given by its globals, is the user's code."""
    name = str(namespace.get("__name__"))
    top = name.partition(".")[0]
    if name in MAIN or top in own_packages:
        return True
    if top == "cachedllm":
        return False
    file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    if file:
        return not is_installed(file)
    return top not in sys.stdlib_module_names if name == top else is_users_module(top)


def is_users_module(name: object) -> bool:
    module = sys.modules.get(name) if isinstance(name, str) else None
    return is_users(vars(module) if module else {"__name__": name})


def is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and is_users(value.__globals__)


def is_wrapper(value: Any) -> bool:
    """Whether it is wrapt's. Such a one lies about its class, so only `type` will do here."""
    return hasattr(type(value), "_self_wrapper")


def is_users_class(cls: type) -> bool:
    """Classes made by `create_model` and its like claim a library's module, but are the user's."""
    if cls.__flags__ & _IMMUTABLE_TYPE:  # compiled, and its module may be a made-up name
        return False
    cls = generic_origin(cls)
    if is_users_module(cls.__module__):
        return True
    declared = is_model(cls) or "__dataclass_fields__" in vars(cls)
    return declared and find(cls.__module__, cls.__qualname__) is not cls


def is_model(cls: type) -> bool:
    """Whether this is a pydantic model, without importing pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in cls.__mro__[1:]


def is_pure_python(cls: type) -> bool:
    """Whether its instances hold nothing but their attributes."""
    bases = [vars(base) for base in cls.__mro__[:-1]]
    native = any(isinstance(base.get("__new__"), BuiltinFunctionType) for base in bases)
    return not native and any("__dict__" in base or "__slots__" in base for base in bases)


def generic_origin(cls: type) -> type:
    """`Page` for the pydantic model `Page[Item]`."""
    return vars(cls).get("__pydantic_generic_metadata__", {}).get("origin") or cls


def find(module: str, qualname: str) -> Any:
    """What a loaded module holds under a name, or None. Imports nothing and runs nothing."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def module_of(thing: Any) -> str:
    """Its module's name, the same in a spawned worker as in the main process."""
    module = str(getattr(thing, "__module__", None))
    return "__main__" if module in MAIN else module


def short_name(thing: Any) -> str:
    """`package.Name`, which outlasts a library's moving it between its private modules."""
    top = package(getattr(thing, "__module__", None)).replace("httpx2", "httpx")  # its twin
    name = str(getattr(thing, "__qualname__", None) or thing.__name__)
    if top == "freezegun":  # its stand-ins must not change a key
        return name.lower().replace("fake_", "time.").replace("fake", "datetime.")
    return _RENAMED.get(f"{top}.{name}", f"{top}.{name}")


@lru_cache(256)
def project_root(directory: str) -> Path:
    """The nearest folder at or above this one with a `pyproject.toml` or `.git`, else itself."""
    start = Path(os.path.abspath(directory))
    for folder in (start, *start.parents):
        if os.path.exists(folder / "pyproject.toml") or os.path.exists(folder / ".git"):
            return folder
    return start
