"""Tells a listener of a response's body, as the response's own reader takes it.

The reader gets the stack's bytes, untouched and at once. A tap never reads ahead and keeps nothing,
so a stream stays live and takes constant memory. The price is that a compressed body is
decompressed twice, once for the reader and once here.
"""

import asyncio
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from cachedllm._requests.transport import Listener
from cachedllm._support.drivers import finish

_PIECE = 2**20


class Decoder(NamedTuple):
    """Decompresses one body. Each function gives bytes, or several pieces, or raises."""

    decode: Callable[[bytes], bytes | Iterable[bytes]]
    flush: Callable[[], bytes | Iterable[bytes]]

    def whole(self, data: bytes) -> bytes:
        """Decompress a complete body."""
        return b"".join(_pieces(self.decode(data))) + b"".join(_pieces(self.flush()))


IDENTITY = Decoder(bytes, bytes)


def zlib_decoder(content_encoding: str) -> Decoder:
    """For a stack that leaves decompression to its reader. Only gzip and deflate are known."""
    if content_encoding.lower() in ("", "identity"):
        return IDENTITY
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32 accepts the header of either

    def decode(data: bytes) -> Iterator[bytes]:
        while piece := inflater.decompress(data, _PIECE):
            yield piece
            data = inflater.unconsumed_tail

    def flush() -> bytes:
        if inflater.unused_data or not inflater.eof:
            raise zlib.error("the body is not one whole compressed stream")
        return b""

    return Decoder(decode, flush)


def _pieces(decoded: bytes | Iterable[bytes]) -> Iterable[bytes]:
    return filter(None, [decoded] if isinstance(decoded, bytes) else decoded)


class Tap:
    """Passes on one body. Only the response may refer to it, so that both are dropped together.

    `length` is the Content-Length, if it is known. `loop` is the event loop of an async stack.
    """

    def __init__(
        self,
        listener: Listener,
        decoder: Decoder,
        length: int | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._listener, self._decoder, self._length, self._loop = listener, decoder, length, loop
        self._fed = 0
        self._listening = True

    @property
    def wants_rest(self) -> bool:
        """Whether a short tail is worth reading, although the reader has let go."""
        return self._listening and self._listener.wants_rest

    async def feed(self, data: bytes) -> None:
        """Pass on more of the body, as it came over the wire."""
        await self._pass_on(lambda: self._decoder.decode(data) if data else b"")
        self._fed += len(data)
        if self._fed == self._length:
            await self.end()

    async def end(self) -> None:
        """The body is over."""
        if self._fed:  # an empty body may still name an encoding
            await self._pass_on(self._decoder.flush)
        if self._listening:
            self._listening = False
            await self._listener.ended()

    async def fail(self) -> None:
        """The rest of the body is lost."""
        if self._listening:
            self._listening = False
            await self._listener.failed()

    async def close(self) -> None:
        """The reader has let go."""
        self._listening = False
        await self._listener.closed()

    def drop(self) -> None:
        """`close`, for a caller that cannot await. It may be a finalizer, in any thread."""
        if not self._listening:  # the listener has heard the end, and needs no task for this
            return
        self._listening = False
        listener, loop = self._listener, self._loop
        if loop is None:
            finish(listener.closed())
            return
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: loop.create_task(listener.closed()))

    __del__ = drop

    async def _pass_on(self, decode: Callable[[], bytes | Iterable[bytes]]) -> None:
        if not self._listening:
            return
        try:
            for piece in _pieces(decode()):
                await self._listener.received(piece)
        except Exception:  # each compression library has errors of its own
            await self.fail()
