"""The caches that are compared.

Those that can wrap a function are here as `make(directory) -> decorator`, on disk and otherwise
with their defaults.
"""

import functools
import inspect
import json
from importlib.util import find_spec

PACKAGES = {
    "cachedllm": "cachedllm",
    "diskcache": "diskcache",
    "joblib": "joblib",
    "cachier": "cachier",
    "cashews": "cashews",
    "checkpointer": "checkpointer",
    "dspy": "dspy",
    "langchain": "langchain_community",
    "pycachy": "cachy",
    "vcrpy": "vcr",
    "cassetter": "cassetter",
}


def installed(name):
    return find_spec(PACKAGES[name]) is not None


def cachedllm(directory):
    from cachedllm import cached_llm_call

    return cached_llm_call(store=directory, ttl=3600)


def forget_reads():
    """Make cachedllm's next hits first ones, as after a restart: it remembers repeated reads."""
    from cachedllm._entries.reader import _readers

    for reader in _readers.values():
        reader._forget()


def diskcache(directory):
    import diskcache

    return diskcache.Cache(directory).memoize(expire=3600)


def joblib(directory):
    import joblib

    return joblib.Memory(directory, verbose=0).cache


def cachier(directory):
    import cachier

    return cachier.cachier(cache_dir=directory, separate_files=True)  # its faster layout


def cashews(directory):
    """Async only, so a plain function is made async."""
    import cashews

    cache = cashews.Cache()
    cache.setup(f"disk://?directory={directory}")

    def decorate(function):
        @functools.wraps(function)
        async def awaitable(*args, **kwargs):
            return function(*args, **kwargs)

        return cache(ttl=3600)(function if is_async(function) else awaitable)

    return decorate


def checkpointer(directory):
    import checkpointer

    return checkpointer.Checkpointer(directory=directory, verbosity=0)


def dspy(directory):
    """Its disk cache alone, without the copies that its own decorator makes."""
    from dspy.clients.cache import Cache

    cache = Cache(True, False, directory, 2**32, restrict_pickle=False)

    def decorate(function):
        def cached(*args, **kwargs):
            request = {"args": args, **kwargs} if args else kwargs
            if (result := cache.get(request)) is None:
                cache.put(request, result := function(*args, **kwargs))
            return result

        return cached

    return decorate


def langchain(directory):
    """SQLiteCache holds text, so a response goes in as its JSON."""
    from langchain_community.cache import SQLiteCache
    from langchain_core.outputs import Generation
    from openai.types.chat import ChatCompletion

    cache = SQLiteCache(f"{directory}/langchain.db")

    def decorate(function):
        def cached(*args, **kwargs):
            prompt = json.dumps([args, kwargs])
            if found := cache.lookup(prompt, "model"):
                text = found[0].text
                return ChatCompletion.model_validate_json(text) if text[0] == "{" else text
            result = function(*args, **kwargs)
            text = result if type(result) is str else result.model_dump_json()
            cache.update(prompt, "model", [Generation(text=text)])
            return result

        return cached

    return decorate


def is_async(function):
    return inspect.iscoroutinefunction(function)


CACHES = {
    make.__name__: make
    for make in (cachedllm, diskcache, joblib, cachier, cashews, checkpointer, dspy, langchain)
}
DECORATORS = [name for name in CACHES if name not in ("dspy", "langchain")]
