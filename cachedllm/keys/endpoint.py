"""A quick way to tell that a client still has the endpoint that it had."""

from dataclasses import dataclass
from typing import Any, Self

from cachedllm.keys.contents import facets_of
from cachedllm.origins import short_name
from cachedllm.providers.libraries import TEXTUAL

_FIXED = str, int, bool, type(None)


@dataclass(slots=True, eq=False)
class Endpoint:
    """Equal to any client, or resource of a client, in which all that counts is as it was."""

    cls: type
    names: tuple[str, ...]
    parts: list[Any]

    @classmethod
    def of(cls, client: Any) -> Self | None:
        """None unless all that counts in it can be compared without describing it."""
        names = facets_of(type(client))
        if not names or any("." in name for name in names) or not hasattr(client, "__dict__"):
            return None
        parts = [
            part.copy() if type(part) is dict else cls.of(part) or part
            for part in map(vars(client).get, names)
        ]
        leaves = [leaf for p in parts for leaf in (p.values() if type(p) is dict else [p])]
        if all(type(it) in (*_FIXED, cls) or short_name(type(it)) in TEXTUAL for it in leaves):
            return cls(type(client), names, parts)
        return None

    def __eq__(self, client: Any) -> bool:
        return (
            type(client) is self.cls
            and self.parts == [*map(client.__dict__.get, self.names)]
            and facets_of(self.cls) is self.names
        )
