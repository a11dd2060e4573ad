"""Blocks, scopes and settings, in one thread."""

import asyncio
import enum
import os
import uuid
from contextlib import closing

import pytest
from freezegun import freeze_time

from cachedllm import (
    CacheWarning,
    ConfigError,
    ReplayMissError,
    Scope,
    ScopeError,
    cache_context,
    cached_llm_call,
    configure,
    entries,
)
from tests.test_decorator import counting

ACME, ALICE, BOB = Scope("acme"), Scope("acme", "alice"), Scope("acme", "bob")
LEFT_OUT = object()


class Tenant(enum.StrEnum):
    ACME = "acme"


class Customer(Scope):
    pass


def test_scope_parts_are_taken_as_strings():
    one = uuid.UUID(int=1)
    assert Scope(7, one) == Scope("7", str(one))
    assert Scope(Tenant.ACME) == ACME
    assert Scope("a", access_revision=0).access_revision == "0"


@pytest.mark.parametrize(
    "parts", [("",), (" ",), (None,), ("a", None), ("a", "b", ""), (True,), (1.5,)]
)
def test_a_blank_or_missing_scope_part_is_refused(parts):
    with pytest.raises(ScopeError, match="Give a string"):
        Scope(*parts)


def test_no_two_scopes_share_an_answer():
    ask = counting()
    scopes = [None, "None", ACME, ALICE, "acme:alice", Scope("acme", access_revision="alice")]
    scopes += [Scope("a:b", "c"), Scope("a", "b:c"), "ACME", "acme ", "\ud800"]
    scopes += [Customer("globex"), Customer("initech")]
    for number, scope in [*enumerate(scopes, 1), *enumerate(scopes, 1)]:
        with cache_context(scope=scope):
            assert ask() == f"answer {number}"


@pytest.mark.parametrize(
    ("outer", "block", "decorator", "default", "expected"),
    [
        (LEFT_OUT, "b", "d", "c", Scope("b")),
        (LEFT_OUT, LEFT_OUT, "d", "c", Scope("d")),
        (LEFT_OUT, LEFT_OUT, LEFT_OUT, lambda: "c", Scope("c")),
        (LEFT_OUT, ACME, ALICE, LEFT_OUT, ALICE),
        (LEFT_OUT, ACME, LEFT_OUT, lambda: Scope("acme", "al", 7), Scope("acme", "al", 7)),
        (LEFT_OUT, BOB, ALICE, LEFT_OUT, BOB),
        (ALICE, ACME, LEFT_OUT, LEFT_OUT, ALICE),
        (ALICE, "globex", LEFT_OUT, LEFT_OUT, Scope("globex")),
        (ALICE, LEFT_OUT, LEFT_OUT, LEFT_OUT, ALICE),
        (ALICE, None, ALICE, ALICE, None),
        (None, ACME, ALICE, LEFT_OUT, ALICE),
        (LEFT_OUT, ALICE, None, ALICE, None),
    ],
)
def test_the_nearest_scope_wins_but_never_widens(outer, block, decorator, default, expected):
    def given(scope):
        return {} if scope is LEFT_OUT else {"scope": scope}

    configure(**given(default))
    with cache_context(**given(outer)), cache_context(**given(block)) as inner:
        counting(**given(decorator))()
    assert inner.last.scope == expected


def test_a_scope_function_is_asked_on_every_call():
    scopes = [Scope("acme", "alice", revision) for revision in (1, 1, 2)] + [None]
    ask = counting(scope=lambda: scopes.pop(0))
    assert [ask(), ask(), ask()] == ["answer 1", "answer 1", "answer 2"]
    with pytest.raises(ScopeError, match=r"ask\(\): the scope function returned None"):
        ask()
    with pytest.raises(IndexError):
        ask()


def test_require_scope_refuses_none_and_the_decorator_wins():
    configure(require_scope=True)
    with pytest.raises(ScopeError), cache_context(scope=None):
        counting()()
    assert counting(require_scope=False)() == "answer 1"


def test_the_environment_can_require_a_scope(monkeypatch):
    ask = counting()
    monkeypatch.setenv("CACHEDLLM_REQUIRE_SCOPE", "0")
    ask()
    monkeypatch.setenv("CACHEDLLM_REQUIRE_SCOPE", " True")
    with pytest.raises(ScopeError):
        ask()
    configure(require_scope=False)
    assert ask() == "answer 1"


def calling(inner, **options):
    return cached_llm_call(**options)(lambda: f"outer of {inner()}")


def test_an_inner_call_inherits_the_outer_calls_scope():
    calling(counting(require_scope=True), scope=ALICE)()
    assert [entry.scope for entry in entries()] == [ALICE, ALICE]


@pytest.mark.parametrize(
    ("inner", "outer", "why"),
    [
        ({"scope": ALICE}, {}, "private scope"),
        ({"scope": ALICE}, {"scope": ACME}, "private scope"),
        ({"scope": ALICE}, {"scope": BOB}, "private scope"),
        ({"cacheable": False}, {}, "not cacheable"),
    ],
)
def test_an_outer_result_is_not_stored_if_a_hit_would_leak_or_skip(inner, outer, why):
    ask = calling(calling(counting(**inner), namespace="middle"), **outer)
    with pytest.warns(CacheWarning, match=why):
        ask(), ask()
    assert ask.cache_info().misses == 2


def test_a_shared_inner_call_leaves_the_outer_result_storable():
    ask = calling(counting(scope=None), scope=ALICE)
    ask(), ask()
    assert ask.cache_info().hits == 1


def test_bust_reaches_inner_calls_and_key_does_not():
    inner = counting()
    ask = calling(inner)
    with cache_context(key="fixed"):
        ask()
    assert inner() == "answer 1"
    with cache_context(bust=True):
        assert ask() == "outer of answer 2"


def test_an_inner_block_changes_only_what_it_names():
    ask = counting()
    ask()
    with cache_context(bust=True, key="k") as outer:
        with cache_context(bust=False, key=None) as inner:
            assert ask() == "answer 1"
        with cache_context(bust=False):
            assert ask("a") == ask("b") == "answer 2"
        assert ask("c") == "answer 3"
    assert (inner.stats.hits, inner.stats.misses, outer.stats.hits, outer.stats.misses) == (
        1,
        0,
        2,
        2,
    )
    assert (inner.last.status, outer.last.status, ask()) == ("hit", "bust", "answer 1")


def test_the_last_call_is_described():
    ask = counting()
    with freeze_time() as clock, cache_context() as block:
        assert block.last is None
        ask()
        assert (block.last.status, block.last.age) == ("miss", None)
        clock.tick(12)
        ask()
    assert (block.last.status, block.last.key, block.last.age) == ("hit", ask.cache_key(), 12)
    assert block.last.seconds > 0


def test_a_block_decorates_every_kind_of_function():
    ask, as_alice = counting(require_scope=True), cache_context(scope=ALICE)

    @as_alice
    async def coroutine():
        async with as_alice:
            return ask()

    @as_alice
    def generator():
        yield ask()

    @as_alice
    async def async_generator():
        yield ask()

    async def main():
        return [await coroutine(), *[answer async for answer in async_generator()]]

    assert [as_alice(ask)(), *generator(), *asyncio.run(main())] == ["answer 1"] * 4


def test_plain_generators_that_take_turns_never_mix_their_scopes():
    ask = counting()

    def session(tenant):
        with cache_context(scope=tenant):
            yield ask("first")
            yield ask("second")

    def take_turns():
        with closing(session("acme")) as acme, closing(session("globex")) as globex:
            return [next(each) for each in (acme, globex, acme, globex)]

    with pytest.warns(CacheWarning, match="lost its context"):
        assert len(set(take_turns())) == 4
    assert [entry.scope for entry in entries()] == [ACME]


def test_a_coroutine_keeps_the_block_that_it_was_called_in():
    @cached_llm_call
    async def ask():
        return "answer"

    with cache_context(scope=ALICE) as block:
        pending = ask()
    with cache_context(scope=BOB) as other:
        asyncio.run(pending)
    assert (block.last.scope, other.last) == (ALICE, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({name: 1}, "deliberately cannot be overridden")
            for name in ("store", "ttl", "namespace")
        ),
        *(({"sample": sample}, "sample must be") for sample in (-1, 1.0, True, "all")),
        ({"mode": "record"}, "mode must be"),
        ({"bust": 1}, "True or False"),
        ({"scop": "a"}, "no option scop"),
    ],
)
def test_an_invalid_block_is_refused_when_it_is_made(options, message):
    with pytest.raises(ConfigError, match=message):
        cache_context(**options)


def test_auto_samples_replay_in_order_and_inner_calls_inherit_the_number():
    inner = counting()
    ask, auto = calling(inner), cache_context(sample="auto")
    for _ in range(2):
        with auto:
            assert [ask() for _ in range(3)] == [f"outer of answer {n}" for n in (1, 2, 3)]
    with cache_context(sample=2):
        assert inner() == "answer 3"


def test_a_failed_call_gives_its_sample_number_back():
    replies = ["first", ConnectionError(), "second"]

    @cached_llm_call(ignore=("replies",))
    def ask():
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return reply

    with cache_context(sample="auto"):
        ask()
        with pytest.raises(ConnectionError):
            ask()
        ask()
    with cache_context(sample="auto"):
        assert [ask(), ask()] == ["first", "second"]


def test_coroutines_are_numbered_as_they_are_made():
    replies = ["one", "two"]

    @cached_llm_call(ignore=("replies",))
    async def ask():
        return replies.pop(0)

    with cache_context(sample="auto"):
        first, second = ask(), ask()
    assert [asyncio.run(second), asyncio.run(first), asyncio.run(ask())] == ["one", "two", "two"]


def test_mode_off_creates_no_file(store_dir, monkeypatch):
    monkeypatch.setenv("CACHEDLLM_MODE", " OFF ")
    ask = counting()
    assert [ask(iter("")), ask(), store_dir.exists()] == ["answer 1", "answer 2", False]
    with cache_context(mode="on"):
        assert ask() == ask()


def test_replay_serves_whatever_is_stored_and_never_runs_the_function():
    ask = counting(ttl=1)
    with freeze_time() as clock:
        ask("known")
        clock.tick(3600)
        configure(mode="replay")
        with cache_context(bust=True, mode="off"):
            assert ask("known") == "answer 1"
            with pytest.raises(ReplayMissError, match=r"differs in:\s+prompt") as raised:
                ask("a private question")
    assert "private" not in str(raised.value)
    assert counting(cacheable=False)() == "answer 1"


def test_the_decorator_wins_over_configure_and_that_over_the_environment(tmp_path, monkeypatch):
    earlier = counting()
    monkeypatch.setenv("CACHEDLLM_TTL", "None")
    earlier("a")
    configure(ttl=20)
    earlier("b")
    counting(ttl=30)("c")
    assert {entry.ttl for entry in entries()} == {None, 20, 30}
    configure(store=tmp_path / "configured")
    earlier()
    counting(store="memory://mine")()
    assert [len(entries(store=s)) for s in (tmp_path / "store", None, "memory://mine")] == [3, 1, 1]


@pytest.mark.parametrize(
    ("name", "text"),
    [("TTL", "5m"), ("TTL", "0"), ("MODE", "x"), ("SECRET", ""), ("REQUIRE_SCOPE", "2")],
)
def test_a_bad_variable_is_named(monkeypatch, name, text):
    monkeypatch.setenv(f"CACHEDLLM_{name}", text)
    with pytest.raises(ConfigError, match=f"CACHEDLLM_{name}"):
        counting()()


def test_a_replaced_environment_counts_while_it_is_there(monkeypatch):
    ask = counting()
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {**os.environ, "CACHEDLLM_MODE": "off"})
        ask()
    ask()
    assert (ask.cache_info().bypassed, ask.cache_info().misses) == (1, 1)


def test_a_relative_store_stays_where_it_was_first_used(tmp_path, monkeypatch):
    ask = counting()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHEDLLM_STORE", "relative")
    ask()
    monkeypatch.chdir("relative")
    configure(ttl=3600)
    assert ask() == "answer 1"


def test_a_setting_that_is_made_while_another_call_reads_them_holds(monkeypatch):
    def meanwhile(path):
        monkeypatch.undo()
        configure(require_scope=True)
        return path

    ask = counting(store="memory://")
    monkeypatch.setattr(os.path, "expanduser", meanwhile)  # as CACHEDLLM_STORE is worked out
    ask.cache_key()
    with pytest.raises(ScopeError):
        ask()


def test_the_default_store_is_beside_the_project_and_stays_there(python, tmp_path):
    (tmp_path / "project" / "deep").mkdir(parents=True)
    (tmp_path / "project" / "pyproject.toml").touch()
    script = """
        import os
        from cachedllm import cached_llm_call, configure
        ask = cached_llm_call(lambda prompt: prompt)
        os.chdir("project/deep")
        ask("a")
        os.chdir("../..")
        configure(ttl=5)
        ask("b")
    """
    python(script, env={"CACHEDLLM_STORE": ""})
    assert len(entries(store=tmp_path / "project" / ".cachedllm")) == 2
