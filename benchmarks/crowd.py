"""Requests paid when many callers ask one question at once, and the time to start up."""

import asyncio
import inspect
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

from benchmarks.peers import CACHES, DECORATORS
from benchmarks.tables import figure, header, row
from tests.support.provider import Provider, Reply

SYSTEM = "Be brief."


def post(url):
    with urlopen(f"{url}/v1/chat/completions", b'{"model": "m", "messages": []}') as response:
        return response.read().decode()


async def post_later(url):
    return await asyncio.to_thread(post, url)


def prompted(question):
    return f"{SYSTEM} {question}"


def settled(result):
    async def wait():
        return await result

    return asyncio.run(wait()) if inspect.isawaitable(result) else result


def in_threads(name, directory, url):
    ask = CACHES[name](directory)(post)
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: settled(ask(url)), range(50)))


def in_tasks(name, directory, url):
    async def gather():
        ask = CACHES[name](directory)(post_later)
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(50))
        await asyncio.gather(*[ask(url) for _ in range(50)])

    asyncio.run(gather())


def in_process(name, directory, url, barrier):
    ask = CACHES[name](directory)(post)
    barrier.wait()
    settled(ask(url))


def in_processes(name, directory, url):
    spawn = multiprocessing.get_context("spawn")
    barrier = spawn.Barrier(16)
    workers = [
        spawn.Process(target=in_process, args=(name, directory, url, barrier)) for _ in range(16)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def model_calls(name, callers):
    """How many requests one question costs, or None if the cache cannot be used this way."""
    if name == "cashews" and callers is in_threads:
        return None  # it hangs when several event loops share it
    with Provider() as provider, tempfile.TemporaryDirectory() as directory:
        provider.reply = Reply(delay=1)
        try:
            callers(name, directory, provider.url)
        except Exception:
            return None
        return provider.count


def wrong_answers(name):
    """Of 20 questions that are asked again after the system prompt was edited."""
    global SYSTEM
    with tempfile.TemporaryDirectory() as directory:
        ask = CACHES[name](directory)(prompted)
        for SYSTEM in ("Be brief.", "Be kind."):  # noqa: B007
            wrong = sum(settled(ask(number)) != prompted(number) for number in range(20))
        return wrong


FIRST_HIT = """
import asyncio, inspect, sys, time
from benchmarks.peers import CACHES, PACKAGES
def say(prompt):
    return "Paris"
began = time.perf_counter()
__import__(PACKAGES[sys.argv[1]], fromlist=["*"])
imported = time.perf_counter()
result = CACHES[sys.argv[1]](sys.argv[2])(say)("Capital of France?")
if inspect.isawaitable(result):
    asyncio.run(result)
print(imported - began, time.perf_counter() - imported)
"""


def first_hit(name, repeats):
    """Milliseconds in a new process: to import, and then to decorate and get the first hit."""
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "first.py")
        script.write_text(f"import sys; sys.path.insert(0, {str(Path.cwd())!r})\n{FIRST_HIT}")
        command = [sys.executable, script, name, Path(directory, "store")]
        # The first run fills the store, and compiles the modules whatever the environment says.
        compiling = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        runs = [
            subprocess.check_output(command, cwd=directory, env=os.environ | compiling).split()
            for _ in range(1 + repeats)
        ]
        return [statistics.median(map(float, each)) * 1000 for each in zip(*runs[1:], strict=True)]


def report(options):
    header("", "50 threads", "50 tasks", "16 processes", "wrong, of 20", "import, ms", "hit, ms")
    for name in options.caches_among(DECORATORS):
        counts = [model_calls(name, each) or "n/a" for each in (in_threads, in_tasks, in_processes)]
        start = first_hit(name, repeats=1 if options.quick else 5)
        row(name, *counts, wrong_answers(name), *map(figure, start))
