"""What the adapters share: the steps of a hook, and the reading of a request's body.

The invariant is that a request goes out as it would have, and once. So a hook only looks until it
hands the request to the call, and the arguments that it was given are sent on untouched. A request
that it cannot make sense of is still handed over, as other traffic, so that the call knows of it.
"""

from __future__ import annotations

import io
from abc import abstractmethod
from collections.abc import Callable, Sequence
from http.client import responses
from typing import TYPE_CHECKING, Any

from cachedllm._context.state import current_call
from cachedllm._providers import split_events
from cachedllm._requests.adapters.tap import Tap
from cachedllm._requests.keys import content_type
from cachedllm._requests.transport import HttpReply, HttpRequest, Response, Transport
from cachedllm._support.drivers import BLOCKING, Blocking, finish

if TYPE_CHECKING:
    from cachedllm._context.active_call import ActiveCall

MAX_UPLOAD = 32 * 2**20  # a larger file is not read into memory, and so is other traffic
_UNREADABLE = HttpRequest("POST", "", (), None)


class Adapter(Transport[Response]):
    """One intercepted call of a stack's method, which is `wrapped(*args, **kwargs)`."""

    driver: Blocking = BLOCKING

    def __init__(
        self,
        wrapped: Callable[..., Any],
        instance: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.wrapped, self.instance, self.args, self.kwargs = wrapped, instance, args, kwargs
        # `tap` cannot await, so a body that the stack has already read is left here.
        self.preloaded: tuple[Tap, bytes] | None = None

    @classmethod
    def hook(
        cls,
        wrapped: Callable[..., object],
        instance: object,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        """The wrapper for wrapt. For an async stack, it returns a coroutine."""
        call = current_call()
        if call is None:
            return wrapped(*args, **kwargs)
        exchange = cls(wrapped, instance, args, kwargs).exchange(call)
        return finish(exchange) if cls.driver.blocks else exchange

    async def exchange(self, call: ActiveCall) -> Response:
        """Let the call answer the request, from its store or by sending it."""
        try:
            request = await self.request()
        except Exception:
            request = _UNREADABLE
        response: Response = await call.requests.handle(request, self, self.driver)
        self.args = ()  # the call keeps this adapter, which must not keep the response alive
        if self.preloaded is not None:
            tap, body = self.preloaded
            await tap.feed(body)
            await tap.end()
            await tap.close()
        return response

    @abstractmethod
    async def request(self) -> HttpRequest:
        """The request as it would go out. It must still be possible to send it afterwards."""


def headers_of(reply: HttpReply, is_chunked: bool = False) -> list[Sequence[str]]:
    """The headers for a replayed response."""
    if is_chunked:
        return [*reply.headers, ("transfer-encoding", "chunked")]
    return [*reply.headers, ("content-length", str(len(reply.body)))]


def pieces_of(reply: HttpReply) -> list[bytes]:
    """A stream is replayed an event at a time, since some programs parse each piece on its own."""
    return split_events(content_type(reply.headers), reply.body)


def reason_of(reply: HttpReply) -> str:
    """The words after the status, such as "OK"."""
    return responses.get(reply.status, "")


def peek_body(method: str, body: object) -> bytes | None:
    """A request's body, if it can be read without using it up. Only a POST's file is read."""
    if isinstance(body, bytes | bytearray | memoryview | None):
        return bytes(body or b"")
    if method != "POST" or not isinstance(body, io.BufferedIOBase) or not body.seekable():
        return None
    start = body.tell()
    try:
        size = body.seek(0, io.SEEK_END) - start
        body.seek(start)
        return body.read() if size <= MAX_UPLOAD else None
    finally:
        body.seek(start)
