"""What a class or function declares: all that a schema or a tool is made from."""

import dataclasses
import enum
import inspect
import sys
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cachedllm._support.origins import (
    declares,
    generic_origin,
    is_dataclass,
    is_model,
    is_users_function,
    per_type,
)


def class_declaration(cls: type) -> list[object]:
    """Its name, docstring, bases and fields."""
    doc = vars(generic_origin(cls)).get("__doc__")
    if not isinstance(doc, str) or doc.startswith(f"{cls.__name__}("):  # made up by `dataclass`
        doc = ""
    return [cls.__name__, inspect.cleandoc(doc), list(cls.__bases__), _declared_fields(cls)]


def _declared_fields(cls: Any) -> list[object]:
    if is_model(cls):
        fields = [[name, info.annotation, info] for name, info in cls.model_fields.items()]
        return [*fields, dict(cls.model_config)]
    if declares(cls, "__fields__") and declares(cls, "schema"):  # pydantic.v1
        return [
            [name, field.annotation, dict(field.field_info.__repr_args__())]
            for name, field in cls.__fields__.items()
        ]
    if issubclass(cls, enum.Enum):
        return [[name, member.value] for name, member in cls.__members__.items()]
    optional = sorted(vars(cls).get("__optional_keys__", ()))  # of a TypedDict
    declared = dataclasses.fields(cls) if is_dataclass(cls) else ()
    return [*_hints(cls), optional, *map(_dataclass_field, declared)]


def _dataclass_field(field: dataclasses.Field[object]) -> list[object]:
    parts = field.default, field.default_factory, dict(field.metadata)
    return [None if part is dataclasses.MISSING else part for part in parts]


def function_declaration(function: types.FunctionType, *, is_input: bool) -> list[object]:
    """Its name, docstring and annotations.

    An input is encoded at every call, so its annotations are remembered. Other functions' are not,
    since a method's may name its class, and would keep that alive.
    """
    doc = function.__doc__ if isinstance(function.__doc__, str) else ""
    hints = _remembered_hints(function) if is_input else _hints(function)
    return [function.__name__, inspect.cleandoc(doc), hints]


def attached_metadata(function: Any) -> dict[str, object]:
    """The text and dicts that a tool decorator of the user's has attached to a function.

    What the function itself refers to is its own state, such as a tally, and is not among them.
    """
    if not is_users_function(function):
        return {}
    copied = getattr(vars(function).get("__wrapped__"), "__dict__", ())
    not_metadata = {*copied, *function.__code__.co_names}
    enclosed = set(map(_address_in, function.__closure__ or ()))
    return {
        name: value
        for name, value in sorted(vars(function).items())
        if not (name.startswith("__") or name in not_metadata)
        if type(value) is str or (type(value) is dict and id(value) not in enclosed)
    }


def _address_in(cell: types.CellType) -> int | None:
    with suppress(ValueError):  # it is empty
        return id(cell.cell_contents)
    return None


def _hints(owner: Callable[..., object]) -> list[list[object]]:
    """Each annotated name, with what its annotation stands for."""
    try:
        hints = typing.get_type_hints(owner, include_extras=True)
    except Exception:  # an annotation is the user's code, and may name what is not there
        hints = _hints_one_by_one(owner)
    return list(map(list, hints.items()))


_remembered_hints = per_type(_hints)


def _hints_one_by_one(owner: Callable[..., object]) -> dict[str, object]:
    """Those that cannot be evaluated stay as they were written."""
    if sys.version_info >= (3, 14):
        import annotationlib

        written = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    else:
        written = inspect.get_annotations(owner)
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    for name, annotation in written.items():
        with suppress(Exception):
            alone = types.SimpleNamespace(__annotations__={name: annotation})
            written |= typing.get_type_hints(alone, module, include_extras=True)
    return written


def annotation_parts(annotation: object) -> list[object]:
    """`Optional[int]` and `int | None` alike, since some Pythons make them one."""
    origin: object = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return ["union", *typing.get_args(annotation)]
    if origin is not None:
        return ["annotated" if origin is typing.Annotated else origin, *typing.get_args(annotation)]
    for name in ("__forward_arg__", "__value__", "__supertype__", "__name__"):
        if hasattr(annotation, name):
            return [name, getattr(annotation, name)]
    return [type(annotation).__name__]


def field_defaults(cls: Any) -> dict[str, object] | None:
    """The fields of a pydantic model or a dataclass, with their defaults."""
    if is_model(cls):
        return {name: _default(info) for name, info in cls.model_fields.items()}
    if is_dataclass(cls):
        return {field.name: _default(field) for field in dataclasses.fields(cls)}
    return None


def _default(field: Any) -> object:
    return field.default_factory() if field.default_factory in (list, dict) else field.default
