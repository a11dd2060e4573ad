"""urllib3, and so requests and botocore.

The hook is a pool's `urlopen`, the last point before a connection is taken or a proxy is called.
requests and `PoolManager` follow redirects above it, so each hop is seen. A pool's own retries
happen beneath it, and are seen as one request with its last reply.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from cachedllm._requests.adapters.base import Adapter, headers_of, peek_body, pieces_of, reason_of
from cachedllm._requests.adapters.http_client import replayed, tap_socket
from cachedllm._requests.adapters.tap import IDENTITY, Decoder, Tap
from cachedllm._requests.transport import Headers, HttpReply, HttpRequest, Listener
from cachedllm._support.headers import normalized
from cachedllm._support.patches import Patch

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool, HTTPResponse

# Those of urlopen, in order. OpenTelemetry passes them all by position.
_PARAMETERS = (
    *("method", "url", "body", "headers", "retries", "redirect", "assert_same_host", "timeout"),
    *("pool_timeout", "release_conn", "chunked", "body_pos", "preload_content", "decode_content"),
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Urllib3Adapter(Adapter["HTTPResponse"]):
    """A call of `pool.urlopen(method, url, body, headers, ...)`."""

    async def request(self) -> HttpRequest:
        given = self._given = dict(zip(_PARAMETERS, self.args, strict=False), **self.kwargs)
        method, body, headers = given["method"].upper(), given.get("body"), given.get("headers")
        self._headers: Mapping[str, str] = self.instance.headers if headers is None else headers
        return HttpRequest(
            method,
            _absolute(given["url"], self.instance),
            normalized(self._headers.items()),
            body.encode() if isinstance(body, str) else peek_body(method, body),
        )

    async def send(self, body: bytes | None = None) -> HTTPResponse:
        args, kwargs = self.args, self.kwargs
        if body is not None:
            headers = sys.modules["urllib3._collections"].HTTPHeaderDict(self._headers)
            headers.discard("content-length")
            args, kwargs = (), self._given | {"body": body, "headers": headers, "body_pos": None}
        response: HTTPResponse = self.wrapped(*args, **kwargs)
        return response

    def head(self, response: HTTPResponse) -> tuple[int, Headers]:
        return response.status, normalized(response.headers.items())

    async def read(self, response: HTTPResponse) -> bytes:
        try:
            return _decoder_of_data(response).whole(response.data)
        finally:
            response.release_conn()

    def tap(self, response: HTTPResponse, listener: Listener) -> HTTPResponse:
        original = response._original_response
        if original is None:
            raise TypeError("a mock's body cannot be seen without using it up")
        if original.fp is None:  # preloaded, or vcrpy's stand-in
            self.preloaded = Tap(listener, _decoder_of_data(response)), response.data
        else:
            tap_socket(original, listener, _decoder(response))
        return response

    def build(self, reply: HttpReply) -> HTTPResponse:
        pieces = pieces_of(reply)
        chunked = replayed(reply, pieces) if len(pieces) > 1 else None
        response: HTTPResponse = sys.modules["urllib3"].HTTPResponse(
            chunked or io.BytesIO(reply.body),
            headers_of(reply, is_chunked=bool(chunked)),
            reply.status,
            original_response=chunked,
            version=11,
            reason=reason_of(reply),
            preload_content=self._given.get("preload_content", True),
            decode_content=self._given.get("decode_content", True),
            request_url=self._given.get("request_url", self._given["url"]),
        )
        return response

    async def close(self, response: HTTPResponse) -> None:
        response.close()
        response.release_conn()


def _absolute(url: str, pool: HTTPConnectionPool) -> str:
    if not url.startswith("/"):  # as it is sent to a proxy
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    origin = f"{pool.scheme}://{host}:{pool.port}".removesuffix(":None")
    return origin.removesuffix(_DEFAULT_PORTS[pool.scheme]) + url


def _decoder(response: HTTPResponse) -> Decoder:
    """A second decoder like the response's own, from a twin that has only its headers."""
    twin = sys.modules["urllib3"].HTTPResponse(headers=response.headers, preload_content=False)
    twin._init_decoder()
    return Decoder(
        lambda data: twin._decode(data, True, False), lambda: twin._decode(b"", True, True)
    )


def _decoder_of_data(response: HTTPResponse) -> Decoder:
    """What is still to be done to `response.data`."""
    return IDENTITY if getattr(response, "decode_content", False) else _decoder(response)


PATCHES = [Patch("urllib3.connectionpool", "HTTPConnectionPool.urlopen", Urllib3Adapter.hook)]
