"""Which functions that ask over HTTP are skipped on a repeat, and why the others run."""

import os
import sqlite3
import warnings
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from freezegun import freeze_time

from cachedllm import cache_context, cached_llm_call
from tests.conftest import ROOT

START = """
import collections, datetime, functools, json, logging, os, queue, sqlite3, time
import openai, pydantic
from cachedllm import cached_llm_call
def send(text, client=None): return (client or sdk).responses.create(model="m", input=str(text)).id
"""

NO_DOUBT = {
    "a client for each call": "def ask(p): return send(p, openai.OpenAI())",
    "a client that it imports": """
def ask(p):
    from openai import OpenAI
    return send(p, OpenAI())""",
    "a client that is passed": "def ask(p, client=openai.OpenAI()): return send(p, client)",
    "a lazy client": """
client = None
def ask(p):
    global client
    client = client or openai.OpenAI()
    return send(p, client)""",
    "a lazy client that a helper makes": """
client = None
def connect():
    global client
    client = openai.OpenAI()
def ask(p):
    if client is None:
        connect()
    return send(p, client)""",
    "a client behind functools.cache": """
@functools.cache
def client(): return openai.OpenAI()
def ask(p): return send(p, client())""",
    "a prompt behind functools.cache": """
@functools.cache
def system(): return "Be brief."
def ask(p): return send([system(), p])""",
    "retries and a timer": """
def ask(p):
    began = time.perf_counter()
    for attempt in range(3):
        try:
            return send(p)
        except openai.RateLimitError:
            time.sleep(2**attempt)
        finally:
            logging.getLogger("app").debug("%s at %s", time.perf_counter() - began, time.time())""",
    "counters and a log": """
calls, cost, prompts, log = 0, {"usd": 0.0}, [], logging.getLogger("app")
by_prompt = collections.Counter()
def ask(p):
    global calls
    calls += 1
    cost["usd"] += 0.01
    by_prompt[p] += 1
    prompts.append(p)
    log.debug(f"call {calls}, {len(prompts)} prompts: {prompts}, {json.dumps(cost)}")
    return send(p)""",
    "a schema": """
class Answer(pydantic.BaseModel):
    id: str
def ask(p): return Answer(id=send([p, Answer.model_json_schema()]))""",
    "variables that are named like the calendar": """
now, today = "9:00", "Monday"
def ask(p): return send([now, today, p])""",
    "a variable and a method that are named like a look for a file": """
class Notes:
    def exists(self): return True
notes, exists = Notes(), True
def ask(p): return send([notes.exists(), exists, p])""",
    "a log that has the name of something that it measures": """
class seen: p = []
def ask(p): seen.p.append(p); return send(len(p))""",
    "today's date in a text that is given": """
def ask(p, note=f"Written on {datetime.date.today()}"): return send([note, p])""",
    "a date that is given": """
day = datetime.date(2020, 1, 1)
def ask(p): return send([day.strftime("%Y"), p])""",
}

# The doubt as `explain` words it, the function, and the name whose `ignore` removes it.
DOUBTS = [
    (
        "it changes history",
        "history = []\ndef ask(p): history.append(p); return send(history[0])",
        "history",
    ),
    (
        "it changes state.last",
        "class state: pass\ndef ask(p): state.last = send(p); return 1",
        "state",
    ),
    ("it reads its counter n[0]", "n = [0]\ndef ask(p): n[0] += 1; return send(n[0] > 0)", "n"),
    (
        "it uses db (a sqlite3.Connection)",
        "db = connection\ndef ask(p): return send(bool(db))",
        "db",
    ),
    ("it uses a queue", "jobs = queue.Queue()\ndef ask(p): return send(jobs.qsize())", "jobs"),
    ("rows is a list_iterator", "def ask(p, rows=iter([])): return send(p)", "rows"),
    ("it is given a function", "def ask(p, on_token=print): return send(p)", "on_token"),
    ("it refers to click", "import click\ndef ask(p): return send(click.unstyle(p))", "click"),
    ("it refers to click", "def ask(p): import click; return send(click.unstyle(p))", "click"),
    (
        "it reads the calendar",
        "def ask(p): return send(datetime.date.today().year > 0)",
        "datetime",
    ),
    (
        "it reads the calendar",
        "from time import strftime as f\ndef ask(p): return send(f('a'))",
        "f",
    ),
    (
        "it looks for a file",
        "def has(p): return os.path.exists(p)\ndef ask(p): return send(has(p))",
        "has",
    ),
    (
        "it reads the calendar",
        "day = datetime.date.min\ndef ask(p): return send(day.today() > day)",
        "day",
    ),
    (
        "it reads the calendar",
        "def ask(p, clock=datetime.date): return send(bool(clock.today()))",
        "clock",
    ),
    (
        "it reads the calendar",
        "class Note(pydantic.BaseModel):\n"
        "    at: object = pydantic.Field(default_factory=datetime.datetime.now)\n"
        "def ask(p): return send(bool(Note().at))",
        "Note",
    ),
    (
        'a data library for "today"',
        "import numpy\ndef ask(p): return send(numpy.datetime64('today').size)",
        "numpy",
    ),
    (
        "it writes rows",
        "import csv, io\nrows = csv.writer(io.StringIO())\n"
        "def ask(p): rows.writerow(p); return send(p)",
        "rows",
    ),
    (
        "it may write to out",
        "out = output\ndef ask(p): out.write(p); return send(p)",
        "out",
    ),
    (
        "it starts a task",
        "import asyncio\ndef ask(p): return send(p) or asyncio.create_task(asyncio.sleep(0))",
        "asyncio",
    ),
    (
        "it reads the calendar",
        "facts = [datetime.date.today]\ndef ask(p): return send([bool(get()) for get in facts])",
        "facts",
    ),
    (
        "it reads the state of the process",
        "sources = [os.getenv]\ndef ask(p): return send([get('TONE') for get in sources])",
        "sources",
    ),
    ("it draws a random", "import random\ndef ask(p): return send(random.random() < 1)", "random"),
    (
        "it draws a random",
        "from uuid import uuid4 as new\ndef ask(p): return send(not new())",
        "new",
    ),
    ("by a computed name", "def ask(p): return send(os.getenv(p))", "os"),
    ("it uses eval()", "def ask(p): return send(eval('1'))", "eval"),
    (
        "it uses up, whose",
        "up = functools.cache(lambda p: p)\ndef ask(p): return send(up(p))",
        "up",
    ),
]


@pytest.fixture
def define(provider, openai_client, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    connection = sqlite3.connect(":memory:")

    def define(source, **options):
        names = {"__name__": "notebook", "sdk": openai_client, "connection": connection}
        names["output"] = output
        exec(START + source, names)
        return cached_llm_call(names["ask"], **options)

    with open(tmp_path / "answers.txt", "w") as output:
        yield define
    connection.close()


def repeat(ask):
    """What became of the second of two calls."""
    with cache_context() as block:
        assert ask("q") == ask("q")
    return block.last.status, block.last.ran


@pytest.mark.parametrize("source", NO_DOUBT.values(), ids=NO_DOUBT)
def test_a_plain_function_is_skipped(define, source, provider):
    assert repeat(define(source)) == ("hit", False)
    assert provider.count == 1


@pytest.mark.parametrize(("doubt", "source", "name"), DOUBTS, ids=[row[0] for row in DOUBTS])
def test_a_function_with_a_doubt_runs_until_its_input_is_ignored(define, doubt, source, name):
    ask = define(source)
    assert doubt in str(ask.explain("q"))
    assert repeat(ask) == ("hit", True)
    assert repeat(define(source, ignore=(name,))) == ("hit", False)


@pytest.mark.parametrize("stamp", ["time.time()", "time.time_ns()", "clock(datetime.date)"])
def test_a_request_that_holds_the_time_is_sent_again_the_next_day(define, provider, stamp):
    source = """
import jinja2
def clock(cls): return jinja2.Template("{{ cls.today() }}").render(cls=cls)
"""
    ask = define(f"{source}def ask(p): return send([p, {stamp}])", ttl=None)
    with freeze_time() as clock:
        assert repeat(ask) == ("hit", True)
        assert "holds the current date or time" in str(ask.explain("q"))
        clock.tick(86400)
        ask("q")
    assert provider.count == 2


def test_a_frozen_clock_that_is_imported_by_name_is_still_the_calendar(define):
    with freeze_time("2020-01-01"):
        ask = define("from time import strftime\ndef ask(p): return send([p, strftime('%A')])")
        assert "it reads the calendar" in str(ask.explain("q"))
        assert repeat(ask) == ("hit", True)


@pytest.mark.parametrize("real_calls", [0, 1])
def test_a_fake_on_a_client_in_a_script_does_not_answer_for_the_real_one(
    python, provider, real_calls
):
    script = f"""
        import sys, types, openai
        from cachedllm import cached_llm_call
        assert not {{"pytest", "unittest.mock"}} & sys.modules.keys()
        client = openai.OpenAI(base_url="{provider.url}/v1", api_key="sk-test")

        @cached_llm_call
        def ask(text):
            return client.responses.create(model="m", input=text).id

        for _ in range({real_calls}):
            ask("earlier")
        client.responses.create = lambda **request: types.SimpleNamespace(id="fake")
        assert ask("q") == "fake"
        del client.responses.create
        assert ask("q") != "fake"
    """
    python(script)
    assert provider.count == 1 + real_calls


def test_a_library_upgrade_runs_the_function_and_pays_only_if_it_asks_otherwise(
    python, provider, tmp_path
):
    """The library is a stand-in, installed under the name of a known one."""
    packages = tmp_path / "site-packages"
    (packages / "json_repair-1.dist-info").mkdir(parents=True)
    script = f"""
        import json_repair, openai
        from cachedllm import cache_context, cached_llm_call
        client = openai.OpenAI(base_url="{provider.url}/v1", api_key="sk-test")

        @cached_llm_call
        def ask(text):
            return client.responses.create(model="m", input=json_repair.loads(text)).id

        with cache_context() as block:
            ask("q")
        print(block.last.status, block.last.ran)
    """

    def run_with(version, body):
        (packages / "json_repair-1.dist-info/METADATA").write_text(f"Version: {version}")
        (packages / "json_repair.py").write_text(f"def loads(text): return {body}")
        return python(script, env={"PYTHONPATH": os.pathsep.join([str(packages), str(ROOT)])})

    assert run_with(1, "text") == "miss True"
    assert run_with(2, "text") == "hit True"
    assert run_with(2, "text") == "hit False"
    assert run_with(3, "text.upper()") == "miss True"


@pytest.mark.parametrize(
    ("library", "value", "option"),
    [
        ("pandas", "pandas.Series([1 / 3])", "pandas.option_context('display.precision', 2)"),
        ("numpy", "numpy.array([1 / 3])", "numpy.printoptions(precision=2)"),
        ("decimal", "decimal.Decimal(1) / 3", "decimal.localcontext(prec=2)"),
    ],
)
def test_a_librarys_global_options_count(define, provider, library, value, option):
    ask = define(f"import {library}\ndef ask(p): return send({value})")
    assert repeat(ask) == ("hit", False)
    with eval(option, ask.__wrapped__.__globals__):
        assert ask.explain("q").changed == [library]
        ask("q")
    assert provider.count == 2


def test_an_early_return_is_not_stored_if_the_function_has_a_client_and_a_doubt(define):
    ask = define("rows = iter([0, 1])\ndef ask(p): return send(p) if next(rows) else 'none found'")
    assert ask("q") == "none found" != ask("q")


@pytest.mark.parametrize(
    "body",
    [
        "return openai.types.CompletionUsage.model_construct(total_tokens=n).total_tokens",
        "return [n, str(openai.NOT_GIVEN), openai.RateLimitError.__name__]",
        "from openai import APIError; return n",
    ],
)
def test_a_fake_may_use_an_sdks_types(define, body):
    assert repeat(define(f"n = 0\ndef ask(p): global n; n += 1; {body}")) == ("hit", False)


def test_a_client_whose_method_is_mocked_is_a_fake(define, openai_client):
    ask = define("n = 0\ndef ask(p): global n; n += 1; return [n, sdk.responses.create().id]")
    with patch.object(openai_client.responses, "create", return_value=SimpleNamespace(id="a")):
        assert repeat(ask) == ("hit", False)


class Voter:
    def __init__(self, client, number):
        self.client, self.number, self.last = client, number, None

    @cached_llm_call
    def vote(self, question, tool=None, rounds=1):
        self.last = self.client.responses.create(model="m", input=question).output_text
        return self.number, self.last


def test_instances_that_differ_in_a_number_get_answers_of_their_own(provider, openai_client):
    votes = [[Voter(openai_client, n).vote("q") for n in range(3)] for _ in range(2)]
    assert votes[0] == votes[1]
    assert len({answer for _, answer in votes[0]}) == provider.count == 3


def test_a_request_is_kept_when_a_tool_is_edited_or_a_default_is_spelled(provider, openai_client):
    voter = Voter(openai_client, 1)
    voter.vote("q", lambda: "old")
    voter.vote("q", lambda: "new", rounds=1)
    assert provider.count == 1
    voter.vote("q", lambda: "new", rounds=2)
    assert provider.count == 2


def test_an_instance_with_no_connection_is_skipped_although_another_has_one(define):
    source = """
class Agent:
    def __init__(self, db): self.db = db
    def ask(self, p): return send([p, bool(self.db)])
ask = Agent.ask"""
    ask = define(source)
    agent = ask.__wrapped__.__globals__["Agent"]
    connected = agent(ask.__wrapped__.__globals__["connection"])
    for _ in range(2):
        assert repeat(lambda prompt: ask(connected, prompt)) == ("hit", True)
    assert repeat(lambda prompt: ask(agent(None), prompt)) == ("hit", False)


def test_a_bad_answer_is_withheld_even_if_each_call_changes_what_it_reads(provider, openai_client):
    tally = {"calls": 0.0}

    def bump(counts):
        counts["calls"] += 1

    @cached_llm_call
    def ask(prompt):
        bump(tally)
        return int(openai_client.responses.create(model="m", input=prompt).output_text)

    for _ in range(3):
        with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="invalid"):
            ask("q")
    assert provider.count == 3
