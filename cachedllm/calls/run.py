"""One call after its miss: the function runs, and its result is kept if it should be."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cachedllm import clock
from cachedllm.calls import tally
from cachedllm.calls.advice import advise
from cachedllm.calls.call import Call
from cachedllm.calls.lookup import UNBUILDABLE, accepts
from cachedllm.calls.marks import named_marks, readable_inputs
from cachedllm.calls.terms import LOST, UNCACHEABLE
from cachedllm.calls.worth import judge
from cachedllm.clock import ticks
from cachedllm.context import hooks
from cachedllm.context.state import Passage, Running
from cachedllm.errors import StoreError
from cachedllm.keys import files
from cachedllm.keys.outcomes import fallbacks
from cachedllm.packing import pack
from cachedllm.results.codec import Encoder, UnstorableError, decode_all
from cachedllm.results.entry import About, Entry, parse
from cachedllm.scope import UNSET


class Run:
    """The function runs inside `passage`, so that what happens within it reports to `running`."""

    awaited = False  # a plain function returned an awaitable
    seconds = 0.0

    def __init__(self, call: Call) -> None:
        self.call, function, state = call, call.function, call.state
        self.started = clock.now()
        self.encoder = Encoder(call.finder)
        self._watched = watched = not call.bypass and call.is_derived
        records = watched or bool(state.running and state.running.records)
        self.running = Running(state.running, call.terms.scope, function.keyer.root, records)
        if watched:
            self._watch()
        elif call.bypass == LOST:
            function.warn(
                LOST,
                "this call has lost its context, so it ran uncached: the block that it may belong "
                "to did not reach it. Wrap the work that makes it in carry(), or give it a "
                "cache_context of its own. If its answers are for everyone, say scope=None.",
            )
        stores = not call.bypass
        is_block = stores or (call.bypass == UNCACHEABLE and call.terms.scope)
        if is_block and any(plan.uses_threads for plan, _ in call.tolerant_request.plans):
            hooks.install()  # its scope must reach its own workers
        self.inputs = readable_inputs(call) if stores and call.terms.settings.keep_inputs else None
        self.passage = Passage(
            state,
            key=UNSET,
            sample=call.sample if call.numbered else state.sample,
            inherited=call.terms.scope,
            running=self.running,
            held=(*state.held, call.address),
        )

    def _watch(self) -> None:
        plans = [plan for plan, _ in self.call.request.plans]
        self.running.memoizers = [memoizer for plan in plans for memoizer in plan.memoizers]
        files.watch()
        self.call.request.begin()
        if self.call.label is None:
            advise(self.call)

    def end(self) -> None:
        self.running.open = False
        self.passage.close()
        if self._watched:
            self.call.request.end()

    def fail(self) -> None:
        self.end()
        self.call.give_back_number()

    def refuse(self, cause: object, why: str) -> None:
        self.call.function.warn(cause, f"the result was not stored, because {why}.")

    def encode(self, value: Any) -> bytes | None:
        try:
            return self.encoder.encode(value)
        except UnstorableError as error:
            self.refuse(str(error), str(error))
            return None

    def kept_its_inputs(self) -> bool:
        """A hit would skip a change that the call made to its own inputs."""
        call = self.call
        if not call.is_derived:
            return True
        try:
            name = call.function.keyer.changed_by_call(call.request, call.arguments, call.kwargs)
        except Exception:  # it could be read before
            name = "an input"
        if name:
            self.refuse(
                ("changed", name),
                f"{name} changed during the call, and a hit would skip that. Decorate the inner "
                "call that only asks the model; or if it does not affect the answer, use "
                f"ignore=({name!r},)",
            )
        return not name

    def seal_result(self, result: Any) -> bytes | None:
        """The entry for a result, or None if it is not to be stored."""
        call = self.call
        worthy, usage = judge(result)
        fallback = worthy and any(
            fallbacks(code).include(result) for code in call.function.own_code
        )
        if not (self.wants(worthy, fallback, lambda: [result]) and self.kept_its_inputs()):
            return None
        value = self.encode(result)
        return None if value is None else self.seal([value], worthy and not fallback, usage)

    def wants(
        self, worthy: bool, fallback: bool, values: Callable[[], list[Any]], is_stream: bool = False
    ) -> bool:
        """What `cache_if` says of the values, or else what the default rule said."""
        if self.call.function.options.cache_if:
            return accepts(self.call, values(), is_stream)
        if fallback:
            self.refuse(
                "fallback",
                "it is what an except block gives, and one failure would be the answer for good. "
                "Catch the error outside the cached function, or decide with cache_if",
            )
        return worthy and not fallback

    def seal(
        self,
        values: list[bytes],
        worthy: bool,
        usage: Sequence[Any],
        stream: list[Any] | None = None,
    ) -> bytes | None:
        call, function, running = self.call, self.call.function, self.running
        usage = [list(each) for each in usage or running.usage]
        if running.outer:
            running.outer.usage += usage
        if running.spoiled:
            self.refuse(running.spoiled, running.spoiled)
            return None
        if call.objection == UNBUILDABLE and not self._can_rebuild(values):
            return None
        if self._watched:
            files.depend_on_absence(running, call.request.sought())
        about = About(
            function.namespace,
            function.name,
            list(call.terms.scope.parts) if call.terms.scope else None,
            function.keyer.origin(),
            named_marks(call),
            self.inputs,
            self.started if call.terms.bust else 0,
        )
        return Entry(
            call.address,
            clock.now(),
            call.terms.ttl,
            self.seconds,
            usage,
            files.recorded(running) if call.is_derived else [],
            worthy,
            self.awaited,
            stream,
            values,
            pack(list(about)),
        ).to_bytes()

    def _can_rebuild(self, values: list[bytes]) -> bool:
        """Tried only if the last entry could not be, or every call would miss without a word."""
        try:
            decode_all(values, self.call.finder)
        except Exception as error:
            why = f"rebuilding it raises {type(error).__name__}. If it is registered, mend its load"
            self.refuse(UNBUILDABLE, why)
            return False
        return True

    def write(self, data: bytes) -> bool:
        """Store the entry. False if a newer answer was there: a slow call does not undo a bust."""
        call, store = self.call, self.call.terms.store
        life = store.life(call.terms.ttl)
        try:
            if call.seen is None and not call.terms.bust and store.add(call.address, data, life):
                return True
            there = store.get(call.address)
            other = parse(call.address, there)
            if (
                other
                and other.is_sound()
                and (other.about.busted > self.started if call.terms.bust else there != call.seen)
            ):
                return False
            store.set(call.address, data, life)
        except StoreError as error:
            consequence = " The old answer may remain after this bust." if call.terms.bust else ""
            tally.fault(call, error, consequence)
        return True

    def timed(self, began: float) -> None:
        self.seconds += ticks() - began


def extend_life(call: Call, entry: Entry) -> None:
    """A reader with a longer TTL keeps the entry for that long, unless it is gone or replaced."""
    store, ttl = call.terms.store, call.terms.ttl
    life = store.life(ttl and ttl - entry.age)
    with suppress(StoreError):  # a read-only store serves its hits all the same
        store.swap(call.address, call.seen or b"", replace(entry, ttl=ttl).to_bytes(), life)
