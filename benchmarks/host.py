"""What the hooks cost code that has nothing to do with the cache.

Three processes take short turns. One has no cachedllm, and a second like it shows the noise. The
third has called `configure`, opened a block and had a miss, which installs every hook.
"""

import asyncio
import copy
import io
import logging
import multiprocessing
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

from benchmarks.tables import figure, header, on_one_core, row

JOBS = 200
DOCUMENT = {"rows": [{"id": number, "tags": ["a", "b"]} for number in range(5)]}

opened = ExitStack()
pools = {}
log = logging.Logger("host")
log.addHandler(logging.StreamHandler(io.StringIO()))


def nothing(*args):
    pass


def prepare(with_hooks):
    opened.enter_context(on_one_core())  # or waking a thread on the other would drown the rest
    block = nullcontext()
    if with_hooks:
        from cachedllm import cache_context, cached_llm_call, configure

        configure(store=opened.enter_context(tempfile.TemporaryDirectory()))
        cached_llm_call(lambda prompt: "Paris")("Capital of France?")
        block = cache_context(scope="acme")
    pools["own"] = opened.enter_context(ThreadPoolExecutor(1))
    pools["shared"] = opened.enter_context(ThreadPoolExecutor(1))
    with block:
        pools["shared"].submit(nothing).result()
    spawn = multiprocessing.get_context("spawn")
    pools["processes"] = opened.enter_context(ProcessPoolExecutor(1, spawn))


def start_a_thread():
    thread = threading.Thread(target=nothing)
    thread.start()
    thread.join()


def job_with_callback():
    future = pools["own"].submit(nothing)
    future.add_done_callback(nothing)
    future.result()


async def jobs_from_a_loop():
    for _ in range(JOBS):
        await asyncio.get_running_loop().run_in_executor(pools["own"], nothing)


def repeated(work):
    return lambda: [work() for _ in range(JOBS)]


WORKLOADS = {
    "starting a thread": repeated(start_a_thread),
    "an empty job in a pool": repeated(lambda: pools["own"].submit(nothing).result()),
    "the same, with a callback": repeated(job_with_callback),
    "the same, from an event loop": lambda: asyncio.run(jobs_from_a_loop()),
    "the same, in a pool that blocks use": repeated(
        lambda: pools["shared"].submit(nothing).result()
    ),
    "the same, in a process pool": repeated(lambda: pools["processes"].submit(nothing).result()),
    "deepcopy": repeated(lambda: copy.deepcopy(DOCUMENT)),
    "a logged line": repeated(lambda: log.warning("a line")),
}


def take_turn(title):
    began = time.perf_counter()
    WORKLOADS[title]()
    return (time.perf_counter() - began) / JOBS * 1e6


def finish():
    opened.close()


def report(options):
    header("µs, and times as long", "without cachedllm", "noise", "with its hooks")
    spawn, dice = multiprocessing.get_context("spawn"), random.Random(0)
    with ExitStack() as stack:
        processes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(3)]
        for process, with_hooks in zip(processes, (False, False, True), strict=True):
            process.submit(prepare, with_hooks).result()
            stack.callback(process.submit, finish)
        for title in options.workloads_among(WORKLOADS):
            times = {process: [] for process in processes}
            for _ in range(3 if options.quick else 100):
                for process in dice.sample(processes, 3):
                    times[process].append(process.submit(take_turn, title).result())
            plain, *others = times.values()
            ratios = [statistics.median(map(float.__truediv__, each, plain)) for each in others]
            row(title, figure(statistics.median(plain)), *[f"{ratio:.2f}" for ratio in ratios])
