"""One run of the function, during which everything that happens inside it is watched."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cachedllm._calls import diagnostics, events, notes
from cachedllm._calls.call import Call
from cachedllm._calls.conclusion import conclude
from cachedllm._calls.decision import FinishedRun
from cachedllm._calls.explain import replay_miss
from cachedllm._calls.key import CallKey, class_finder, give_back_sample
from cachedllm._calls.lookup import Miss
from cachedllm._calls.owner import RequestOwner
from cachedllm._calls.policy import Candidate, Skip, Withhold, judge_result, unjudged, vetoed
from cachedllm._calls.settings import Bypass
from cachedllm._context import hooks
from cachedllm._context.active_call import ActiveCall
from cachedllm._effects import Effects
from cachedllm._flight import SingleFlight
from cachedllm._requests import adapters
from cachedllm._requests.cache import RequestCache
from cachedllm._requests.replies import Replies
from cachedllm._requests.traffic import Traffic
from cachedllm._serialization.codec import Encoder
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import BLOCKING, Blocking
from cachedllm.errors import ReplayMissError
from cachedllm.stats import Status


class Execution:
    """The function runs inside `runner`. The run ends in `finish`, `fail` or `abandon`.

    A call that bypasses the cache has no `owner`, and stores nothing. It is watched all the same,
    for the sake of the calls around it.
    """

    def __init__(
        self, call: Call, key: CallKey, miss: Miss, owner: RequestOwner | None, max_wait: float
    ) -> None:
        self.call, self.key = call, key
        self.seconds = 0.0
        self.status: Status | None = None
        self.active = _activate(call, key, owner, max_wait)
        self.traffic = self.active.requests.traffic
        sample = key.inner_sample if key.taken else call.state.overrides.sample
        self.runner = call.state.runner_for(self.active, call.settings.scope, sample)
        self.owner = owner
        self._miss = miss
        self._changed: tuple[str | None] | None = None  # once the inputs have been compared
        _install_hooks(call, stores=owner is not None)
        if owner and key.is_derived:
            owner.snapshot.begin()
        elif key.bypass is Bypass.LOST:
            diagnostics.warn_of_lost_context(call)

    @property
    def stores(self) -> bool:
        return self.owner is not None

    @property
    def may_be_whole(self) -> bool:
        """If not, its result need not be looked at, except for whether the function has failed."""
        function = self.call.function
        has_doubt = self.owner and self.owner.known_doubt and function.asks_over_http
        return not has_doubt or self.traffic.has_cache_if

    async def run(self, start: Callable[[], Any], driver: Blocking) -> Any:
        """Call the function, or await what it returned."""
        began = ticks()
        is_lazy = self.call.function.kind == "async generator"  # calling it gives nothing to await
        try:
            with self.runner:
                result = await (BLOCKING if is_lazy else driver).run(start)
        except BaseException as error:
            await self.fail(error, driver)
            raise
        self.seconds += ticks() - began
        return result

    def hand_over_stream(self, is_sent: bool) -> None:
        """The function has returned a stream, which has or has not sent its request yet."""
        self.active.requests.stop_waiting()
        if is_sent:
            if self.may_be_whole:  # the caller is free to change its arguments from now on
                self._changed_input()
            self._report()

    def judge(self, result: object) -> Candidate:
        assert self.owner is not None
        try:
            if not self.may_be_whole:
                return unjudged(self.owner.snapshot.is_fallback(result))
            encoder = Encoder(partial(class_finder, self.call, self.key))
            return judge_result(result, self.owner.snapshot, encoder)
        except Exception as error:  # a result may do anything when it is looked at
            return vetoed(Skip(f"looking at it raised {type(error).__name__}", ""))

    async def finish(
        self,
        candidate: Candidate | None,
        driver: Blocking,
        flight: SingleFlight | None = None,
        awaited: bool = False,
    ) -> None:
        """The function has given its whole result. A call that bypasses has no candidate."""
        self._close()
        try:
            self._raise_refusal()
            if candidate and not self._is_routine(candidate):
                await self._conclude(candidate, driver, flight, awaited)
        finally:
            self._report()

    async def fail(self, error: BaseException, driver: Blocking) -> None:
        """The function has raised, or its stream was left unread."""
        give_back_sample(self.call, self.key)
        if isinstance(error, Exception):
            skip = Skip(f"it raised {type(error).__name__}", withhold=Withhold.LAST)
            await self.finish(vetoed(skip), driver)
            return
        self._close()  # Ctrl-C or a cancellation, which should not have to wait for the store
        self._report()
        if self.owner and not self.owner.access.replay:
            requests = self.active.requests
            driver.soon(partial(notes.note_interruption, self.owner, requests, self.seconds))

    def _is_routine(self, candidate: Candidate) -> bool:
        """Whether this was one more free run of a call with a doubt, which changes nothing."""
        traffic, owner = self.traffic, self.owner
        is_eventful = traffic.sent or traffic.failure or traffic.posts or traffic.has_cache_if
        is_free = traffic.replayed and not (is_eventful or candidate.veto or candidate.flaw)
        return bool(is_free and owner and owner.known_doubt and notes.is_settled(owner))

    async def _conclude(
        self, candidate: Candidate, driver: Blocking, flight: SingleFlight | None, awaited: bool
    ) -> None:
        if self.owner is None or self.owner.access.replay:
            return
        run = FinishedRun(
            self.owner,
            self._miss,
            self.active,
            candidate,
            self.seconds + self.traffic.saved_seconds,
            awaited,
            await notes.is_cached_by_request(self.owner, self.traffic, driver),
            self._changed_input,
        )
        await conclude(run, driver, flight)

    def _changed_input(self) -> str | None:
        """The name of an input that the run had changed when this was first asked."""
        assert self.owner is not None
        call = self.call
        self._changed = self._changed or (
            self.owner.snapshot.changed_input(call.all_args, call.kwargs),
        )
        return self._changed[0]

    def abandon(self) -> None:
        """An identical call's answer has made the rest of this run needless."""
        self._close()
        if self.active.outer:
            self.active.outer.inner.stored_whole(self.call.function.label)

    def _close(self) -> None:
        self.active.close()
        self.runner.close()
        if self.owner:
            self.owner.snapshot.end()

    def _raise_refusal(self) -> None:
        """Replay's own error, in place of whatever an SDK or the function has made of it."""
        refusal = self.active.requests.refusal
        if isinstance(refusal, ReplayMissError):
            raise replay_miss(self.call, self.key, of_request=True) from None
        if refusal:
            raise refusal from None

    def _report(self) -> None:
        if self.status is None:
            self.status = self._status()
            events.report_run(self.call, self.key, self.status, self.traffic)

    def _status(self) -> Status:
        if self.owner is None:
            return "bypass"
        if self.call.settings.access.bust:
            return "bust"
        inner, traffic = self.active.inner, self.traffic
        is_paid = traffic.sent or inner.is_paid or self.active.requests.refusal
        is_answered = traffic.replayed or (
            inner.hits and (traffic.asked_model or self.owner.snapshot.uses_provider())
        )
        return "hit" if is_answered and not is_paid else "miss"


def _install_hooks(call: Call, stores: bool) -> None:
    if stores or call.scope:  # its scope and its requests must be followed into its workers
        hooks.install()
    if stores:
        adapters.install()


def _activate(call: Call, key: CallKey, owner: RequestOwner | None, max_wait: float) -> ActiveCall:
    function, outer = call.function, call.outer
    traffic = Traffic(
        (outer.requests.traffic, *outer.requests.traffic.outers) if outer else (),
        call.settings.access.ttl,
        has_cache_if=function.options.cache_if is not None,
        doubt=owner.known_doubt if owner else None,
    )
    replies = Replies(owner, traffic) if owner and call.settings.level != "call" else None
    memoizers = owner.snapshot.memoizers() if owner else []
    # A function that runs every time is spared the audit hook, unless what it reads is kept for
    # other calls, or it may be asking a model over a socket of its own.
    is_spared = traffic.doubt and not (memoizers or function.has_run_unseen)
    effects = Effects(
        function.keys.root,
        outer.effects if outer else None,
        records_files=owner is not None and key.is_derived and not is_spared,
        memoizers=memoizers,
    )
    if outer:
        outer.inner.begin(function.label)
    requests = RequestCache(traffic, replies, max_wait, call.state, call.scope)
    return ActiveCall(outer, call.scope, key.address, effects, requests)
