"""The hooks beside other libraries that patch threads and pools, and under a real gunicorn."""

import inspect
import socket
import subprocess
import sys
import threading
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import gevent
import pytest
from opentelemetry.instrumentation.threading import ThreadingInstrumentor

from cachedllm import cache_context, cached_llm_call
from tests.context.parts import PATIENCE, Background, seen
from tests.support.provider import Reply
from tests.support.warned import any_warnings

NEIGHBOURS = {
    "sentry": """
        import sentry_sdk

        class Discard(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                pass

        def patch():
            dsn = "http://key@127.0.0.1/1"
            sentry_sdk.init(dsn=dsn, transport=Discard, auto_enabling_integrations=False)

        def put(value):
            sentry_sdk.get_isolation_scope().set_level(value)

        def get():
            return sentry_sdk.get_isolation_scope()._level
    """,
    "opentelemetry": """
        from opentelemetry import baggage, context
        from opentelemetry.instrumentation.threading import ThreadingInstrumentor

        patch = ThreadingInstrumentor().instrument

        def put(value):
            context.attach(baggage.set_baggage("level", value))

        def get():
            return baggage.get_baggage("level")
    """,
    "gevent": """
        from gevent.monkey import patch_all as patch

        def put(value):
            pass

        def get():
            return "info"
    """,
}

# Both our state and the neighbour's own value have to arrive as they should.
BESIDE = """
        import sys

        if sys.argv[1] == "before":
            patch()
        from cachedllm import cache_context
        from tests.context.parts import seen

        seen("the hooks and the lease thread are in place")
        if sys.argv[1] == "after":
            patch()

        import threading
        from concurrent.futures import ThreadPoolExecutor

        def work():
            closed.wait()
            return print(*seen(), get(), flush=True)

        put("info")
        for start in (lambda: threading.Thread(target=work), lambda: threading.Timer(0, work)):
            closed = threading.Event()
            with cache_context(scope="acme"):
                (thread := start()).start()
            closed.set()
            thread.join()
        with ThreadPoolExecutor(2) as pool:
            with cache_context(scope="acme"):
                pool.submit(work).result()
            print(*{status for status, _ in pool.map(seen, "abcd")})
"""


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_a_neighbour_may_patch_before_or_after_us(python, neighbour, when):
    lines = python(NEIGHBOURS[neighbour] + BESIDE, when, warns=True).splitlines()
    assert lines == ["bypass None info", "bypass None info", "miss acme info", "miss"]


def test_a_greenlet_spawned_in_a_scope_is_lost_until_it_names_one():
    with cache_context(scope="acme"):
        greenlet = gevent.spawn(lambda: [seen(), cache_context(scope="globex")(seen)()])
    with any_warnings():
        assert greenlet.get() == [("bypass", None), ("miss", "globex")]


def test_tasks_go_on_missing_after_gevent_patches(python):
    source = """
        import asyncio
        from cachedllm import cached_llm_call

        @cached_llm_call
        async def ask(prompt):
            return prompt

        async def main():
            return await asyncio.gather(*map(ask, "abcdefgh"))

        asyncio.run(ask("first"))
        import gevent.monkey
        gevent.monkey.patch_all()
        print(*asyncio.run(main()), sep="")
    """
    assert python(source) == "abcdefgh"


def test_opentelemetry_removes_its_own_wrapper_and_not_ours(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", inspect.unwrap(vars(threading.Thread)["start"]))
    instrumentor, ask = ThreadingInstrumentor(), cached_llm_call(lambda: "answer", scope="globex")
    instrumentor.instrument()
    with cache_context(scope="acme"), any_warnings():
        instrumentor.uninstrument()
        thread = threading.Thread(target=ask)
        thread.start()
        thread.join()
    assert ask.cache_info().bypassed == 1
    assert not hasattr(thread, "_otel_context")


@pytest.mark.parametrize(
    "target", ["concurrent.futures.ThreadPoolExecutor.submit", "threading.Thread.start"]
)
def test_a_mock_sees_its_own_arguments_and_is_undone_cleanly(target):
    with ThreadPoolExecutor(1) as pool:
        with mock.patch(target) as fake, cache_context(scope="acme"):
            pool.submit(print, 1) if "submit" in target else threading.Thread().start()
        fake.assert_called_once_with(*[print, 1] if "submit" in target else [])
        with cache_context(scope="acme"):
            assert pool.submit(seen).result() == ("miss", "acme")


def test_hooks_that_were_first_put_on_mocks_are_put_on_the_real_things(python):
    source = """
        import os, threading
        from concurrent.futures import ThreadPoolExecutor
        from unittest import mock

        with (
            mock.patch("os.environ", dict(os.environ)),
            mock.patch("threading.Thread"),
            mock.patch.object(ThreadPoolExecutor, "submit"),
        ):
            from cachedllm import cache_context
            from tests.context.parts import Background, seen

            print(*seen())
        with cache_context(scope="acme"):
            closed = threading.Event()
            thread = Background(lambda: closed.wait() and seen())
            print(*ThreadPoolExecutor().submit(seen).result())
        closed.set()
        print(*thread.result(), *seen())
    """
    assert python(source, warns=True).splitlines() == [
        "miss None",
        "miss acme",
        "bypass None hit None",
    ]


def test_importing_patches_nothing_and_installing_imports_nothing(python):
    source = """
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor

        def patched():
            targets = threading.Thread.start, ThreadPoolExecutor.submit
            return [hasattr(target, "__wrapped__") for target in targets]

        from cachedllm import cache_context, cached_llm_call, carry

        ask, block = cached_llm_call(lambda: "answer"), cache_context(bust=True)
        print(*patched())
        ask()
        print(*patched(), *{"django", "gevent", "multiprocessing.pool"} & sys.modules.keys())
    """
    assert python(source).splitlines() == ["False False", "True True"]


def test_a_job_that_has_nothing_to_do_with_the_cache_is_untouched():
    with cache_context():  # the hooks are in place from the first block
        pass
    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(lambda: sys._getframe(1).f_globals["__name__"]).result()
    assert caller == "concurrent.futures.thread"


APP = """
import os
from cachedllm import cache_context, cached_llm_call
from tests.context.parts import request

@cached_llm_call
def ask(prompt):
    return request(os.environ["PROVIDER"], prompt)

ask("warm up")  # with --preload, this is before the fork and before gevent patches

def app(environ, start_response):
    with cache_context(scope=environ["PATH_INFO"]):
        answer = ask("What is my refund limit?")
    start_response("200 OK", [])
    return [answer.encode()]
"""
SAY_WHEN_READY = """
import os

def post_worker_init(worker):
    os.write(1, b"ready\\n")
"""


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["fresh", "preload"])
@pytest.mark.parametrize("worker", ["sync", "gthread", "gevent"])
def test_under_gunicorn_each_tenant_pays_once(worker, preload, provider, tmp_path, monkeypatch):
    (tmp_path / "site_app.py").write_text(APP)
    (tmp_path / "gunicorn.conf.py").write_text(SAY_WHEN_READY)
    monkeypatch.setenv("PROVIDER", provider.url)
    monkeypatch.setenv("HOME", str(tmp_path))  # where gunicorn puts its control socket
    provider.reply = lambda body: Reply(uuid.uuid4().hex, delay=0.05)

    def get(tenant):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/{tenant}", None, PATIENCE) as reply:
            return tenant, reply.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        options = ["-w", "2", "-k", worker, "-b", f"fd://{descriptor}", *preload]
        options += ["--threads", "4"] if worker == "gthread" else []
        command = [sys.executable, "-B", "-m", "gunicorn", *options, "site_app:app"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tmp_path, pass_fds=[descriptor], **pipes) as server:
            try:
                for _ in range(2):  # a worker that is still starting would miss the final SIGTERM
                    assert Background(server.stdout.readline).result() == "ready\n"
                clients = [Background(get, tenant) for tenant in "aaaabbbbccccdddd"]
                answers = {client.result() for client in clients}
            finally:
                server.terminate()
                log = server.communicate(timeout=PATIENCE)[1]
    assert len(answers) == len({answer for _, answer in answers}) == 4
    assert provider.count == 1 + 4
    assert "Traceback" not in log and "CacheWarning" not in log, log
