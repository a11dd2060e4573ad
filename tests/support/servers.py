"""Real Redis and Valkey servers on the loopback interface, each in a directory of its own."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

HOST = "127.0.0.1"
SLOTS = 16384


class RedisServer:
    """A server process that can be stopped, and started again on the same port."""

    def __init__(self, directory, program, password, tls, args):
        self._command = [_find(program), "--bind", HOST, "--save", ""]
        self.directory = Path(directory).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = _free_port()
        self.process = None
        login = f":{quote(password, safe='')}@" if password else ""
        self.url = f"{'rediss' if tls else 'redis'}://{login}{HOST}:{self.port}/0"
        self._command += ["--port", 0 if tls else self.port]
        if password:
            self._command += ["--requirepass", password]
        if tls:
            certificate, key = _self_signed(self.directory)
            self.url += f"?ssl_ca_certs={quote(str(certificate))}"
            self._command += ["--tls-port", self.port, "--tls-auth-clients", "no"]
            self._command += ["--tls-cert-file", certificate, "--tls-key-file", key]
        self._command += args

    def start(self):
        """Start the server and wait until it is ready."""
        log = self.directory / "server.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                list(map(str, self._command)), cwd=self.directory, stdout=output, stderr=output
            )

        def ready():
            return b"Ready to accept connections" in log.read_bytes()

        wait_until(lambda: ready() or self.process.poll() is not None)
        if not ready():
            raise RuntimeError(f"the server did not start:\n{log.read_text()}")

    def stop(self):
        """Stop the server, if it is running."""
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)
            self.process.kill()  # a suspended process does not act on SIGTERM
            self.process.wait()


@contextmanager
def redis_server(directory, program="redis-server", password=None, tls=False, args=()):
    """Run a server. It keeps nothing across a restart unless `args` or a SAVE tell it to."""
    server = RedisServer(directory, program, password, tls, args)
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextmanager
def redis_cluster(directory, program="redis-server"):
    """Run a cluster of three primaries, yielding its `url` and its `nodes`."""
    redis = pytest.importorskip("redis")
    with ExitStack() as stack:
        nodes, clients = [], []
        for i in range(3):
            bus = _free_port()
            args = ["--cluster-enabled", "yes", "--cluster-port", bus]
            args += ["--cluster-announce-ip", HOST]
            node = stack.enter_context(redis_server(Path(directory, str(i)), program, args=args))
            client = stack.enter_context(redis.Redis.from_url(node.url))
            slots = SLOTS * i // 3, SLOTS * (i + 1) // 3 - 1
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
            for other in clients:
                other.execute_command("CLUSTER", "MEET", HOST, node.port, bus)
            nodes.append(node)
            clients.append(client)
        if not wait_until(lambda: all(c.cluster("INFO")["cluster_state"] == "ok" for c in clients)):
            raise RuntimeError("the cluster did not form")
        yield SimpleNamespace(url=nodes[0].url, nodes=nodes)


def _find(program):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH")


def _free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def _self_signed(directory):
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    options = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={HOST}"
    options += f" -addext subjectAltName=IP:{HOST}"
    command = [_find("openssl"), *options.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return met
