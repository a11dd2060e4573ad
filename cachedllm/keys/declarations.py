"""What a class or function declares: all that a schema or a tool is made from."""

import dataclasses
import enum
import gc
import inspect
import sys
import types
import typing
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cachedllm.origins import generic_origin, is_model, is_users


def class_declaration(cls: Any) -> list[Any]:
    doc = vars(generic_origin(cls)).get("__doc__")
    if not isinstance(doc, str) or doc.startswith(f"{cls.__name__}("):  # made up by `dataclass`
        doc = ""
    fields: Any
    if is_model(cls):
        fields = [[name, info.annotation, info] for name, info in cls.model_fields.items()]
        fields.append(dict(cls.model_config))
    elif hasattr(cls, "__fields__") and hasattr(cls, "schema"):  # pydantic.v1
        fields = [
            [name, field.annotation, dict(field.field_info.__repr_args__())]
            for name, field in cls.__fields__.items()
        ]
    elif issubclass(cls, enum.Enum):
        fields = [[name, member.value] for name, member in cls.__members__.items()]
    else:
        fields = [list(pair) for pair in _hints(cls).items()]
        fields.append(sorted(getattr(cls, "__optional_keys__", ())))
        for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
            parts = field.default, field.default_factory, dict(field.metadata)
            fields.append([None if part is dataclasses.MISSING else part for part in parts])
    return [cls.__name__, inspect.cleandoc(doc), list(cls.__bases__), fields]


def function_declaration(function: types.FunctionType) -> list[Any]:
    doc = function.__doc__ if isinstance(function.__doc__, str) else ""
    return [function.__name__, inspect.cleandoc(doc), [list(p) for p in _hints(function).items()]]


def labels(function: types.FunctionType) -> dict[str, Any]:
    """The data that a tool decorator of the user's has hung on it, but not its own books."""
    if not is_users(function.__globals__):
        return {}
    copied = getattr(vars(function).get("__wrapped__"), "__dict__", ())
    enclosed = gc.get_referents(*function.__closure__ or ())
    return {
        name: label
        for name, label in sorted(vars(function).items())
        if not (name.startswith("__") or name in copied or name in function.__code__.co_names)
        if type(label) is str or (type(label) is dict and not any(it is label for it in enclosed))
    }


@lru_cache(1024)
def _hints(owner: Any) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception:  # an annotation is the user's code, and may name what is not there
        if sys.version_info >= (3, 14):
            import annotationlib

            written = annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
        else:
            written = inspect.get_annotations(owner)
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    for name, annotation in written.items():  # the others still count for what they stand for
        with suppress(Exception):
            alone = types.SimpleNamespace(__annotations__={name: annotation})
            written |= typing.get_type_hints(alone, module, include_extras=True)
    return written


def annotation_parts(annotation: Any) -> list[Any]:
    """`Optional[int]` and `int | None` alike, since some Pythons make them one."""
    origin: Any = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return ["union", *typing.get_args(annotation)]
    if origin is not None:
        return ["annotated" if origin is typing.Annotated else origin, *typing.get_args(annotation)]
    for name in ("__forward_arg__", "__value__", "__supertype__", "__name__"):
        if hasattr(annotation, name):
            return [name, getattr(annotation, name)]
    return [type(annotation).__name__]


def field_defaults(cls: Any) -> dict[str, Any] | None:
    """The fields of a pydantic model or a dataclass, with their defaults."""
    if is_model(cls):
        return {name: _default(info) for name, info in cls.model_fields.items()}
    if dataclasses.is_dataclass(cls):
        return {field.name: _default(field) for field in dataclasses.fields(cls)}
    return None


def _default(field: Any) -> Any:
    return field.default_factory() if field.default_factory in (list, dict) else field.default
