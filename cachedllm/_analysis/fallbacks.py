"""Whether a result is what one of the function's `except` blocks returns.

The scanner says what such a block builds. A result matches if it equals that in every part that is
known: a literal, a named constant, or the opening of a text. So `(None, str(error))` matches any
pair that starts with None, and `f"Error: {error}"` any text that starts with "Error: ". A copy of a
constant stands for the constant, and `Label(name="unknown")` for a `Label` with that `name`.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from types import CodeType
from typing import Any, NamedTuple

from cachedllm._bytecode.outcomes import fallbacks
from cachedllm._bytecode.paths import AccessPath, spell
from cachedllm._bytecode.symbols import CALLED, Built, Constant, Symbol
from cachedllm._support.attributes import attributes

_UNKNOWN = object()
_SOME_ERROR = object()  # stands for any true value
_COPIERS = "copy", "deepcopy", "dict", "list"
_CONTAINERS = {"BUILD_LIST": list, "BUILD_TUPLE": tuple, "BUILD_SET": set}
_BLANKS = {"format": "{", "%": "%", "+": "\0", "BUILD_STRING": "\0"}  # where the fixed text ends


class _Opening(str):
    """Stands for any text that starts with this."""


class _Instance(NamedTuple):
    """Stands for any object of a class with this name that has these attributes."""

    name: object
    fields: dict[str, object]


def is_fallback(result: object, code: Iterable[CodeType], constants: Mapping[str, object]) -> bool:
    """`constants` has the values that the code reads and never writes, by name."""
    patterns = [_pattern(symbol, constants) for each in code for symbol in fallbacks(each)]
    return result is not None and any(_is_known(it) and _matches(it, result) for it in patterns)


def _pattern(symbol: Symbol, constants: Mapping[str, object]) -> Any:
    match symbol:
        case Constant(value):
            return value
        case AccessPath():
            return constants.get(reduce(spell, symbol.steps, symbol.name), _UNKNOWN)
        case Built(how, (AccessPath() as callee, Constant(tuple(names)), *given)) if how == CALLED:
            arguments = [_pattern(part, constants) for part in given or [callee.parent]]
            return _called(callee.last_name, names, arguments)
        case Built(how, parts):
            return _built(how, [_pattern(part, constants) for part in parts])
    return _UNKNOWN


def _called(name: object, keywords: tuple[str, ...], arguments: list[object]) -> object:
    """With no arguments, `arguments` has the object whose method is called."""
    if not keywords:
        return arguments[0] if name in _COPIERS else _UNKNOWN
    fields = dict(zip(keywords, arguments[-len(keywords) :], strict=True))
    return _Instance(name, fields)


def _dictionary(keys: Iterable[object], values: Iterable[object]) -> dict[object, object]:
    """A real answer may have the same keys, so they say nothing. But `{"error": ...}` does."""
    pattern = dict(zip(keys, values, strict=True))
    if pattern.get("error") is _UNKNOWN:
        pattern["error"] = _SOME_ERROR
    return pattern


def _built(how: str, parts: list[Any]) -> object:
    match how, parts:
        case "BUILD_MAP", _:
            return _dictionary(parts[::2], parts[1::2])
        case "BUILD_CONST_KEY_MAP", [*values, keys]:
            return _dictionary(keys, values)
        case "LIST_EXTEND", [[], tuple(items)]:
            return list(items)
        case "FORMAT_VALUE" | "FORMAT_SIMPLE", [str(text)]:
            return text
        case _, [str(text), *_] if how in _BLANKS:
            opening = text.partition(_BLANKS[how])[0]
            return _Opening(opening) if opening.strip() else _UNKNOWN
    return _CONTAINERS[how](parts) if how in _CONTAINERS else _UNKNOWN


def _is_known(pattern: Any) -> bool:
    """Whether it says anything about a result besides its shape."""
    if type(pattern) is _Instance:
        return _is_known(pattern.fields)
    if type(pattern) in (dict, list, tuple) and pattern:
        return any(map(_is_known, pattern.values() if type(pattern) is dict else pattern))
    return pattern is not _UNKNOWN


def _matches(pattern: Any, result: Any) -> bool:
    cls = type(pattern)
    if pattern is _UNKNOWN:
        return True
    if pattern is _SOME_ERROR:
        return bool(result)
    if cls is _Opening:
        return isinstance(result, str) and result.startswith(pattern)
    if cls is _Instance:
        held = attributes(result) if type(result).__name__ == pattern.name else {}
        return _matches(pattern.fields, {k: held[k] for k in held.keys() & pattern.fields.keys()})
    if cls is not type(result):
        return False
    if cls is dict:
        return pattern.keys() == result.keys() and all(
            _matches(pattern[k], result[k]) for k in result
        )
    if cls in (list, tuple):
        return len(pattern) == len(result) and all(map(_matches, pattern, result))
    return pattern is result or (pattern == result) is True  # an array's `==` gives an array
