"""`entries` and `purge`."""

import random
import tracemalloc
from datetime import timedelta

import pytest
from freezegun import freeze_time

from cachedllm import ConfigError, Scope, ScopeError, cached_llm_call, configure, entries, purge
from cachedllm.stores import DiskStore
from tests.stores.support import asker, contents, sql, status

SCOPES = [
    None,
    Scope("acme"),
    Scope("acme", "alice", 1),
    Scope("acme", "alice", 2),
    Scope("acme", "bob", 1),
    Scope("7", "alice"),
]


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({"scope": None}, 2),
        ({"scope": "acme"}, 8),
        ({"scope": 7}, 2),
        ({"scope": "alice"}, 0),
        ({"scope": Scope("acme", "alice")}, 4),
        ({"scope": Scope("acme", "alice", 2)}, 2),
        ({"scope": Scope("acme", access_revision=1)}, 4),
        ({"namespace": "sales"}, 6),
        ({"namespace": "sale"}, 0),
        ({"namespace": "sales", "scope": "acme"}, 4),
        ({"namespace": "sales", "scope": None}, 1),
    ],
)
def test_purge_removes_what_entries_lists(filters, count, secret):
    for namespace in ("sales", "sales.eu"):
        ask = asker(namespace=namespace)
        for scope in SCOPES:
            status(ask, "q", scope=scope)
    before, listed = ({entry.key for entry in entries(**given)} for given in ({}, filters))
    assert len(listed) == purge(**filters) == count
    assert {entry.key for entry in entries()} == before - listed


def test_purge_by_age():
    ask = asker(ttl=None)
    with freeze_time() as clock:
        for n in range(4):
            ask(n)
            clock.tick(3600)
        assert [purge(older_than=timedelta(hours=3.5)), purge(older_than=5000)] == [1, 2]
        assert status(ask, 3) == "hit"


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"everything": "no"},
        {"older_than": -1},
        {"older_than": "30d"},
        {"older_than": float("nan")},
        {"namespace": 5},
        {"scope": ""},
    ],
)
def test_purge_refuses_a_missing_or_invalid_filter(filters):
    asker()("a")
    with pytest.raises((ConfigError, ScopeError)):
        purge(**filters)
    assert len(entries()) == 1


def test_no_piece_of_a_purged_tenants_answers_is_left_in_the_files(store_dir):
    """Rows of many sizes, rewritten and removed, make SQLite move their neighbours about."""
    chance, tenants = random.Random(5), [f"<tenant {n}>" for n in range(6)]

    @cached_llm_call(bust=True)
    def ask(tenant, _):
        return tenant * chance.randrange(1, 90)

    for _ in range(1500):
        configure(scope=(tenant := chance.choice(tenants)))
        ask(tenant, chance.randrange(300))
    for tenant in tenants:
        assert tenant.encode() in contents(store_dir)
        assert purge(scope=tenant) > 100
        assert tenant.encode() not in contents(store_dir)


def test_purge_takes_a_tenants_damaged_entries_and_those_past_their_grace(store_dir, secret):
    configure(store=DiskStore(store_dir, grace=0))
    with freeze_time() as clock:
        status(asker(ttl=1), "brief", scope="acme")
        status(asker(), "lasting", scope="acme")
        sql(store_dir, "UPDATE Cache SET value = substr(value, 2)")
        clock.tick(2)
        assert purge(scope="acme") == 1
    assert sql(store_dir, "SELECT key FROM Cache") == []


def test_an_entry_describes_its_call(openai_client):
    configure(keep_inputs=True, scope=Scope("<acme>", "alice"))

    @cached_llm_call(ttl=60, namespace="desk")
    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        return openai_client.chat.completions.create(model="gpt-5", messages=messages)

    answer = ask("<b>Hello</b>")
    [entry] = found = entries()
    assert (entry.key, entry.scope) == (ask.cache_key("<b>Hello</b>"), Scope("<acme>", "alice"))
    assert (entry.namespace, entry.ttl, entry.expired) == ("desk", 60, False)
    assert (entry.model, entry.tokens) == (answer.model, answer.usage.total_tokens)
    assert "Hello" in entry.inputs["prompt"] and "<acme> / alice" in repr(found)
    assert "&lt;acme&gt;" in found._repr_html_() and "<b>Hello" not in found._repr_html_()
    assert list(found.to_pandas()["model"]) == [answer.model]


def test_an_empty_store_shows_as_empty():
    found = entries()
    assert repr(found) == "0 entries" and "0 entries" in found._repr_html_()
    assert found.to_pandas().empty and "key" in found.to_pandas()


def test_a_long_listing_shows_the_newest_and_is_never_held_in_memory():
    ask = asker()
    for n in range(1100):
        ask(n, 10_000)
    tracemalloc.start()
    try:
        shown = repr(entries())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ask.cache_key(1099, 10_000)[:12] in shown and shown.endswith("20 of 1,100 entries")
    assert peak < 1_000_000
