"""What each released format wrote still opens, and hits."""

import shutil

import pytest

from cachedllm import configure
from cachedllm._cli.main import main
from tests.conftest import ROOT
from tests.golden import program


@pytest.mark.parametrize("source", ["store", "encrypted", "export.jsonl"])
@pytest.mark.parametrize("release", ["format-1"])
def test_what_a_release_wrote_still_hits(release, source, store_dir):
    golden = ROOT / "tests" / "golden" / release
    if source == "export.jsonl":
        assert main(["import", str(golden / source)]) == 0
    else:
        shutil.copytree(golden / source, store_dir)
    configure(mode="replay", secret=program.SECRET if source == "encrypted" else None)
    keys = (golden / "keys.txt").read_text().split()
    assert list(program.run()) == [("hit", key, True) for key in keys]
