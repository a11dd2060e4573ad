"""Sets up the project in `project/`, and writes the golden files for it.

A release with a new format adds them to its folder with `python -m tests.golden.shapes FOLDER`.
"""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cachedllm import configure

SHAPES = {
    "global_client": "golden_app",
    "lazy_client": "golden_app",
    "memoized_client": "golden_app",
    "method": "golden_app",
    "counter": "golden_app",
    "call_log": "golden_app",
    "prompt_file": "golden_app",
    "crlf_prompt_file": "golden_app",
    "lazy_model": "golden_app",
    "chain": "golden_chain",
}
PROMPTS = "first", "second"  # the second call finds what the first one made or counted
_MODULES = "golden_app", "golden_chain", "tiny_model", "echo_provider"


@contextlib.contextmanager
def project(folder):
    """A copy of the project, as the working directory, with none of its modules imported yet."""
    shutil.copytree(Path(__file__).with_name("project"), folder)
    (folder / "pyproject.toml").write_text(
        '[tool.pytest.ini_options]\npythonpath = [".", "site-packages"]'
    )
    (folder / "prompts").mkdir()
    (folder / "prompts" / "system.txt").write_bytes(b"Be\nbrief.\n")
    (folder / "prompts" / "crlf.txt").write_bytes(b"Be\r\nkind.\r\n")
    path = sys.path.copy()
    sys.path[:0] = str(folder), str(folder / "site-packages")
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        sys.path[:] = path
        for name in _MODULES:
            sys.modules.pop(name, None)


def function(shape):
    return getattr(importlib.import_module(SHAPES[shape]), shape)


def run_suite(plugin, *options):
    command = [sys.executable, "-m", "pytest", "-q", "-p", plugin, "suite.py", *options]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, env=env, capture_output=True, text=True)


def write(folder, plugin="cachedllm._cli.pytest_plugin"):
    with tempfile.TemporaryDirectory() as scratch, project(Path(scratch, "project")):
        configure(store="store")
        for shape in SHAPES:
            for prompt in PROMPTS:
                function(shape)(prompt)
        export = ["export", folder / "shapes.jsonl", "--store", "store"]
        subprocess.run([sys.executable, "-m", "cachedllm", *export], check=True)
        run_suite(plugin, "--llm-cache=record", "-k", "not another_model").check_returncode()
        shutil.copy("suite.llm.jsonl", folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute(), *sys.argv[2:])
