"""What someone who can read or write a store gets from it."""

import os
import pickle
import sys

import pytest
import redis
from diskcache import core

from cachedllm import CacheWarning, Scope, cache_context, cached_llm_call, configure, entries, purge
from cachedllm.stores import DiskStore, MemoryStore
from tests.stores.support import asker, contents, resumes, sql, status
from tests.support.servers import redis_server
from tests.support.warned import any_warnings


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def plant_and_use(directory, change, *values):
    """Alter every row, before each way in which rows are read or removed."""
    small = asker(store=DiskStore(directory, size_limit=100_000))
    ask = asker()
    for use in (
        lambda: [status(ask, n) for n in range(3)] == ["miss"] * 3,
        lambda: list(entries()) == [],
        lambda: not ask.explain(0).hit,
        lambda: ask.forget(0) in (True, False),
        lambda: [small(n, 30_000) for n in range(6)],
        lambda: purge(everything=True) >= 0,
    ):
        for n in range(3):
            ask(n)
        sql(directory, f"UPDATE OR REPLACE Cache SET {change}", *values)
        with any_warnings():
            assert use()
    assert resumes(ask)


@pytest.mark.parametrize(
    "change", [f"mode = {core.MODE_PICKLE}, value = ?", "value = ?", "raw = 0, key = ?"]
)
def test_a_planted_pickle_is_never_loaded(store_dir, tmp_path, change):
    trap = pickle.dumps(Trap(tmp_path / "sprung"))
    plant_and_use(store_dir, change, trap)
    assert not (tmp_path / "sprung").exists()
    pickle.loads(trap)
    assert (tmp_path / "sprung").exists()


@pytest.mark.parametrize("mode", [core.MODE_BINARY, core.MODE_TEXT, core.MODE_PICKLE])
def test_a_planted_file_name_is_never_opened_or_deleted(store_dir, tmp_path, mode):
    victim, touched = tmp_path / "victim", []
    victim.write_text("private")
    name = str(victim)
    sys.addaudithook(lambda event, args: event == "open" and args[0] == name and touched.append(1))
    plant_and_use(store_dir, f"mode = {mode}, value = NULL, filename = ?", name)
    assert not touched and victim.exists()


def test_settings_planted_in_the_database_are_ignored(store_dir):
    asker()("a")
    planted = {"size_limit": 1, "statistics": 1, "eviction_policy": "x", "sqlite_query_only": 1}
    for setting in planted.items():
        sql(store_dir, "REPLACE INTO Settings VALUES (?, ?)", *setting)
    ask = asker(store=DiskStore(store_dir))
    assert resumes(ask) and status(ask, "a") == "hit"


def test_an_entry_with_any_byte_altered_or_cut_is_a_miss(secret):
    store = MemoryStore()
    ask = asker(store=store)
    ask("a")
    [key] = store.scan("")
    sound = store.get(key)
    for n in range(len(sound)):
        for data in (sound[:n], sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :]):
            store.set(key, data, None)
            assert status(ask, "a") == "miss"


@pytest.mark.parametrize("kind", ["disk", "redis"])
def test_a_copy_of_the_store_shows_nothing_under_a_secret(
    kind, secret, store_dir, tmp_path, openai_client
):
    @cached_llm_call(namespace="helpdesk")
    def refunds(prompt):
        messages = [{"role": "user", "content": prompt}]
        return openai_client.chat.completions.create(model="gpt-private", messages=messages)

    def use():
        configure(keep_inputs=True)
        with cache_context(scope=Scope("acme-corp", "alice")):
            answer = refunds("My limit?").choices[0].message.content
            return answer, refunds.cache_key("My limit?")

    if kind == "disk":
        words, copy = use(), contents(store_dir)
    else:
        with redis_server(tmp_path / "redis", args=["--rdbcompression", "no"]) as server:
            configure(store=server.url)
            words = use()
            with redis.Redis.from_url(server.url) as client:
                client.save()
        copy = (server.directory / "dump.rdb").read_bytes()
    words += "acme-corp", "alice", "gpt-private", "helpdesk", "refunds", "My limit?"
    assert {word.encode() in copy for word in words} == {secret is None}


def test_each_secret_sees_only_its_own_entries():
    ask = asker()
    for expected in ("miss", "hit"):
        for secret in (None, "one", "two", b"\xff"):
            configure(secret=secret)
            assert (status(ask, "a"), len(entries())) == (expected, 1)


def test_purge_takes_plain_entries_too_and_says_what_it_cannot_read():
    ask = asker()
    for secret in (None, "old", "new"):
        configure(secret=secret)
        status(ask, "a", scope="acme")
    with pytest.warns(CacheWarning, match="another secret"):
        assert purge(scope="acme") == 2
    configure(secret=None)
    status(ask, "a", scope="acme")
    with pytest.warns(CacheWarning, match="CACHEDLLM_SECRET"):
        assert purge(scope="acme") == 1
    assert purge(everything=True) == 1


def test_a_secret_without_the_extra_is_an_error(python, store_dir):
    script = """
        import sys
        sys.modules["cryptography"] = None
        from cachedllm import ConfigError, cached_llm_call
        try:
            cached_llm_call(lambda: "answer")()
        except ConfigError as error:
            print(error)
    """
    assert "cachedllm[crypto]" in python(script, env={"CACHEDLLM_SECRET": "s"})
    assert not store_dir.exists()
