"""Measures cachedllm beside the peers that are installed, and prints Markdown tables."""

import argparse
import logging
import pkgutil
import platform
import time

from benchmarks.peers import PACKAGES, installed
from benchmarks.tables import Options

# Each is imported only when it runs, since some start servers and load frameworks.
TABLES = {
    "bill": "benchmarks.bill:report",
    "crowd": "benchmarks.crowd:report",
    "requests": "benchmarks.requests:report",
    "embeddings": "benchmarks.embeddings:report",
    "host": "benchmarks.host:report",  # before `configure`, which would reach its plain processes
    "main": "benchmarks.hits:report_main",
    "wide": "benchmarks.hits:report_wide",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, help="by default, all of them")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--only", default="", help="the workloads whose name holds this")
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    arguments = parser.parse_args()
    caches = [name for name in ["cachedllm", *arguments.peers] if installed(name)]
    options = Options(caches, arguments.only, arguments.quick)

    logging.captureWarnings(True)  # a filter would not do, as LangChain puts its own first
    logging.disable()
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    if missing := [name for name in arguments.peers if name not in caches]:
        print(f"Not installed: {', '.join(missing)}")
    for name in [arguments.table] if arguments.table else TABLES:
        began = time.perf_counter()
        pkgutil.resolve_name(TABLES[name])(options)
        print(f"\n`{name}` took {time.perf_counter() - began:.0f} s.")


if __name__ == "__main__":
    main()
