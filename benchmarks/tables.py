"""What every table shares: the command's options, Markdown, and a steady core."""

import contextlib
import os
from typing import NamedTuple


class Options(NamedTuple):
    caches: list[str]
    only: str
    quick: bool

    def caches_among(self, names):
        return [name for name in names if name in self.caches]

    def workloads_among(self, workloads):
        return {title: each for title, each in workloads.items() if self.only in title}


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def figure(value):
    if value is None:
        return "n/a"
    return f"{value:,.1f}" if abs(value) < 100 else f"{value:,.0f}"


@contextlib.contextmanager
def on_one_core():
    """The same for every worker, as one core may be slower than another."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
