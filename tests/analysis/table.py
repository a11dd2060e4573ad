"""Reads the cases in `cases/`, and runs them in batches: from a file, from stdin or in a kernel.

A case starts with `== its name` and defines `ask`. `<<old|new>>` in its source is an edit, after
which it is run again. These may follow:

    -- then        statements to run between the two calls
    -- warns TEXT  the one warning that it gives
    -- mortal      it reads something by identity, so its entries do not outlive the process
    -- inexact     its answer shows what a hit rightly skips or ignores, such as its count of calls
    -- doubt       it runs every time, if it asks over HTTP
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

HERE = Path(__file__).parent
_EDIT = re.compile(r"<<(.*?)\|(.*?)>>", re.DOTALL)


class Case(NamedTuple):
    name: str
    source: str
    edited: str
    then: str
    warns: str
    mortal: bool
    inexact: bool
    doubt: bool

    def start(self, edited=False):
        return ["begin(globals())", *([self.edited, self.then] if edited else [self.source])]

    def change(self):
        return [self.edited] * (self.edited != self.source) + [self.then]

    def probe(self, step, scope, prompt="q"):
        return f"probe(ask, {self.name!r}, {step!r}, {f'{scope} {self.name}'!r}, {prompt!r})"


class Outcome(NamedTuple):
    status: str
    ran: bool
    answer: str
    warnings: list[str]


def load(file):
    cases = []
    for text in re.split(r"^== ", (HERE / "cases" / file).read_text(), flags=re.MULTILINE)[1:]:
        name, _, text = text.partition("\n")
        source, *rest = re.split(r"^-- (\w+)", text, flags=re.MULTILINE)
        parts = {word: body.strip() for word, body in zip(rest[::2], rest[1::2], strict=True)}
        versions = _EDIT.sub(r"\1", source), _EDIT.sub(r"\2", source)
        flags = [flag in parts for flag in ("mortal", "inexact", "doubt")]
        cases.append(Case(name, *versions, parts.get("then", ""), parts.get("warns", ""), *flags))
    return cases


def run(cells, way, folder, store, python=sys.executable, **variables):
    """By case and step, the outcome of each probe."""
    folder.mkdir(parents=True)
    shutil.copy(HERE / "probe.py", folder)
    env = {name: v for name, v in os.environ.items() if not name.startswith("CACHEDLLM_")}
    env |= {"CACHEDLLM_STORE": str(store), "CACHEDLLM_TTL": "none", **variables}
    env |= {"PYTHONDONTWRITEBYTECODE": "1", "IPYTHONDIR": str(folder / ".ipython")}
    cells = ["from probe import *", *filter(None, cells)]
    if way == "kernel":
        _run_in_kernel(cells, folder, env)
    else:
        (folder / "script.py").write_text(source := "\n".join(cells))
        command = [python, "script.py" if way == "file" else "-"]
        done = subprocess.run(
            command, input=source, cwd=folder, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
    seen = defaultdict(dict)
    for line in (folder / "probes.jsonl").read_text().splitlines():
        case, step, *outcome = json.loads(line)
        seen[case][step] = Outcome(*outcome)
    return seen


def _run_in_kernel(cells, folder, env):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(folder / "k"))
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    manager.start_kernel(cwd=folder, env=env, stderr=subprocess.DEVNULL)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=180)
        for cell in cells:
            reply = client.execute(cell, reply=True, timeout=180)["content"]
            assert reply["status"] == "ok", (cell, reply.get("evalue"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def two_sessions(cases, way, root, **variables):
    """The second runs in another folder, as after the project has moved."""
    first, second = [], []
    for case in cases:
        asked = [
            case.probe("first", "here"),
            case.probe("another", "here", "another prompt"),
            case.probe("again", "here"),
            *[case.probe(f"for {scope}", scope) for scope in ("changed", "undone")],
        ]
        first += [*case.start(), "\n".join(asked), *case.change(), case.probe("changed", "here")]
        if not case.mortal:
            second += [*case.start(edited=True), case.probe("restarted and changed", "changed")]
            second += [*case.start(), case.probe("restarted", "undone")]
    seen = run(first, way, root / "a", root / "store", **variables)
    later = run(second, way, root / "b", root / "store", **variables)
    return {name: later[name] | steps for name, steps in seen.items()}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def answers(steps):
    return {step: outcome.answer for step, outcome in steps.items()}


def check_statuses(steps, case, again, changed):
    expected = dict.fromkeys(("first", "another", "for changed", "for undone"), "miss")
    expected |= {"again": again, "changed": changed}
    if not case.mortal:
        expected |= {"restarted and changed": changed, "restarted": again}
    assert {step: outcome.status for step, outcome in steps.items()} == expected


def check_warnings(steps, expected):
    warnings = [warning for outcome in steps.values() for warning in outcome.warnings]
    assert bool(warnings) == bool(expected), warnings
    assert all(expected in warning for warning in warnings), warnings
