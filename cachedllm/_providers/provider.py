"""What a file in `formats` declares."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import NamedTuple, TypeAlias

from cachedllm._providers.answer import Answer, Expected
from cachedllm._providers.fields import Fields

Reader: TypeAlias = Callable[[Fields, Answer], bool]
"""Reports one response or stream event to the answer. False if it is not in this format."""


def any_of(*readers: Reader) -> Reader:
    """A reader for a place where any of several formats may come."""
    return lambda event, answer: any(read(event, answer) for read in readers)


def output_in(name: str) -> Reader:
    """A reader for a whole response that is just a named output, such as a list of vectors."""

    def read(response: Fields, answer: Answer) -> bool:
        if name in response:
            answer.end_with(response[name])
        return name in response

    return read


def nothing_special(body: Fields) -> Expected:
    return Expected()


def always_stateful(body: Fields) -> Expected:
    return Expected(stateful=True)


class Endpoint(NamedTuple):
    """One kind of POST that asks a model."""

    path: str
    """A regular expression for the end of the URL's path. It may capture a `model`."""
    needs: Set[str]
    """Fields that the body must have, to tell it from an application's own route."""
    read: Reader
    expect: Callable[[Fields], Expected] = nothing_special
    media: tuple[str, ...] = ()
    """How the content types begin whose body is the answer itself, such as `audio/`."""


class Shape(NamedTuple):
    """One kind of response or chunk that a function may return or yield."""

    needs: Set[str]
    """Fields that it must have, to tell it from the user's own data."""
    read: Reader


class Provider(NamedTuple):
    """All that is known about one provider's formats."""

    endpoints: Sequence[Endpoint] = ()
    shapes: Sequence[Shape] = ()
    bad_endings: Set[str] = frozenset()
    """The finish reasons, in lower case, of an answer that must not be kept."""
    tool_calls: Callable[[Fields], Iterable[Fields]] = lambda body: ()
    """The objects in a request whose `id` or `tool_call_id` a framework may have made up."""
