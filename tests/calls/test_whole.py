"""When a call is stored whole, when only its requests are, and what the user is told."""

import contextlib
import datetime
import json
import sqlite3
import sys
import threading
import uuid

import httpx
import pytest
from freezegun import freeze_time

from cachedllm import KeyFieldError, cached_llm_call, configure, entries
from tests.requests.support import ask, last_call
from tests.support.provider import Reply
from tests.support.warned import one_warning


def fate(function, *args):
    """What becomes of a repeat."""
    function(*args)
    call = last_call(function, *args)
    return "paid" if call.requests else "by request" if call.ran else "whole"


def post(url, body):
    return httpx.post(url, json=body, verify=False)


def test_a_plain_function_is_skipped(openai_client):
    assert fate(cached_llm_call(lambda prompt: ask(openai_client, prompt)), "q") == "whole"


def other_traffic(client, folder):
    post(f"{client.base_url}search", {"query": "q"})
    return ask(client, "q")


def a_written_file(client, folder):
    (folder / "answer.txt").write_text(answer := ask(client, "q"))
    return answer


def a_thread(client, folder):
    answers = []
    thread = threading.Thread(target=lambda: answers.append(ask(client, "q")))
    thread.start()
    thread.join()
    return answers[0]


def the_calendar(client, folder):
    return ask(client, f"It is {datetime.date.today().year // 100}00-something")


def no_result(client, folder):
    ask(client, "q")


def a_result_that_cannot_be_stored(client, folder):
    return ask(client, "q"), threading.Lock()


@pytest.mark.parametrize(
    "function",
    [
        other_traffic,
        a_written_file,
        a_thread,
        the_calendar,
        no_result,
        a_result_that_cannot_be_stored,
    ],
)
def test_with_a_doubt_the_function_runs_and_pays_nothing(openai_client, tmp_path, function):
    cached = cached_llm_call(function, ignore=("folder",))
    assert fate(cached, openai_client, tmp_path) == "by request"


@pytest.mark.parametrize("option", [{"level": "call"}, {"key": "fixed"}])
def test_the_user_may_overrule_a_doubt_but_not_a_failure(provider, openai_client, option):
    @cached_llm_call(**option)
    def label():
        answer = "neutral"
        with contextlib.suppress(Exception):
            answer = the_calendar(openai_client, None)
        return answer

    provider.queue(Reply(status=503), Reply("positive"))
    assert (label(), fate(label), label()) == ("neutral", "whole", "positive")


def test_a_function_with_no_model_is_stored_unless_its_traffic_failed(provider):
    search = cached_llm_call(lambda url: post(url, {"query": "q"}).status_code)
    assert fate(search, f"{provider.url}/search") == "whole"  # a 404 is an answer
    provider.reply = Reply(status=503)
    assert fate(search, f"{provider.url}/chat/completions") != "whole"


def test_a_retry_that_succeeded_is_free_and_then_whole(provider, openai_client):
    @cached_llm_call
    def label(prompt):
        return ask(openai_client, prompt) or ask(openai_client, prompt)

    provider.queue(Reply(""))
    assert [fate(label, "q"), fate(label, "q"), provider.count] == ["by request", "whole", 2]


def test_an_inner_call_that_is_not_whole_makes_the_outer_one_run(provider, openai_client):
    inner = cached_llm_call(lambda prompt: ask(openai_client, prompt), level="request")
    outer = cached_llm_call(lambda prompt: inner(prompt).upper())
    outer("q")
    call = last_call(outer, "q")
    assert (call.status, call.ran, provider.count) == ("hit", True, 1)
    assert "which was not stored whole" in str(outer.explain("q"))


def test_an_argument_that_cannot_be_keyed_is_a_doubt(provider, openai_client):
    @cached_llm_call
    def summarise(db):
        return ask(openai_client, str(db.execute("SELECT 1").fetchall()))

    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        assert fate(summarise, db) == "by request"
        with pytest.raises(KeyFieldError):
            summarise.cache_key(db)
        with one_warning("not stored, because db"):
            assert cached_llm_call(lambda db: "local")(db) == "local"


def test_an_early_return_is_not_stored_after_a_restart_either(provider, python):
    source = """
        import cachedllm, httpx, sqlite3, sys

        @cachedllm.cached_llm_call
        def answer(topic):
            with sqlite3.connect("docs.db") as docs:
                if not docs.execute("SELECT * FROM docs WHERE topic = ?", [topic]).fetchall():
                    return "Nothing found"
            body = {"model": "m", "messages": [{"role": "user", "content": topic}]}
            return httpx.post(URL, json=body).json()["choices"][0]["message"]["content"]

        URL, known, asked = sys.argv[1:]
        with sqlite3.connect("docs.db") as db:
            db.execute("CREATE TABLE IF NOT EXISTS docs (topic)")
            db.execute("INSERT INTO docs VALUES (?)", [known])
        print(answer(asked))
    """
    url = f"{provider.url}/v1/chat/completions"
    answers = [python(source, url, *topics) for topics in ("aa", "ab", "bb")]
    assert answers == ["Answer 1 to: a", "Nothing found", "Answer 2 to: b"]


def test_a_call_around_a_whole_hit_knows_that_a_model_was_asked(provider, python):
    source = """
        import cachedllm, httpx, sqlite3, sys

        @cachedllm.cached_llm_call
        def ask(url, text):
            body = {"model": "m", "messages": [{"role": "user", "content": text}]}
            return httpx.post(url, json=body).json()["choices"][0]["message"]["content"]

        @cachedllm.cached_llm_call
        def summarise(url):
            return ask(url, *sqlite3.connect("rows.db").execute("SELECT * FROM rows").fetchone())

        url, function, row = sys.argv[1:]
        with sqlite3.connect("rows.db") as db:
            db.executescript(f"DROP TABLE IF EXISTS rows; CREATE TABLE rows AS SELECT '{row}'")
        print(ask(url, row) if function == "ask" else summarise(url))
    """
    url = f"{provider.url}/v1/chat/completions"
    steps = [("ask", "a"), ("summarise", "a"), ("summarise", "b")]
    assert [python(source, url, *step)[-1] for step in steps] == ["a", "a", "b"]


def test_explain_names_the_doubt_and_the_stored_requests(openai_client):
    db = sqlite3.connect(":memory:")

    @cached_llm_call
    def chat(text):
        return ask(openai_client, ask(openai_client, f"{text} {[*db.execute('SELECT 1')]}"))

    with contextlib.closing(db):
        chat("q")
        said = str(chat.explain("q"))
    assert said.startswith("chat() runs every time, because it uses db (a sqlite3.Connection).\n")
    assert "cached one by one: 2 are stored for these arguments, the newest" in said


def test_explain_does_not_say_miss_after_an_edit_that_will_probably_be_free(openai_client):
    @cached_llm_call
    def label(text):
        return ask(openai_client, text)

    label("q")

    @cached_llm_call
    def label(text):
        return ask(openai_client, text).strip()

    explanation = label.explain("q")
    assert (explanation.hit, explanation.changed) == (False, ["code"])
    assert "would miss" not in str(explanation) and "1 is stored" in str(explanation)
    assert "would miss" in str(label.explain("another"))


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (Reply(finish="filter"), "refused, filtered"),
        (Reply(status=500), "raised InternalServerError"),
        (Reply("Error: none"), "reads as an error"),
    ],
)
def test_explain_says_why_a_result_was_not_stored(provider, openai_client, reply, why):
    def label(text):
        return ask(openai_client, text)

    provider.reply = reply
    with contextlib.suppress(Exception):
        cached_llm_call(label)("q")
    assert why in str(cached_llm_call(label).explain("q"))


def test_a_request_that_differs_each_time_is_reported_across_restarts(provider, python):
    source = """
        import cachedllm, datetime, openai, sys
        client = openai.OpenAI(base_url=sys.argv[1], api_key="k")

        @cachedllm.cached_llm_call
        def ask(prompt):
            return client.responses.create(model="m", input=f"{datetime.datetime.now()}").id

        for _ in range(int(sys.argv[2])):
            ask("q")
    """
    python(source, f"{provider.url}/v1", 2)
    python(source, f"{provider.url}/v1", 1, warns=True)


def a_random_id(client, url):
    return ask(client, f"{datetime.date.today()} {uuid.uuid4()}")


@cached_llm_call
def inner_ask(client, prompt):
    return ask(client, prompt)


def a_timestamp_for_an_inner_call(client, url):
    return inner_ask(client, f"{datetime.datetime.now()}")


def a_timestamp_for_an_inner_call_that_runs(client, url):
    return cached_llm_call(ask, level="request")(client, f"{datetime.datetime.now()}")


def a_bad_parser(client, url):
    return json.loads(ask(client, "q"))


def a_paid_tool(client, url):
    post(f"{url}/search", {"query": "q"})
    return ask(client, "q")


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (a_random_id, 'differs each time.*level="call"'),
        (a_timestamp_for_an_inner_call, "differs each time"),
        (a_timestamp_for_an_inner_call_that_runs, "differs each time"),
        (a_bad_parser, "never good.*cache_if"),
        (a_paid_tool, "same POST to 127.0.0.1.*decorate the tool"),
    ],
)
def test_paying_three_times_running_gives_one_warning(provider, openai_client, function, named):
    def call():
        with contextlib.suppress(ValueError):
            cached(openai_client, provider.url)

    cached = cached_llm_call(function)
    call(), call()
    with one_warning(named):
        call(), call()


def test_a_free_run_ends_a_streak(provider, openai_client):
    rows = iter("aabcc")

    @cached_llm_call
    def report():
        return ask(openai_client, next(rows))

    assert [last_call(report).requests for _ in range(5)] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize("reply", [Reply(), Reply("Done, as you «asked».\n")])
def test_a_chat_that_moves_on_is_no_leak(provider, openai_client, reply):
    history = []

    @cached_llm_call
    def chat(text):
        history.append(text)
        history.append(ask(openai_client, " ".join(history)))
        return history[-1], ask(openai_client, f"Is turn {len(history)} safe?")

    provider.reply = reply
    for _ in range(5):
        chat("yes")
    assert (provider.count, len(history), len(entries())) == (10, 10, 1)


def test_an_argument_that_each_call_changes_is_named_if_it_costs_money(openai_client):
    @cached_llm_call
    def label(prompt, bill):
        bill["dollars"] += 0.01
        return ask(openai_client, prompt)

    bill = {"dollars": 0.0}
    for prompt in "abcqq":
        label(prompt, bill)
    with one_warning("changes the argument bill"):
        label("q", bill)


def test_a_function_whose_requests_cannot_be_seen_warns_at_once():
    with one_warning("no model request could be seen"):
        cached_llm_call(lambda prompt: "a local answer", level="request")("q")


@pytest.mark.parametrize("level", ["auto", "request"])
def test_in_a_repl_the_default_ttl_warns_before_it_pays(
    provider, openai_client, monkeypatch, level
):
    def label(prompt):
        return ask(openai_client, prompt)

    default, chosen = (cached_llm_call(label, level=level, **ttl) for ttl in ({}, {"ttl": 300}))
    with freeze_time() as time:
        answers = [*map(default, "abcde")]
        time.tick(301)
        default("a")  # in a script
        monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
        chosen("b")
        with one_warning(r"configure\(ttl=None\)"):
            default("c"), default("d")
        configure(ttl=None)
        assert default("e") == answers[-1]
