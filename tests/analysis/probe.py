"""What the cases import, in the process or kernel that runs them.

MODEL says what `send` is: "fake", or "sdk" for a real client. With UNCACHED, nothing is decorated.
"""

import importlib
import json
import os
import sys
import warnings
from pathlib import Path

from cachedllm import CacheWarning, cache_context, cached_llm_call

__all__ = ["begin", "cached_llm_call", "os", "probe", "send", "write"]

_kept = set()

if os.environ.get("UNCACHED"):

    def cached_llm_call(function=None, **options):
        return function or cached_llm_call


if os.environ.get("MODEL") == "sdk":
    import openai

    client = openai.OpenAI()

    def send(*parts, **settings):
        return client.responses.create(model="m", input=as_text([parts, settings])).output_text

else:

    def send(*parts, **settings):
        return as_text([parts, settings])


def as_text(value):
    """The model's answer is its prompt, so that a stale one shows."""
    return json.dumps(value, default=_as_data)


def _as_data(value):
    if isinstance(value, type) or type(value).__name__ == "function":
        return [value.__name__, (value.__doc__ or "").split()]
    if type(value).__module__ == "__main__":
        return getattr(value, "__dict__", None)
    return type(value).__name__


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    if name.endswith(".py"):
        package = Path(name).parts[0].split(".")[0]
        for module in [each for each in sys.modules if each.split(".")[0] == package]:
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
        answer = as_text(ask(prompt))
    warned = [str(each.message) for each in caught if each.category is CacheWarning]
    outcome = [block.last.status, block.last.ran] if block.last else [None, True]
    with open("probes.jsonl", "a") as file:
        print(json.dumps([case, step, *outcome, answer, warned]), file=file)
