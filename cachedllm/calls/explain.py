"""Would this call hit, and if not, why?"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter

from cachedllm.calls.call import Call
from cachedllm.calls.lookup import EXPIRED, examine, fetch
from cachedllm.calls.marks import named_marks, readable_inputs
from cachedllm.calls.terms import LOST, OFF, UNCACHEABLE
from cachedllm.clock import span, ticks
from cachedllm.display import html_note, html_table, html_text, printable, text_table
from cachedllm.keys import files
from cachedllm.keys.plan import LEFT_OUT
from cachedllm.results.entry import Entry, parse

_MOST_COMPARED = 300  # of the entries with the same prompt, and again of the others
_PATIENCE = 0.03  # seconds, for each of those
_RANK = itemgetter(0, 1, 2)  # the fewest differences, then the newest
_SHOWN = 60  # characters of a kept input
_BYPASSES = {
    OFF: 'the mode is "off"',
    LOST: "it has lost its context (see carry)",
    UNCACHEABLE: "it is not cacheable",
}


@dataclass(frozen=True, repr=False)
class Explanation:
    """`changed` names what differs from the nearest entry in this scope.

    >>> print(ask.explain("Capital of France?"))
    ask() would miss. The nearest entry (4 minutes old) differs in:
      SYSTEM  global variable
    """

    hit: bool
    changed: list[str]
    tracked: list[str]
    untracked: list[str]
    _verdict: str
    _differences: list[list[str]] = field(default_factory=list)
    _reasons: dict[str, str] = field(default_factory=dict)

    def _notes(self) -> Iterator[str]:
        if self.tracked:
            yield f"In the key: {', '.join(self.tracked)}."
        if self.untracked:
            yield f"Left out: {', '.join(f'{n} ({why})' for n, why in self._reasons.items())}."

    def __str__(self) -> str:
        table = [text_table(self._differences, "  ")] if self._differences else []
        return "\n".join([printable(self._verdict), *table, *map(printable, self._notes())])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = self._differences
        table = (
            html_table(["name", "what it is", "was", "is now"][: len(rows[0])], rows)
            if rows
            else ""
        )
        verdict = f"<p><b>{html_text(self._verdict)}</b></p>"
        return f"<div>{verdict}{table}{html_note(*self._notes())}</div>"


def explain(call: Call, with_values: bool = True) -> Explanation:
    """For a call that has been prepared."""
    marks = named_marks(call)
    data = fetch(call)
    entry, served = parse(call.address, data), examine(call, data)
    differences: list[list[str]] = []
    if call.bypass:
        verdict = f"would run uncached, because {_BYPASSES[call.bypass]}."
    elif call.terms.bust:
        verdict = "would run and replace its entry, because bust is on."
    elif entry and served:
        left = call.terms.ttl and call.terms.ttl - entry.age
        expiry = f"expires in {span(left)}" if left and not call.terms.replay else "does not expire"
        verdict = f"would hit. The entry is {span(entry.age)} old and {expiry}."
    elif entry and call.objection == EXPIRED:
        verdict = (
            f"would miss. Its entry has expired: it is {span(entry.age)} old, and the TTL is "
            f"{span(call.terms.ttl or 0)}. A longer ttl would serve it."
        )
    elif entry:
        verdict = f"would miss. It has an entry, but {call.objection}."
        differences = [
            [name, "file"] for name in files.changed(entry.files, call.function.keyer.root)
        ]
    elif nearest := _nearest(call, marks):
        stale = "" if call.terms.replay or nearest.is_fresh(call.terms.ttl) else ", and expired"
        verdict = f"would miss. The nearest entry ({span(nearest.age)} old{stale}) differs in:"
        differences = _differences(call, marks, nearest, with_values)
    elif call.faulted:
        verdict = "would miss, because the store is failing."
    else:
        verdict = "would miss. Nothing is stored for it in this scope."
    tracked = [name.partition(":")[2] for name in marks]
    keyed = {name.partition(":")[2] for name in marks if not name.startswith("revision:")}
    reasons = {name: why for name, why in _left_out(call) if name not in keyed}
    tracked += [name.removeprefix("./") for name, _ in entry.files] if entry else []
    return Explanation(
        bool(served) and not (call.bypass or call.terms.bust),
        list(dict.fromkeys(row[0] for row in differences)),
        list(dict.fromkeys(tracked)),
        list(reasons),
        f"{call.function.label} {verdict}",
        differences,
        reasons,
    )


def _left_out(call: Call) -> Iterator[tuple[str, str]]:
    yield from ((".".join(path), "ignored") for path in call.function.options.ignore)
    if call.label is not None:
        yield from ((name, "replaced by key") for name in call.fields)
        return
    for plan, _ in call.request.plans:
        yield from plan.untracked.items()
    yield from ((n, "own state") for n, mark in call.request.read_marks.items() if mark == LEFT_OUT)


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def _nearest(call: Call, marks: dict[str, str]) -> Entry | None:
    """Those with the same prompt lie side by side, so a large store is never read whole."""
    ranked = []
    for prefix in (call.address.removesuffix(call.key or ""), call.address.rsplit(":", 2)[0] + ":"):
        deadline = ticks() + _PATIENCE
        for address, data in islice(
            () if call.faulted else call.terms.store.rows(prefix), _MOST_COMPARED
        ):
            if (entry := parse(address, data)) and entry.is_sound():
                ranked.append(
                    (len(_differing(marks, entry.about.marks)), -entry.created, address, entry)
                )
            if ticks() > deadline:
                break
        if ranked and min(ranked, key=_RANK)[0] <= 1:
            break
    return min(ranked, key=_RANK)[-1] if ranked else None


def _differences(
    call: Call, marks: dict[str, str], entry: Entry, with_values: bool
) -> list[list[str]]:
    about = entry.about
    rows = [name.split(":", 1)[::-1] for name in _differing(marks, about.marks)]
    rows += [[name, "file"] for name in files.changed(entry.files, call.function.keyer.root)]
    if with_values and about.inputs:
        now = readable_inputs(call)
        rows = [
            [*row, *_contrast(about.inputs.get(row[0], ""), now.get(row[0], ""))] for row in rows
        ]
    return sorted(rows)


def _contrast(was: str, now: str) -> list[str]:
    """Both texts, from a little before where they part."""
    same = next(
        (i for i, (a, b) in enumerate(zip(was, now, strict=False)) if a != b),
        min(len(was), len(now)),
    )
    start = max(same - _SHOWN // 2, 0) if max(len(was), len(now)) > _SHOWN else 0
    return [
        "…" * bool(start) + text[start : start + _SHOWN] + "…" * (len(text) > start + _SHOWN)
        for text in (was, now)
    ]
