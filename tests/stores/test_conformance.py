"""Every store, plain and encrypted, keeps the same rules."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from cachedllm import (
    CacheWarning,
    ConfigError,
    Scope,
    StoreError,
    cache_context,
    cached_llm_call,
    configure,
    entries,
    purge,
)
from cachedllm.stores import DiskStore, MemoryStore, RedisStore, check_store
from cachedllm.stores._encrypted import Encrypted
from cachedllm.stores._locate import resilient
from tests.stores.support import asker, manual_store, resumes, status
from tests.support.warned import one_warning

TENANTS = ["acme", "acme2", "Acme", "acme ", "acme:alice", "*", "a%", "a_me", "[a]cme", "\\", "{x}"]
TENANTS += ["a\0b", "\ud800", "'; --", "é", "e\u0301", "None", "x" * 5000]


def test_the_suite_passes(store):
    with ThreadPoolExecutor() as pool:  # together, since each spends a second waiting
        list(pool.map(check_store, [store, Encrypted(store, "correct horse")]))
    assert list(store.scan("")) == []


@pytest.mark.parametrize(
    ("method", "broken", "rule"),
    [
        ("add", lambda self, *row: self.set(*row) or True, "exactly one"),
        ("delete", lambda self, key: self.rows.pop(key, None) and None, "delete returns True"),
        ("set", lambda self, key, value, _: self.rows.update({key: (value, None)}), "its ttl"),
    ],
)
def test_the_suite_names_the_rule_that_a_store_breaks(method, broken, rule):
    with pytest.raises(AssertionError, match=rule):
        check_store(type("Broken", (type(manual_store()),), {method: broken})())


def test_calls_hit_bust_and_are_forgotten(store, secret):
    ask = asker()
    assert [status(ask, "a"), status(ask, "a"), status(ask, "b")] == ["miss", "hit", "miss"]
    assert [status(ask, "a", bust=True), status(ask, "a")] == ["bust", "hit"]
    assert ask.explain("a", 1).changed == ["size"]
    assert [ask.forget("a"), ask.forget("a"), ask.cache_clear()] == [True, False, 1]
    assert list(store.scan("")) == []


@pytest.mark.parametrize("meanwhile", ["bust", "forget"])
def test_a_longer_ttl_does_not_bring_an_old_answer_back(store, secret, meanwhile):
    def plain():
        return uuid.uuid4().hex

    def interfere(info):
        configure(on_call=None)
        cache_context(bust=True)(brief)() if meanwhile == "bust" else brief.forget()

    brief, longer = cached_llm_call(plain, ttl=60), cached_llm_call(plain, ttl=600)
    old = brief()
    configure(on_call=interfere)  # between the read and the longer life
    assert [longer() == old, longer() == old] == [True, False]


@pytest.mark.parametrize("write", ["put", "set_many"])
def test_many_rows_are_written_read_and_erased(store, secret, write):
    wrapper = resilient(store, secret)
    rows = {f"request:{n}": bytes([n]) * n for n in range(250)}
    getattr(wrapper, write)((key, value, 60) for key, value in rows.items())
    assert dict(wrapper.rows("request:")) == rows
    assert wrapper.get_many(["request:absent", *rows]) == [None, *rows.values()]
    assert wrapper.erase_under("request:") == 250


def test_a_closed_store_opens_again_at_its_next_use(store):
    ask = asker()
    ask("a")
    for _ in range(2):
        getattr(store, "close", int)()  # a store of the user's need not have it
    assert status(ask, "a") == "hit"


def test_numbers_too_large_for_a_float_work(store, store_dir):
    huge = 10**400
    for chosen in (store, DiskStore(store_dir / "huge", size_limit=huge, grace=huge)):
        assert resumes(asker(store=chosen, ttl=huge))
        assert purge(store=chosen, older_than=huge) == 0


def test_purge_removes_exactly_one_tenant(store, secret):
    ask = asker()
    status(ask, "q", scope=None)
    for tenant in TENANTS:
        for scope in (Scope(tenant), Scope(tenant, "acme", "7")):
            status(ask, "q", scope=scope)
    for done, tenant in enumerate(TENANTS, 1):
        assert purge(scope=Scope(tenant)) == 2
        left = {entry.scope and entry.scope.tenant for entry in entries()}
        assert left == {None, *TENANTS[done:]}


def test_an_entry_copied_to_another_key_is_a_miss(store, secret):
    ask = asker()
    status(ask, "a", scope="acme")
    [source] = store.scan("entry:")
    others = [("b", "acme"), ("a", "globex")]
    for prompt, scope in others:
        status(ask, prompt, scope=scope)
    for key in list(store.scan("entry:")):
        store.set(key, store.get(source), None)
    assert len(entries()) == 1
    for prompt, scope in others:
        assert [status(ask, prompt, scope=scope) for _ in range(2)] == ["miss", "hit"]


class Flaky(type(manual_store())):
    grace = timedelta(days=1)
    failing = ()

    def __getattribute__(self, name):
        if name in ("get", "set", "add", "delete", "scan") and name in self.failing:
            return lambda *args: self.fail(args) if self.failing else None
        return super().__getattribute__(name)

    def fail(self, args):
        raise RuntimeError(f"password hunter2 refused for {args}")


@pytest.mark.parametrize("failing", [("get",), ("set", "add"), ("get", "set", "add", "delete")])
def test_a_failing_custom_store_costs_no_answer_and_is_not_quoted(failing, secret):
    store = Flaky()
    ask = asker(store=store)
    status(ask, "before")
    store.failing = failing
    with one_warning("Flaky failed with RuntimeError") as caught:
        assert [status(ask, n) for n in range(3)] == ["miss"] * 3
    assert "hunter2" not in str(caught[0].message)
    assert ask.cache_info().errors == 3
    store.failing = ()
    assert resumes(ask)


def test_a_store_that_gives_text_costs_no_answer():
    store = manual_store()
    store.get = lambda key: "text"
    with pytest.warns(CacheWarning, match="gave a str for bytes"):
        assert status(asker(store=store), "a") == "miss"


def test_calls_whose_whole_job_is_the_store_raise():
    store = Flaky()
    configure(store=store)
    ask, store.failing = asker(), ("get", "delete", "scan")
    for job in (entries, lambda: purge(scope="acme"), lambda: ask.forget("a"), ask.cache_clear):
        with pytest.raises(StoreError, match="RuntimeError"):
            job()
    with pytest.raises(StoreError, match="replay"):
        status(ask, "a", mode="replay")


def test_a_batch_meets_a_fault_as_a_single_key_does(secret):
    store = Flaky()
    wrapper, store.failing = resilient(store, secret), ("get", "set")
    for job in (lambda: wrapper.get_many(["a:b"]), lambda: wrapper.set_many([("a:b", b"", None)])):
        with pytest.raises(StoreError, match=r"Flaky failed with RuntimeError$"):
            job()


def test_a_bust_that_could_not_write_says_so():
    store = Flaky()
    ask = asker(store=store)
    status(ask, "a")
    store.failing = ("set", "add")
    with pytest.warns(CacheWarning, match="old answer may remain"):
        status(ask, "a", bust=True)


class AsyncStore(MemoryStore):
    async def get(self, key): ...


@pytest.mark.parametrize(
    "make",
    [
        lambda: DiskStore(""),
        lambda: DiskStore(None),
        lambda: DiskStore("d", size_limit=0),
        lambda: DiskStore("d", size_limit="1 GB"),
        lambda: DiskStore("d", grace=-1),
        lambda: MemoryStore(grace=float("nan")),
        lambda: RedisStore(6379),
        lambda: RedisStore("redis://127.0.0.1", prefix=b"p"),
        lambda: RedisStore("redis://127.0.0.1?decode_responses=1"),
        lambda: configure(store="s3://bucket"),
        lambda: configure(store={}),
        lambda: configure(store=MemoryStore),
        lambda: configure(store=AsyncStore()),
    ],
)
def test_an_invalid_store_is_refused(make):
    with pytest.raises(ConfigError):
        make()
