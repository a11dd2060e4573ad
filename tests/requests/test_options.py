"""The options and methods of a call hold for its requests too."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from freezegun import freeze_time

from cachedllm import (
    CacheWarning,
    ConfigError,
    ReplayMissError,
    cache_context,
    cached_llm_call,
    configure,
    entries,
    purge,
)
from cachedllm._cli.main import main
from cachedllm.stores import MemoryStore
from tests.requests.support import ask, last_call
from tests.support.provider import Reply


@pytest.fixture
def agent(openai_client):
    """Two requests, and never a whole entry."""

    def two_steps(prompt):
        return ask(openai_client, ask(openai_client, prompt))

    return lambda **options: cached_llm_call(two_steps, **{"level": "request"} | options)


def test_the_readers_ttl_decides(provider, agent):
    with freeze_time() as time:
        first = agent(ttl=60)("q")
        time.tick(61)
        assert agent(ttl=None)("q") == first
        assert agent(ttl=60)("q") != first


def test_a_whole_entry_is_as_old_as_the_oldest_answer_in_it(provider, agent):
    with freeze_time() as time:
        agent(ttl=60)("q")
        time.tick(50)
        whole = agent(ttl=60, level="auto")
        calls = [last_call(whole, "q") for _ in range(2)]
        assert [(call.ran, call.age) for call in calls] == [(True, 50), (False, 50)]
        time.tick(11)
        assert last_call(whole, "q").requests == 2


def test_an_outer_entry_expires_with_the_inner_one_that_it_was_made_of(provider, agent):
    inner = agent(ttl=60, level="auto")
    outer = cached_llm_call(lambda prompt: inner(prompt).upper(), ttl=60)
    with freeze_time() as time:
        inner("q")
        time.tick(50)
        first = outer("q")
        time.tick(11)
        assert outer("q") != first


def test_a_bust_replaces_every_answer(provider, agent):
    first = agent()("q")
    second = agent(bust=True)("q")
    assert first != second == agent()("q")
    assert provider.count == 4


def test_a_bust_that_needed_a_retry_removes_the_old_whole_entry(provider, openai_client):
    client = openai_client.with_options(max_retries=1)
    label = cached_llm_call(lambda prompt: ask(client, prompt))
    provider.queue(Reply("old"), Reply(status=503), Reply("new"))
    label("q")
    assert last_call(label, "q", bust=True).requests == 2
    assert [(label("q"), provider.count), last_call(label, "q").ran] == [("new", 3), False]


@pytest.mark.parametrize("options", [{"cacheable": False}, {"level": "call", "bust": True}])
def test_a_call_that_stores_no_requests(provider, agent, options):
    agent(**options)("q")
    assert last_call(agent(), "q").requests == 2


def test_the_mode_off_reads_and_writes_none(provider, agent):
    agent()("q")
    assert last_call(agent(), "q", mode="off").requests == 2
    assert agent()("q").startswith("Answer 2")


@pytest.mark.parametrize(
    ("block", "paid"), [({"scope": "acme"}, 2), ({"mode": "off"}, 2), ({"bust": True}, 2), ({}, 1)]
)
def test_a_block_inside_the_function_keeps_its_request_out(provider, openai_client, block, paid):
    @cached_llm_call(level="request")
    def label(prompt):
        with cache_context(**block):
            return ask(openai_client, prompt)

    assert len({label("q"), label("q")}) == provider.count == paid


def test_level_is_checked_and_can_be_configured(agent):
    with pytest.raises(ConfigError, match='"auto", "call" or "request"'):
        agent(level="all")
    configure(level="request")
    assert [last_call(agent(level=None), "q").ran for _ in range(2)] == [True, True]


def test_replay_runs_the_function_and_sends_nothing(provider, openai_client, tmp_path):
    system = tmp_path / "system.txt"

    @cached_llm_call(level="request")
    def label(prompt):
        try:
            return ask(openai_client, prompt, instructions=system.read_text())
        except Exception:
            return "unknown"

    system.write_text("Be brief.")
    first = label("q")
    with cache_context(mode="replay"):
        assert label("q") == first
        with pytest.raises(ReplayMissError):
            label("another")
        with pytest.raises(ReplayMissError):
            cached_llm_call(label.__wrapped__, level="call")("q")
        system.write_text("Be kind.")
        with pytest.raises(ReplayMissError, match="one of its model requests"):
            label("q")
    assert provider.count == 1


@pytest.mark.parametrize("level", ["auto", "request"])
@pytest.mark.parametrize("secret", [None, "s"])
@pytest.mark.parametrize(
    "remove",
    [
        lambda function: function.forget("q"),
        lambda function: function.cache_clear(),
        lambda _: purge(everything=True),
        lambda _: purge(scope="acme"),
        lambda _: purge(namespace=__name__),
        lambda _: purge(older_than=0),
    ],
)
def test_a_call_counts_once_and_its_requests_go_with_it(provider, agent, level, secret, remove):
    configure(store=(store := MemoryStore()), secret=secret)
    function = agent(level=level)
    with cache_context(scope="acme"):
        function("q")
        assert [(entry.function, entry.tokens) for entry in entries()] == [
            (function.__qualname__, 13 + 17)
        ]
        assert remove(function) == 1
        assert list(store.scan("")) == []
        assert remove(function) == 0


def test_an_export_carries_the_requests(provider, agent, tmp_path, capsys):
    first = agent()("q")
    main(["export", file := str(tmp_path / "answers.jsonl")])
    purge(everything=True)
    main(["import", file])
    assert capsys.readouterr().out == "Exported 1 entry.\nImported 1 entry.\n"
    assert "Answer 1 to: q" in Path(file).read_text()
    assert (agent()("q"), provider.count) == (first, 2)
    main(["show", next(iter(entries())).key[:8], "--json"])
    bodies = json.loads(capsys.readouterr().out)["answer"]
    assert [json.loads(body)["object"] for body in bodies] == ["response"] * 2


def test_a_failing_store_costs_no_answer(provider, agent):
    class Broken(MemoryStore):
        def get(self, key):
            raise OSError("down")

        def add(self, key, value, ttl):
            raise OSError("down")

    function = agent(store=Broken())
    with pytest.warns(CacheWarning, match="down"):
        assert function("q").startswith("Answer 2")
    assert function.cache_info().errors == 1


def test_identical_requests_in_flight_are_sent_once(provider, agent):
    function, start = agent(), threading.Barrier(8)
    provider.reply = Reply(delay=0.1)
    with ThreadPoolExecutor(8) as pool:
        answers = set(pool.map(lambda _: (start.wait(), function("q"))[1], range(8)))
    assert (len(answers), provider.count) == (1, 2)


def test_savings_come_from_the_wire(provider, openai_client):
    steps = ["plan"]

    @cached_llm_call
    def agent(prompt):
        return [ask(openai_client, f"{prompt} {step}") for step in steps]

    agent("q")
    steps.append("act")
    half, whole = last_call(agent, "q"), last_call(agent, "q")
    assert (half.status, half.ran, half.requests, half.replayed) == ("miss", True, 1, 1)
    assert (whole.status, whole.ran, whole.requests, whole.replayed) == ("hit", False, 0, 0)
    assert agent.cache_info().tokens_saved == 3 * 14


@pytest.mark.parametrize("cache_if, paid", [(None, 2), (bool, 1)])
def test_only_cache_if_keeps_a_whole_reply_with_a_null_finish_reason(cache_if, paid):
    sent = []

    def answer(request):
        sent.append(request)
        choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": None}
        return httpx.Response(200, json={"choices": [choice]})

    @cached_llm_call(cache_if=cache_if, level="request")
    def greet():
        with httpx.Client(transport=httpx.MockTransport(answer)) as client:
            return client.post("http://localhost/chat/completions", json={"messages": []}).text

    assert greet() == greet()
    assert len(sent) == paid


def test_each_call_takes_the_next_line_of_an_open_file(provider, openai_client):
    @cached_llm_call
    def answer_next(questions):
        question = questions.readline()
        return question, ask(openai_client, question)

    def answer_all():
        questions = io.StringIO("a\nb\n")
        return [answer_next(questions), answer_next(questions)]

    assert answer_all() == answer_all()
    assert provider.count == 2
