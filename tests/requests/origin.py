"""A chat endpoint whose HTTP is under the test's control, and a proxy to put before it."""

import contextlib
import json
import select
import socket
import socketserver
import sys
import threading
import zlib
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PATH = "/v1/chat/completions"
PATIENCE = 20  # seconds


@dataclass
class Serve:
    """How to send one reply. Its text says which request it answers."""

    status: int = 200
    headers: dict = field(default_factory=dict)
    framing: str = "length"  # or "chunked", or "close" for a body that ends with the connection
    encoding: str | None = None
    cut: bool = False  # hang up half way
    gate: threading.Event | None = None  # a stream waits for it after its first event
    padding: int = 0  # megabytes of further text in a stream


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes
    port: int  # the client's, which tells its connections apart


class _Running:
    """Serves on the loopback interface in a `with` block."""

    def __enter__(self):
        self.server.owner, self.server.daemon_threads = self, True
        threading.Thread(target=self.server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.server.shutdown()
        self.server.server_close()


class Origin(_Running):
    """Answers in OpenAI's format, as the next `Serve` in `queue` says, or else as `serve` does."""

    def __init__(self, tls=None):
        self.serve, self.queue, self.received = Serve(), deque(), []
        self.hung_up = threading.Event()  # a client left while its stream was at the gate
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Answerer)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}"
        self.url = self.root + PATH

    @property
    def count(self):
        return len(self.received)


def plain(number):
    message = {"role": "assistant", "content": f"Answer {number}."}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": f"c{number}", "object": "chat.completion", "model": "m", "choices": [choice]}


def _event(text, finish=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def _events(number, padding):
    yield _event("Answer ")
    yield _event(str(number))
    filler = _event("x" * 5_000)
    for _ in range(padding * 200):
        yield filler
    yield _event(".", "stop")
    yield b"data: [DONE]\n\n"


def _compressed(pieces, encoding):
    """Each piece can be decompressed as soon as it arrives."""
    if encoding == "br":
        packer = brotli.Compressor()
        yield from (packer.process(piece) + packer.flush() for piece in pieces)
        yield packer.finish()
    elif encoding == "zstd":
        packer = zstd.ZstdCompressor()
        yield from (packer.compress(piece, packer.FLUSH_BLOCK) for piece in pieces)
        yield packer.flush()
    else:
        packer = zlib.compressobj(wbits=31 if encoding == "gzip" else 15)
        yield from (packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces)
        yield packer.flush()


class _Answerer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_POST(self):
        origin, body = self.server.owner, self._read_body()
        headers = {name.lower(): value for name, value in self.headers.items()}
        origin.received.append(Received(self.path, headers, body, self.client_address[1]))
        serve = origin.queue.popleft() if origin.queue else origin.serve
        if b'"stream"' in body:
            kind, pieces = "text/event-stream", _events(origin.count, serve.padding)
        elif self.path.endswith("/transcriptions"):
            kind, pieces = "application/json", [b'{"text": ', b'"Answer %d."}' % origin.count]
        else:
            whole = json.dumps(plain(origin.count)).encode()
            kind, pieces = "application/json", [whole[:30], whole[30:]]
        self.send_response(serve.status)
        self.send_header("Content-Type", kind)
        if serve.encoding:
            self.send_header("Content-Encoding", serve.encoding)
            pieces = _compressed(pieces, serve.encoding)
        self._send_body(pieces, serve)

    do_GET = do_POST

    def _read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _send_body(self, pieces, serve):
        headers, chunked = dict(serve.headers), serve.framing == "chunked"
        if serve.framing == "length":
            pieces = list(pieces)
            headers["Content-Length"] = str(sum(map(len, pieces)))
        else:
            headers |= {"Transfer-Encoding": "chunked"} if chunked else {"Connection": "close"}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        for index, piece in enumerate(filter(None, pieces)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
            if index == 0 and (serve.cut or (serve.gate and not self._wait(serve.gate))):
                self.close_connection = True
                return
        if chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _wait(self, gate):
        for _ in range(PATIENCE * 200):
            if gate.wait(0.005):
                return True
            # A client sends nothing during a reply, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                self.server.owner.hung_up.set()
                break
        return False


class Proxy(_Running):
    """Forwards or tunnels every connection to one origin, and counts them."""

    def __init__(self, origin):
        self.target, self.connections = origin.server.server_address, 0
        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Forwarder)
        self.url = f"http://127.0.0.1:{self.server.server_address[1]}"


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client = self.server.owner, self.request
        proxy.connections += 1
        with contextlib.suppress(OSError), socket.create_connection(proxy.target) as upstream:
            first = client.recv(65536)
            if first.startswith(b"CONNECT"):
                while not first.endswith(b"\r\n\r\n"):
                    first += client.recv(65536)
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(first)
            other = {client: upstream, upstream: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
