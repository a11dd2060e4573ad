"""One cache's side of the `requests` table. It has a process to itself, as each patches httpx."""

import contextlib
import gc
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import httpx2
import openai

from benchmarks.inputs import conversation
from benchmarks.peers import forget_reads
from benchmarks.tables import on_one_core

TURN_SECONDS = 0.05

client = None
# Each function counts its runs here. That is a doubt for cachedllm, and proof that the body ran.
db = sqlite3.connect(":memory:", isolation_level=None)
db.execute("CREATE TABLE tally AS SELECT 0 AS runs")


def chat(messages, model):
    db.execute("UPDATE tally SET runs = runs + 1")
    return client.chat.completions.create(model=model, messages=messages).choices[0].message.content


def join_stream(messages, model):
    db.execute("UPDATE tally SET runs = runs + 1")
    chunks = client.chat.completions.create(model=model, messages=messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" for chunk in chunks])


def yield_stream(messages, model):
    db.execute("UPDATE tally SET runs = runs + 1")
    for chunk in client.chat.completions.create(model=model, messages=messages, stream=True):
        yield chunk.choices[0].delta.content or ""


def runs():
    return db.execute("SELECT runs FROM tally").fetchone()[0]


# Each cache is a context manager that gives a decorator, for recording or for replaying.


def unchanged(function):
    return function


def no_cache(folder, recording):
    return contextlib.nullcontext(unchanged)


def cachedllm(folder, recording, **options):
    from cachedllm import cached_llm_call

    return contextlib.nullcontext(cached_llm_call(store=folder, ttl=3600, **options))


def cachedllm_by_request(folder, recording):
    return cachedllm(folder, recording, level="request")


@contextlib.contextmanager
def pycachy(folder, recording):
    from cachy import cachy

    with cachy(cache_dir=folder, doms=("127.0.0.1",)):
        yield unchanged


@contextlib.contextmanager
def vcrpy(folder, recording):
    import vcr

    recorder = vcr.VCR(record_mode="once" if recording else "none")
    # Far faster than its own `body` matcher, which writes a diff for each mismatch.
    recorder.register_matcher("same_body", lambda one, other: one.body == other.body)
    replaying = {"match_on": ["same_body"], "allow_playback_repeats": True}
    with recorder.use_cassette(f"{folder}/cassette.yaml", **{} if recording else replaying):
        yield unchanged


@contextlib.contextmanager
def cassetter(folder, recording):
    from cassetter import use_cassette

    mode, match_on = "all" if recording else "none", ["method", "uri", "body"]
    with use_cassette(
        f"{folder}/cassette.yaml", record_mode=mode, match_on=match_on, intercept=["httpx2"]
    ):
        yield unchanged


class Canned(httpx2.BaseTransport):
    """Asks the provider once, and then gives the same bytes for every request."""

    def __init__(self):
        self.headers = self.body = None

    def handle_request(self, request):
        if self.body is None:
            with httpx2.HTTPTransport() as transport:
                response = transport.handle_request(request)
                self.body = response.read()
            del response.headers["set-cookie"]
            self.headers = response.headers.raw
        return httpx2.Response(200, headers=self.headers, stream=httpx2.ByteStream(self.body))


def connect(url, transport=None):
    """A new client. One that has the provider's cookie would spend time sending it back."""
    global client
    http_client = transport and openai.DefaultHttpxClient(transport=transport)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", http_client=http_client)


class Job(NamedTuple):
    function: Callable
    turns: int  # of the conversation that is sent
    size: int  # of each turn
    answer: str

    def request(self, seed):
        return conversation(self.turns, self.size)(random.Random(seed))

    def call(self, function, seed):
        """The seconds until its first piece, and until its end."""
        request, runs_before = self.request(seed), runs()
        began = time.perf_counter()
        result = function(**request)
        pieces = iter([result]) if isinstance(result, str) else result
        first = next(pieces)
        started = time.perf_counter()
        answer = first + "".join(pieces)
        ended = time.perf_counter()
        assert answer == self.answer, "the answer is wrong"
        assert runs() == runs_before + 1, "the function's body did not run"
        return started - began, ended - began


# Each measure is a context manager that gives a function from a seed to seconds.


@contextlib.contextmanager
def reopened(cache, job, url, folder, stored):
    """Gives the timing function, and the seconds from opening the cache to its first answer."""
    if cache is no_cache:
        connect(url, Canned())
        job.call(job.function, 0)
    else:
        with cache(folder, recording=True) as decorate:
            connect(url)
            function = decorate(job.function)
            for seed in range(stored):
                job.call(function, seed)
        connect(url)
    began = time.perf_counter()
    with cache(folder, recording=False) as decorate:
        function = decorate(job.function)
        job.call(function, 0)
        yield lambda seed: job.call(function, seed % stored)[1], time.perf_counter() - began


@contextlib.contextmanager
def hit(cache, job, url, folder, stored):
    """Of a request that has been asked for twice already."""
    with reopened(cache, job, url, folder, stored) as (time_a_hit, _):
        for seed in range(2 * stored):
            time_a_hit(seed)
        yield time_a_hit


@contextlib.contextmanager
def first_hit(cache, job, url, folder, stored):
    """With its share of the opening, since that is when some caches read all that they hold."""
    with reopened(cache, job, url, folder, stored) as (time_a_hit, opening):

        def from_disk(seed):
            forget_reads()
            return time_a_hit(seed) + opening / stored

        yield from_disk


@contextlib.contextmanager
def first_chunk(cache, job, url, folder, stored):
    with cache(folder, recording=True) as decorate:
        connect(url)
        function = decorate(job.function)
        job.call(function, "to warm up")
        yield lambda seed: job.call(function, seed)[0]


@contextlib.contextmanager
def outside(cache, job, url, folder, stored):
    """A bare HTTP client's request, since the SDK's own time would drown a microsecond."""
    with cache(folder, recording=True) as decorate, httpx2.Client(transport=Canned()) as http:
        connect(url)
        job.call(decorate(job.function), 0)  # a miss, which installs the hooks
        request = http.build_request("POST", f"{url}/v1/chat/completions", json=job.request(0))
        http.send(request)

        def send(seed):
            began = time.perf_counter()
            for _ in range(20):
                http.send(request)
            return (time.perf_counter() - began) / 20

        yield send


# What the table calls, in this order, for each of its rows.

opened = contextlib.ExitStack()
time_one = None


def prepare(measure, cache, job, url, stored):
    global time_one
    folder = opened.enter_context(tempfile.TemporaryDirectory())
    time_one = opened.enter_context(measure(cache, job, url, folder, stored))
    gc.collect()


def take_turn(seeds):
    """The median µs over these seeds, or as many as a turn has time for."""
    times = []
    with on_one_core():
        while seeds and sum(times) < TURN_SECONDS:
            times.append(time_one(seeds.pop()))
    return statistics.median(times) * 1e6


def finish():
    opened.close()
