"""The note on a call whose result was not stored whole.

It tells `explain` why, stands for the call in listings, and counts the runs in which the same code
and arguments have paid again, so that a leak of money is noticed across restarts too.
"""

import json
from contextlib import suppress
from functools import partial

from cachedllm._calls.decision import FinishedRun
from cachedllm._calls.owner import RequestOwner
from cachedllm._calls.policy import Skip, Withhold
from cachedllm._entries.entry import Entry, parse
from cachedllm._entries.records import CallNote, entry_of, record_in
from cachedllm._requests.cache import RequestCache
from cachedllm._requests.traffic import Traffic
from cachedllm._support.drivers import Blocking
from cachedllm.errors import StoreError

_LEAK = 3  # runs
_MODEL = "model"  # among the streaks. The others are digests of POSTs.
_NO_NOTE = CallNote("", False, False, 0, "", {}, {})
_INTERRUPTED = "it was interrupted, or its stream was not read to its end"
_OR_WHOLE = (
    'or use level="call", which skips the whole function on a repeat, and so may serve an answer '
    "that is stale"
)


def read_note(owner: RequestOwner, address: str | None = None) -> tuple[Entry | None, CallNote]:
    """A store that fails has no note. The call reports that fault where it matters."""
    address = address or owner.note_address
    try:
        entry = parse(address, owner.access.store.get(address))
    except StoreError:
        entry = None
    return entry, record_in(entry, CallNote) or _NO_NOTE


def has_requests(owner: RequestOwner) -> bool:
    """Whether replay can run the function without a model being asked out of its sight."""
    if owner.call.settings.level == "call":
        return False
    with owner.call.function.store_job():
        return read_note(owner)[1].by_request or any(owner.stored_replies())


async def is_cached_by_request(owner: RequestOwner, traffic: Traffic, driver: Blocking) -> bool:
    """Whether the function asks a model over HTTP, and the request level is on."""
    if owner.call.settings.level == "call":
        return False
    has_asked = traffic.asked_model or owner.call.function.asks_over_http
    if has_asked or owner.known_doubt or owner.snapshot.uses_provider():
        return True
    read = partial(read_note, owner, owner.function_note_address)
    entry, _ = await owner.access.reading(read, driver)
    return entry is not None


def is_settled(owner: RequestOwner) -> bool:
    """Whether this process has seen that a free run would leave the call's note as it is."""
    return (owner.prefix, owner.access.ttl) in owner.call.function.settled_notes


async def update(run: FinishedRun, skip: Skip, driver: Blocking) -> None:
    owner, traffic = run.owner, run.traffic
    entry, last = await owner.access.reading(partial(read_note, owner), driver)
    note = _next_note(run, skip, last)
    is_steady = skip.is_doubt and not note.streaks
    owner.call.function.learn_of_note((owner.prefix, owner.access.ttl), is_steady)
    if traffic.outers and note.streaks.get(_MODEL) == 1:  # its arguments may be new each time
        traffic.outers[0].add_inner_payments(traffic)
    for what, runs in note.streaks.items():
        if runs >= _LEAK:
            problem = f"the same code and arguments have paid {runs} times running"
            owner.call.function.warn("leak", f"{problem}. {_cause(what, skip, traffic)}.")
    if (
        not _says_the_same(note, last)
        or traffic.paid_bodies
        or (entry and owner.access.outlives(entry))
    ):
        about = owner.about_with_inputs()
        entry = entry_of(
            note, owner.note_address, about, owner.access.ttl, run.seconds, traffic.usage
        )
        await driver.io(partial(_write, owner, entry))


def _says_the_same(note: CallNote, last: CallNote) -> bool:
    """A streak of one is not worth a write to end it, which every first repeat would have to make.

    This process remembers that it has ended. Another may warn one run early.
    """
    if note.streaks or max(last.streaks.values(), default=0) > 1:
        return note == last
    return note == last._replace(logic="", streaks={}, echoes={})


def note_interruption(owner: RequestOwner, requests: RequestCache, seconds: float) -> None:
    """So that the requests that were paid for show in listings."""
    size, usage = requests.stored_size, requests.traffic.usage
    note = _NO_NOTE._replace(reason=_INTERRUPTED, by_request=size > 0, size=size)
    about = owner.about_with_inputs()
    _write(owner, entry_of(note, owner.note_address, about, owner.access.ttl, seconds, usage))


def _next_note(run: FinishedRun, skip: Skip, last: CallNote) -> CallNote:
    owner, traffic = run.owner, run.traffic
    size = run.active.requests.stored_size
    note = CallNote(skip.reason, skip.is_doubt, run.by_request, size, "", {}, {})
    sent = [_MODEL, *traffic.posts] if traffic.paid_bodies else [*traffic.posts]
    is_meant_to_pay = owner.refreshes or owner.call.settings.configured.recording
    if is_meant_to_pay or not (sent and run.by_request):
        return note
    earlier = dict(last.streaks) if last.logic == owner.logic and not is_settled(owner) else {}
    if traffic.had_to_pay or _moves_on(last, traffic):
        earlier.pop(_MODEL, None)
    streaks = {what: earlier.get(what, 0) + 1 for what in sent}
    echoes = {echo: _occurrences(echo, traffic) for echo in traffic.echoes if echo.strip()}
    return note._replace(logic=owner.logic, streaks=streaks, echoes=echoes)


def _moves_on(last: CallNote, traffic: Traffic) -> bool:
    """Whether the request has taken in the previous answer, as a chat's does."""
    return any(_occurrences(echo, traffic) > count for echo, count in last.echoes.items())


def _occurrences(text: str, traffic: Traffic) -> int:
    spellings = {json.dumps(text.strip(), ensure_ascii=escapes)[1:-1] for escapes in (True, False)}
    bodies = b"\n".join(traffic.paid_bodies)
    return sum(bodies.count(spelling.encode(errors="replace")) for spelling in spellings)


def remember_that_it_asks(owner: RequestOwner) -> None:
    """For code that uses a plain HTTP client, where only a request shows that it asks a model."""
    note = _NO_NOTE._replace(reason="it asks a model over HTTP")
    _write(owner, entry_of(note, owner.function_note_address, owner.about, owner.access.ttl))


def _write(owner: RequestOwner, entry: Entry) -> None:
    with suppress(StoreError):
        owner.access.store.set(entry.address, entry.to_bytes(), owner.access.life)


def _cause(what: str, skip: Skip, traffic: Traffic) -> str:
    if what != _MODEL:
        return (
            f"Each time it sends the same POST to {traffic.posts[what]}. If that is a paid tool, "
            f"decorate the tool too, {_OR_WHOLE}"
        )
    if traffic.failure or skip.withhold is not Withhold.NONE:
        return (
            f"The model's answer is never good: {traffic.failure or skip.reason}. Change what is "
            "asked, or keep a complete answer all the same with cache_if. If an earlier answer is "
            "to blame, forget() the call"
        )
    return (
        f"It runs every time, because {skip.reason}, and a model request differs each time. Take "
        f"what varies, such as a timestamp, out of the prompt, {_OR_WHOLE}"
    )
