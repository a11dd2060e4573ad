"""An entry that this process has already read is served again only if the store still holds it."""

import shutil
import time
from datetime import timedelta

import pytest
from freezegun import freeze_time

from cachedllm import cache_context, cached_llm_call, configure
from cachedllm.stores import DiskStore
from tests.stores.support import asker, elsewhere, sql, status


@pytest.fixture
def ask():
    ask = asker()
    assert [status(ask, "q") for _ in range(4)] == ["miss", "hit", "hit", "hit"]
    return ask


def test_a_purge_by_another_process_is_seen_at_once(ask):
    elsewhere("import cachedllm; cachedllm.purge(everything=True)")
    assert status(ask, "q") == "miss"


def test_every_write_by_another_connection_is_seen(ask, store_dir):
    for _ in range(50):
        sql(store_dir, "DELETE FROM Cache")
        assert [status(ask, "q") for _ in range(4)] == ["miss", "hit", "hit", "hit"]


def test_writes_are_seen_after_the_store_was_closed_and_its_log_made_anew(ask, store_dir):
    DiskStore(store_dir).close()
    assert [status(ask, "q") for _ in range(3)] == ["hit"] * 3
    sql(store_dir, "DELETE FROM Cache")
    assert status(ask, "q") == "miss"


def test_a_deleted_store_is_forgotten(ask, store_dir):
    DiskStore(store_dir).close()
    shutil.rmtree(store_dir)
    assert status(ask, "q") == "miss"


def test_a_bust_replaces_what_was_remembered():
    ask = cached_llm_call(lambda: time.perf_counter_ns())
    old = ask()
    assert ask() == ask() == ask() == old
    with cache_context(bust=True):
        new = ask()
    assert ask() == new != old


def test_a_caller_may_change_its_result():
    ask = cached_llm_call(lambda: {"cities": ["Paris"]})
    for _ in range(5):
        assert ask()["cities"].pop() == "Paris"


def test_an_entry_past_its_grace_is_gone_for_a_reader_with_a_longer_ttl(store_dir):
    configure(store=DiskStore(store_dir, grace=0))
    ask = asker(ttl=60)
    with freeze_time() as clock:
        assert [status(ask, "q") for _ in range(4)] == ["miss", "hit", "hit", "hit"]
        clock.tick(timedelta(seconds=61))
        assert status(asker(ttl=None), "q") == "miss"


def test_another_secret_is_not_given_it():
    configure(secret="a" * 32)
    ask = asker()
    assert [status(ask, "q") for _ in range(4)] == ["miss", "hit", "hit", "hit"]
    configure(secret="b" * 32)
    assert status(ask, "q") == "miss"
