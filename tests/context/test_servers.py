"""Real FastAPI and Flask servers, with 50 tenants at once."""

import asyncio
import socket
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager

import flask
import pytest
import uvicorn
from fastapi import Depends, FastAPI, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from fastapi.testclient import TestClient
from werkzeug.serving import make_server

from cachedllm import CacheWarning, ConfigError, cache_context, cached_llm_call
from tests.context.parts import PATIENCE, Background

TENANTS = [f"tenant-{number}" for number in range(50)]


class Desk:
    """Only the block keeps tenants apart: who asks is not in the key."""

    def __init__(self):
        calls = self.calls = []
        self.hold = lambda: None

        def answer(tenant):
            calls.append(tenant)
            self.hold()
            return f"{tenant} {calls.count(tenant)}"

        options = {"ignore": ("tenant",), "key": "refund limit"}
        self.ask = cached_llm_call(answer, **options)

        @cached_llm_call(**options)
        async def ask_async(tenant):
            return await asyncio.wrap_future(Background(answer, tenant))

        @cached_llm_call(**options)
        async def stream(tenant):
            yield await asyncio.wrap_future(Background(answer, tenant))

        self.ask_async, self.stream = ask_async, stream


def block_for(headers):
    return cache_context(scope=headers["tenant"], bust="bust" in headers)


async def dependency(request: Request):
    async with block_for(request.headers):
        yield


@contextmanager
def fastapi_server(desk, way):
    dependencies = [Depends(dependency)] if way == "dependency" else []
    app = FastAPI(dependencies=dependencies, default_response_class=PlainTextResponse)
    if way == "middleware":

        @app.middleware("http")
        async def scoped(request, call_next):
            with block_for(request.headers):
                return await call_next(request)

    @app.get("/sync")
    def sync_route(request: Request):
        return desk.ask(request.headers["tenant"])

    @app.get("/async")
    async def async_route(request: Request):
        return await desk.ask_async(request.headers["tenant"])

    @app.get("/stream")
    async def stream_route(request: Request):
        return StreamingResponse(desk.stream(request.headers["tenant"]))

    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        running = Background(server.run, [listener])
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            running.result()


@contextmanager
def flask_server(desk):
    app = flask.Flask(__name__)
    app.get("/sync")(lambda: desk.ask(flask.request.headers["tenant"]))

    @app.before_request
    def enter():
        flask.g.stack = ExitStack()
        flask.g.stack.enter_context(block_for(flask.request.headers))

    app.teardown_request(lambda _: flask.g.stack.close())
    server = make_server("127.0.0.1", 0, app, threaded=True)
    running = Background(server.serve_forever, 0.01)
    try:
        yield server.port
    finally:
        server.shutdown()
        running.result()


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture(
    params=[
        *[
            f"{way}/{to}"
            for way in ("middleware", "dependency")
            for to in ("sync", "async", "stream")
        ],
        "flask/sync",
    ]
)
def get(request, desk):
    way, route = request.param.split("/")
    with flask_server(desk) if way == "flask" else fastapi_server(desk, way) as port:

        def get(tenant, **headers):
            url, headers = f"http://127.0.0.1:{port}/{route}", {"tenant": tenant, **headers}
            with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
                return response.read().decode()

        yield get


def test_no_answer_crosses_and_a_bust_holds_up_no_one(desk, get):
    def everyone():
        return [each.result() for each in [Background(get, tenant) for tenant in TENANTS]]

    first_answers = [f"{tenant} 1" for tenant in TENANTS]
    together = threading.Barrier(25)  # FastAPI has 40 threads for sync routes
    desk.hold = lambda: together.wait(PATIENCE)
    assert everyone() == first_answers

    busting, release = threading.Event(), threading.Event()
    desk.hold = lambda: (busting.set(), release.wait(PATIENCE))
    bust = Background(lambda: get("tenant-0", bust="yes"))
    assert busting.wait(PATIENCE)
    assert everyone() == first_answers
    release.set()
    assert bust.result() == get("tenant-0") == "tenant-0 2"
    assert len(desk.calls) == 51


def test_a_sync_dependency_is_told_to_be_async_and_stores_nothing():
    def sync_dependency():
        with cache_context(scope="acme"):
            yield

    app = FastAPI(dependencies=[Depends(sync_dependency)])
    ask = cached_llm_call(lambda: "answer")
    app.get("/")(lambda: ask())
    with (
        pytest.warns(CacheWarning, match="lost its context"),
        pytest.raises(ConfigError, match="make the dependency async"),
    ):
        TestClient(app).get("/")
    ask()
    assert (ask.cache_info().bypassed, ask.cache_info().misses) == (1, 1)
