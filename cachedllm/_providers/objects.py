"""Judge the providers' responses among what a function returns or yields.

This is all there is to go by when no request can be seen, as with a mocked client or gRPC.

Invariant: only plain dicts and libraries' pydantic models are taken for responses.
Trade-off: responses are known by their fields, so a dict of the user's that has the same fields is
judged as one. That can cost a hit, and never gives a wrong one.
"""

from collections.abc import Iterator
from contextlib import suppress

from cachedllm._providers.answer import Answer, Expected, ResponseInfo, Usage
from cachedllm._providers.fields import fields
from cachedllm._providers.formats import BAD_ENDINGS, SHAPES
from cachedllm._support.origins import is_model, is_users_class, per_type

_DEPTH = 2  # enough for `(text, response)` and `{"messages": [...]}`
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_ANYTHING = Expected()


@per_type
def _may_be_providers(cls: type) -> bool:
    return cls is dict or (is_model(cls) and not is_users_class(cls))


class ChunkReader:
    """Judges the chunks of one stream."""

    def __init__(self) -> None:
        self._answer = Answer(BAD_ENDINGS, _ANYTHING)
        self._has_chunks = False

    def add(self, chunk: object) -> bool:
        """Take the next chunk, and say whether it is a provider's."""
        if not _may_be_providers(type(chunk)):
            return False
        members = fields(chunk)
        names = members.keys()
        for shape in SHAPES:
            if names >= shape.needs:
                with suppress(Exception):  # it only looked like one
                    if shape.read(members, self._answer):
                        self._has_chunks = True
                        return True
        return False

    def info(self) -> ResponseInfo | None:
        """The verdict if the stream stops here. None if no chunk was a provider's."""
        return self._answer.info(self._answer.owes_nothing) if self._has_chunks else None


def inspect_result(result: object) -> tuple[bool, list[Usage]]:
    """Whether the responses in a result are all fit to keep, and the tokens that they used."""
    found = list(_responses(result, _DEPTH))
    infos = [info for _, info in found]
    if not all(info.complete for info in infos):  # perhaps a stream that was read into a list
        stream = ChunkReader()
        for chunk, _ in found:
            stream.add(chunk)
        whole = stream.info()
        infos = [whole] if whole else []
    return all(info.good for info in infos), [info.usage for info in infos if info.usage]


def _responses(value: object, depth: int) -> Iterator[tuple[object, ResponseInfo]]:
    """Each response in or near a value, with the verdict on it alone."""
    reader = ChunkReader()
    reader.add(value)
    if info := reader.info():
        yield value, info
    elif depth:
        for part in _parts(value):
            if type(part) not in _SCALARS:
                yield from _responses(part, depth - 1)


def _parts(value: object) -> list[object]:
    """A sequence's items, or the values of a dict or an object, such as instructor's response."""
    if isinstance(value, list | tuple):
        return list(value)
    members = value if type(value) is dict else getattr(value, "__dict__", None)
    return list(members.values()) if type(members) is dict else []
