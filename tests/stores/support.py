"""What the tests of stores share."""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from cachedllm import cache_context, cached_llm_call

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "stores.md"

# The start of a script that uses the test's store in a process of its own.
PRELUDE = f"""
import os, signal, sys, threading, time, warnings
from pathlib import Path
sys.path.insert(0, {str(ROOT)!r})
from cachedllm import configure, entries
from cachedllm.stores import DiskStore
from tests.stores.support import asker, resumes, status
from tests.support.warned import any_warnings
directory = Path(os.environ["CACHEDLLM_STORE"])
ask = asker()
"""


def asker(**options):
    @cached_llm_call(**options)
    def ask(prompt, size=0):
        return f"answer to {prompt}" + "." * size

    return ask


def status(ask, prompt, size=0, **block):
    """Makes the call, checks its answer, and says whether it was a hit."""
    with cache_context(**block) as context:
        assert ask(prompt, size) == f"answer to {prompt}" + "." * size
    return context.last.status


def timed(ask, prompt):
    began = time.monotonic()
    status(ask, prompt)
    return time.monotonic() - began


def resumes(ask):
    """Whether a new answer is stored and served again, soon."""
    deadline = time.monotonic() + 15
    while time.monotonic() < deadline:
        prompt = f"probe {time.monotonic()}"
        if [status(ask, prompt), status(ask, prompt)] == ["miss", "hit"]:
            return True
        time.sleep(0.02)
    return False


def sql(directory, statement, *values):
    with closing(sqlite3.connect(directory / "cache.db", isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def contents(directory):
    """What the files hold, but for the log's index, which has no values and may be locked."""
    return b"".join(file.read_bytes() for file in directory.iterdir() if file.suffix != ".db-shm")


def elsewhere(source, *args):
    subprocess.run([sys.executable, "-c", source, *map(str, args)], check=True)


def manual_store():
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    [source] = [block for block in blocks if "class DictStore" in block]
    names = {}
    exec(source.partition("check_store(")[0], names)
    return names["DictStore"]()
