"""Microseconds for a whole call's hit, with every cache taking its turn in each round."""

import asyncio
import contextlib
import dataclasses
import gc
import inspect
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import workloads
from benchmarks.peers import CACHES, forget_reads
from benchmarks.tables import figure, header, row
from cachedllm import configure
from tests.support.servers import redis_server

ROUNDS = 7
UNTIMED = 3  # rounds: one to fill the store, and two after which every read is a repeated one


class UnableError(Exception):
    """This cache does not hit on this workload."""


def requests(workload, round_number):
    """New objects each time and in a new order, so that nothing is remembered by identity."""
    first = round_number * workload.count if workload.misses else 0
    seeds = list(range(first, first + workload.count))
    random.Random(round_number).shuffle(seeds)
    return (workload.request(random.Random(seed)) for seed in seeds)


def decorated(name, workload, directory):
    if name == "cachedllm":
        configure(**{"secret": None} | workload.settings)
        directory = workload.settings.get("store", directory)
    function = CACHES[name](directory)(workload.function)
    if not workload.is_method:
        return function
    # Pickle finds the class by its name, which the peers' keys need.
    setattr(workloads.Agent, name, function)
    return getattr(workloads.Agent(), name)


async def call_all(function, batch):
    """Seconds in the calls alone. Each request is built just before its call, as in a program."""
    took = 0
    for request in batch:
        began = time.perf_counter()
        result = function(**request)
        if type(result) is not str:
            if inspect.isawaitable(result):
                await result
            elif inspect.isgenerator(result):
                list(result)
        took += time.perf_counter() - began
    return took


def time_round(function, batch, threads):
    gc.collect()
    gc.freeze()  # or each collection walks every imported framework, which takes most of the run
    if threads == 1:
        return asyncio.run(call_all(function, batch))
    batch = list(batch)
    with ThreadPoolExecutor(threads) as pool:
        began = time.perf_counter()
        list(pool.map(asyncio.run, [call_all(function, batch[n::threads]) for n in range(threads)]))
        return time.perf_counter() - began


def take_turn(name, function, workload, round_number):
    """µs a call. The first round fills the store, and the rest must not run the function."""
    if workload.is_first:
        forget_reads()
    batch = requests(workload, round_number)
    before = len(workloads.runs), workloads.provider.count
    with workload.around() if name == "cachedllm" else contextlib.nullcontext():
        took = time_round(function, batch, workload.threads)
    ran = before != (len(workloads.runs), workloads.provider.count)
    workloads.provider.requests.clear()
    if ran != (round_number == 0 or workload.misses):
        raise UnableError(f"{name}, in round {round_number}")
    return took / workload.count * 1e6


def contenders(times):
    """Without the peers whose best round is over three times that of the fastest peer."""
    best = {name: min(rounds[1:]) for name, rounds in times.items() if name != "cachedllm"}
    slow = [name for name in best if best[name] > 3 * min(best.values())]
    return {name: rounds for name, rounds in times.items() if name not in slow}


def measure(workload, names, quick, drop_slow=False):
    """The median round of each cache that can do the job."""
    if quick:
        workload = dataclasses.replace(workload, count=max(1, workload.count // 10))
    times = {name: [] for name in names if name in (workload.only or names)}
    if workload.threads > 1:
        times.pop("cashews", None)  # it hangs when several event loops share it
    with contextlib.ExitStack() as stack:
        functions = {}
        for number in range(UNTIMED + (1 if quick else ROUNDS)):
            for name in list(times):
                try:
                    if name not in functions:
                        directory = stack.enter_context(tempfile.TemporaryDirectory())
                        functions[name] = decorated(name, workload, directory)
                    times[name].append(take_turn(name, functions[name], workload, number))
                except Exception:
                    if name == "cachedllm":
                        raise
                    del times[name]
            if drop_slow and number > 0:
                times = contenders(times)
    return {name: statistics.median(rounds[UNTIMED:]) for name, rounds in times.items()}


def against_fastest(times):
    peers = {name: time for name, time in times.items() if name != "cachedllm"}
    if not peers:
        return "none", ""
    fastest = min(peers, key=peers.get)
    return f"{fastest} {figure(peers[fastest])}", f"{peers[fastest] / times['cachedllm']:.1f}"


def report_main(options):
    names = options.caches_among(CACHES)
    header("µs a hit", *names, "times the fastest peer")
    for title, workload in options.workloads_among(workloads.MAIN).items():
        times = measure(workload, names, options.quick)
        row(title, *[figure(times.get(name)) for name in names], against_fastest(times)[1])


def report_wide(options):
    # LangChain's cache holds only text.
    names = [name for name in options.caches_among(CACHES) if name != "langchain"]
    header("µs a call", "size", "cachedllm", "fastest peer", "times")
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as redis:
        for title in options.workloads_among(workloads.wide(1, redis.url)):
            for scale in [1] if options.quick else [1, 10]:
                workload = workloads.wide(scale, redis.url)[title]
                times = measure(workload, names, options.quick, drop_slow=True)
                row(title, scale, figure(times["cachedllm"]), *against_fastest(times))
