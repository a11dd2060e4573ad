"""httpx and httpx2, sync and async.

The hook is the client's private `_send_single_request`. It lies beneath redirects, auth flows and
event hooks, and above every transport. So it covers custom transports such as LiteLLM's, and keeps
clear of respx, vcrpy and OpenTelemetry, which patch the transports or the choice of one.

Headers are read and made as the private rows of `Headers._list`: a name, that name in lower case,
and a value. To go through its public methods would take a fifth of a hit.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakSet

from wrapt import BaseObjectProxy

from cachedllm._requests.adapters.base import MAX_UPLOAD, Adapter, headers_of, peek_body, pieces_of
from cachedllm._requests.adapters.tap import IDENTITY, Decoder, Tap
from cachedllm._requests.transport import Headers, HttpReply, HttpRequest, Listener
from cachedllm._support.drivers import AWAITING, finish, running_loop
from cachedllm._support.patches import Patch

if TYPE_CHECKING:
    from httpx import Request, Response

_SHORTEST = 1e-6  # seconds. A program may divide by `elapsed`.
_OF_THOSE_SDKS = "x-stainless-lang", "python"
_ANY_BYTES = "surrogateescape"


class HttpxAdapter(Adapter["Response"]):
    """A call of `client._send_single_request(request)`."""

    async def request(self) -> HttpRequest:
        request: Request = self.args[0]
        self._httpx = sys.modules[type(request.url).__module__.partition(".")[0]]  # or httpx2
        rows = request.headers._list
        headers = [(name.decode(), value.decode("utf-8", _ANY_BYTES)) for _, name, value in rows]
        self._headers = headers
        return HttpRequest(request.method, str(request.url), headers, self._body_of(request))

    def _body_of(self, request: Request) -> bytes | None:
        stream = request.stream
        if isinstance(stream, self._httpx.ByteStream):
            return b"".join(stream)
        if not hasattr(stream, "boundary"):  # an iterator or a file, and not a multipart form
            return peek_body(request.method, getattr(stream, "_stream", stream))
        size = int(request.headers.get("content-length", MAX_UPLOAD + 1))
        return request.read() if size <= MAX_UPLOAD else None  # which keeps the bytes, to send

    async def send(self, body: bytes | None = None) -> Response:
        response: Response = self.wrapped(*self._args_with(body), **self.kwargs)
        return response

    def _args_with(self, body: bytes | None) -> tuple[object, ...]:
        if body is None:
            return self.args
        old: Request = self.args[0]
        headers = old.headers.copy()
        headers.pop("transfer-encoding", None)
        headers["content-length"] = str(len(body))
        options = {"headers": headers, "content": body, "extensions": old.extensions}
        return (self._httpx.Request(old.method, old.url, **options),)

    def head(self, response: Response) -> tuple[int, Headers]:
        return response.status_code, response.headers.multi_items()

    async def read(self, response: Response) -> bytes:
        try:
            return response.read()
        finally:
            response.close()

    def tap(self, response: Response, listener: Listener) -> Response:
        loop = None if self.driver.blocks else running_loop()
        if response.is_stream_consumed:  # as a mock's is
            body = response.content  # first, since a tap that is dropped tells its listener
            self.preloaded = Tap(listener, IDENTITY, loop=loop), body
            return response
        # A second decoder like the response's own, from a twin that has only its headers.
        twin = self._httpx.Response(200, headers=response.headers, stream=response.stream)
        decoder = twin._get_content_decoder()
        length = int(response.headers.get("content-length", -1))
        tap = Tap(listener, Decoder(decoder.decode, decoder.flush), length, loop)
        response.stream = _TappedStream(response.stream, tap)  # type: ignore[assignment]
        return response

    def build(self, reply: HttpReply) -> Response:
        response: Response = self._httpx.Response(
            reply.status,
            stream=self._httpx.ByteStream(reply.body),
            request=self.args[0],
            default_encoding=self.instance._default_encoding,
        )
        names, values = zip(*headers_of(reply), strict=True)
        keys = list(map(str.encode, names))
        response.headers._list = list(zip(keys, keys, map(str.encode, values), strict=True))
        if all(map(str.isascii, values)):
            response.headers.encoding = "ascii"  # which it would otherwise work out, slowly
        response.elapsed = timedelta(seconds=max(reply.seconds, _SHORTEST))
        # The OpenAI and Anthropic SDKs split the events themselves, and faster from one piece.
        if _OF_THOSE_SDKS in self._headers or len(pieces := pieces_of(reply)) < 2:
            response._content = reply.body  # as if it had been read, which spares the decoders
        else:
            response.stream = _Pieces(response.stream, pieces)  # type: ignore[assignment]
        return response

    async def close(self, response: Response) -> None:
        response.close()


class AsyncHttpxAdapter(HttpxAdapter):
    """The same call on an `AsyncClient`."""

    driver = AWAITING

    async def send(self, body: bytes | None = None) -> Response:
        response: Response = await self.wrapped(*self._args_with(body), **self.kwargs)
        return response

    async def read(self, response: Response) -> bytes:
        try:
            return await response.aread()
        finally:
            await response.aclose()

    async def close(self, response: Response) -> None:
        await response.aclose()


class _Pieces(BaseObjectProxy[Any]):
    """A `ByteStream`, sync and async, that gives its body in these pieces."""

    def __init__(self, stream: object, pieces: list[bytes]) -> None:
        super().__init__(stream)
        self._self_pieces = pieces

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._self_pieces)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._self_pieces:
            yield piece


class _TappedStream(BaseObjectProxy[Any]):
    """A response's raw stream. As a proxy, it passes either library's checks of its class."""

    def __init__(self, stream: object, tap: Tap) -> None:
        super().__init__(stream)
        self._self_tap = tap  # wrapt keeps names with this prefix on the proxy
        # Only the reader holds its iterator, since to drop that is one way to hang up.
        self._self_iterators: WeakSet[_TappedIterator] = WeakSet()

    def __iter__(self) -> Iterator[bytes]:
        iterator = _TappedIterator(iter(self.__wrapped__), self._self_tap)
        self._self_iterators.add(iterator)
        return iterator

    def __aiter__(self) -> AsyncIterator[bytes]:
        iterator = _TappedIterator(aiter(self.__wrapped__), self._self_tap)
        self._self_iterators.add(iterator)
        return iterator

    def close(self) -> None:
        try:
            for iterator in self._self_iterators:
                iterator.read_tail()
        finally:
            self.__wrapped__.close()
            self._self_tap.drop()

    async def aclose(self) -> None:
        try:
            for iterator in self._self_iterators:
                await iterator.aread_tail()
        finally:
            await self.__wrapped__.aclose()
            await self._self_tap.close()


class _TappedIterator(BaseObjectProxy[Any]):
    """A stream's iterator, sync or async.

    It is no generator, since an event loop would finalize that in a race with the one inside.
    """

    def __init__(self, iterator: object, tap: Tap) -> None:
        super().__init__(iterator)
        self._self_tap = tap
        self._self_reading_tail = asyncio.Lock()

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        try:
            data: bytes = next(self.__wrapped__)
        except BaseException as stop:
            finish(self._stopped_by(stop))
            raise
        finish(self._self_tap.feed(data))
        return data

    async def __anext__(self) -> bytes:
        try:
            data: bytes = await anext(self.__wrapped__)
        except BaseException as stop:
            await self._stopped_by(stop)
            raise
        await self._self_tap.feed(data)
        return data

    async def _stopped_by(self, stop: BaseException) -> None:
        if isinstance(stop, StopIteration | StopAsyncIteration):
            await self._self_tap.end()
        elif isinstance(stop, Exception):
            await self._self_tap.fail()
        else:  # cancelled or interrupted
            self._self_tap.drop()

    def read_tail(self) -> None:
        """Read what little is left after the model has finished, so that the reply is whole."""
        with suppress(Exception):
            while self._self_tap.wants_rest:
                next(self)

    async def aread_tail(self) -> None:
        """As `read_tail`. The loop may finalize the iterator while its response is closing."""
        with suppress(Exception):
            async with self._self_reading_tail:
                while self._self_tap.wants_rest:
                    await anext(self)

    async def aclose(self) -> None:
        """httpx2 closes the iterator before the stream."""
        try:
            await self.aread_tail()
        finally:
            await self.__wrapped__.aclose()

    def __del__(self) -> None:
        if isinstance(self.__wrapped__, Iterator):
            self.read_tail()
        self._self_tap.drop()


PATCHES = [
    Patch("httpx", "Client._send_single_request", HttpxAdapter.hook),
    Patch("httpx", "AsyncClient._send_single_request", AsyncHttpxAdapter.hook),
    Patch("httpx2", "Client._send_single_request", HttpxAdapter.hook),
    Patch("httpx2", "AsyncClient._send_single_request", AsyncHttpxAdapter.hook),
]
