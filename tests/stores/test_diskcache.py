"""The adapter still fits diskcache, and leaves the program's own use of diskcache alone."""

import inspect

from cachedllm.stores._diskcache import BytesOnly, CacheAdapter, core


def test_diskcache_still_has_the_names_that_the_adapter_overrides():
    for ours, theirs in ((CacheAdapter, core.Cache), (BytesOnly, core.Disk)):
        for name, method in vars(ours).items():
            if inspect.isfunction(method) and name not in ("__init__", "create_tables"):
                expected = inspect.signature(getattr(theirs, name)).parameters
                assert list(inspect.signature(method).parameters) == list(expected), name
    assert isinstance(core.Cache._sql, property) and isinstance(core.Cache._sql_retry, property)
    assert "_sql_retry" in core.Cache.__init__.__code__.co_names
    for write in (core.Cache.set, core.Cache.add, core.Cache.__delitem__):
        assert {"_transact", "_disk"} <= set(write.__code__.co_names)


def test_a_disk_store_imports_no_django_and_diskcache_stays_whole(python, tmp_path):
    cache = tmp_path / "django" / "core" / "cache" / "backends"  # the real one is slow to import
    cache.mkdir(parents=True)
    (tmp_path / "django" / "__init__.py").touch()
    (cache / "base.py").write_text("BaseCache, DEFAULT_TIMEOUT = object, 300")
    script = """
        import sys
        from cachedllm import cached_llm_call

        ask = cached_llm_call(lambda prompt: "Paris")
        print(ask("q"), ask("q"), ask.cache_info().hits, "django" in sys.modules)
        import diskcache
        with diskcache.Cache("theirs") as theirs:
            theirs["key"] = {"any": "object"}
            print(theirs["key"], diskcache.DjangoCache.__name__, "django" in sys.modules)
    """
    ours, theirs = python(script).splitlines()
    assert (ours, theirs) == ("Paris Paris 1 False", "{'any': 'object'} DjangoCache True")
