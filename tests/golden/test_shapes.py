"""What a release stored for the usual shapes of a program still hits, and only when it should."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from cachedllm import cache_context
from cachedllm._cli.main import main
from tests.golden import shapes


@pytest.fixture(params=["format-1"], autouse=True)
def golden(request, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI", "AZURE", "ANTHROPIC"))]:
        monkeypatch.delenv(name)
    folder = Path(__file__).with_name(request.param)
    assert main(["import", str(folder / "shapes.jsonl")]) == 0
    with shapes.project(tmp_path / "project"):
        yield folder


def call(shape, prompt):
    with cache_context() as block:
        return shapes.function(shape)(prompt), block.last.status


def uncached(shape, prompt):
    with cache_context(mode="off"):
        return shapes.function(shape)(prompt)


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_it_hits_after_a_restart(shape):
    served = [call(shape, prompt) for prompt in shapes.PROMPTS]
    assert "tiny_model" not in sys.modules
    assert served == [(uncached(shape, prompt), "hit") for prompt in shapes.PROMPTS]


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_it_hits_after_a_miss_has_made_or_counted_something(shape):
    assert call(shape, "new")[1] == "miss"
    assert call(shape, "first") == (uncached(shape, "first"), "hit")


def assign(name, value):
    return lambda module: setattr(module, name, value)


def another_client(module):
    return module.client.with_options(base_url="http://second.invalid/v1")


def another_model(module):
    from tiny_model import Model

    module.lazy_model("new")
    module._model = Model("large")


CHANGES = [
    ("global_client", assign("MODEL", "large")),
    ("global_client", lambda app: setattr(app, "client", another_client(app))),
    ("global_client", lambda app: setattr(app.client, "base_url", "http://second.invalid/v1")),
    ("lazy_client", assign("URL", "http://second.invalid/v1")),
    (
        "lazy_client",
        lambda app: (app.lazy_client("new"), assign("_client", another_client(app))(app)),
    ),
    ("memoized_client", assign("URL", "http://second.invalid/v1")),
    ("method", lambda app: setattr(app.assistant, "system", "Be kind.")),
    ("method", lambda app: setattr(app.assistant, "client", another_client(app))),
    ("counter", assign("MODEL", "large")),
    ("call_log", assign("MODEL", "large")),
    ("prompt_file", lambda _: Path("prompts/system.txt").write_bytes(b"Be\nterse.\n")),
    ("crlf_prompt_file", lambda _: Path("prompts/crlf.txt").write_bytes(b"Be\r\nrude.\r\n")),
    ("lazy_model", assign("MODEL", "large")),
    ("lazy_model", another_model),
    ("chain", lambda app: setattr(app, "CHAIN", app.build(system="Be kind."))),
    ("chain", lambda app: setattr(app, "CHAIN", app.build(model="large"))),
]


@pytest.mark.parametrize(("shape", "change"), CHANGES, ids=[shape for shape, _ in CHANGES])
def test_a_changed_input_misses(shape, change, recwarn):
    stored, _ = call(shape, "first")
    change(sys.modules[shapes.SHAPES[shape]])
    answer, status = call(shape, "first")
    assert (answer, status) == (uncached(shape, "first"), "miss")
    assert answer != stored


def test_a_pytest_recording_replays(golden):
    shutil.copy(golden / "suite.llm.jsonl", ".")
    done = shapes.run_suite("cachedllm._cli.pytest_plugin", "--llm-cache=replay")
    assert done.returncode == 0, done.stdout
    assert "3 passed" in done.stdout
