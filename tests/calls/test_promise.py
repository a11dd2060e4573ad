"""The promise in sixteen checks: same code, same question, same scope, within the TTL."""

from datetime import timedelta

import pytest
from freezegun import freeze_time
from pydantic import BaseModel, Field

from cachedllm import KeyFieldError, Scope, ScopeError, cache_context, cached_llm_call
from cachedllm.stores import DiskStore

ALICE = Scope("acme", "alice", "acl-7")
MESSAGES = [{"role": "user", "content": "Hello"}, {"role": "user", "content": "My refund limit?"}]


class Refund(BaseModel):
    limit: int


def described_refund():
    class Refund(BaseModel):
        limit: int = Field(description="In cents")

    Refund.__qualname__ = "Refund"
    return Refund


class WatchedStore(DiskStore):
    touches = 0

    def __getattribute__(self, name):
        if name in ("get", "set", "add", "delete", "scan"):
            self.touches += 1
        return super().__getattribute__(name)


class Agent:
    def __init__(self, directory):
        self.store = WatchedStore(directory)
        self.system = "Be brief."
        self.labels = {"model": "2026-10-01", "toolset": "t3", "knowledge": "k1"}
        self.calls = 0

    def asker(self, **options):
        revisions = {name: lambda name=name: self.labels[name] for name in self.labels}

        @cached_llm_call(
            store=self.store, ttl=1, require_scope=True, revisions=revisions, **options
        )
        def ask(messages, schema, temperature):
            self.calls += 1
            return f"answer {self.calls} under {self.system}"

        self.store.touches = 0  # checking the option looks at the store's methods

        def request(scope=ALICE, messages=MESSAGES, schema=Refund, temperature=0.0):
            with cache_context(**{"scope": scope} if scope else {}):
                return ask(messages, schema, temperature)

        return request


@pytest.fixture
def clock():
    with freeze_time("2027-01-01 12:00:00.123") as frozen:
        yield frozen


@pytest.fixture
def agent(clock, store_dir):
    return Agent(store_dir)


def test_the_same_request_hits(agent):
    ask = agent.asker()
    assert ask() == ask()
    assert agent.calls == 1


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"scope": Scope("globex", "alice", "acl-7")}, id="tenant"),
        pytest.param({"scope": Scope("acme", "bob", "acl-7")}, id="principal"),
        pytest.param({"scope": Scope("acme", "alice", "acl-8")}, id="access revision"),
        pytest.param({"schema": described_refund()}, id="schema"),
        pytest.param({"temperature": 0.7}, id="temperature"),
        pytest.param({"messages": MESSAGES[::-1]}, id="message order"),
    ],
)
def test_another_request_misses(agent, change):
    ask = agent.asker()
    first = ask()
    assert ask(**change) != first
    assert ask() == first
    assert agent.calls == 2


def test_another_system_prompt_misses(agent):
    ask = agent.asker()
    ask()
    agent.system = "Be kind."
    assert ask() == "answer 2 under Be kind."


@pytest.mark.parametrize("revision", ["model", "toolset", "knowledge"])
def test_another_revision_misses(agent, revision):
    ask = agent.asker()
    ask()
    agent.labels[revision] = "next"
    assert ask().startswith("answer 2")


def test_an_uncacheable_call_neither_reads_nor_writes(agent):
    stored = agent.asker()()
    assert agent.asker(cacheable=False)() != stored
    assert agent.store.touches == 0
    assert agent.asker()() == stored


def test_a_ttl_of_1000_ms_hits_at_999_ms(agent, clock):
    ask = agent.asker()
    first = ask()
    clock.tick(timedelta(milliseconds=999))
    assert ask() == first


def test_a_ttl_of_1000_ms_misses_at_1000_ms(agent, clock):
    ask = agent.asker()
    first = ask()
    clock.tick(timedelta(milliseconds=1000))
    assert ask() != first


def test_a_missing_scope_is_refused_before_any_lookup(agent):
    with pytest.raises(ScopeError, match=r"ask\(\) requires a scope"):
        agent.asker()(scope=None)
    assert (agent.store.touches, agent.calls) == (0, 0)


def test_a_nan_temperature_is_refused_before_any_lookup(agent):
    with pytest.raises(KeyFieldError, match=r"ask\(\): temperature is NaN"):
        agent.asker()(temperature=float("nan"))
    assert (agent.store.touches, agent.calls) == (0, 0)
