"""Would this call hit, and if not, why?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cachedllm._calls.call import Call
from cachedllm._calls.inputs import named_digests, readable_inputs
from cachedllm._calls.key import CallKey, derive_key
from cachedllm._calls.lookup import Hit, Miss, MissReason, look_up
from cachedllm._calls.notes import read_note
from cachedllm._calls.owner import RequestOwner
from cachedllm._effects import changed_files, describe
from cachedllm._entries.entry import Entry
from cachedllm._entries.records import ReplyRecord, record_in
from cachedllm._entries.selection import sound_entries
from cachedllm._support.clock import span, ticks
from cachedllm._support.display import html_note, html_table, html_text, printable, text_table
from cachedllm.errors import ReplayMissError, StoreError

_MOST_COMPARED = 300  # of the entries with the same prompt, and again of the others
_TIME_LIMIT = 0.03  # seconds, for each of those
_SHOWN = 60  # characters of a kept input


@dataclass(frozen=True, repr=False)
class Explanation:
    """`hit` says whether the function would be skipped, and `changed` names what differs from the
    nearest entry in this scope.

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
    _requests: str = ""

    def _notes(self) -> Iterator[str]:
        if self._requests:
            yield self._requests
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


class _Verdict(NamedTuple):
    text: str
    differences: list[list[str]]  # each a name, what it is, and perhaps its old and new text


def explain(call: Call, key: CallKey, with_values: bool = True) -> Explanation:
    owner, digests = RequestOwner(call, key), named_digests(call, key)
    found = look_up(call, key) if key.key and call.settings.level != "request" else Miss()
    requests = ""
    if key.bypass:
        verdict = _Verdict(f"would run uncached, because {key.bypass.value}.", [])
    elif call.settings.access.bust:
        verdict = _Verdict("would run and replace its entry, because bust is on.", [])
    elif isinstance(found, Hit):
        verdict = _Verdict(f"would hit. {_age_and_expiry(call, found.entry)}", [])
    elif found.fault:
        verdict = _Verdict("would miss, because the store is failing.", [])
    else:
        verdict, requests = _explain_miss(owner, found, digests, with_values)
    tracked = [name.partition(":")[2] for name in digests]
    tracked += [describe(name)[0] for name, _ in found.entry.files] if found.entry else []
    keyed = {name.partition(":")[2] for name in digests if not name.startswith("revision:")}
    reasons = {name: why for name, why in _left_out(call, key).items() if name not in keyed}
    return Explanation(
        hit=isinstance(found, Hit) and not (key.bypass or call.settings.access.bust),
        changed=list(dict.fromkeys(row[0] for row in verdict.differences)),
        tracked=list(dict.fromkeys(tracked)),
        untracked=list(reasons),
        _verdict=f"{call.function.label} {verdict.text}",
        _differences=verdict.differences,
        _reasons=reasons,
        _requests=requests,
    )


def replay_miss(call: Call, key: CallKey, of_request: bool) -> ReplayMissError:
    """For a call that has no answer, or one of whose requests has none."""
    peeked = derive_key(call, peek=True) if key.bypass else key
    if not isinstance(peeked, CallKey):
        peeked.close()
        peeked = key
    found = "Replay found no answer" + (" to one of its model requests" if of_request else "")
    return ReplayMissError(
        f"{found}. {explain(call, peeked, with_values=False)}\n"
        'Run it once with the mode "on", or with pytest --llm-cache=record.'
    )


def _age_and_expiry(call: Call, entry: Entry) -> str:
    access = call.settings.access
    if access.ttl is None or access.replay:
        return f"The entry is {span(entry.age)} old and does not expire."
    return f"The entry is {span(entry.age)} old and expires in {span(access.ttl - entry.age)}."


def _explain_miss(
    owner: RequestOwner, miss: Miss, digests: dict[str, str], with_values: bool
) -> tuple[_Verdict, str]:
    """The verdict, and a line on the call's stored requests."""
    call, key = owner.call, owner.key
    ages = [] if miss.reason is MissReason.REJECTED else _ages_of_replies(owner)
    stored = "none is stored for these arguments"
    if ages:
        count = f"{len(ages):,} {'is' if len(ages) == 1 else 'are'}"
        stored = f"{count} stored for these arguments, the newest {span(min(ages))} old"
    requests = f"Its model requests are cached one by one: {stored}."
    entry, note = read_note(owner)
    is_current = entry is not None and not _differing(digests, entry.about.marks)
    if doubt := owner.known_doubt:
        return _Verdict(f"runs every time, because {doubt}.", []), requests
    if note.is_doubt and note.by_request and (is_current or call.function.runs_by_request):
        return _Verdict(f"runs every time, because {note.reason}.", []), requests

    opening = "would run, and is free if it asks the same as before" if ages else "would miss"
    if miss.entry:
        verdict = _explain_entry(call, miss, miss.entry)
    elif key.snapshot and key.snapshot.unkeyable:
        verdict = _Verdict(f"It cannot be stored, because {key.snapshot.unkeyable.reason}.", [])
    else:
        verdict = _explain_nearest(call, key, digests, with_values)
        if entry and (is_current or not verdict.differences):
            verdict = _Verdict(f"Its last result was not stored, because {note.reason}.", [])
    return verdict._replace(text=f"{opening}. {verdict.text}"), requests if ages else ""


def _ages_of_replies(owner: RequestOwner) -> list[float]:
    """Of those that the call would be served."""
    access, ages = owner.access, []
    with suppress(StoreError):
        for entry in owner.stored_replies() if owner.call.settings.level != "call" else ():
            record = record_in(entry, ReplyRecord)
            is_withheld = record is not None and record.is_withheld_from(owner.logic)
            if access.replay or (entry.is_fresh(access.ttl) and not is_withheld):
                ages.append(entry.age)
    return ages


def _explain_entry(call: Call, miss: Miss, entry: Entry) -> _Verdict:
    if miss.reason is MissReason.EXPIRED:
        ages = f"it is {span(entry.age)} old, and the TTL is {span(call.settings.access.ttl or 0)}"
        return _Verdict(f"Its entry has expired: {ages}. A longer ttl would serve it.", [])
    return _Verdict(f"It has an entry, but {miss.reason.value}.", _changed_files(call, entry))


def _explain_nearest(
    call: Call, key: CallKey, digests: dict[str, str], with_values: bool
) -> _Verdict:
    nearest, access = _nearest(call, key, digests), call.settings.access
    if nearest is None:
        return _Verdict("Nothing is stored for it in this scope.", [])
    about = nearest.about
    rows = [name.split(":", 1)[::-1] for name in _differing(digests, about.marks)]
    rows += _changed_files(call, nearest)
    if with_values and about.inputs:
        now = readable_inputs(call, key)
        for row in rows:
            row += _contrast(about.inputs.get(row[0], ""), now.get(row[0], ""))
    stale = "" if access.replay or nearest.is_fresh(access.ttl) else ", and expired"
    return _Verdict(f"The nearest entry ({span(nearest.age)} old{stale}) differs in:", sorted(rows))


def _nearest(call: Call, key: CallKey, digests: dict[str, str]) -> Entry | None:
    """The one with the fewest differences, and of those the newest.

    Entries with the same prompt lie side by side, so a large store is never read whole.
    """

    def rank(entry: Entry) -> tuple[int, int]:
        return len(_differing(digests, entry.about.marks)), -entry.created

    compared: list[Entry] = []
    for prefix in (key.address.removesuffix(key.key or ""), call.settings.prefix):
        deadline = ticks() + _TIME_LIMIT
        for entry in islice(sound_entries(call.settings.access.store, prefix), _MOST_COMPARED):
            compared = [min([*compared, entry], key=rank)]
            if ticks() > deadline:
                break
        if compared and rank(compared[0])[0] <= 1:
            break
    return compared[0] if compared else None


def _left_out(call: Call, key: CallKey) -> dict[str, str]:
    """Why, by name."""
    ignored = {".".join(path): "ignored" for path in call.function.options.ignore}
    if key.snapshot is None:
        return ignored | dict.fromkeys(call.fields, "replaced by key")
    return ignored | key.snapshot.left_out()


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return [name for name in ours | theirs if ours.get(name) != theirs.get(name)]


def _changed_files(call: Call, entry: Entry) -> list[list[str]]:
    return list(map(describe, dict.fromkeys(changed_files(entry.files, call.function.keys.root))))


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
