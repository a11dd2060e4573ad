"""The main job from end to end: the quickstart, and a real model."""

import json
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

STEPS = [("miss", "1"), ("hit", "0"), ("bust", "1"), ("miss", "1"), ("miss", "1"), ("hit", "0")]


def quickstart(*arguments):
    command = [sys.executable, ROOT / "notebooks" / "quickstart.py", *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert output.stderr == ""
    assert re.findall(r"(miss|hit|bust) +[\d.]+ +(\d)", output.stdout) == STEPS
    return output.stdout


def test_the_quickstart_uses_a_stand_in_unless_asked(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-real")
    assert "stand-in" in quickstart()
    assert provider.count == 0


def test_the_quickstart_uses_the_endpoint_that_it_is_given(provider):
    quickstart("--model", "mine", "--base-url", f"{provider.url}/v1")
    assert [request["model"] for request in provider.requests] == ["mine"] * 4


LOCAL_MODEL = """
    import functools, json, sys, time
    from cachedllm import cache_context, cached_llm_call

    MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

    @functools.cache
    def generator():
        from transformers import pipeline
        return pipeline("text-generation", MODEL, device="cpu")

    @cached_llm_call
    def ask(prompt):
        messages = [{"role": "user", "content": prompt}]
        [output] = generator()(messages, do_sample=True, temperature=1.0, max_new_tokens=40)
        return output["generated_text"][-1]["content"]

    with cache_context(bust="bust" in sys.argv) as block:
        text = ask("Write two lines of a poem about the sea.")
    print(json.dumps([text, block.last.status, "torch" in sys.modules, block.last.seconds]))
"""


@pytest.mark.local_model
def test_a_real_models_sample_comes_back_in_a_new_process(python):
    pytest.importorskip("transformers", reason="needs the local extra")
    first, again, busted, last = (json.loads(python(LOCAL_MODEL, n)) for n in (1, 2, "bust", 3))
    assert [run[1:3] for run in (first, again)] == [["miss", True], ["hit", False]]
    assert first[0] == again[0] != busted[0] == last[0]
