"""What the cases import, in the process or kernel that runs them."""

import importlib
import json
import os
import sys
import warnings
from pathlib import Path

from cachedllm import CacheWarning, cache_context, cached_llm_call

__all__ = ["begin", "cached_llm_call", "os", "probe", "send", "write"]

_kept = set()


def send(*parts, **settings):
    """Stands for the model."""
    return "an answer"


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    if name.endswith(".py"):
        for module in [
            m for m in sys.modules if m.split(".")[0] == Path(name).parts[0].split(".")[0]
        ]:
            del sys.modules[module]
        importlib.invalidate_caches()


def begin(namespace):
    """Forget the names of the case before."""
    if not _kept:
        _kept.update(namespace)
    for name in [name for name in namespace if name not in _kept]:
        del namespace[name]


def probe(ask, case, step, scope, prompt="q"):
    with warnings.catch_warnings(record=True) as caught, cache_context(scope=scope) as block:
        warnings.simplefilter("always", CacheWarning)
        ask(prompt)
    warned = [str(each.message) for each in caught if each.category is CacheWarning]
    with open("probes.jsonl", "a") as file:
        print(json.dumps([case, step, block.last.status, warned]), file=file)
