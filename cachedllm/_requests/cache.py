"""One HTTP request of a running call, from its hook to its entry.

1. A POST is looked up by its key. Only a model's replies are ever stored, so a hit needs no
   parsing, and ends here.
2. At a miss, the providers say whether it is a model request. If not, it is *other traffic*, and
   simply goes out.
3. A model request waits for an identical one that is in flight, or takes the lease.
4. It is sent, and an `Exchange` listens to the reply and stores it.

The invariant: whatever goes wrong in here, the request is sent at most once, and its reply or
error reaches the caller as it would have. The exception is replay mode, which sends no model
request and raises instead.
"""

from functools import partial
from typing import NamedTuple

from cachedllm._context.active_call import ActiveCall
from cachedllm._context.numbering import Numbering
from cachedllm._context.state import State, current_state, outside_calls
from cachedllm._flight import SingleFlight
from cachedllm._providers import ModelRequest, canonical_body, recognize
from cachedllm._requests.embeddings import Batch, VectorCache
from cachedllm._requests.exchange import Exchange, OtherListener, Slot, send
from cachedllm._requests.keys import content_type, key_from, request_digest
from cachedllm._requests.replies import Replies, StoredReply
from cachedllm._requests.traffic import Traffic
from cachedllm._requests.transport import HttpReply, HttpRequest, Response, Transport
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import Blocking
from cachedllm.errors import CachedLLMError, ReplayMissError, StoreError
from cachedllm.scope import Scope


class _Miss(NamedTuple):
    """The request has to go out. It has a slot if its reply may be stored."""

    model: ModelRequest | None
    slot: Slot | None = None


class _MissingVectors(NamedTuple):
    """Some of its texts have to go out."""

    vectors: VectorCache
    flight: SingleFlight | None


class RequestCache:
    """The request level of one call. With no `replies`, requests are watched but not cached."""

    def __init__(
        self,
        traffic: Traffic,
        replies: Replies | None,
        max_wait: float,
        state: State,
        scope: Scope | None,
    ) -> None:
        self._state, self._scope = state, scope  # in which the call was made
        self.traffic, self.replies = traffic, replies
        self.refusal: CachedLLMError | None = None  # raised in replay mode, and perhaps swallowed
        self._max_wait = max_wait
        self._numbering = self._numbering_inside(state.call) if state.call else Numbering()
        self._exchanges: set[Exchange] = set()
        self._flights: set[SingleFlight] = set()

    def _numbering_inside(self, outer: ActiveCall) -> Numbering:
        """A function that retries by calling itself must be given the next answer, not the same."""
        for call in outer.and_outer():
            replies = call.requests.replies
            if replies and self.replies and replies.owner.prefix == self.replies.owner.prefix:
                return call.requests._numbering
        return Numbering()

    @property
    def stored_size(self) -> int:
        return self.replies.size if self.replies else 0

    async def handle(
        self, request: HttpRequest, transport: Transport[Response], driver: Blocking
    ) -> Response:
        """What a hook calls in place of sending the request."""
        with outside_calls():  # so that a stack that calls another, or itself, is seen once
            try:
                found = await self._look_up(request, driver)
                if isinstance(found, HttpReply):
                    return transport.build(found)
            except (ReplayMissError, StoreError) as refusal:  # in replay mode
                self.refusal = refusal
                raise
            except Exception:
                found = self._give_up()
            if isinstance(found, _MissingVectors):
                try:
                    return await found.vectors.complete(transport, driver)
                finally:
                    self._release(found.flight)
            return await self._send(request, found, transport, driver)

    def _give_up(self) -> _Miss:
        """The request may be a model's, for all that we can tell."""
        if self.replies and self.replies.access.replay:
            raise self._replay_miss()
        self.traffic.add_doubt("one of its requests could not be looked at")
        return _Miss(None)

    # Before it is sent

    async def _look_up(
        self, request: HttpRequest, driver: Blocking
    ) -> HttpReply | _Miss | _MissingVectors:
        if request.method != "POST":
            return _Miss(None)
        if request.body is None:
            return self._give_up()
        self.traffic.check_for_the_time(request.body)
        if self.replies is None or self._is_in_block_of_its_own():
            return _Miss(self._recognize(request))
        if batch := Batch.of(request):
            return await self._look_up_vectors(
                VectorCache(batch, self.replies, self.traffic), driver
            )

        asked = request_digest(request, canonical_body(content_type(request.headers), request.body))
        number = self._numbering.take(asked)
        is_numbered = False  # or the number goes back, so that a retry takes this one's place
        try:
            address = self.replies.owner.prefix + (key_from(asked, number) if number else asked)
            found = await self._read(self.replies, address, driver)
            if not isinstance(found, StoredReply):
                model = self._recognize(request)
                if model is None or model.stateful:
                    return _Miss(model)
                found, flight = await self._wait(self.replies, address, found, driver)
            is_numbered = True
        finally:
            if not is_numbered:
                self._numbering.give_back(asked, number)
        if isinstance(found, StoredReply):
            return self._replay(self.replies, found, driver)
        release = partial(self._end_exchange, flight, asked, number)
        return _Miss(model, Slot(self.replies, address, found, release))

    async def _read(
        self, replies: Replies, address: str, driver: Blocking
    ) -> StoredReply | bytes | None:
        """The reply if it may be served, or else whatever the address holds."""
        data, entry = await replies.access.reading(partial(replies.fetch, address), driver)
        return replies.servable(data, entry) or data

    def _is_in_block_of_its_own(self) -> bool:
        """Whether the function has opened a block that the call's entries must not overrule."""
        state, ours = current_state(), self._state
        if state.blocks is ours.blocks:
            return False
        is_ours = state.scopes in ((), ours.scopes) or state.scopes[0] in (None, self._scope)
        is_bust = state.overrides.bust and not ours.overrides.bust
        return bool(is_bust or state.overrides.mode == "off" or not is_ours)

    def _recognize(self, request: HttpRequest) -> ModelRequest | None:
        """For a request that is about to be sent."""
        model = recognize(request.url, content_type(request.headers), request.body or b"")
        if model and self.replies and self.replies.access.replay:
            raise self._replay_miss()
        return model

    def _replay_miss(self) -> CachedLLMError:
        self.refusal = ReplayMissError("Replay found no answer to a model request.")
        return self.refusal

    async def _wait(
        self, replies: Replies, address: str, seen: bytes | None, driver: Blocking
    ) -> tuple[StoredReply | bytes | None, SingleFlight | None]:
        """Wait for an identical request. Gives its reply, or else the flight that we now lead."""
        flight = self._join(replies, address, driver)
        found: StoredReply | bytes | None = seen
        while flight and await flight.wait():
            found = await self._read(replies, address, driver)
            if isinstance(found, StoredReply):
                self._release(flight)
                break
        return found, flight

    async def _look_up_vectors(
        self, vectors: VectorCache, driver: Blocking
    ) -> HttpReply | _MissingVectors:
        await vectors.read(driver)
        if vectors.missing and vectors.replies.access.replay:
            raise self._replay_miss()
        flight = self._join(vectors.replies, vectors.key, driver) if vectors.missing else None
        while flight and vectors.missing and await flight.wait():
            await vectors.read(driver)
        if vectors.missing:
            return _MissingVectors(vectors, flight)
        self._release(flight)
        if vectors.whole:
            return self._replay(vectors.replies, vectors.whole, driver)
        return await vectors.replay(driver)

    def _join(self, replies: Replies, key: str, driver: Blocking) -> SingleFlight | None:
        if replies.owner.refreshes or not self._max_wait:
            return None
        store = replies.access.store
        flight = SingleFlight(store, key, driver, max_wait=self._max_wait, inside=())
        self._flights.add(flight)
        return flight

    def _release(self, flight: SingleFlight | None) -> None:
        if flight is not None:
            self._flights.discard(flight)
            flight.release()

    def _replay(self, replies: Replies, reply: StoredReply, driver: Blocking) -> HttpReply:
        status, headers, body = reply.record[:3]
        if replies.access.outlives(reply.entry):
            driver.soon(partial(replies.access.extend_life, reply.entry, reply.data))
        replies.use(reply)
        self.traffic.count_replayed()
        self.traffic.add_savings(reply.entry)
        content = body.encode() if isinstance(body, str) else body
        return HttpReply(status, headers, content, reply.entry.seconds)

    # Sending it

    async def _send(
        self, request: HttpRequest, miss: _Miss, transport: Transport[Response], driver: Blocking
    ) -> Response:
        model, slot = miss
        began, is_heard = ticks(), False
        try:
            response, status, headers = await send(
                request, model is not None, transport, self.traffic
            )
            if not 200 <= status < 300:
                return response
            try:
                if model is None:
                    self.traffic.add_other(request)
                    return transport.tap(response, OtherListener(request, self.traffic))
                self._count(model)
                reader, head = model.reader(content_type(headers)), (status, headers)
                exchange = Exchange(request, reader, head, began, slot, self.traffic, driver)
                response, is_heard = exchange.tap(response, transport), True
                self._exchanges -= {it for it in self._exchanges.copy() if not it.is_open}
                self._exchanges.add(exchange)
            except Exception:
                self.traffic.add_failure("one of its replies could not be listened to")
            return response
        finally:
            if slot and not is_heard:
                slot.release(False)

    def _count(self, model: ModelRequest) -> None:
        self.traffic.count_sent()
        if model.stateful:
            self.traffic.add_doubt("it keeps state, such as a conversation, on the model's server")
            self.traffic.add_usage((), over_http=True)
            self.traffic.excuse_payment()

    def _end_exchange(
        self, flight: SingleFlight | None, asked: str, number: int, is_stored: bool
    ) -> None:
        self._release(flight)
        if not is_stored:
            self._numbering.give_back(asked, number)

    # As the call ends

    def stop_waiting(self) -> None:
        """The function has returned. No one waits for a stream that its caller has yet to read."""
        self._max_wait = 0
        for flight in list(self._flights):
            self._release(flight)

    def settle(self) -> None:
        """The call is over. A reply that is still being read goes on, and may yet be stored."""
        self.stop_waiting()
        for exchange in self._exchanges.copy():
            if exchange.is_open:
                exchange.report()

    async def hang_up(self, can_await: bool) -> None:
        """Close an abandoned stream's replies, which would otherwise wait for the collector."""
        for exchange in self._exchanges.copy():
            if exchange.is_open and (can_await or exchange.driver.blocks):
                await exchange.hang_up()
