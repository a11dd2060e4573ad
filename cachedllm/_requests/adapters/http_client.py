"""Taps and replays responses of `http.client`, on which urllib and urllib3 are built.

Those responses have a dozen ways to be read, and urllib3 parses chunks by itself. All of them read
the socket through the file `response.fp`, so that file is wrapped and the response is left as it
is. The price is that the tap must take the chunked framing off for itself.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from http.client import HTTPResponse
from types import SimpleNamespace
from typing import TypeVar

from wrapt import BaseObjectProxy

from cachedllm._requests.adapters.base import headers_of, reason_of
from cachedllm._requests.adapters.tap import Decoder, Tap
from cachedllm._requests.transport import HttpReply, Listener
from cachedllm._support.drivers import finish

T = TypeVar("T")


def tap_socket(response: HTTPResponse, listener: Listener, decoder: Decoder) -> None:
    """Tell the listener of all that is read from this unread response."""
    if response.chunked:
        framing: type[_UntilClosed] = _Chunked
    else:
        framing = _UntilClosed if response.length is None else _Counted
    tap = Tap(listener, decoder, response.length)
    response.fp = _TappedFile(response.fp, framing(tap))  # type: ignore[assignment]


def replayed(reply: HttpReply, pieces: list[bytes]) -> HTTPResponse:
    """A response that reads the reply, in these pieces, as it would from a socket."""
    is_chunked, body = len(pieces) > 1, reply.body
    if is_chunked:
        body = b"".join([b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b"")])
    status = f"HTTP/1.1 {reply.status} {reason_of(reply)}"
    head = "\r\n".join([status, *map(": ".join, headers_of(reply, is_chunked)), "", ""])
    wire = io.BytesIO(head.encode("latin-1", "replace") + body)
    socket = SimpleNamespace(makefile=lambda _mode: io.BufferedReader(wire))
    response = HTTPResponse(socket, method="POST")  # type: ignore[arg-type]
    response.begin()
    return response


class _UntilClosed:
    """A body that ends when the server hangs up."""

    def __init__(self, tap: Tap) -> None:
        self.tap = tap

    async def feed(self, data: bytes) -> None:
        await self.tap.feed(data)

    async def hung_up(self) -> None:
        await self.tap.end()


class _Counted(_UntilClosed):
    """A body with a Content-Length, which the tap counts. To hang up before its end cuts it."""

    async def hung_up(self) -> None:
        await self.tap.fail()


class _Chunked(_Counted):
    """A body in chunks. Each has a line with its size in hex, and the last has a size of 0."""

    _left = 0  # of the present chunk
    _line = b""

    async def feed(self, data: bytes) -> None:
        stream = io.BytesIO(data)
        while stream.tell() < len(data):
            if self._left:
                piece = stream.read(self._left)
                self._left -= len(piece)
                await self.tap.feed(piece)
            else:
                await self._read_size(stream.readline())

    async def _read_size(self, part: bytes) -> None:
        self._line += part
        if not part.endswith(b"\n") or self._line.isspace():  # a line end follows each chunk
            return
        line, self._line = self._line, b""
        try:
            self._left = int(line.partition(b";")[0], 16)
        except ValueError:
            await self.tap.fail()
        if self._left == 0:
            await self.tap.end()


class _TappedFile(BaseObjectProxy["io.BufferedReader"]):
    """A socket's buffered file. It gives less than was asked for only when the server hangs up."""

    def __init__(self, file: io.BufferedReader, framing: _UntilClosed) -> None:
        super().__init__(file)
        self._self_framing = framing  # wrapt keeps names with this prefix on the proxy

    def read(self, size: int | None = -1) -> bytes:
        data = self._attempt(lambda: self.__wrapped__.read(size))
        return self._heard(data, hung_up=len(data) != size)

    def read1(self, size: int = -1) -> bytes:
        data = self._attempt(lambda: self.__wrapped__.read1(size))
        return self._heard(data, hung_up=not data and size != 0)

    def readline(self, size: int | None = -1) -> bytes:
        data = self._attempt(lambda: self.__wrapped__.readline(size))
        return self._heard(data, hung_up=len(data) != size and not data.endswith(b"\n"))

    def readinto(self, buffer: bytearray | memoryview) -> int:
        count = self._attempt(lambda: self.__wrapped__.readinto(buffer))
        view = memoryview(buffer).cast("B")
        self._heard(bytes(view[:count]), hung_up=count < len(view))
        return count

    def peek(self, size: int = 0) -> bytes:
        return self._attempt(lambda: self.__wrapped__.peek(size))

    def close(self) -> None:
        self.__wrapped__.close()
        self._self_framing.tap.drop()

    def _attempt(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except Exception:
            finish(self._self_framing.tap.fail())
            raise

    def _heard(self, data: bytes, *, hung_up: bool) -> bytes:
        finish(self._self_framing.feed(data))
        if hung_up:
            finish(self._self_framing.hung_up())
        return data
