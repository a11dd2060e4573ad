"""A model provider on the loopback interface, for the real SDKs to call. Standard library only."""

import contextlib
import json
import re
import selectors
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from . import wire
from .wire import Reply

__all__ = ["Provider", "Reply"]

GATE_TIMEOUT = 10.0


@dataclass(frozen=True)
class Exchange:
    """A request as it arrived, and the reply that was meant for it."""

    path: str
    body: bytes
    reply_type: str
    pieces: list[bytes]  # a stream's events, or else the whole body


class Provider:
    """Serves every API in `wire.ROUTES` in a `with` block. OpenAI's is at `url + "/v1"`.

    A request gets the next queued reply, or else the standing `reply`. Either may be a function
    that takes the request's parsed body and gives a `Reply`.
    """

    def __init__(self):
        self.reply = Reply()
        self.requests = []
        self.last = None  # the latest Exchange
        self._queued = deque()
        self._streams = set()
        self._connections = set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def count(self):
        """How many requests have arrived."""
        return len(self.requests)

    @property
    def open_streams(self):
        """How many streams are neither fully sent nor abandoned. Poll it: it lags a hang-up."""
        return len(self._streams)

    def queue(self, *replies):
        """Use these replies for the next requests, in order."""
        self._queued.extend(replies)

    def _record(self, body):
        with self._lock:
            self.requests.append(body)
            number, reply = self.count, self._queued.popleft() if self._queued else self.reply
        return number, reply(body) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 4096


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        self.provider = self.server.provider
        self.provider._connections.add(self.connection)
        try:
            with contextlib.suppress(ConnectionError):
                super().handle()
        finally:
            self.provider._connections.discard(self.connection)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        body = json.loads(self.body)
        path = unquote(self.path.partition("?")[0])
        for pattern, api in wire.ROUTES.items():
            if match := re.fullmatch(pattern, path):
                number, reply = self.provider._record(body)
                speaker = wire.dialect(api, self.headers.get("User-Agent", ""))
                return self._answer(speaker({**body, **match.groupdict()}, number, reply))
        self.send_error(404)

    def _answer(self, answer):
        reply = answer.reply
        time.sleep(reply.delay)
        self.send_response(reply.status)
        for name in ("x-request-id", "request-id", "x-amzn-requestid"):
            self.send_header(name, f"req_{answer.number}")
        self.send_header("Set-Cookie", f"visitor=cookie-{answer.number}; Path=/")
        if reply.status != 200:
            self._send_json(answer.error(reply.status))
        elif answer.streams:
            self._send_stream(answer)
        else:
            self._send_json(answer.plain(), drop=reply.cut == "drop")

    def _send_json(self, value, drop=False):
        data = json.dumps(value).encode()
        self.provider.last = Exchange(self.path, self.body, "application/json", [data])
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if drop else data)
        self.close_connection |= drop

    def _send_stream(self, answer):
        cut, gate = answer.reply.cut, answer.reply.gate
        events = list(answer.events())
        deltas = [i for i, event in enumerate(events) if isinstance(event, wire.Delta)] or [0]
        if cut:
            del events[deltas[(len(deltas) - 1) // 2] + 1 :]
        if cut == "error":
            events.append(answer.error_event())
        pieces = [answer.encode(event, i) for i, event in enumerate(events)]
        self.provider.last = Exchange(self.path, self.body, answer.stream_type, pieces)
        self.provider._streams.add(self)
        try:
            self.send_header("Content-Type", answer.stream_type)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for i, piece in enumerate(pieces):
                self._send_chunk(piece)
                if gate and i == deltas[0]:
                    self._wait(gate)
        finally:
            self.provider._streams.discard(self)
        if cut == "drop":
            self.close_connection = True
        else:
            self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _wait(self, gate):
        deadline = time.monotonic() + GATE_TIMEOUT
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            while not gate.wait(0.005) and time.monotonic() < deadline:
                # A client sends nothing during a response, so a readable socket is a closed one.
                if selector.select(0):
                    raise ConnectionResetError
