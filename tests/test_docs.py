"""Every example in the manual runs and does what it says, and every link leads somewhere.

A page's Python blocks are one script, apart from those whose first line names a file. A line whose
comment starts with "pays" or "free" is checked against the requests that reach the provider.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

import cachedllm
from cachedllm._cli.main import main
from tests.conftest import ROOT
from tests.support.provider import Reply
from tests.support.servers import redis_server

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REDIS = "redis://localhost:6379"
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "DSPY_CACHEDIR": "dspy-cache",
}

BEFORE = """
import contextlib, os

@contextlib.contextmanager
def expect(outcome):
    before = os.path.getsize("requests.log")
    yield
    assert (os.path.getsize("requests.log") > before) == (outcome == "pays"), outcome
"""
# What a page defines and leaves for its reader to call.
AFTER = {
    "recipes.md": """
from fastapi.testclient import TestClient
from flask import Flask

TENANTS = ("acme", "pays"), ("acme", "free"), ("globex", "pays")
for tenant, outcome in TENANTS:
    with Flask("app").test_request_context(headers={"x-tenant": tenant}), expect(outcome):
        ask("From Flask")
configure(scope=None, require_scope=None)
for tenant, outcome in TENANTS:
    with expect(outcome):
        assert TestClient(api).get("/ask?q=Hi", headers={"x-tenant": tenant}).json()

frameworks = [function for name, function in globals().items() if name.startswith("with_")]
assert frameworks
for run in frameworks:
    first = run("Coat?")  # pays
    assert run("Coat?") == first  # free
""",
}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def with_checks(script):
    return re.sub(r"(?m)^( *)(\S.*)  # (pays|free)\b.*", r'\1with expect("\3"): \2', script)


def model(body):
    """Calls the recipes' tool once if it is offered, and answers as each framework expects."""
    text = json.dumps(body)
    if body["model"].startswith("text-embedding"):
        return Reply("a vector depends on its text alone")
    if body.get("tools") and '"weather"' in text and "snow" not in text:
        return Reply(tool=("weather", {"city": "Oslo"}))
    if "final_answer" in text:
        return Reply(tool=("final_answer", {"answer": "Yes"}))
    return Reply("[[ ## answer ## ]]\nYes" if "[[ ## answer ## ]]" in text else None)


@pytest.fixture
def project(provider, tmp_path, monkeypatch):
    """A new user's folder, from which the SDKs reach the loopback provider."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CACHEDLLM_STORE")
    variables = {
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "none"),
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{provider.url}/v1"),
        "ANTHROPIC_BASE_URL": provider.url,
    }
    for name, value in (variables | OFFLINE).items():
        monkeypatch.setenv(name, value)

    with open("requests.log", "wb", buffering=0) as log:

        def logged(body):
            log.write(b".")
            return model(body)

        provider.reply = logged
        yield tmp_path


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_a_pages_examples_do_what_they_say(page, project, python):
    text = page.read_text()
    with ExitStack() as stack:
        if REDIS in "".join(blocks(text, "python")):
            text = text.replace(REDIS, stack.enter_context(redis_server(project)).url)
        script = [BEFORE]
        for block in blocks(text, "python"):
            if named := re.match(r"# (\w+\.py)\n", block):
                (project / named[1]).write_text(block)
            else:
                script.append(block)
        printed = python(with_checks("\n".join([*script, AFTER.get(page.name, "")])))
    for shown in blocks(text, "text"):
        if re.match(r"\w+\(\) ", shown):  # an explanation, in which only the age may differ
            assert without_ages(shown) in without_ages(printed)
    for arguments in commands(text, "pytest"):
        command = [sys.executable, "-m", "pytest", "-p", "cachedllm._cli.pytest_plugin", *arguments]
        alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # other plugins take seconds to import
        done = subprocess.run(command, env=os.environ | alone, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def without_ages(text):
    return re.sub(r"[\d.]+ \w+ old", "old", text.strip())


def commands(text, program):
    lines = re.findall(rf"^\$ {program} (.*)", "".join(blocks(text, "console")), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_commands_run(store_dir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cachedllm.cached_llm_call(lambda: "Yes", scope=cachedllm.Scope("acme", "alice"))()
    for arguments in commands((ROOT / "docs" / "command.md").read_text(), "cachedllm"):
        assert main(arguments) == 0, arguments
    assert capsys.readouterr().out.count("Removed 1 entry") == 2


@pytest.mark.parametrize("page", [*MANUAL, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert set(cachedllm.__all__) - set(re.findall(r"\w+", reference)) == set()
