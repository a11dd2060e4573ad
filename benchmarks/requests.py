"""What a cache adds to one request through the openai SDK, in microseconds above a floor.

Each cache has its own process, and they take short turns. A figure is the median, over the rounds,
of a cache's time less the floor's in the same round. The floor is the same function with no cache:
over canned bytes for a hit, and against the provider for the first chunk. A second process also
runs the floor, and its figure shows the noise. Two processes that run the same code differ by 1 or
2% for as long as they live, so each row is repeated in new ones.
"""

import contextlib
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from benchmarks import request_worker as worker
from benchmarks.request_worker import Job
from benchmarks.tables import figure, header, row
from tests.support.provider import Provider, Reply

FLOORS = {"floor": worker.no_cache, "noise": worker.no_cache}
OURS = {"cachedllm": worker.cachedllm, 'level="request"': worker.cachedllm_by_request}
PEERS = {"pycachy": worker.pycachy, "vcrpy": worker.vcrpy, "cassetter": worker.cassetter}
CACHES = FLOORS | OURS | PEERS
CALLS_A_TURN = 20


class Pause:
    """A gate that holds a stream for 20 ms after its first words, as a slow model would."""

    def wait(self, timeout):
        time.sleep(0.02)
        return True


class Workload(NamedTuple):
    measure: Callable
    function: Callable
    turns: int = 2
    size: int = 200
    reply: Reply = Reply(text="word " * 120)

    @property
    def repeats(self):
        """More for a long stream, where 1% of the floor is as much as two caches differ by."""
        return 6 if self.reply is STREAM else 2


STREAM = Reply(text="word " * 200, chunks=200)
SLOW_STREAM = Reply(text="word " * 20, chunks=20, gate=Pause())
WORKLOADS = {
    "hit: small chat": Workload(worker.hit, worker.chat),
    "hit: 100 kB agent request": Workload(worker.hit, worker.chat, turns=100, size=1000),
    "hit: 200 chunks, joined": Workload(worker.hit, worker.join_stream, reply=STREAM),
    "hit: 200 chunks, yielded": Workload(worker.hit, worker.yield_stream, reply=STREAM),
    "first hit: small chat": Workload(worker.first_hit, worker.chat),
    "first hit: 200 chunks, joined": Workload(worker.first_hit, worker.join_stream, reply=STREAM),
    "miss: the first chunk": Workload(worker.first_chunk, worker.yield_stream, reply=SLOW_STREAM),
    "outside a cached call": Workload(worker.outside, worker.chat),
}


def measure(workload, processes, stored, rounds):
    """Each cache's µs in each round."""
    job = Job(workload.function, workload.turns, workload.size, workload.reply.text)
    times = {name: [] for name in processes}
    dice = random.Random(0)
    with Provider() as provider:
        provider.reply = workload.reply
        preparing = [
            process.submit(
                worker.prepare, workload.measure, CACHES[name], job, provider.url, stored
            )
            for name, process in processes.items()
        ]
        for future in preparing:
            future.result()
        provider.requests.clear()
        for _ in range(rounds):
            seeds = [dice.getrandbits(64) for _ in range(CALLS_A_TURN)]
            for name in dice.sample(list(processes), len(processes)):
                times[name].append(processes[name].submit(worker.take_turn, seeds).result())
                is_miss = workload.measure is worker.first_chunk
                assert bool(provider.count) == is_miss, f"{name} sent {provider.count} requests"
                provider.requests.clear()
        for process in processes.values():
            process.submit(worker.finish).result()
    return times


def above(times, floor):
    return statistics.median(each - least for each, least in zip(times, floor, strict=True))


def measure_afresh(workload, names, stored, rounds):
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        return measure(workload, processes, stored, rounds)


def report(options):
    stored, rounds = (20, 3) if options.quick else (200, 20)
    names = [*FLOORS, *OURS, *options.caches_among(PEERS)]
    header(f"µs above the floor, with {stored} stored", *names)
    for title, workload in options.workloads_among(WORKLOADS).items():
        # The peers have no "outside": they look at every request while they are on.
        left_out = PEERS if workload.measure is worker.outside else ()
        times = {name: [] for name in names if name not in left_out}
        for _ in range(1 if options.quick else workload.repeats):
            for name, more in measure_afresh(workload, list(times), stored, rounds).items():
                times[name] += more
        added = {name: above(each, times["floor"]) for name, each in times.items()}
        added["floor"] = statistics.median(times["floor"])
        row(title, *[figure(added.get(name)) for name in names])
