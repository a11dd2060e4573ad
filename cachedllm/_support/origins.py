"""Where a piece of code comes from: the user's project, or a library."""

import os
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from pathlib import Path
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    NoneType,
)
from typing import Any, TypeVar

Definition = TypeVar("Definition", bound=Callable[..., object])  # a class or a function
Result = TypeVar("Result")

MAIN = ("__main__", "__mp_main__")
_IMMUTABLE_TYPE = 1 << 8
_MOST_NAMES, _MOST_NAMESAKES = 4096, 32

# The folders of the standard library. Windows keeps its compiled modules apart, in `DLLs`.
_STANDARD_LIBRARY = tuple(
    os.path.normcase(folder + os.sep)
    for folder in (os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs"))
)

# Names that must not differ in a key: between Pythons, or when freezegun has replaced the clock.
_CLOCKS = "time", "time_ns", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"
_RENAMED = {
    "types.UnionType": "typing.Union",
    "typing._UnionGenericAlias": "typing.Union",
    "annotationlib.ForwardRef": "typing.ForwardRef",
    "freezegun.FakeDate": "datetime.date",
    "freezegun.FakeDatetime": "datetime.datetime",
    **{f"freezegun.fake_{n}": f"time.{n}" for n in (*_CLOCKS, "gmtime", "localtime", "strftime")},
}

# Packages that hold a decorated function. They are the user's code wherever they are installed.
own_packages: set[str] = set()

# Each drops what was worked out about types, which `adopt_package` and `register` put out of date.
type_caches: list[Callable[[], None]] = []


def per_type(work_out: Callable[[Definition], Result]) -> Callable[[Definition], Result]:
    """Remember what `work_out` says of a class or a function, without keeping that alive.

    A result that refers back to its class would keep it alive all the same, and a notebook makes
    a new class at each rerun of a cell. So only the latest few of one name are remembered.
    """
    results: dict[int, tuple[Result, object]] = {}  # by address, with the weak reference
    namesakes: dict[str, list[int]] = {}

    def clear() -> None:
        results.clear()
        namesakes.clear()

    @wraps(work_out)
    def remembering(definition: Definition) -> Result:
        known = results.get(id(definition))
        return known[0] if known else remember(definition, id(definition))

    def remember(definition: Definition, address: int) -> Result:
        result = work_out(definition)
        if len(namesakes) > _MOST_NAMES:
            clear()
        addresses = namesakes.setdefault(definition.__qualname__, [])
        addresses.append(address)
        if len(addresses) > _MOST_NAMESAKES:
            results.pop(addresses.pop(0), None)
        results[address] = result, weakref.ref(definition, lambda _: results.pop(address, None))
        return result

    type_caches.append(clear)
    return remembering


def forget_types() -> None:
    """Drop all that `per_type` and its like remember."""
    for clear in type_caches:
        clear()


def adopt_package(name: str) -> None:
    """Treat an installed package as the user's code from now on."""
    if name not in sys.stdlib_module_names and name != "cachedllm":
        own_packages.add(name)
        forget_types()


def package(module: object) -> str:
    """The top-level package of a module name. A C accelerator goes by its package: `_json`."""
    top = module.partition(".")[0] if isinstance(module, str) else "builtins"
    return top if top in MAIN else top.lstrip("_")


def is_installed(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    is_standard = os.path.normcase(file).startswith(_STANDARD_LIBRARY)
    return is_standard or "site-packages" in file or "dist-packages" in file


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


def is_users_function(value: object) -> bool:
    return type(value) is FunctionType and is_users(value.__globals__)


def declares(cls: type, name: str) -> bool:
    """`hasattr` for a class, without running the `__getattr__` of its metaclass."""
    return any(name in vars(base) for base in cls.__mro__)


def is_wrapper(value: object) -> bool:
    """Whether it is a wrapt wrapper. Those report the wrapped object's class to `isinstance`."""
    return is_wrapper_class(type(value))


@per_type
def is_wrapper_class(cls: type) -> bool:
    return declares(cls, "_self_wrapper")


def is_dataclass(cls: type) -> bool:
    return declares(cls, "__dataclass_fields__")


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
    # The module lacks the class while another thread is still importing it.
    return getattr(sys.modules.get("pydantic.main"), "BaseModel", None) in cls.__mro__[1:]


def is_pure_python(cls: type) -> bool:
    """Whether its instances hold nothing but attributes, which can be read without running code."""
    bases = [vars(base) for base in cls.__mro__[:-1]]
    is_native = any(isinstance(base.get("__new__"), BuiltinFunctionType) for base in bases)
    has_attributes = bool(cls.__dictoffset__) or declares(cls, "__slots__")
    return has_attributes and not (is_native or hides_attributes(cls))


def hides_attributes(cls: type) -> bool:
    """Whether its `__dict__` is computed, as a lazy proxy's may be."""
    declared = (vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base))
    return type(next(declared, None)) not in (GetSetDescriptorType, MemberDescriptorType, NoneType)


def generic_origin(cls: type) -> type:
    """`Page` for the pydantic model `Page[Item]`."""
    return vars(cls).get("__pydantic_generic_metadata__", {}).get("origin") or cls


def find(module: str, qualname: str) -> object:
    """What a loaded module holds under a name, or None. Imports nothing and runs nothing."""
    found: object = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found


def module_of(thing: object) -> str:
    """Its module's name, the same in a spawned worker as in the main process."""
    module = str(getattr(thing, "__module__", None))
    return "__main__" if module in MAIN else module


def short_name(thing: Any) -> str:
    """`package.Name`, which outlasts a library's moving it between its private modules."""
    top = package(getattr(thing, "__module__", None))
    top = "httpx" if top == "httpx2" else top  # a fork, with the same classes
    name = str(getattr(thing, "__qualname__", None) or thing.__name__)
    return _RENAMED.get(f"{top}.{name}", f"{top}.{name}")


@lru_cache(256)
def project_root(directory: str) -> Path:
    """The nearest folder at or above this one with a `pyproject.toml` or `.git`, else itself."""
    start = Path(os.path.abspath(directory))
    for folder in (start, *start.parents):
        if os.path.exists(folder / "pyproject.toml") or os.path.exists(folder / ".git"):
            return folder
    return start
