"""A variable that the code fills on first use gives one key, before, during and after."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Event
from threading import Thread as Model  # a library's object that cannot be described

import openai
import pytest

from cachedllm import cached_llm_call
from tests.support.warned import any_warnings, one_warning


def asker(then):
    model = None

    @cached_llm_call(ignore=("then",))
    def ask(prompt):
        nonlocal model
        if model is None:
            model = Model(name="a")
        then()
        return f"{model.name} {prompt}"

    return ask


def test_a_call_that_fills_it_may_fail():
    ask = asker(lambda: 1 / 0)
    cold = ask.cache_key("q")
    with pytest.raises(ZeroDivisionError):
        ask("q")
    assert ask.cache_key("q") == cold


def test_a_call_that_fills_it_may_still_be_running():
    filled, go_on = Event(), Event()
    ask = asker(lambda: (filled.set(), go_on.wait(60)))
    cold = ask.cache_key("q")
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, "another")
        filled.wait(60)
        meanwhile = ask.cache_key("q")
        go_on.set()
    assert meanwhile == ask.cache_key("q") == cold


def test_a_connection_may_be_made_ahead_but_not_replaced():
    db = None

    def connection():
        nonlocal db
        if db is None:
            db = sqlite3.connect(":memory:")
        return db

    @cached_llm_call
    def ask(prompt):
        return connection().execute("select 1").fetchall()

    cold = ask.cache_key("q")
    connection()
    assert ask.cache_key("q") == cold
    db.close()
    db = sqlite3.connect(":memory:")
    assert ask.cache_key("q") != cold
    db.close()


SPELLINGS = {
    "cache": """
@functools.cache
def system(): return persona()
""",
    "None": """
kept = None
def system():
    global kept
    if kept is None:
        kept = Model(name=persona())
    return kept.name
""",
    "cached_property": """
class Prompts:
    @functools.cached_property
    def system(self): return Model(name=persona())
prompts = Prompts()
def system(): return prompts.system.name
""",
}
START = """
import functools
from threading import Thread as Model
from cachedllm import cached_llm_call
PERSONA, MODEL = "pirate", "a"
def persona(): return f"You are a {PERSONA}"
@cached_llm_call
def ask(prompt): return f"{system()} {MODEL} {prompt}"
"""


def started(*cells):
    namespace = {"__name__": "notebook"}
    for cell in (START, *cells):
        exec(cell, namespace)
    return namespace["ask"]


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("edit", ["PERSONA = 'lawyer'", "def persona(): return 'A lawyer'"])
def test_an_answer_from_a_stale_value_is_not_served_for_a_fresh_one(spelling, edit):
    stale = started(spelling, "ask('q')", edit)
    with any_warnings():  # a stale model counts by identity
        assert "pirate" in stale("q")
    assert "lawyer" in started(spelling, edit)("q")


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_it_is_not_made_stale_by_what_it_was_not_made_from(spelling):
    warm = started(spelling, "ask('q')", "MODEL = 'b'")
    assert warm.cache_key("q") == started(spelling, "MODEL = 'b'").cache_key("q")


def test_a_client_that_was_made_on_first_use_counts_for_a_new_endpoint():
    @cache
    def client():
        return openai.OpenAI(api_key="k", base_url="http://127.0.0.1:1")

    ask = cached_llm_call(lambda: client().base_url.port)
    assert ask() == ask() == 1
    client().base_url = "http://127.0.0.1:2"
    assert (ask(), ask.cache_info().hits) == (2, 1)


def test_a_client_that_was_put_there_before_the_first_call_counts_as_itself():
    def asker(client):
        @cached_llm_call
        def ask():
            nonlocal client
            if client is None:
                client = openai.OpenAI(api_key="k", base_url="http://127.0.0.1:1")
            return client.base_url.port

        return ask

    assert asker(None)() == 1
    assert asker(openai.OpenAI(api_key="k", base_url="http://127.0.0.1:2"))() == 2


def test_data_that_is_loaded_on_first_use_counts_from_the_second_call():
    examples = None

    @cached_llm_call
    def ask():
        nonlocal examples
        examples = examples or ["a"]
        return list(examples)

    with one_warning("examples changed during the call"):
        assert ask() == ask() == ask() == ["a"]
    examples.append("b")
    assert (ask(), ask.cache_info().hits) == (["a", "b"], 1)
