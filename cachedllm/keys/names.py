"""Paths as written in `key_fields` and `ignore`: `request.trace_id`, `CONFIG["model"]`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from cachedllm.origins import is_model
from cachedllm.results.classes import attributes

Paths = tuple[tuple[str, ...], ...]


@lru_cache(4096)
def split_path(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"""[^.\[\]"'()]+""", text))


def inside(name: tuple[str, ...], paths: Paths) -> Paths:
    """Those of the paths that lead into the named thing, from there on."""
    return tuple(path[len(name) :] for path in paths if path[: len(name)] == name != path)


def follow(value: Any, path: tuple[str, ...]) -> Any:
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
    if isinstance(value, Mapping):
        parts = dict(value)
    elif is_model(type(value)):
        parts = vars(value) | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    else:
        parts = value._asdict() if hasattr(value, "_asdict") else attributes(value)
    if not any(path[0] in parts for path in paths):
        return value
    view = SimpleNamespace()
    vars(view).update(without(parts, paths), __type__=type(value))
    return view
