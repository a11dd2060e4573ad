"""What must miss and what must still hit, wherever the code was typed and on every Python."""

import os
import sys

import pytest

from tests.reads import table
from tests.reads.table import check, each

MISS, HIT = table.load("must_miss.txt"), table.load("must_hit.txt")
UNSTORED = table.load("not_stored.txt")
# Jinja keeps only the bytecode of a template that was made from a string.
COMPILED = "a Jinja template", "a Jinja template's own globals"
LASTING = [case for case in MISS + HIT if not case.mortal and case.name not in COMPILED]
PYTHONS = os.environ.get("OTHER_PYTHONS", sys.executable).split(os.pathsep)

pytestmark = pytest.mark.xdist_group("table")


@pytest.fixture(scope="module", params=["file", "stdin", "kernel"])
def seen(request, tmp_path_factory):
    return table.two_sessions(MISS + HIT + UNSTORED, request.param, tmp_path_factory.mktemp("t"))


@each(MISS)
def test_must_miss(seen, case):
    check(seen, case, again="hit", changed="miss")


@each(HIT)
def test_must_still_hit(seen, case):
    check(seen, case, again="hit", changed="hit")


@each(UNSTORED)
def test_a_call_that_changes_its_inputs_is_not_stored(seen, case):
    check(seen, case, again="miss", changed="miss")


def test_what_one_python_wrote_hits_on_another(tmp_path):
    cells = [cell for case in LASTING for cell in (*case.start(), case.probe("ask", "all"))]
    table.run(cells, "file", tmp_path / "writer", tmp_path / "store")
    missed = {}
    for number, python in enumerate(PYTHONS):
        seen = table.run(cells, "file", tmp_path / str(number), tmp_path / "store", python)
        missed[python] = [case.name for case in LASTING if seen[case.name]["ask"] != "hit"]
    assert missed == {python: [] for python in PYTHONS}
