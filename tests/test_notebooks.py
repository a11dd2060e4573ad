"""The tutorial notebooks run, and show what their text says that they show."""

import re
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parent.parent / "notebooks"


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown(notebook):
    return "\n".join(each.get("text") or each.data["text/plain"] for each in outputs(notebook))


@pytest.fixture
def execute(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # torch's threads spin on a busy machine

    def execute(notebook):
        NotebookClient(notebook, timeout=900, coalesce_streams=True).execute(cwd=str(FOLDER))
        assert "CacheWarning" not in shown(notebook)
        return notebook

    return execute


@pytest.mark.local_model
def test_a_prompt_pays_for_what_changed_and_a_restart_loads_no_model(execute, tmp_path):
    if not find_spec("transformers"):  # importing it here would take seconds
        pytest.skip("needs the local extra")
    notebook = execute(read("1-improving-a-prompt"))
    text = shown(notebook)
    assert "Paris" in text
    assert re.search(r"differs in:\n  PROMPT +global variable", text)
    assert "Stats(hits=17, misses=19," in text
    assert "image/png" in outputs(notebook)[-1].data

    [store] = tmp_path.glob("*/cache.db")
    notebook.cells[4:] = [
        nbformat.v4.new_code_cell(
            f"import sys; configure(store={str(store.parent)!r})\n"
            "ask('France'), 'torch' in sys.modules"
        )
    ]
    assert shown(execute(notebook)) == "('The capital of France is Paris.', False)"


def test_a_prompt_only_key_leaks_and_a_scope_stops_it(execute):
    text = shown(execute(read("2-tenants")))
    assert re.findall(r"(bob|alice|')[ a-z]*The refund limit of (\w+ is \d+)", text) == [
        ("alice", "Alice is 5000"),
        ("bob", "Alice is 5000"),
        ("alice", "Alice is 5000"),
        ("bob", "Bob is 50"),
        ("alice", "Alice is 5000"),
        ("bob", "Bob is 50"),
        ("alice", "Alice is 5000"),
        ("'", "Alice is 100"),
    ]


def test_streams_replay_and_an_agent_pays_only_for_new_steps(execute):
    notebook = execute(read("3-streams-and-agents"))
    text = shown(notebook).replace("|", "")
    assert text.count("Air scatters blue light more than red.") == 2
    assert (text.count("Low sunlight"), text.count("leaves the red")) == (3, 2)
    assert re.findall(r"paid (\d)", text) == ["4", "1", "0", "0", "2", "5"]
    assert re.findall(r"coat for (.*)\.", text) == ["Oslo"] * 3 + ["Oslo and Cairo"] * 2
    assert "agent() runs every time, because it uses db" in text
    assert "image/png" in outputs(notebook)[-1].data


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_committed_outputs_are_from_one_clean_run_and_name_no_path(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not any(each.get("name") == "stderr" or "ename" in each for each in outputs(notebook))
    assert not re.search(r"(?<![\w\]])/\w+/\w|site-packages", shown(notebook))
