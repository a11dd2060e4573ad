"""After a run: is its result stored whole, or are only its requests?

A whole entry skips the function next time, so it is written only if all of these hold:

- every answer that the run was given was complete and good;
- the result is worth keeping, and can be encoded;
- nothing raises a *doubt* that the same key could give another result.

The trade-off: a doubt matters only to a function that asks a model over HTTP. Its requests are
cached beneath it, so running it again is nearly free. Any other function is stored in spite of
doubts, or it would pay every time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cachedllm._calls.key import class_finder
from cachedllm._calls.lookup import Miss, MissReason, accepts
from cachedllm._calls.owner import RequestOwner
from cachedllm._calls.policy import REJECTED, Candidate, Skip, unstorable
from cachedllm._context.active_call import ActiveCall
from cachedllm._requests import adapters
from cachedllm._requests.traffic import Traffic
from cachedllm._serialization.codec import UnstorableError, decode_all
from cachedllm._support.origins import package

_CLOCKS = frozenset(("time", "datetime"))


@dataclass(frozen=True)
class FinishedRun:
    """All that is known of a run once the function has returned or raised."""

    owner: RequestOwner
    miss: Miss
    active: ActiveCall
    candidate: Candidate
    seconds: float  # that it would have taken without the cache
    awaited: bool  # a plain function returned an awaitable
    by_request: bool  # it asks a model over HTTP, and its requests are cached
    changed_input: Callable[[], str | None]

    @property
    def traffic(self) -> Traffic:
        return self.active.requests.traffic


def decide(run: FinishedRun) -> list[bytes] | Skip:
    """The values of the whole entry, or why there is to be none."""
    if objection := _objection(run):
        return objection
    if run.by_request and (doubt := _doubt(run)):
        return Skip(doubt, is_doubt=True)
    if obstacle := _obstacle(run):
        return Skip(obstacle.reason, is_doubt=True) if run.by_request else obstacle
    return encode(run)


def _objection(run: FinishedRun) -> Skip | None:
    """What is wrong with the result itself, or with an answer that went into it."""
    candidate, traffic = run.candidate, run.traffic
    if candidate.veto:
        return candidate.veto
    if traffic.has_cache_if and not accepts(run.owner.call, candidate.for_cache_if()):
        return REJECTED
    if traffic.failure:
        return Skip(traffic.failure)
    return None if traffic.has_cache_if else candidate.flaw


def _doubt(run: FinishedRun) -> str | None:
    """The first that there is. A `key` of the user's own overrules all but the `level`."""
    owner, active = run.owner, run.active
    if owner.known_doubt or not owner.key.is_derived:
        return owner.known_doubt
    doubt = owner.snapshot.doubt() or run.traffic.doubt or active.effects.outside
    if doubt or active.forbidden:
        return doubt or active.forbidden
    if run.traffic.sent_the_time and _CLOCKS.intersection(map(package, owner.snapshot.libraries())):
        return "one of its requests holds the current date or time"
    has_stopped_asking = owner.call.function.asks_over_http and not run.traffic.asked_model
    if has_stopped_asking and owner.snapshot.uses_provider():
        return "it asked no model this time, so a fake may have answered"
    if active.inner.not_whole:
        return f"it calls {active.inner.not_whole[0]}, which was not stored whole"
    unfit = adapters.unfit()
    return f"the requests of this version of {unfit[0]} cannot be seen" if unfit else None


def _obstacle(run: FinishedRun) -> Skip | None:
    """What keeps even a function with no visible requests from being stored."""
    key = run.owner.key
    if run.active.forbidden:
        return Skip(run.active.forbidden, "")
    if key.snapshot and (unkeyable := key.snapshot.unkeyable):
        return Skip(unkeyable.reason, unkeyable.fix)
    if key.is_derived and (name := run.changed_input()):
        return Skip(
            f"{name} changed during the call, and a hit would skip that",
            "Decorate the inner call that only asks the model; or if it does not affect the "
            f"answer, use ignore=({name!r},)",
        )
    return None


def encode(run: FinishedRun) -> list[bytes] | Skip:
    try:
        values = run.candidate.encode()
    except UnstorableError as error:
        return unstorable(error)
    if run.miss.reason is MissReason.UNBUILDABLE:  # or every call would miss without a word
        try:
            decode_all(values, partial(class_finder, run.owner.call, run.owner.key))
        except Exception as error:
            reason = f"rebuilding it raises {type(error).__name__}"
            return Skip(reason, "If it is registered, mend its load")
    return values
