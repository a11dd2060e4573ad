"""HTTP headers in one form, whichever library they came from."""

from collections.abc import Iterable, Sequence


def normalized(headers: Iterable[Sequence[object]]) -> list[tuple[str, str]]:
    """The headers as text, with their names in lower case."""
    return [(_text(name).lower(), _text(value)) for name, value in headers]


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
