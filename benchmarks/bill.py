"""Requests paid against the ideal, and wrong answers, over the steps of `scenarios.py`.

Each cache runs the same programs in real processes. The model's answer is a digest of what it was
asked and a serial number, as in "Answer: 5d41402a #17". An answer is wrong if, apart from that
number, it differs from what the program gives with no cache; or if two samples share a number.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from importlib.util import cache_from_source
from pathlib import Path
from typing import NamedTuple

from benchmarks.embeddings import vectors_for
from benchmarks.scenarios import SCENARIOS
from benchmarks.tables import header, row
from tests.support.provider import Provider, Reply

HERE = Path(__file__).resolve().parent
DECORATORS = ["cachedllm", "diskcache", "joblib", "checkpointer"]
OTHERS = ["pycachy", "vcrpy", "langchain"]
SERIAL = re.compile(r"#\d+")


class Setup(NamedTuple):
    cache: str
    place: str = ""  # what a decorator goes on: "task" or "request"

    def __str__(self):
        return f"{self.cache}, on the {self.place}" if self.place else self.cache


class Outcome(NamedTuple):
    """Of one step."""

    paid: int
    answers: list[str]


NO_CACHE = Setup("no cache")


class Model:
    """Gives the provider its replies, and keeps the bill."""

    def __init__(self, provider, kernel):
        self.provider, self.kernel = provider, kernel
        self.paid = 0
        self.trouble = deque()
        self.embedded = {}  # the text that each vector was made for

    def __call__(self, request):
        if "input" in request:
            self.paid += len(request["input"])
            self.embedded |= vectors_for(request, self.provider.count)
            return Reply()
        trouble = self.trouble.popleft() if self.trouble else "none"
        if trouble == "outage":
            return Reply(status=503)
        self.paid += 1
        if trouble == "filter":
            return Reply(text="", finish="filter")
        if trouble == "interrupt":
            self.kernel.interrupt()
            return Reply(delay=1)
        return self.answer(request)

    def answer(self, request):
        messages = request["messages"]
        shelf = sum(message["role"] == "tool" for message in messages)
        if "tools" in request and shelf < 4:
            return Reply(tool=("count_stock", {"shelf": shelf}))
        asked = [message["content"] for message in messages if message["role"] != "assistant"]
        digest = hashlib.sha256(repr(asked).encode()).hexdigest()[:8]
        return Reply(text=f"Answer: {digest} #{self.provider.count}")

    def as_text(self, answer):
        """A vector stands for the text that it was made for."""
        return self.embedded.get(tuple(answer), "?") if isinstance(answer, list) else answer


class Kernel:
    """A process that runs one program, from a copy of `programs/` in `folder`."""

    def __init__(self, program, setup, folder, url):
        self.program, self.folder = program, folder
        shutil.copytree(HERE / "programs", folder / "programs", ignore=lambda *_: ["__pycache__"])
        self.environment = os.environ | {
            "BILL_CACHE": setup.cache,
            "BILL_PLACE": setup.place,
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_BASE": f"{url}/v1",
            "OPENAI_API_KEY": "none",
            "PYTHONPATH": str(HERE.parent),
        }
        self.start()

    def start(self):
        command = [sys.executable, "-m", "programs.kernel", self.program]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes)

    def close(self):
        self.process.communicate()

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def edit(self, old, new):
        path = self.folder / "programs" / f"{self.program}.py"
        source = path.read_text()
        assert old in source, f"{path.name} has no {old!r} to edit"
        path.write_text(source.replace(old, new))
        # Python takes an edit of the same size, in the same second, for no edit.
        Path(cache_from_source(path)).unlink(missing_ok=True)

    def run(self, step):
        if step.edit:
            self.edit(*step.edit)
        if step.restart:
            self.close()
            self.start()
        print(step.cell, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def play(program, steps, setup):
    """The outcome of each step, starting from an empty cache."""
    outcomes = []
    with (
        Provider() as provider,
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Kernel(program, setup, Path(folder), provider.url)) as kernel,
    ):
        model = provider.reply = Model(provider, kernel)
        for step in steps:
            model.paid, model.trouble = 0, deque(step.trouble)
            answers = [model.as_text(answer) for answer in kernel.run(step)]
            # An error of any other kind is a cache that was set up badly, not a wrong answer.
            raised = [answer for answer in answers if answer.startswith("raised ")]
            expected = [f"raised {step.raises}"] if step.raises else []
            assert raised == expected, f"{setup}, {program}, {step.title}: {raised}"
            outcomes.append(Outcome(model.paid, answers))
    return outcomes


def count_wrong(outcome, plain):
    wrong, seen = 0, set()
    for answer, right in itertools.zip_longest(outcome.answers, plain.answers, fillvalue=""):
        is_repeat = answer in seen and SERIAL.search(answer)
        if is_repeat or SERIAL.sub("", answer) != SERIAL.sub("", right):
            wrong += 1
        seen.add(answer)
    return wrong


def summary(outcomes, plain):
    paid = sum(outcome.paid for outcome in outcomes)
    wrong = sum(map(count_wrong, outcomes, plain))
    return f"{paid:,} ({wrong} wrong)" if wrong else f"{paid:,}"


def print_departures(label, steps, outcomes, plain):
    for step, outcome, right in zip(steps, outcomes, plain, strict=True):
        wrong = count_wrong(outcome, right)
        if wrong or outcome.paid != step.ideal:
            print(f"\n{label}, {step.title}: paid {outcome.paid} for {step.ideal}, {wrong} wrong.")


def report(options):
    rows = 4 if options.quick else 20
    scenarios = {name: make(rows) for name, make in options.workloads_among(SCENARIOS).items()}
    places = ["task"] if options.quick else ["task", "request"]
    setups = [Setup(name, place) for name in options.caches_among(DECORATORS) for place in places]
    setups += map(Setup, options.caches_among(OTHERS))

    header("Requests paid; for the corpus, texts", *scenarios)
    row("the ideal", *[f"{sum(step.ideal for step in steps):,}" for steps in scenarios.values()])
    played = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # nothing here is timed
        started = {
            setup: [pool.submit(play, name, steps, setup) for name, steps in scenarios.items()]
            for setup in [NO_CACHE, *setups]
        }
        for setup, futures in started.items():
            played[setup] = [future.result() for future in futures]
            row(setup, *map(summary, played[setup], played[NO_CACHE]))

    ours = played[Setup("cachedllm", "task")]
    for name, outcomes, plain in zip(scenarios, ours, played[NO_CACHE], strict=True):
        print_departures(f"cachedllm, {name}", scenarios[name], outcomes, plain)
