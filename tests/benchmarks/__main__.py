"""Times cachedllm beside the peers that are installed, and prints Markdown tables."""

import argparse
import logging
import platform
import tempfile
import warnings
from pathlib import Path

from tests.benchmarks import bills
from tests.benchmarks.peers import CACHES, DECORATORS


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*header):
    print()
    row(*header)
    row(*["---"] * len(header))


def figure(value):
    return "n/a" if value is None else f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def against_fastest(times):
    peers = {name: time for name, time in times.items() if name != "cachedllm"}
    if not peers:
        return "none", ""
    fastest = min(peers, key=peers.get)
    return f"{fastest} {figure(peers[fastest])}", f"{peers[fastest] / times['cachedllm']:.1f}"


def main_table(names, wanted):
    from tests.benchmarks import hits, workloads

    table("µs a hit", *names, "times the fastest peer")
    for title, workload in workloads.MAIN.items():
        if wanted in title:
            times = hits.measure(workload, names)
            row(title, *[figure(times.get(name)) for name in names], against_fastest(times)[1])


def wide_table(names, wanted):
    from tests.benchmarks import hits, workloads
    from tests.support.servers import redis_server

    names = [name for name in names if name != "langchain"]  # it holds only text
    table("µs a call", "size", "cachedllm", "fastest peer", "times")
    with tempfile.TemporaryDirectory() as folder, redis_server(Path(folder)) as redis:
        for title in [title for title in workloads.wide(1, redis.url) if wanted in title]:
            for scale in (1, 10):
                times = hits.measure(workloads.wide(scale, redis.url)[title], names)
                row(title, scale, figure(times["cachedllm"]), *against_fastest(times))


def bills_table(names, wanted):
    callers = bills.in_threads, bills.in_tasks, bills.in_processes
    table("", "50 threads", "50 tasks", "16 processes", "wrong, of 20", "import, ms", "hit, ms")
    for name in [name for name in names if name in DECORATORS]:
        counts = [bills.model_calls(name, each) or "n/a" for each in callers]
        row(name, *counts, bills.wrong_answers(name), *map(figure, bills.first_hit(name)))


if __name__ == "__main__":
    tables = {"main": main_table, "wide": wide_table, "bills": bills_table}
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("table", nargs="?", choices=tables, help="by default, all three")
    parser.add_argument("--peers", nargs="*", choices=CACHES, default=list(CACHES))
    parser.add_argument("--only", default="", help="the workloads whose name holds this")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    for name in [arguments.table] if arguments.table else tables:
        tables[name](list(dict.fromkeys(["cachedllm", *arguments.peers])), arguments.only)
