"""The standard library's `urllib.request`.

`do_open` sends one request, beneath the handlers for redirects, cookies, proxies and errors.
"""

from __future__ import annotations

import copy
from http.client import HTTPResponse
from typing import TYPE_CHECKING

from cachedllm._requests.adapters.base import Adapter, peek_body, pieces_of
from cachedllm._requests.adapters.http_client import replayed, tap_socket
from cachedllm._requests.adapters.tap import Decoder, Tap, zlib_decoder
from cachedllm._requests.transport import Headers, HttpReply, HttpRequest, Listener
from cachedllm._support.headers import normalized
from cachedllm._support.patches import Patch

if TYPE_CHECKING:
    from urllib.request import Request


class UrllibAdapter(Adapter[HTTPResponse]):
    """A call of `do_open(connection_class, request, **options)`."""

    async def request(self) -> HttpRequest:
        request: Request = self.args[1]
        method, headers = request.get_method(), normalized(request.header_items())
        return HttpRequest(method, request.full_url, headers, peek_body(method, request.data))

    async def send(self, body: bytes | None = None) -> HTTPResponse:
        args = self.args
        if body is not None:
            args = args[0], _with_body(args[1], body)
        response: HTTPResponse = self.wrapped(*args, **self.kwargs)
        return response

    def head(self, response: HTTPResponse) -> tuple[int, Headers]:
        return response.status, normalized(response.headers.items())

    async def read(self, response: HTTPResponse) -> bytes:
        with response:
            return _decoder(response).whole(response.read())

    def tap(self, response: HTTPResponse, listener: Listener) -> HTTPResponse:
        if hasattr(response, "data"):  # vcrpy's stand-in, which has no socket
            self.preloaded = Tap(listener, _decoder(response)), response.data
        else:
            tap_socket(response, listener, _decoder(response))
        return response

    def build(self, reply: HttpReply) -> HTTPResponse:
        response = replayed(reply, pieces_of(reply))
        response.url, response.msg = self.args[1].full_url, response.reason  # type: ignore[assignment]
        return response

    async def close(self, response: HTTPResponse) -> None:
        response.close()


def _decoder(response: HTTPResponse) -> Decoder:
    return zlib_decoder(response.headers.get("content-encoding", ""))


def _with_body(request: Request, body: bytes) -> Request:
    changed = copy.copy(request)
    changed.headers = dict(request.headers)
    changed.unredirected_hdrs = dict(request.unredirected_hdrs)
    changed.data = body  # which removes the Content-Length, for http.client to work out
    changed.remove_header("Transfer-encoding")
    return changed


PATCHES = [Patch("urllib.request", "AbstractHTTPHandler.do_open", UrllibAdapter.hook)]
