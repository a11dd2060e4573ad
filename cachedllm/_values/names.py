"""Paths as written in `key_fields` and `ignore`: `request.trace_id`, `CONFIG["model"]`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from cachedllm._support.attributes import attributes
from cachedllm._support.origins import is_model
from cachedllm._values.objects import model_attributes

Paths = tuple[tuple[str, ...], ...]


@lru_cache(4096)
def split_path(text: str) -> tuple[str, ...]:
    """`("CONFIG", "model")` for `CONFIG["model"]`."""
    return tuple(re.findall(r"""[^.\[\]"'()]+""", text))


def inside(name: tuple[str, ...], paths: Paths) -> Paths:
    """Those of the paths that lead into the named thing, from there on."""
    size = len(name)
    return tuple(path[size:] for path in paths if len(path) > size and path[:size] == name)


def follow(value: Any, path: tuple[str, ...]) -> object:
    """The part of an argument that `key_fields` names."""
    for step in path:
        if isinstance(value, list | tuple) and step.lstrip("-").isdigit():
            value = value[int(step)]
        else:
            value = value[step] if isinstance(value, Mapping) else getattr(value, step)
    return value


def without(value: Any, paths: Paths) -> Any:
    """A view of the value without what the paths lead to. In a list they lead into every item."""
    if not paths:
        return value
    if type(value) in (list, tuple):
        return type(value)(without(item, paths) for item in value)
    if type(value) is dict:
        return {
            name: without(part, inside((str(name),), paths))
            for name, part in value.items()
            if (str(name),) not in paths
        }
    parts = _named_parts(value)
    if not any(path[0] in parts for path in paths):
        return value
    view = SimpleNamespace()
    vars(view).update(without(parts, paths), __type__=type(value))
    return view


def _named_parts(value: Any) -> dict[str, object]:
    """It asks only the value's type, since `isinstance` would build a lazy object."""
    cls = type(value)
    if issubclass(cls, Mapping):
        return dict(value)
    if is_model(cls):
        return dict(model_attributes(value))
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return dict(zip(value._fields, value, strict=True)) if is_named_tuple else attributes(value)
