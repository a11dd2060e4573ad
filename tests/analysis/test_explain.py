"""`explain` and `keep_inputs`: why a call would miss, by name."""

from datetime import timedelta

import pytest
from freezegun import freeze_time

from cachedllm import Scope, cache_context, cached_llm_call, configure, entries


class Agent:
    def __init__(self):
        self.system, self.api_key, self.calls, self.db = "Be brief.", "sk-secret", 0, object()

    @cached_llm_call(ttl=600, ignore=("trace", "self.db"))
    def ask(self, prompt, temperature=0.0, trace=None):
        self.calls += 1
        return f"{len([self.system, self.api_key, self.db])} parts"


@pytest.fixture
def agent():
    return Agent()


def test_it_calls_nothing_and_writes_nothing(agent):
    explanation = agent.ask.explain("q")
    assert (explanation.hit, explanation.changed, agent.calls) == (False, [], 0)
    assert "Nothing is stored" in str(explanation)
    assert len(entries()) == 0


def test_it_names_what_is_in_the_key_and_what_is_not(agent):
    explanation = agent.ask.explain("q")
    assert {"prompt", "temperature", "self.system"} <= set(explanation.tracked)
    assert set(explanation.untracked) == {"trace", "self.db", "self.api_key", "self.calls"}
    assert not set(explanation.tracked) & set(explanation.untracked)


def test_it_tells_of_expiry(agent):
    with freeze_time("2027-01-01") as clock:
        agent.ask("q")
        clock.tick(timedelta(minutes=4))
        assert agent.ask.explain("q").hit
        assert "4 minutes old and expires in 6 minutes" in str(agent.ask.explain("q"))
        clock.tick(timedelta(minutes=6))
        assert not agent.ask.explain("q").hit
        assert "has expired" in str(agent.ask.explain("q"))


def test_it_names_what_differs_from_the_nearest_entry(agent):
    for number in range(20):
        agent.ask(f"other {number}", temperature=0.5)
    agent.ask("q")
    assert agent.ask.explain("q", temperature=1.0).changed == ["temperature"]
    assert agent.ask.explain("new").changed == ["prompt"]
    agent.system = "Be kind."
    explanation = agent.ask.explain("q", temperature=1.0)
    assert explanation.changed == ["self.system", "temperature"]
    assert "  self.system  attribute\n  temperature  argument\n" in str(explanation)
    assert "Be " not in str(explanation) + explanation._repr_html_()


SOURCE = """
import os
from cachedllm import cached_llm_call
SYSTEM, CONFIG, label = "a", {"model": "a"}, "1"
def helper(): return "one"
@cached_llm_call(revisions={"index": lambda: label})
def ask(p): return [SYSTEM, CONFIG["model"], helper(), os.getenv("TONE"), open("a.md").read(), "X"]
"""


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("SYSTEM = 'b'", "SYSTEM"),
        ("CONFIG['model'] = 'b'", 'CONFIG["model"]'),
        ("def helper(): return 'two'", "helper"),
        ("os.environ['TONE'] = 'b'", "TONE"),
        ("import pathlib; pathlib.Path('a.md').write_text('b')", "a.md"),
        ("label = '2'", "index"),
        (SOURCE.replace('"X"', '"Y"'), "code"),
    ],
    ids=lambda text: text[:12],
)
def test_it_names_each_kind_of_input(change, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TONE", "a")
    (tmp_path / "a.md").write_text("a")
    exec(SOURCE, names := {"__name__": "notebook"})
    names["ask"]("q")
    assert name in names["ask"].explain("q").tracked
    exec(change, names)
    explanation = names["ask"].explain("q")
    assert (explanation.hit, explanation.changed) == (False, [name])


@pytest.mark.parametrize("other", [None, Scope("acme"), Scope("acme", "bob"), Scope("globex")])
def test_it_compares_only_within_the_scope(agent, other):
    with cache_context(scope=Scope("acme", "alice")):
        agent.ask("q")
    with cache_context(scope=other):
        explanation = agent.ask.explain("q", temperature=1.0)
    assert explanation.changed == []
    assert "Nothing is stored for it in this scope" in str(explanation)


@pytest.mark.parametrize(("block", "why"), [({"bust": True}, "bust"), ({"mode": "off"}, '"off"')])
def test_it_heeds_the_block(agent, block, why):
    agent.ask("q")
    with cache_context(**block):
        explanation = agent.ask.explain("q")
    assert not explanation.hit
    assert why in str(explanation)


def test_kept_inputs_are_shown_side_by_side_as_text(agent):
    configure(keep_inputs=True)
    agent.ask("q")
    agent.system = "<script>\x1b"
    explanation = agent.ask.explain("q")
    assert r"self.system  attribute  Be brief.  <script>\x1b" in str(explanation)
    assert "&lt;script&gt;" in explanation._repr_html_()
    assert "<script>" not in explanation._repr_html_()


@pytest.mark.parametrize("keep", [False, True])
def test_inputs_are_stored_only_on_request_and_credentials_never(keep, store_dir, monkeypatch):
    configure(keep_inputs=keep)
    monkeypatch.setenv("GATEWAY_TOKEN", "hush-1")
    config = {"system": "a system prompt", "headers": {"Authorization": "hush-2"}}
    settings, header = {"openai_api_key": "hush-3"}, "Bearer hush-4"
    url = "https://user:hush-5@gateway.test/v1?key=hush-6"

    @cached_llm_call(ignore=("trace",))
    def ask(prompt, api_key, trace):
        import os

        return len([config, settings["openai_api_key"], os.environ["GATEWAY_TOKEN"], header, url])

    ask("a question", "hush-7", "hush-8")
    stored = b"".join(file.read_bytes() for file in store_dir.rglob("*") if file.is_file())
    assert (b"a question" in stored, b"a system prompt" in stored) == (keep, keep)
    assert b"hush" not in stored
