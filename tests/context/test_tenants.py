"""No private data crosses tenants, even where a scope is lost, or is inherited by mistake.

Each of 50 tenants asks, in its own block, for work that loads its own row and sends it to the
model. Nothing in the call's key tells them apart, and most of these ways drop or mix up the block.
"""

import asyncio
import queue
from functools import partial

import distributed
import fastapi
import flask
import gevent
import joblib
import pytest
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from cachedllm import cache_context, cached_llm_call, carry, entries
from tests.context.parts import Background
from tests.context.tenant_work import serve, summarise
from tests.support.provider import Reply
from tests.support.warned import any_warnings, one_warning

TENANTS = [f"tenant-{number}" for number in range(50)]


def in_each_block(action):
    """What the action gives for each tenant. Every block has closed when this returns."""
    results = []
    for tenant in TENANTS:
        with cache_context(scope=tenant):
            results.append(action(tenant))
    return results


def thread_queue(work):
    jobs = queue.Queue()
    in_each_block(jobs.put)
    return Background(lambda: [work(jobs.get()) for _ in TENANTS]).result()


def worker_started_by_the_first_tenant(work):
    jobs, workers = queue.Queue(), []

    def request(tenant):
        workers[:] = workers or [Background(lambda: [work(jobs.get()) for _ in TENANTS])]
        jobs.put(tenant)

    in_each_block(request)
    return workers[0].result()


def asyncio_queue(work):
    async def worker(jobs):
        return [work(await jobs.get()) for _ in TENANTS]

    async def main():
        task = asyncio.create_task(worker(jobs := asyncio.Queue()))
        in_each_block(jobs.put_nowait)
        return await task

    return asyncio.run(main())


def micro_batcher(work):
    """Whoever arrives first starts the flush, so a whole batch runs in that tenant's open block."""
    batch, flushes = {}, []

    async def flush():
        await asyncio.sleep(0)
        while batch:
            tenant, future = batch.popitem()
            future.set_result(work(tenant))

    async def request(tenant):
        with cache_context(scope=tenant):
            flushes[:] = flushes or [asyncio.create_task(flush())]
            return await batch.setdefault(tenant, asyncio.Future())

    async def main():
        return await asyncio.gather(*map(request, TENANTS))

    return asyncio.run(main())


def generator_read_later(work):
    def body(tenant):
        yield work(tenant)

    return [next(generator) for generator in in_each_block(body)]


def coroutine_awaited_later(work):
    async def body(tenant):
        return work(tenant)

    return [asyncio.run(coroutine) for coroutine in in_each_block(body)]


def fastapi_background_task(work):
    app, answers = fastapi.FastAPI(), []

    @app.get("/{tenant}")
    def view(tenant: str, tasks: fastapi.BackgroundTasks):
        with cache_context(scope=tenant):
            tasks.add_task(lambda: answers.append(work(tenant)))

    with TestClient(app) as client:
        for tenant in TENANTS:
            client.get(f"/{tenant}")
    return answers


def fastapi_streamed_body(work):
    app = fastapi.FastAPI()

    @app.get("/{tenant}")
    async def view(tenant: str):
        with cache_context(scope=tenant):
            return StreamingResponse(work(each) for each in [tenant])

    with TestClient(app) as client:
        return [client.get(f"/{tenant}").text for tenant in TENANTS]


def flask_streamed_body(work):
    app = flask.Flask(__name__)

    @app.get("/<tenant>")
    def view(tenant):
        with cache_context(scope=tenant):
            return flask.Response(work(each) for each in [tenant])

    return [app.test_client().get(f"/{tenant}").text for tenant in TENANTS]


def gevent_spawn(work):
    return [greenlet.get() for greenlet in in_each_block(lambda it: gevent.spawn(work, it))]


def joblib_workers(work):
    with joblib.Parallel(2) as parallel:
        parallel(joblib.delayed(int)() for _ in range(2))  # so they start outside any block
        return in_each_block(lambda tenant: parallel([joblib.delayed(work)(tenant)])[0])


def dask_workers(work):
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=1, threads_per_worker=2, **options) as client:
        return client.gather(in_each_block(lambda tenant: client.submit(work, tenant)))


WAYS = [
    thread_queue,
    worker_started_by_the_first_tenant,
    asyncio_queue,
    micro_batcher,
    generator_read_later,
    coroutine_awaited_later,
    fastapi_background_task,
    fastapi_streamed_body,
    flask_streamed_body,
    gevent_spawn,
    joblib_workers,
    dask_workers,
]


@pytest.fixture
def url(provider):
    provider.reply = lambda body: Reply(body["messages"][0]["content"])
    return provider.url


@pytest.mark.parametrize("way", WAYS)
def test_each_tenant_gets_the_answer_about_its_own_row(way, url):
    with any_warnings():
        answers = way(partial(serve, summarise, url))
    assert answers == [serve(summarise.__wrapped__, url, tenant) for tenant in TENANTS]


def test_it_is_the_request_that_keeps_them_apart(url, provider):
    """With the row left out of a whole call's key, the same work does cross."""
    fresh = cached_llm_call(summarise.__wrapped__)  # which has given no warning yet
    work = partial(serve, fresh, url)
    with one_warning("paid 3 times running"):
        assert thread_queue(work) == thread_queue(work)
    assert provider.count == len(TENANTS)
    blind = cached_llm_call(summarise.__wrapped__, ignore=("db",), level="call")
    assert len(set(thread_queue(partial(serve, blind, url)))) == 1


def test_a_shared_worker_caches_in_the_scope_that_each_job_brings(url):
    jobs = in_each_block(lambda tenant: carry(partial(serve, summarise, url, tenant)))
    with cache_context(scope=TENANTS[0]):
        worker = Background(lambda: [job() for job in jobs])
    worker.result()
    assert {entry.scope.tenant for entry in entries()} == set(TENANTS)
