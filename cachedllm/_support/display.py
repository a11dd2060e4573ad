"""Tables for notebooks and terminals. Whatever goes in stays text."""

import re
from collections.abc import Sequence
from html import escape
from unicodedata import category, east_asian_width

Rows = Sequence[Sequence[str]]

# Control characters, line and direction marks, and the lone surrogates that cannot be printed.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBERS = "entries", "expired", "bytes", "tokens", "cost"  # columns that align right

# No colours but a translucent grey, so the notebook's own theme shows through.
_CELL = "text-align:left;padding:.25em 1.2em .25em .4em"
_RULE = "border-bottom:1px solid rgba(128,128,128,.5)"
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'  # or "$5 to $10" is set as a formula


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal does not obey them."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def dollars(amount: float) -> str:
    """To the cent, or as far as it takes to show a small amount."""
    if amount >= 1:
        return f"${amount:,.2f}"
    return f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def count_of_entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count:,} entries"


def html_text(text: str) -> str:
    return escape(printable(text))


def html_note(*lines: str) -> str:
    text = "<br>".join(map(html_text, lines))
    return f'<p {_NO_MATH} style="opacity:.7;font-size:.9em">{text}</p>'


def html_table(header: Sequence[str], rows: Rows) -> str:
    head = "".join(f'<th style="{_CELL};{_RULE}">{html_text(name)}</th>' for name in header)
    body = "".join(
        "<tr>" + "".join(f'<td style="{_CELL}">{html_text(cell)}</td>' for cell in row) + "</tr>"
        for row in rows
    )
    return (
        f'<table {_NO_MATH} style="border-collapse:collapse;table-layout:auto;margin:.3em 0">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def text_table(rows: Rows, indent: str = "") -> str:
    columns = [_padded([*map(printable, column)]) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _padded(column: list[str]) -> list[str]:
    widths = [*map(_width, column)]
    widest = max(widths)
    pad = str.rjust if column[0] in _NUMBERS else str.ljust
    return [pad(cell, len(cell) + widest - w) for cell, w in zip(column, widths, strict=True)]


def _width(text: str) -> int:
    """In a terminal's cells: two for 字, none for a combining accent."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(c) in "WF") for c in text if category(c) not in ("Mn", "Cf"))
