"""Read parsed JSON and an SDK's objects in the same way, so that one reader serves both."""

from typing import Any, TypeAlias

Json: TypeAlias = Any
"""A part of a request or a response: parsed JSON, or the SDK's object for it."""

Fields: TypeAlias = dict[str, Json]


def fields(value: Json) -> Fields:
    """The members of a JSON object or a pydantic model. Anything else has none."""
    if isinstance(value, dict):
        return value
    declared: Fields = getattr(value, "__dict__", {})
    extra = getattr(value, "__pydantic_extra__", None)
    return declared | extra if extra else declared


def at(value: Json, *path: str) -> Json:
    """The value at a path of member names, or None if any of them is missing."""
    for name in path:
        value = fields(value).get(name)
    return value


def each(values: Json) -> list[Fields]:
    """The members of each object in a list that may be missing."""
    return list(map(fields, values or ()))
