"""`pytest --llm-cache` and the `llm_cache` fixture, on a small project in a real pytest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.provider import Provider

PYTHONS = os.environ.get("OTHER_PYTHONS", "").split(os.pathsep)
# Under its entry point's name, pytest would rewrite the whole package's assertions at each run.
PLUGIN = "cachedllm._cli.pytest_plugin"
PROJECT = {
    "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']",
    "prompt.md": "Answer in English.",
    "app.py": """
import json, os, pathlib, urllib.request
from cachedllm import cached_llm_call

SYSTEM = "Be brief."

def post(prompt):
    body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
    headers = {"Authorization": os.environ["MODEL_API_KEY"]}
    request = urllib.request.Request(os.environ["MODEL_URL"], body, headers)
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]

@cached_llm_call(store="named-store", ttl=0.001)
def ask(prompt):
    return post(prompt + SYSTEM + pathlib.Path(__file__).with_name("prompt.md").read_text())
""",
    "tests/conftest.py": """
import pytest
from app import ask

GREETING = ask("as conftest is imported")

@pytest.fixture(scope="session")
def topic():
    yield ask("in a session's fixture")
    ask("in its teardown")

@pytest.fixture(autouse=True)
def clean_slate():
    ask.cache_clear()
""",
    "tests/test_one.py": """
import pytest
from app import ask, post
from cachedllm import cache_context, cached_llm_call

TITLE = ask("as the file is imported")

@cached_llm_call
def checked(prompt):
    answer = post(prompt)
    assert answer
    return answer

@pytest.mark.parametrize("number", range(3))
def test_follow_up(topic, number):
    assert ask(f"{number} {topic}").startswith("Answer")

def test_a_function_in_the_test_file(llm_cache):
    with cache_context(bust=True, scope="acme"):
        assert checked("here")
""",
    "tests/test_two.py": """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from app import ask

def test_other_threads_and_processes(topic):
    assert ask.map([topic, "in a thread"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(ask, "in a process").result()
""",
}
CALLS = 11


class Project:
    def __init__(self, folder, provider):
        self.folder, self.provider = folder, provider

    def pytest(self, *arguments, code=0, python=sys.executable, key="dummy", plugin=PLUGIN):
        """What it printed, and how many requests it made."""
        before = self.provider.count
        env = {n: v for n, v in os.environ.items() if not n.startswith(("PYTEST", "CACHEDLLM"))}
        env |= {"MODEL_URL": f"{self.provider.url}/v1/chat/completions", "MODEL_API_KEY": key}
        plugins = ["-p", plugin, "-p", "xdist"]  # the others take seconds to load
        done = subprocess.run(
            [python, "-B", "-m", "pytest", "-Werror::cachedllm.CacheWarning", *plugins, *arguments],
            cwd=self.folder,
            env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr, self.provider.count - before

    def recordings(self):
        files = self.folder.rglob("*.llm.jsonl")
        return {file.relative_to(self.folder).as_posix(): file.read_bytes() for file in files}

    def edit(self, name, old, new):
        file = self.folder / name
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with Provider() as provider:
        project = Project(tmp_path_factory.mktemp("recorded"), provider)
        (project.folder / "tests").mkdir()
        for name, text in PROJECT.items():
            (project.folder / name).write_text(text)
        project.pytest("--llm-cache=record", "-n2", key="sk-real")
        yield project


@pytest.fixture
def project(recorded, tmp_path):
    """A checkout in another folder."""
    return Project(Path(shutil.copytree(recorded.folder, tmp_path / "checkout")), recorded.provider)


def test_each_answer_is_recorded_once_beside_the_file_that_asked(recorded):
    recordings = recorded.recordings()
    assert {name: data.count(b'"address": "entry:') for name, data in recordings.items()} == {
        "conftest.llm.jsonl": 1,
        "tests/conftest.llm.jsonl": 2,
        "tests/test_one.llm.jsonl": 5,
        "tests/test_two.llm.jsonl": 3,
    }
    everything = b"".join(recordings.values())
    assert b"sk-real" not in everything and bytes(recorded.folder) not in everything
    assert not (recorded.folder / "named-store").exists()


@pytest.mark.parametrize("python", [python or sys.executable for python in PYTHONS])
def test_it_replays_elsewhere_on_another_python_under_xdist(project, python):
    said, requests = project.pytest("--llm-cache=replay", "-n2", python=python)
    assert "5 passed" in said and requests == 0


@pytest.mark.parametrize("file", ["tests/test_one.py", "tests/test_two.py"])
def test_one_file_replays_alone(project, file):
    assert project.pytest("--llm-cache", "replay", file)[1] == 0


@pytest.mark.parametrize("arguments", [[], ["tests/test_two.py"], ["-k", "in_the_test_file"]])
def test_recording_again_leaves_no_diff(project, arguments):
    project.edit("tests/test_one.llm.jsonl", "\n", "\r\n")
    before = project.recordings()
    assert project.pytest("--llm-cache=record", *arguments)[1] == 0
    assert project.recordings() == before


def test_recording_one_new_test_keeps_the_others(project):
    before = project.recordings()["tests/test_one.llm.jsonl"].splitlines()
    project.edit("tests/test_one.py", "range(3)", "range(4)")
    assert project.pytest("--llm-cache=record", "tests/test_one.py::test_follow_up[3]")[1] == 1
    after = project.recordings()["tests/test_one.llm.jsonl"].splitlines()
    assert set(before) < set(after) and len(after) == len(before) + 2  # a result and its reply


@pytest.mark.parametrize(
    ("edit", "code", "explanation"),
    [
        (("tests/test_two.py", "in a thread", "changed"), 1, "prompt  argument"),
        (("app.py", "Be brief.", "Be kind."), 4, "SYSTEM  global variable"),
        (("prompt.md", "English", "French"), 4, "prompt.md  file"),
    ],
)
def test_a_changed_prompt_fails_with_the_explanation(project, edit, code, explanation):
    project.edit(*edit)
    said, requests = project.pytest("--llm-cache=replay", "tests/test_two.py", code=code)
    assert explanation in said and "--llm-cache=record" in said and requests == 0


def test_a_changed_file_is_recorded_in_place_of_the_old_answers(project):
    project.edit("prompt.md", "English", "French")
    assert project.pytest("--llm-cache=record")[1] == CALLS - 1
    assert project.pytest("--llm-cache=replay")[1] == 0


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--llm-cache=record"], 2), (["--llm-cache=replay", "-n1"], 1)]
)
def test_a_damaged_recording_is_named_and_left_as_it_is(project, arguments, code):
    with (project.folder / "tests/test_two.llm.jsonl").open("a") as file:
        file.write("<<<<<<< HEAD\n")
    before = project.recordings()
    said, requests = project.pytest(*arguments, code=code)
    assert "test_two.llm.jsonl, line 7: " in said and "INTERNALERROR" not in said
    assert (project.recordings(), requests) == (before, 0)


def test_without_the_flag_there_is_only_the_fixture(project):
    shutil.rmtree(project.folder / "tests")
    (project.folder / "test_fixture.py").write_text("""
import pytest
from app import ask
from cachedllm import entries

@pytest.mark.parametrize("turn", range(2))
def test_it_starts_empty(llm_cache, turn):
    assert len(entries(store=llm_cache)) == 0
    ask("Hello")
    assert len(entries(store=llm_cache)) == len(entries()) == 1

def test_afterwards_the_functions_store_is_back():
    ask("Hello")
    assert len(entries(store="named-store")) == 1
""")
    before = project.recordings()
    assert project.pytest(plugin="cachedllm")[1] == 3
    assert project.recordings() == before
