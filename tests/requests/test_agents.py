"""Agents and query engines under a bare decorator, compared with the plain functions."""

import asyncio
import json
from pathlib import Path

import pytest

from cachedllm import CacheWarning, cached_llm_call
from tests.requests import agents
from tests.requests.agents import PAGES, PROGRAMS, build
from tests.support.provider import Reply

ANSWER = "gpt-4o ~brief #ant #bee #cat #dog"


def name_of(program):
    return f"{program[0].__name__}-{program[1]}"


each_program = pytest.mark.parametrize("program", PROGRAMS, ids=name_of)


@pytest.fixture
def run(provider):
    """Gives a function's answer, and how many requests it paid for."""
    provider.reply = agents.model

    def run(function):
        before = provider.count
        return agents.answer(function, runner), provider.count - before

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield run


@each_program
def test_a_repeat_is_free_and_a_change_gets_the_plain_answer(program, provider, run, monkeypatch):
    ask = cached_llm_call(build(program, provider.url))
    assert [run(ask), run(ask)] == [(ANSWER, 5), (ANSWER, 0)]

    for change, new_word in ({"name": "gpt-4o-mini"}, "mini"), ({"system": "Be ~kind."}, "~kind"):
        plain = build(program, provider.url, **change)
        expected, _ = run(plain)
        assert new_word in expected
        changed = cached_llm_call(plain)
        assert [run(changed)[0], run(changed)] == [expected, (expected, 0)]

    monkeypatch.setitem(PAGES, 3, "#cow")
    if program[0] is agents.llama_index:  # its pages are in its index
        ask = cached_llm_call(build(program, provider.url))
    answer, paid = run(ask)
    assert answer == run(ask.__wrapped__)[0] == ANSWER.replace("#cat", "#cow")
    assert 0 < paid < 5


@each_program
def test_after_a_failed_fourth_request_only_two_are_paid_for(program, provider, run):
    ask = cached_llm_call(build(program, provider.url))
    provider.queue(*[agents.model] * 3, Reply(status=400))
    with pytest.raises(Exception, match="The provider failed"):
        run(ask)
    assert [run(ask), run(ask)] == [(ANSWER, 2), (ANSWER, 0)]


@pytest.mark.parametrize(
    "program", [each for each in PROGRAMS if each[0] is not agents.llama_index], ids=name_of
)
def test_after_a_crash_in_the_fourth_tool_at_most_two_are_paid_for(program, provider, run):
    ask = cached_llm_call(build(program, provider.url))
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(PAGES, 4)
        with pytest.raises(Exception, match="4"):
            run(ask)
    assert provider.count == 4
    answer, paid = run(ask)
    assert answer == ANSWER
    assert paid <= 2


def test_a_restart_is_free(provider, run, python):
    for program in PROGRAMS:
        assert run(cached_llm_call(build(program, provider.url))) == (ANSWER, 5)
    before = provider.count
    printed = python(
        """
        import asyncio, json, sys
        sys.path.insert(0, sys.argv[2])
        from cachedllm import cached_llm_call
        from tests.requests.agents import PROGRAMS, answer, build

        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            asks = (cached_llm_call(build(program, sys.argv[1])) for program in PROGRAMS)
            answers = [answer(ask, runner) for ask in asks]
        print(f"\\n{json.dumps(answers)}")  # smolagents prints too
        """,
        provider.url,
        Path(__file__).parents[2],
    )
    assert json.loads(printed.splitlines()[-1]) == [ANSWER] * len(PROGRAMS)
    assert provider.requests[before:] == []


class TestDspy:
    @pytest.fixture
    def dspy(self, provider, tmp_path, monkeypatch):
        monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "dspy"))
        import dspy

        provider.reply = lambda body: Reply(
            f"[[ ## answer ## ]]\n{body['model']}\n\n[[ ## completed ## ]]"
        )
        return dspy

    def answers(self, dspy, provider, **options):
        @cached_llm_call
        def ask(question):
            return dspy.Predict("question -> answer")(question=question).answer

        for model in "gpt-4o-mini", "gpt-4o", "gpt-4o-mini":
            url = f"{provider.url}/v1"
            lm = dspy.LM(f"openai/{model}", api_base=url, api_key="k", cache=False, **options)
            with dspy.context(lm=lm, adapter=dspy.ChatAdapter()):
                yield ask("Who are you?")

    def test_each_model_is_paid_for_once_through_litellm(self, dspy, provider):
        answers = list(self.answers(dspy, provider, engine="litellm"))
        assert answers == ["gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]
        assert provider.count == 2

    def test_its_own_engine_cannot_be_seen_so_nothing_is_kept(self, dspy, provider):
        with pytest.warns(CacheWarning, match='engine="litellm"'):
            answers = list(self.answers(dspy, provider))
        assert answers == ["gpt-4o-mini", "gpt-4o", "gpt-4o-mini"]
        assert provider.count == 3
