"""Each warning comes once, names the read, and gives a fix that works."""

import time
import warnings

import pytest

from cachedllm import CacheWarning, cached_llm_call
from tests.support.warned import one_warning


def test_a_read_that_keeps_changing_is_named_at_the_third_miss():
    now = 0

    def ask(prompt):
        return f"{now} {prompt}"

    cached, fixed = cached_llm_call(ask), cached_llm_call(ask, ignore=("now",))
    for now in range(2):  # noqa: B007
        cached("q")
    with one_warning(r"missed 3 times running because now keeps changing.*ignore=\('now',\)"):
        now = 2
        cached("q")
    for now in range(3, 6):  # noqa: B007
        cached("q"), fixed("q")
    assert fixed.cache_info().hits == 2


def test_edits_with_hits_or_other_arguments_between_them_are_no_cause_for_warning():
    system = 0

    @cached_llm_call
    def ask(prompt):
        return f"{system} {prompt}"

    for system in range(4):  # noqa: B007
        ask("q"), ask("q")
    for system in range(4):
        ask(system)
    assert ask.cache_info().misses == 8


def test_large_data_is_keyed_with_a_word_on_its_cost():
    corpus = ["x" * 1_000_000] * 17

    @cached_llm_call
    def ask(prompt):
        return len("".join(corpus))

    with one_warning(r"corpus is 17 MB.* ms .*ignore=\('corpus',\) with revisions"):
        ask("q")
    corpus[9] = "y"
    assert ask("q") == 16_000_001


def test_what_counts_by_identity_is_never_taken_for_a_new_object_at_its_address():
    handle = None

    @cached_llm_call
    def ask(prompt):
        return next(iter([handle])) and prompt

    with pytest.warns(CacheWarning, match="handle"):
        for _ in range(50):
            handle = None
            handle = (letter for letter in "abc")
            ask("q")
    assert ask.cache_info().hits == 0


def test_a_read_that_cannot_be_an_argument_is_no_error():
    loop, nan = [time], float("nan")
    loop.append(loop)

    @cached_llm_call
    def ask(prompt):
        return len([loop, nan, {"temperature": nan}])

    assert ask("q") == ask("q")
    assert ask.cache_info().hits == 1


def test_an_ignore_that_names_nothing_is_pointed_out():
    @cached_llm_call(ignore=("SYSTM",))
    def ask(prompt):
        return prompt

    with one_warning("ignore names 'SYSTM'"):
        ask("a"), ask("b")


def test_a_change_inside_the_instance_is_named_by_its_attribute():
    def send(agent):
        agent.sent += 1
        return "an answer"

    class Agent:
        def __init__(self):
            self.model, self.sent = "a", 0

        def ask(self, prompt):
            return send(self)

    with one_warning(r"self.sent changed during the call.*ignore=\('self.sent',\)"):
        cached_llm_call(Agent.ask)(Agent(), "q")
    agent, fixed = Agent(), cached_llm_call(Agent.ask, ignore=("self.sent",))
    fixed(agent, "q"), fixed(agent, "q")
    assert agent.sent == 1


def test_a_gemini_chat_session_moves_on_with_no_warning(provider):
    from google import genai

    with genai.Client(api_key="test", http_options={"base_url": provider.url}) as client:
        chat = client.chats.create(model="a")

        @cached_llm_call
        def say(text):
            return chat.send_message(text).text

        say("a"), say("a")
    assert [len(request["contents"]) for request in provider.requests] == [1, 3]


class Touchy:
    def __getattribute__(self, name):
        raise RuntimeError(name)


class TouchyClass(type):
    def __getattr__(cls, name):
        raise RuntimeError(name)


def unbound_proxy():
    import flask

    return flask.request


@pytest.mark.parametrize("make", [Touchy, TouchyClass("Odd", (), {}), unbound_proxy])
def test_a_read_that_resents_inspection_never_costs_the_answer(make):
    odd, held = make(), [make()]

    @cached_llm_call
    def ask(prompt):
        return prompt or [odd.text, odd(), odd["a"], odd, held]

    with warnings.catch_warnings(action="ignore"):
        assert [ask("q"), ask("q")] == ["q", "q"]
