"""A quick way to tell that a client would be encoded as it was the last time.

Most functions read a global client, and encoding one takes as long as the rest of a hit.
"""

from enum import Enum

from cachedllm._values.clients import ClientContent
from cachedllm._values.rules import read_rule

_IMMUTABLE = frozenset((str, bytes, type(None)))


class _Unequal:
    """Equal to nothing. A bare `object()` would leave the answer to the other side."""

    def __eq__(self, other: object) -> bool:
        return False


class _SpellingCopy:
    """Equal to what has the same type and text. `==` takes 1 for True, and `?a&b` for `?b&a`."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        value = self._value
        return other is value or (type(other) is type(value) and str(other) == str(value))


class _DictCopy:
    """Tells one order of the items from another, as a key does."""

    def __init__(self, mapping: dict[object, object]) -> None:
        self._items = copy_of(list(mapping.items()))

    def __eq__(self, other: object) -> bool:
        return type(other) is dict and self._items == list(other.items())


class ClientCopy:
    """Equal to a client for as long as all that counts in it is as it was. It holds no client."""

    __slots__ = ("_cls", "_content", "_parts")

    def __init__(self, client: object, content: ClientContent) -> None:
        self._cls, self._content = type(client), content
        self._parts = copy_of(content.parts(client))

    def __eq__(self, client: object) -> bool:
        return type(client) is self._cls and self._parts == self._content.parts(client)


def copy_of(value: object) -> object:
    """A copy to compare the value with later. If that cannot be trusted, nothing equals it."""
    if type(value) in _IMMUTABLE or issubclass(type(value), Enum):
        return value
    if type(value) is list or type(value) is tuple:
        return type(value)(map(copy_of, value))
    if type(value) is dict:
        return _DictCopy(value) if value else {}  # most are empty, and that is quicker to compare
    rule = read_rule(type(value))
    if type(rule.content) is ClientContent:
        return ClientCopy(value, rule.content)
    is_spelled = type(value) in (int, bool) or rule.content is str
    return _SpellingCopy(value) if is_spelled else _Unequal()
