"""Tables for notebooks and terminals. Whatever goes in stays text."""

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str]]

# No colours but a translucent grey, so the notebook's own theme shows through.
_CELL = "text-align:left;padding:.25em 1.2em .25em .4em"
_RULE = "border-bottom:1px solid rgba(128,128,128,.5)"


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def html_text(text: str) -> str:
    return escape(printable(text))


def html_note(*lines: str) -> str:
    return f'<p style="opacity:.7;font-size:.9em">{"<br>".join(map(html_text, lines))}</p>'


def html_table(header: Sequence[str], rows: Rows) -> str:
    head = "".join(f'<th style="{_CELL};{_RULE}">{html_text(name)}</th>' for name in header)
    body = "".join(
        "<tr>" + "".join(f'<td style="{_CELL}">{html_text(cell)}</td>' for cell in row) + "</tr>"
        for row in rows
    )
    return (
        '<table style="border-collapse:collapse;margin:.3em 0">'
        f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def text_table(rows: Rows, indent: str = "") -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
