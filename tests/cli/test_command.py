"""The `cachedllm` command, and the files that it exports and imports."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import diskcache
import pytest
from freezegun import freeze_time

from cachedllm import Scope, cache_context, cached_llm_call, configure, entries
from cachedllm._cli.main import main
from tests.support.servers import redis_server

COMMANDS = [["stats"], ["ls"], ["show", "ab"], ["purge", "--everything"], ["export", "out.jsonl"]]


@cached_llm_call(namespace="app", ttl=None)
def ask(prompt):
    return f"About {prompt}"


@cached_llm_call(namespace="jobs", ttl=3600)
def summarise(prompt):
    usage = {"prompt_tokens": 1000, "completion_tokens": 200}
    choices = [{"message": {"content": prompt}}]
    return {"object": "chat.completion", "model": "gpt-4o", "choices": choices, "usage": usage}


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Gives what the command printed, on both streams."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert status == code, err
        return json.loads(out) if "--json" in arguments else out + err

    return run


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(params=["disk", "redis"])
def store(request, run, monkeypatch):
    if request.param == "redis":
        monkeypatch.setenv("CACHEDLLM_STORE", request.getfixturevalue("redis_url"))
        run("purge", "--everything")


@pytest.fixture
def filled():
    with freeze_time(datetime.now(UTC) - timedelta(days=3)):
        ask("old")
    summarise("new")
    for scope in (Scope("acme", "alice"), Scope("acme", "bob"), Scope("globex")):
        with cache_context(scope=scope):
            ask("limits")


@pytest.fixture
def export(filled, run):
    run("export", "all.jsonl")
    return Path("all.jsonl")


def test_stats_counts_by_function(store, filled, run):
    stats = run("stats", "--json")
    assert (stats["entries"], stats["tokens"], stats["cost"]) == (5, 1200, pytest.approx(0.0045))
    assert stats["functions"]["app.ask"]["entries"] == 4
    assert stats["functions"]["app.ask"]["cost"] is None
    header, _, jobs, total = run("stats").splitlines()
    assert total.split()[:2] == ["total", "5"]
    assert header.index("tokens") + len("tokens") == jobs.index("1,200") + len("1,200")


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["--namespace", "jobs"], 1),
        (["--scope", "acme"], 2),
        (["--scope", "acme", "--principal", "bob"], 1),
        (["--scope", "acme", "--namespace", "jobs"], 0),
    ],
)
def test_every_command_filters_alike(store, filled, run, filters, count):
    assert len(run("ls", "--json", *filters)) == count
    assert run("stats", "--json", *filters)["entries"] == count
    assert run("export", "some.jsonl", "--json", *filters) == {"exported": count}
    assert run("purge", "--json", *filters) == {"removed": count}
    assert len(entries()) == 5 - count


def test_show_takes_the_key_that_ls_prints(store, filled, run):
    start = run("ls").splitlines()[-1].split()[0]
    assert run("show", start).endswith("\n\nAbout old\n")
    shown = run("show", start, "--json")
    assert (shown["key"], shown["answer"]) == (ask.cache_key("old"), "About old")
    assert "no entry has" in run("show", "xyz", code=1)
    assert "more than one" in run("show", "", code=1)


def test_show_gives_a_response_as_the_provider_sent_it(run, openai_client):
    create = cached_llm_call(openai_client.chat.completions.create)
    response = create(model="gpt-4o", messages=[{"role": "user", "content": "Hello"}])
    [entry] = entries()
    answer = run("show", entry.key, "--json")["answer"]
    assert answer == response.model_dump() | {"_request_id": "req_1"}


@pytest.mark.parametrize(("age", "count"), [("30m", 1), ("71.5h", 1), ("2d", 1), ("7d", 0)])
def test_purge_takes_a_duration(filled, run, age, count):
    assert run("purge", "--older-than", age, "--json") == {"removed": count}


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        ([], 1, "--everything"),
        (["--principal", "bob"], 1, "needs --scope"),
        (["--scope", ""], 1, "blank"),
        *[([f"--older-than={age}"], 2, "30m or 7d") for age in ("7", "-1d", "1M", "soon")],
    ],
)
def test_an_unclear_purge_removes_nothing(filled, run, arguments, code, advice):
    assert advice in run("purge", *arguments, code=code)
    assert len(entries()) == 5


def other_database(folder):
    with closing(sqlite3.connect(folder / "cache.db")) as database:
        database.execute("CREATE TABLE notes (text)")


@pytest.mark.parametrize(
    "furnish",
    [
        Path.rmdir,
        pytest.param(lambda folder: None, id="empty"),
        pytest.param(lambda folder: (folder / "notes.txt").touch(), id="other files"),
        pytest.param(lambda folder: (folder / "cache.db").write_text("mine" * 99), id="text"),
        pytest.param(lambda folder: diskcache.Cache(folder).close(), id="diskcache"),
        other_database,
    ],
)
def test_a_directory_that_is_no_store_is_left_alone(run, tmp_path, furnish):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    (tmp_path / "there").mkdir()
    furnish(tmp_path / "there")
    before = contents()
    for command in COMMANDS:
        assert "is not a cachedllm store" in run(*command, "--store", "there", code=1)
    assert contents() == before


def test_a_server_that_is_down_is_named_without_its_password(run, tmp_path):
    with redis_server(tmp_path / "redis", password="hunter2") as server:
        server.stop()
        for command in COMMANDS:
            said = run(*command, "--store", server.url, code=1)
            assert "RedisStore" in said and "hunter2" not in said


def test_a_terminal_gets_no_control_characters_and_columns_line_up(run):
    configure(keep_inputs=True)
    hostile = "\x1b[2J\x9b\r\u202e\ud800"
    with cache_context(scope=hostile):
        ask(hostile)
        shown = run("ls") + run("show", ask.cache_key(hostile))
    assert shown.replace("\n", "").isprintable() and "About \\x1b[2J" in shown
    with cache_context(scope="東京"):
        ask("👩\u200d🔬")
    header, row = run("ls", "--scope", "東京").replace("東京", "wide").splitlines()
    assert row[header.index("age") - 2 :].startswith("  ") and row[header.index("age")].isdigit()
    assert "👩\u200d🔬" in row


@dataclass
class Invoice:
    total: Decimal


@cached_llm_call
def odd(which):
    return [
        Invoice(Decimal("1.10")),
        {"$": "bytes", "parts": (1, 2), 3: {date(2027, 1, 2)}},
        [b"\xff\0", "é\u2028\r\n\ud800", 2**70, float("-inf"), 1.0],
        10**5000,
        "\ud83d" + "\ude00",
        [n / 4 for n in range(200)],
    ][which]


def test_what_is_imported_hits_and_exports_to_the_same_bytes(store, run, openai_client, provider):
    create = cached_llm_call(openai_client.chat.completions.create)
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Grüße"}]}

    def answers():
        return [*map(odd, range(6)), create(**request), list(create(**request, stream=True))]

    first = answers()
    assert run("export", "first.jsonl") == "Exported 8 entries.\n"
    text = Path("first.jsonl").read_text("utf-8")
    assert len([json.loads(line) for line in text.splitlines()]) == 8 + 2  # and two replies
    assert "Answer 1 to: Grüße" in text and "[0.0, 0.25, 0.5," in text
    run("purge", "--everything")
    assert run("import", "first.jsonl", "--json") == {"imported": 8}
    with cache_context(mode="replay"):
        assert answers() == first
    run("export", "second.jsonl")
    assert Path("second.jsonl").read_bytes() == Path("first.jsonl").read_bytes()


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(lambda text: text.encode("utf-16"), id="UTF-16"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(lambda text: ("\n" + text.replace("\n", "\n \n")).encode(), id="blank lines"),
        pytest.param(lambda text: text.rstrip().encode(), id="no last newline"),
        pytest.param(lambda text: text.encode("utf-8-sig") * 2, id="two joined"),
    ],
)
def test_an_export_that_an_editor_has_saved_imports_the_same(export, run, save):
    Path("saved.jsonl").write_bytes(save(export.read_text("utf-8")))
    assert run("import", "saved.jsonl", "--store", "new") == "Imported 5 entries.\n"
    run("export", "again.jsonl", "--store", "new")
    assert Path("again.jsonl").read_bytes() == export.read_bytes()


def changed(**parts):
    return lambda line: json.dumps(json.loads(line) | parts).encode()


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:-20],
        lambda line: line.replace(b"namespace", b"name\xe9space"),
        lambda line: b"<<<<<<< HEAD",
        lambda line: b"[1]",
        lambda line: b"{}",
        lambda line: b"[" * 100_000,
        changed(format=2),
        changed(scope=["someone else", None, None]),
        changed(created="yesterday"),
        changed(ttl="long"),
        changed(values="x"),
        changed(values=[]),
        changed(values=["one", "two"]),
        changed(usage=[["gpt-4o", "many"]]),
    ],
)
def test_a_damaged_line_is_named_and_nothing_is_imported(export, run, damage):
    lines = export.read_bytes().splitlines()
    export.write_bytes(b"\n".join([*lines[:3], b"", damage(lines[3]), lines[4]]))
    said = run("import", export, "--store", "new", code=1)
    assert "all.jsonl, line 5: " in said and "Nothing was imported" in said
    assert not Path("new").exists()


@pytest.mark.parametrize("target", [".", "missing/out.jsonl"])
def test_an_export_needs_a_place_for_a_file(filled, run, target):
    assert "Name a file" in run("export", target, code=1)


def test_an_encrypted_store_needs_its_secret_and_exports_plain_text(run, monkeypatch):
    monkeypatch.setenv("CACHEDLLM_SECRET", "correct horse")
    ask("limits")
    assert "this export is plain text" in run("export", "out.jsonl")
    monkeypatch.delenv("CACHEDLLM_SECRET")
    for command in (["ls"], ["export", "out.jsonl"], ["import", "out.jsonl"]):
        assert "CACHEDLLM_SECRET" in run(*command, code=1)
    assert "About limits" in Path("out.jsonl").read_text()
    assert Path("out.jsonl").stat().st_mode & 0o077 == 0


def test_it_runs_as_a_program_without_the_users_code(python, tmp_path):
    python("""
        from dataclasses import dataclass
        from cachedllm import cached_llm_call

        @dataclass
        class Reply:
            text: str

        print("imported", cached_llm_call(lambda: Reply("Grüße"))())
    """)
    [entry] = entries()
    for program in (
        [sys.executable, "-m", "cachedllm"],
        [Path(sys.executable).parent / "cachedllm"],
    ):
        env = os.environ | {"PYTHONIOENCODING": "ascii"}
        shown = subprocess.check_output([*program, "show", entry.key], cwd=tmp_path, env=env)
        assert rb"Gr\xfc\xdfe" in shown and b"imported" not in shown


def test_help_names_every_command_and_loads_no_dependency(run, python):
    assert all(name in run() for name in ("stats", "ls", "show", "purge", "export", "import"))
    assert "30m or 7d" in run("purge", "--help")
    loaded = python("""
        import atexit, sys
        from cachedllm._cli.main import main

        atexit.register(lambda: print({"wrapt", "diskcache", "asyncio"} & set(sys.modules)))
        main(["--help"])
    """)
    assert loaded.endswith("set()")


@pytest.mark.parametrize("name", ["cache.db", "cache.db-wal", "link"])
def test_export_refuses_the_stores_own_files(store_dir, name, capsys):
    odd(0)
    (store_dir / "link").symlink_to(store_dir / "cache.db")
    assert main(["export", str(store_dir / name)]) == 1
    assert "one of the store's own files" in capsys.readouterr().err
    assert odd.explain(0).hit


@pytest.mark.parametrize("arguments", [["--everything"], ["--older-than", "0s"]])
def test_a_purge_with_no_scope_reaches_every_tenant(run, filled, arguments):
    assert run("purge", *arguments) == "Removed 5 entries.\n"
