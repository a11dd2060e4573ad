"""The main job from end to end: the quickstart."""

import re
import subprocess
import sys

from tests.conftest import ROOT

PAID, SKIPPED = ("miss", "ran", "1"), ("hit", "skipped", "0")
STEPS = [PAID, SKIPPED, ("hit", "ran", "0"), ("bust", "ran", "1"), PAID, PAID, SKIPPED]


def quickstart(*arguments):
    command = [sys.executable, ROOT / "notebooks" / "quickstart.py", *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert output.stderr == ""
    assert re.findall(r"(miss|hit|bust) +(\w+) +(\d)", output.stdout) == STEPS
    return output.stdout


def test_the_quickstart_uses_a_stand_in_unless_asked(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    assert "stand-in" in quickstart()
    assert provider.count == 0


def test_the_quickstart_uses_the_endpoint_that_it_is_given(provider):
    quickstart("--model", "mine", "--base-url", f"{provider.url}/v1")
    assert [request["model"] for request in provider.requests] == ["mine"] * 4
