"""Microseconds a call, with every cache taking its turn in each round."""

import asyncio
import contextlib
import gc
import inspect
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from cachedllm import configure
from tests.benchmarks import workloads
from tests.benchmarks.peers import CACHES

ROUNDS = 7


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
    if threads == 1:
        return asyncio.run(call_all(function, batch))
    batch = list(batch)
    with ThreadPoolExecutor(threads) as pool:
        began = time.perf_counter()
        list(pool.map(asyncio.run, [call_all(function, batch[n::threads]) for n in range(threads)]))
        return time.perf_counter() - began


def measure(workload, names):
    """The median round of each cache that can do the job. The first round fills the store."""
    times = {name: [] for name in names if name in (workload.only or names)}
    if workload.threads > 1:
        times.pop("cashews", None)  # it hangs when several event loops share it
    with contextlib.ExitStack() as stack:
        functions = {}
        for number in range(ROUNDS + 1):
            for name in list(times):
                batch = requests(workload, number)
                before = len(workloads.runs), workloads.provider.count
                try:
                    if name not in functions:
                        directory = stack.enter_context(tempfile.TemporaryDirectory())
                        functions[name] = decorated(name, workload, directory)
                    with workload.around() if name == "cachedllm" else contextlib.nullcontext():
                        took = time_round(functions[name], batch, workload.threads)
                    times[name].append(took / workload.count * 1e6)
                    ran = before != (len(workloads.runs), workloads.provider.count)
                    if ran != (number == 0 or workload.misses):
                        raise UnableError
                except Exception:
                    if name == "cachedllm":
                        raise
                    del times[name]
                workloads.provider.requests.clear()
    return {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
