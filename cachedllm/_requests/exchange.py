"""One request that really goes out, from its sending to the end of its reply.

The reply reaches its reader as it arrives, while an `Exchange` listens. What it hears decides two
things: whether the reply is stored, and whether the call around it may be stored whole.

A reader may stop at the provider's last event and never close the reply. So a reply is stored as
soon as that event arrives, and is stored again, or removed, if more follows. An event that only
marks the end, such as `message_stop`, is not waited for, since LiteLLM never reads it.
"""

import weakref
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cachedllm._context.state import outside_calls
from cachedllm._entries.records import ReplyRecord, entry_of
from cachedllm._providers import ReplyReader, ResponseInfo
from cachedllm._requests.keys import headers_to_store, host_of
from cachedllm._requests.replies import Replies
from cachedllm._requests.traffic import Traffic
from cachedllm._requests.transport import Headers, HttpRequest, Response, Transport
from cachedllm._serialization.codec import SIZE_LIMIT
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import Blocking

_MOST_EARLY_SAVES = 4  # a few events follow the last one, but a server could send any number
_CUT = "a model's answer was cut short, or was not read to its end"
_BAD = "a model's answer was refused, filtered, failed or empty"
_TOO_LARGE = f"a model's answer was over {SIZE_LIMIT // 1_000_000} MB"


class Slot(NamedTuple):
    """Where a reply is to be stored."""

    replies: Replies
    address: str
    seen: bytes | None  # what was there when the call looked
    release: Callable[[bool], None]  # told whether a reply was kept, when the exchange is over


async def send(
    request: HttpRequest,
    to_model: bool,
    transport: Transport[Response],
    traffic: Traffic,
    body: bytes | None = None,
) -> tuple[Response, int, Headers]:
    """Send a request, and note what its status alone says. A 2xx is left for the caller to note."""
    try:
        response = await transport.send(body)
    except BaseException:
        _note_status(request, to_model, traffic, None)
        raise
    try:
        status, headers = transport.head(response)
    except Exception:  # the caller still gets its response
        traffic.add_failure("one of its replies could not be looked at")
        return response, 0, ()
    if not 200 <= status < 300:
        _note_status(request, to_model, traffic, status)
    return response, status, headers


def _note_status(
    request: HttpRequest, to_model: bool, traffic: Traffic, status: int | None
) -> None:
    problem = "a connection error" if status is None else f"status {status}"
    if not to_model:
        traffic.add_other(request)
        if status is None or status == 429 or status >= 500:
            traffic.add_failure(f"a request to {host_of(request.url)} met {problem}")
    elif status is None or status >= 400:  # a redirect is judged by where it leads
        traffic.count_sent()
        traffic.add_model_failure(f"a model request met {problem}")


class OtherListener:
    """Listens to a reply that is no model's, only to hear whether its connection fails."""

    wants_rest = False

    def __init__(self, request: HttpRequest, traffic: Traffic) -> None:
        self._request, self._traffic = request, traffic

    async def received(self, data: bytes) -> None:
        pass

    async def ended(self) -> None:
        pass

    async def closed(self) -> None:
        pass

    async def failed(self) -> None:
        _note_status(self._request, False, self._traffic, None)


class Exchange:
    """The `Listener` of a model's 2xx reply. Without a slot it judges the reply and stores none."""

    def __init__(
        self,
        request: HttpRequest,
        reader: ReplyReader,
        head: tuple[int, Headers],
        began: float,
        slot: Slot | None,
        traffic: Traffic,
        driver: Blocking,
    ) -> None:
        self.is_open = True
        self.driver = driver
        self._request, self._reader, self._head, self._began = request, reader, head, began
        self._slot, self._traffic = slot, traffic
        self._is_reported = False
        self._pieces: list[bytes] = []
        self._size = 0
        self._saved: bytes | None = None  # the entry that we have written
        self._saved_size = self._early_saves = 0
        self._hang_up: Callable[[], Awaitable[None]] | None = None

    def tap(self, response: Response, transport: Transport[Response]) -> Response:
        """The response for the reader. We hold it weakly, so it closes when it would have."""
        tapped = transport.tap(response, self)
        reference = weakref.ref(tapped)

        async def hang_up() -> None:
            if (alive := reference()) is not None:
                await transport.close(alive)

        self._hang_up = hang_up
        return tapped

    @property
    def wants_rest(self) -> bool:
        return self.is_open and self._reader.finished and not self._reader.answered

    async def received(self, data: bytes) -> None:
        if not self.is_open:
            return
        self._size += len(data)
        if self._size > SIZE_LIMIT:
            await self._conclude(_TOO_LARGE)
            return
        self._pieces.append(data)
        self._reader.feed(data)
        if self._reader.answered and self._early_saves < _MOST_EARLY_SAVES:
            self._early_saves += 1
            await self._store(self._reader.info(at_eof=False))

    async def ended(self) -> None:
        await self._conclude(at_eof=True)

    async def closed(self) -> None:
        await self._conclude()

    async def failed(self) -> None:
        await self._conclude(_CUT)

    def report(self) -> None:
        """Judge the reply by what has been read so far, since its call is ending."""
        self._report(self._reader.info(at_eof=False), None if self._reader.answered else _CUT)

    async def hang_up(self) -> None:
        """Close the connection, since the reader has gone without doing so."""
        with suppress(Exception):
            if self._hang_up:
                await self._hang_up()
        await self.closed()

    async def _conclude(self, failure: str | None = None, at_eof: bool = False) -> None:
        if not self.is_open:
            return
        self.is_open = False
        info = None if failure else self._reader.info(at_eof)
        self._report(info, failure)
        try:
            await self._store(info)
        finally:
            self._pieces = []
            if self._slot:
                self._slot.release(self._saved is not None)

    def _report(self, info: ResponseInfo | None, failure: str | None) -> None:
        traffic = self._traffic
        if self._is_reported:
            return
        self._is_reported = True
        if info:
            usage = [info.usage] if info.usage else []
            traffic.add_answer(self._request, usage, info.good, echoes=[info.id, info.text[:60]])
        if failure or (info and not info.complete):
            traffic.add_model_failure(failure or _CUT)
        elif info is None:
            traffic.recount_as_other(self._request)
        elif not (info.good or traffic.has_cache_if):
            traffic.add_model_failure(_BAD)

    async def _store(self, info: ResponseInfo | None) -> None:
        """Bring the store into line with what has been heard so far."""
        if self._slot is None:
            return
        with outside_calls():  # a store may speak HTTP too
            if info and info.complete and (info.good or self._traffic.has_cache_if):
                if self._saved_size < self._size:
                    await self.driver.io(partial(self._save, self._slot, info))
            elif self._saved:
                self._saved, self._saved_size = None, 0
                await self.driver.io(partial(self._slot.replies.remove, self._slot.address))

    def _save(self, slot: Slot, info: ResponseInfo) -> None:
        (status, headers), ended = self._head, ticks()
        body = b"".join(self._pieces)
        record = ReplyRecord(
            status,
            headers_to_store(headers),
            _as_text(body),
            [self._began, ended],
            [],
        )
        usage = [info.usage] if info.usage else []
        owner = slot.replies.owner
        entry = entry_of(
            record, slot.address, owner.about, owner.access.ttl, ended - self._began, usage
        )
        seen = self._saved or slot.seen
        self._saved = slot.replies.save(entry._replace(worthy=info.good), record, seen)
        self._saved_size = len(body)


def _as_text(body: bytes) -> str | bytes:
    """So that a recording can be read and compared."""
    try:
        return body.decode()
    except UnicodeDecodeError:
        return body
