"""Objects that count for a few key attributes alone, as a client does for its endpoint.

The attributes are listed in `_providers.libraries`. A client also counts for the headers that it
adds to every request, unless they are credentials or every client has them.
"""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from types import FunctionType
from typing import Any

from cachedllm._providers.libraries import KeyAttributes, is_credential
from cachedllm._support.headers import normalized
from cachedllm._support.origins import is_users_class
from cachedllm._values.objects import Attributes, all_attributes, without_credentials

_NOISE = frozenset(("accept-encoding", "connection", "user-agent", "x-goog-api-client"))
_STOCK_HEADERS = frozenset(
    (("accept", "*/*"), ("accept", "application/json"), ("content-type", "application/json"))
)


class ClientContent:
    """The content of one class of client."""

    def __init__(self, rule: KeyAttributes) -> None:
        self._names = rule.names
        paths = (*rule.names, rule.headers)
        self._first_steps = [path.partition(".")[0] for path in paths]
        self._dotted = [
            (index, attrgetter(path)) for index, path in enumerate(paths) if "." in path
        ]

    def parts(self, client: object) -> list[Any]:
        """The key attributes as they are held, then the headers. None for any that is absent."""
        try:
            parts = [*map(object.__getattribute__(client, "__dict__").get, self._first_steps)]
        except AttributeError:  # a compiled class
            parts = [getattr(client, name, None) for name in self._first_steps]
        for index, follow in self._dotted:
            try:
                parts[index] = follow(client)
            except AttributeError:
                parts[index] = None
        headers = parts[-1] or {}  # httpx keeps a list of rows, and others a mapping
        parts[-1] = tuple(headers if type(headers) is list else headers.items())
        return parts

    def __call__(self, client: object) -> Attributes:
        parts = self.parts(client)
        headers = parts.pop()
        found = Attributes()
        for name, part in zip(self._names, parts, strict=True):
            if part is not None:
                found[name] = without_credentials(part) if type(part) is dict else part
        if custom := _custom_headers(headers):
            found["default headers"] = custom
        return found


class SubclassContent(ClientContent):
    """A user's subclass of a client also counts for every attribute that it adds."""

    def __init__(self, rule: KeyAttributes, cls: type) -> None:
        super().__init__(rule)
        bases = [base for base in cls.__mro__ if not is_users_class(base)]
        self._inherited = {name for base in bases for name in _names_used_by(base)}

    def __call__(self, client: object) -> Attributes:
        held = all_attributes(client).items()
        added = {n: part for n, part in held if part is not None and n not in self._inherited}
        return Attributes(added | super().__call__(client))


def _names_used_by(cls: type) -> Iterable[str]:
    """The names that a class declares or that its methods use, and so those that it sets."""
    yield from vars(cls)
    with suppress(NameError):  # from Python 3.14, this evaluates them
        yield from inspect.get_annotations(cls)
    for member in vars(cls).values():
        if type(member) is FunctionType:
            yield from member.__code__.co_names


@lru_cache(256)
def _custom_headers(rows: tuple[tuple[object, ...], ...]) -> list[tuple[str, str]]:
    """Each row ends in a name and a value."""
    pairs = sorted(normalized((name, value) for *_, name, value in rows))
    return [
        (name, value)
        for name, value in pairs
        if not (name in _NOISE or (name, value) in _STOCK_HEADERS or is_credential(name))
    ]
