"""aiohttp 3.12.1 and later.

Inside a cached call, each request gets one more client middleware. It comes last, beneath
redirects, cookies and the user's own middlewares. aiohttp has no public way to make a response, so
`build` sets private attributes. If those change, it raises and the request is sent.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from wrapt import BaseObjectProxy

from cachedllm._context.state import current_call
from cachedllm._requests.adapters.base import MAX_UPLOAD, Adapter, headers_of, pieces_of, reason_of
from cachedllm._requests.adapters.tap import IDENTITY, Decoder, Tap, zlib_decoder
from cachedllm._requests.transport import Headers, HttpReply, HttpRequest, Listener
from cachedllm._support.drivers import AWAITING
from cachedllm._support.headers import normalized
from cachedllm._support.patches import Patch

if TYPE_CHECKING:
    from aiohttp import ClientRequest, ClientResponse, ClientSession, StreamReader

T = TypeVar("T")


def unfit() -> list[str]:
    """This stack's name, if it is imported and is too old to show a middleware the body."""
    payload = getattr(sys.modules.get("aiohttp"), "Payload", None)
    return [] if payload is None or hasattr(payload, "as_bytes") else ["aiohttp"]


def _add_middleware(
    wrapped: Callable[..., object],
    session: ClientSession,
    args: tuple[object, ...],
    kwargs: dict[str, Any],
) -> object:
    if current_call() is None or not hasattr(session, "_middlewares"):
        return wrapped(*args, **kwargs)
    theirs = _option(kwargs.get("middlewares"), session._middlewares) or ()
    decompresses = _option(kwargs.get("auto_decompress"), session.auto_decompress)
    ours = partial(_middleware, decompresses)
    return wrapped(*args, **kwargs | {"middlewares": (*theirs, ours)})


def _option(of_request: T | None, of_session: T) -> T:
    return of_session if of_request is None else of_request


async def _middleware(
    decompresses: bool,
    request: ClientRequest,
    handler: Callable[[ClientRequest], Awaitable[ClientResponse]],
) -> ClientResponse:
    call = current_call()
    if call is None:  # the session was patched twice, and the other middleware has the request
        return await handler(request)
    return await AiohttpAdapter(handler, request, decompresses).exchange(call)


class AiohttpAdapter(Adapter["ClientResponse"]):
    """A call of `handler(request)`, which ends a chain of middlewares."""

    driver = AWAITING

    def __init__(
        self, handler: Callable[..., object], request: ClientRequest, decompresses: bool
    ) -> None:
        super().__init__(handler, None, (request,), {})
        self._decompresses = decompresses

    @property
    def _request(self) -> ClientRequest:
        request: ClientRequest = self.args[0]
        return request

    async def request(self) -> HttpRequest:
        request = self._request
        body = None if request.body else b""
        size = getattr(request.body, "size", None)  # an iterator or a pipe has none
        if request.method == "POST" and size is not None and size <= MAX_UPLOAD:
            body = bytes(await request.body.as_bytes())  # type: ignore[union-attr]
        self._body, headers = body, normalized(request.headers.items())
        return HttpRequest(request.method, str(request.url), headers, body)

    async def send(self, body: bytes | None = None) -> ClientResponse:
        request = self._request
        try:
            if body is not None:
                await request.update_body(body)
            response: ClientResponse = await self.wrapped(request)
        finally:
            if body is not None:  # a redirect or a middleware may send the same request again
                await request.update_body(self._body)
        return response

    def head(self, response: ClientResponse) -> tuple[int, Headers]:
        return response.status, normalized(response.headers.items())

    async def read(self, response: ClientResponse) -> bytes:
        async with response:
            return self._decoder(response).whole(await response.read())

    def tap(self, response: ClientResponse, listener: Listener) -> ClientResponse:
        tap = Tap(listener, self._decoder(response), loop=asyncio.get_running_loop())
        response.content = _TappedReader(response.content, tap)  # type: ignore[assignment]
        return response

    def _decoder(self, response: ClientResponse) -> Decoder:
        encoding = response.headers.get("content-encoding", "")
        return IDENTITY if self._decompresses else zlib_decoder(encoding)

    def build(self, reply: HttpReply) -> ClientResponse:
        aiohttp, multidict = sys.modules["aiohttp"], sys.modules["multidict"]
        response, headers = _blank_response(self._request), headers_of(reply)
        response.version, response.status = aiohttp.HttpVersion11, reply.status
        response.reason = reason_of(reply)
        response._headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(headers))
        response._raw_headers = tuple(
            (name.encode(), value.encode(errors="surrogateescape")) for name, value in headers
        )
        limit = max(len(reply.body), 2**16)
        response.content = aiohttp.StreamReader(_NoConnection(), limit, loop=self._request.loop)
        for piece in pieces_of(reply):
            response.content.begin_http_chunk_receiving()
            response.content.feed_data(piece)
            response.content.end_http_chunk_receiving()
        response.content.feed_eof()
        if response.headers.get("content-length") is None:
            raise TypeError("aiohttp keeps a response's headers elsewhere")
        return response

    async def close(self, response: ClientResponse) -> None:
        response.close()


def _blank_response(request: ClientRequest) -> ClientResponse:
    response_class: Callable[..., ClientResponse] = request.response_class
    make = partial(
        response_class,
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=None,
        request_info=request.request_info,
        traces=[],
        loop=request.loop,
        session=request.session,
    )
    if hasattr(response_class, "output_size"):  # since 3.14
        return make(stream_writer=SimpleNamespace(output_size=0))
    return make()


class _NoConnection:
    """Takes a reader's flow control, when its whole body is in memory."""

    _reading_paused = False  # which is read before 3.14

    def pause_reading(self) -> None:
        """There is nothing to pause."""

    def resume_reading(self, resume_parser: bool = True) -> None:
        """There is nothing to resume."""


class _TappedReader(BaseObjectProxy["StreamReader"]):
    """A response's `content`, through which the response's own methods read too."""

    def __init__(self, reader: StreamReader, tap: Tap) -> None:
        super().__init__(reader)
        self._self_tap = tap  # wrapt keeps names with this prefix on the proxy

    async def read(self, n: int = -1) -> bytes:
        return await self._heard(self.__wrapped__.read(n))

    async def readany(self) -> bytes:
        return await self._heard(self.__wrapped__.readany())

    async def readexactly(self, n: int) -> bytes:
        return await self._heard(self.__wrapped__.readexactly(n))

    async def readline(self, **options: Any) -> bytes:
        return await self._heard(self.__wrapped__.readline(**options))

    async def readuntil(self, *args: Any, **options: Any) -> bytes:
        return await self._heard(self.__wrapped__.readuntil(*args, **options))

    async def readchunk(self) -> tuple[bytes, bool]:
        data, ends_chunk = await self._attempt(self.__wrapped__.readchunk())
        return await self._pass_on(data), ends_chunk

    # The reader's own iterators are made over the proxy, so that they call the methods above.

    def __aiter__(self) -> object:
        return type(self.__wrapped__).__aiter__(self)  # type: ignore[arg-type]

    def iter_any(self) -> object:
        return type(self.__wrapped__).iter_any(self)  # type: ignore[arg-type]

    def iter_chunked(self, n: int) -> object:
        return type(self.__wrapped__).iter_chunked(self, n)  # type: ignore[arg-type]

    def iter_chunks(self) -> object:
        return type(self.__wrapped__).iter_chunks(self)  # type: ignore[arg-type]

    def set_exception(self, *args: Any) -> None:
        """A response calls this when it is closed or released."""
        self.__wrapped__.set_exception(*args)
        self._self_tap.drop()

    # These two cannot await the listener, which would then have a wrong body. So it hears no more.

    def read_nowait(self, n: int = -1) -> bytes:
        self._self_tap.drop()
        return self.__wrapped__.read_nowait(n)

    def unread_data(self, data: bytes) -> None:
        self._self_tap.drop()
        self.__wrapped__.unread_data(data)

    async def _heard(self, reading: Awaitable[bytes]) -> bytes:
        return await self._pass_on(await self._attempt(reading))

    async def _attempt(self, reading: Awaitable[T]) -> T:
        try:
            return await reading
        except Exception:
            await self._self_tap.fail()
            raise
        except asyncio.CancelledError:  # a part of a line may be lost with it
            self._self_tap.drop()
            raise

    async def _pass_on(self, data: bytes) -> bytes:
        await self._self_tap.feed(data)
        if self.__wrapped__.at_eof():
            await self._self_tap.end()
        return data


PATCHES = [Patch("aiohttp.client", "ClientSession._request", _add_middleware)]
