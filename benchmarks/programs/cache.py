"""The cache under test, set up as its own manual says. The environment names it.

A decorator goes either on the program's task, or on the helper that makes one request.
"""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

NAME, PLACE = os.environ["BILL_CACHE"], os.environ["BILL_PLACE"]


def unchanged(function):
    return function


class Cache(NamedTuple):
    decorate: Callable = unchanged
    prompt_type: object = str
    around_cell: Callable = contextlib.nullcontext
    # A cache that sees no arguments would give five samples one answer, so each has its own store.
    around_sample: Callable = contextlib.nullcontext


def cachedllm():
    from cachedllm import cached_llm_call

    return Cache(cached_llm_call(store="store", ttl=None))


def diskcache():
    """With JSON keys, since equal messages do not always pickle alike."""
    import diskcache

    return Cache(diskcache.Cache("store", disk=diskcache.JSONDisk).memoize())


def joblib():
    import joblib

    return Cache(joblib.Memory("store", verbose=0).cache)


def checkpointer():
    """It keys a global that is annotated. Told to key them all, it fails on the client."""
    from checkpointer import CaptureMe, checkpoint

    return Cache(checkpoint(directory="store", verbosity=0), prompt_type=CaptureMe[str])


def pycachy():
    from cachy import cachy

    def store(number=0):
        os.makedirs(f"store{number}", exist_ok=True)
        return cachy(cache_dir=f"store{number}", doms=("127.0.0.1",))

    return Cache(around_cell=store, around_sample=store)


def vcrpy():
    """It matches on the body, adds new requests, and records no errors."""
    import vcr

    recorder = vcr.VCR(
        record_mode="new_episodes",
        match_on=("method", "uri", "same_body"),
        before_record_response=lambda reply: reply if reply["status"]["code"] == 200 else None,
    )
    # Its own `body` matcher is far slower, as it writes a diff for each mismatch.
    recorder.register_matcher("same_body", lambda one, other: one.body == other.body)

    def store(number=0):
        return recorder.use_cassette(f"store{number}.yaml")

    return Cache(around_cell=store, around_sample=store)


def langchain():
    from langchain_community.cache import SQLiteCache
    from langchain_core.globals import get_llm_cache, set_llm_cache

    @contextlib.contextmanager
    def store(number=0):
        outer = get_llm_cache()
        set_llm_cache(SQLiteCache(f"store{number}.db"))
        try:
            yield
        finally:
            set_llm_cache(outer)

    return Cache(around_cell=store, around_sample=store)


SETUPS = {
    setup.__name__: setup
    for setup in (cachedllm, diskcache, joblib, checkpointer, pycachy, vcrpy, langchain)
}
cache = Cache() if NAME == "no cache" else SETUPS[NAME]()
on_task = cache.decorate if PLACE == "task" else unchanged
on_request = cache.decorate if PLACE == "request" else unchanged
