"""What must miss and what must still hit, wherever the code was typed and on every Python.

Each answer is compared with the undecorated function's.
"""

import os
import sys

import pytest

from tests.analysis import table
from tests.analysis.table import answers, check_statuses, check_warnings, each
from tests.support.provider import Provider, Reply

MISS, HIT = table.load("must_miss.txt"), table.load("must_hit.txt")
CHANGING, UNSEEN = table.load("changes_its_inputs.txt"), table.load("unseen.txt")
ALL = MISS + HIT + CHANGING
# Every case runs from a file, with a fake. For time's sake the other ways each take a share.
WAYS = {"file": ALL, "stdin": ALL[::3], "kernel": ALL[1::12]}
OVER_HTTP = [case for case in MISS[2::3] + HIT + CHANGING + UNSEEN if "send(" in case.source]
# Jinja keeps only the bytecode of a template that was made from a string.
COMPILED = "a Jinja template", "a Jinja template's own globals"
LASTING = [case for case in MISS + HIT if not case.mortal and case.name not in COMPILED]
PYTHONS = os.environ.get("OTHER_PYTHONS", sys.executable).split(os.pathsep)


@pytest.fixture(scope="module")
def uncached(tmp_path_factory):
    return table.two_sessions(ALL + UNSEEN, "file", tmp_path_factory.mktemp("t"), UNCACHED="1")


@pytest.fixture(scope="module")
def with_a_fake(tmp_path_factory):
    return [table.two_sessions(WAYS[way], way, tmp_path_factory.mktemp("t")) for way in WAYS]


@pytest.fixture(scope="module")
def with_an_sdk(tmp_path_factory):
    with Provider() as provider:
        provider.reply = lambda body: Reply(body["input"])
        sdk = {"MODEL": "sdk", "OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "sk-test"}
        return table.two_sessions(OVER_HTTP, "file", tmp_path_factory.mktemp("t"), **sdk)


def check(runs, uncached, case, again, changed):
    for steps in [run[case.name] for run in runs if case.name in run]:
        assert case.inexact or answers(steps) == answers(uncached[case.name])
        check_warnings(steps, case.warns)
        if again:
            check_statuses(steps, case, again, changed)
        else:
            assert steps["first"].status == steps["restarted"].status == "miss"


@each(MISS)
def test_must_miss(with_a_fake, uncached, case):
    check(with_a_fake, uncached, case, again="hit", changed="miss")


@each(HIT)
def test_must_still_hit(with_a_fake, uncached, case):
    check(with_a_fake, uncached, case, again="hit", changed="hit")


@each(CHANGING)
def test_a_call_that_changes_its_inputs_is_not_stored(with_a_fake, uncached, case):
    check(with_a_fake, uncached, case, again=None, changed=None)


@each(OVER_HTTP)
def test_over_http_every_answer_is_right(with_an_sdk, uncached, case):
    steps = with_an_sdk[case.name]
    assert case.inexact or answers(steps) == answers(uncached[case.name])
    if case in MISS + HIT and not case.inexact:
        assert (steps["again"].status, steps["again"].ran) == ("hit", case.doubt)
        check_warnings(steps, "")
    warnings = [warning for outcome in steps.values() for warning in outcome.warnings]
    assert all("have paid 3 times running" in warning for warning in warnings)


@each(UNSEEN)
def test_each_change_that_the_key_cannot_see_would_show(uncached, case):
    steps = uncached[case.name]
    assert len({steps[step].answer for step in ("first", "again", "changed")}) > 1


def test_what_one_python_wrote_hits_on_another(tmp_path):
    cells = [cell for case in LASTING for cell in (*case.start(), case.probe("ask", "all"))]
    table.run(cells, "file", tmp_path / "writer", tmp_path / "store")
    missed = {}
    for number, python in enumerate(PYTHONS):
        seen = table.run(cells, "file", tmp_path / str(number), tmp_path / "store", python)
        missed[python] = [case.name for case in LASTING if seen[case.name]["ask"].status != "hit"]
    assert missed == {python: [] for python in PYTHONS}
