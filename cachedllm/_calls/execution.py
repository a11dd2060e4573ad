"""One run of the function, during which everything that happens inside it is watched."""

from collections.abc import Callable, Sequence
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
from cachedllm._calls.policy import (
    UNJUDGED,
    UNJUDGED_FALLBACK,
    Candidate,
    Skip,
    Withhold,
    judge_result,
    vetoed,
)
from cachedllm._calls.settings import Bypass
from cachedllm._context import hooks
from cachedllm._context.active_call import ActiveCall
from cachedllm._effects import Effects
from cachedllm._effects.tracker import Memoizer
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
    """The function runs inside `runner`. The run ends in `finish`, `fail` or `abandon`."""

    may_be_whole = False  # if not, its result need not be looked at

    def __init__(
        self,
        call: Call,
        key: CallKey,
        requests: RequestCache,
        records_files: bool = False,
        memoizers: Sequence[Memoizer] = (),
    ) -> None:
        self.call, self.key, self.traffic = call, key, requests.traffic
        self.seconds = 0.0
        self.status: Status | None = None
        function, outer = call.function, call.outer
        effects = Effects(
            function.keys.root,
            outer.effects if outer else None,
            records_files=records_files,
            memoizers=memoizers,
        )
        self.active = ActiveCall(outer, call.scope, key.address, effects, requests)
        if outer:
            outer.inner.begin(function.label)
        sample = key.inner_sample if key.taken else call.state.overrides.sample
        self.runner = call.state.runner_for(self.active, call.settings.scope, sample)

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
            self._report()

    def judge(self, result: object) -> Candidate:
        return UNJUDGED

    async def finish(
        self,
        candidate: Candidate,
        driver: Blocking,
        flight: SingleFlight | None = None,
        awaited: bool = False,
    ) -> None:
        """The function has given its whole result."""
        self._close()
        self._report()

    async def fail(self, error: BaseException, driver: Blocking) -> None:
        """The function has raised, or its stream was left unread."""
        give_back_sample(self.call, self.key)
        if isinstance(error, Exception):
            skip = Skip(f"it raised {type(error).__name__}", withhold=Withhold.LAST)
            await self.finish(vetoed(skip), driver)
        else:
            self._interrupt(driver)

    def abandon(self) -> None:
        """An identical call's answer has made the rest of this run needless."""
        self._close()
        if self.active.outer:
            self.active.outer.inner.stored_whole(self.call.function.label)

    def _interrupt(self, driver: Blocking) -> None:
        """Ctrl-C or a cancellation, which should not have to wait for the store."""
        self._close()
        self._report()

    def _close(self) -> None:
        self.active.close()
        self.runner.close()

    def _report(self) -> None:
        if self.status is None:
            self.status = self._status()
            events.report_run(self.call, self.key, self.status, self.traffic)

    def _status(self) -> Status:
        return "bypass"


def uncached_execution(call: Call, key: CallKey) -> Execution:
    """For a call that bypasses the cache. It is watched for the sake of the calls around it."""
    if key.bypass is Bypass.LOST:
        diagnostics.warn_of_lost_context(call)
    if call.scope:  # which must be followed into its workers
        hooks.install()
    return Execution(call, key, RequestCache(_traffic(call), None, 0, call.state, call.scope))


class CachedExecution(Execution):
    """A run whose requests are cached, and whose result may be stored whole."""

    def __init__(self, owner: RequestOwner, miss: Miss, max_wait: float) -> None:
        call, key, snapshot = owner.call, owner.key, owner.snapshot
        self.owner, self._miss = owner, miss
        self._changed: tuple[str | None] | None = None  # once the inputs have been compared
        traffic = _traffic(call, owner.known_doubt)
        replies = None if call.settings.level == "call" else Replies(owner, traffic)
        requests = RequestCache(traffic, replies, max_wait, call.state, call.scope)
        runs_every_time = owner.known_doubt and call.function.asks_over_http
        self.may_be_whole = traffic.has_cache_if or not runs_every_time
        # A function with a doubt is spared the audit hook, unless what it reads is kept for other
        # calls, or it may be asking a model over a socket of its own.
        memoizers = snapshot.memoizers()
        is_spared = owner.known_doubt and not (memoizers or call.function.has_run_unseen)
        super().__init__(call, key, requests, key.is_derived and not is_spared, memoizers)
        hooks.install()
        adapters.install()
        if key.is_derived:
            snapshot.begin()

    def hand_over_stream(self, is_sent: bool) -> None:
        if is_sent and self.may_be_whole:  # the caller is free to change its arguments from now on
            self._changed_input()
        super().hand_over_stream(is_sent)

    def judge(self, result: object) -> Candidate:
        snapshot = self.owner.snapshot
        try:
            if not self.may_be_whole:
                return UNJUDGED_FALLBACK if snapshot.is_fallback(result) else UNJUDGED
            encoder = Encoder(partial(class_finder, self.call, self.key))
            return judge_result(result, snapshot, encoder)
        except Exception as error:  # a result may do anything when it is looked at
            return vetoed(Skip(f"looking at it raised {type(error).__name__}", ""))

    async def finish(
        self,
        candidate: Candidate,
        driver: Blocking,
        flight: SingleFlight | None = None,
        awaited: bool = False,
    ) -> None:
        self._close()
        try:
            self._raise_refusal()
            if not (self.owner.access.replay or self._is_routine(candidate)):
                await conclude(await self._finished(candidate, driver, awaited), driver, flight)
        finally:
            self._report()

    def _is_routine(self, candidate: Candidate) -> bool:
        """Whether this was one more free run of a call with a doubt, which changes nothing."""
        traffic, owner = self.traffic, self.owner
        is_eventful = traffic.sent or traffic.failure or traffic.posts or traffic.has_cache_if
        is_free = traffic.replayed and not (is_eventful or candidate.veto or candidate.flaw)
        return bool(is_free and owner.known_doubt and notes.is_settled(owner))

    async def _finished(self, candidate: Candidate, driver: Blocking, awaited: bool) -> FinishedRun:
        return FinishedRun(
            self.owner,
            self._miss,
            self.active,
            candidate,
            self.seconds + self.traffic.saved_seconds,
            awaited,
            await notes.is_cached_by_request(self.owner, self.traffic, driver),
            self._changed_input,
        )

    def _changed_input(self) -> str | None:
        """The name of an input that the run had changed when this was first asked."""
        if self._changed is None:
            name = self.owner.snapshot.changed_input(self.call.all_args, self.call.kwargs)
            self._changed = (name,)
        return self._changed[0]

    def _interrupt(self, driver: Blocking) -> None:
        super()._interrupt(driver)
        if not self.owner.access.replay:
            requests = self.active.requests
            driver.soon(partial(notes.note_interruption, self.owner, requests, self.seconds))

    def _close(self) -> None:
        super()._close()
        self.owner.snapshot.end()

    def _raise_refusal(self) -> None:
        """Replay's own error, in place of whatever an SDK or the function has made of it."""
        refusal = self.active.requests.refusal
        if isinstance(refusal, ReplayMissError):
            raise replay_miss(self.call, self.key, of_request=True) from None
        if refusal:
            raise refusal from None

    def _status(self) -> Status:
        if self.owner.access.bust:
            return "bust"
        inner, traffic = self.active.inner, self.traffic
        is_paid = traffic.sent or inner.is_paid or self.active.requests.refusal
        is_answered = traffic.replayed or (
            inner.hits and (traffic.asked_model or self.owner.snapshot.uses_provider())
        )
        return "hit" if is_answered and not is_paid else "miss"


def _traffic(call: Call, doubt: str | None = None) -> Traffic:
    outer = call.outer
    return Traffic(
        (outer.requests.traffic, *outer.requests.traffic.outers) if outer else (),
        call.settings.access.ttl,
        has_cache_if=call.function.options.cache_if is not None,
        doubt=doubt,
    )
