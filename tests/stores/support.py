"""What the tests of stores share."""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from cachedllm import cache_context, cached_llm_call

MANUAL = Path(__file__).parents[2] / "docs" / "stores.md"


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
    """Read by another process: closing a file here would drop SQLite's locks on it."""
    return subprocess.run(["cat", *directory.iterdir()], capture_output=True, check=True).stdout


def elsewhere(source, *args):
    subprocess.run([sys.executable, "-c", source, *map(str, args)], check=True)


def manual_store_source():
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    [source] = [block for block in blocks if "class DictStore" in block]
    return source


def manual_store():
    names = {}
    exec(manual_store_source().partition("check_store(")[0], names)
    return names["DictStore"]()
