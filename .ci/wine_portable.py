"""Entries written on Windows hit on Linux, and the other way round.

Run on Linux, with the command that starts Python on Windows as its arguments.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.provider import Provider

PROJECT = {
    "pyproject.toml": "",
    "prompts/system.md": "Answer in English.\nBe brief.\n",
    "helpers/prompts.py": '''
import unicodedata  # on Windows, it lies in the DLLs folder
from pathlib import Path

def messages(question):
    system = (Path(__file__).parents[1] / "prompts" / "system.md").read_text(encoding="utf-8")
    content = f"""{system}
    {unicodedata.normalize("NFC", question)}"""
    return [{"role": "user", "content": content}]
''',
    "app.py": """
import json, sys
from pathlib import Path
import anthropic, openai
from cachedllm import cache_context, cached_llm_call
from helpers.prompts import messages

url, store = sys.argv[1:]
gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
claude = anthropic.Anthropic(base_url=url, api_key="none")

@cached_llm_call(store=store)
def whole(question):
    return gpt.chat.completions.create(model="m", messages=messages(question)).choices[0]

@cached_llm_call(store=store)
def streamed(question):
    for chunk in gpt.chat.completions.create(model="m", messages=messages(question), stream=True):
        yield chunk.choices[0].delta.content

@cached_llm_call(store=store, level="request")
def by_request(question):
    return claude.messages.create(model="m", max_tokens=9, messages=messages(question)).content

@cached_llm_call(store=store)
def nested(name):
    return whole(Path("prompts", name).read_text(encoding="utf-8"))

calls = {
    "whole": lambda: whole("Caf\\xe9?"),
    "streamed": lambda: list(streamed("Tea?")),
    "by_request": lambda: by_request("Water?"),
    "nested": lambda: nested("system.md"),
}
report = {}
for name, call in calls.items():
    with cache_context() as block:
        answer = repr(call())
    report[name] = block.last.status, block.last.ran, answer
Path("report.json").write_text(json.dumps(report))
""",
}


def check_out(folder, newline):
    for name, text in PROJECT.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline=newline)


def run(python, folder, url, store):
    command = [*python, "app.py", url, os.path.join(os.pardir, store)]
    subprocess.run(command, cwd=folder, check=True)
    return json.loads((folder / "report.json").read_text())


def main():
    pythons = {"Linux": [sys.executable], "Windows": sys.argv[1:]}
    faults = []
    with tempfile.TemporaryDirectory() as scratch, Provider() as provider:
        check_out(Path(scratch, "Linux"), "\n")
        check_out(Path(scratch, "Windows"), "\r\n")  # as git does there
        for writer, reader in (("Windows", "Linux"), ("Linux", "Windows")):
            written, read = (
                run(pythons[system], Path(scratch, system), provider.url, f"from-{writer}")
                for system in (writer, reader)
            )
            for name, (status, _, answer) in written.items():
                holds = status == "miss" and read[name] == ["hit", name == "by_request", answer]
                print(f"{name}, from {writer} to {reader}: {'hit' if holds else read[name][:2]}")
                faults.append(not holds)
    sys.exit(any(faults))


main()
