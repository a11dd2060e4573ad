"""The calls behind the golden files. An edit would change their keys, so only add to this.

A release with a new format adds its folder with `python -m tests.golden.program FOLDER`.
"""

import dataclasses
import enum
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field

from cachedllm import Scope, cache_context, cached_llm_call, configure

SECRET = "golden"
SYSTEM = "Be brief."
cached = cached_llm_call(namespace="golden", ttl=None)


class Mood(enum.Enum):
    CALM = "calm"


@dataclasses.dataclass
class Line:
    cents: int


class Invoice(BaseModel):
    total: int = Field(description="In cents")


def with_system(prompt):
    return f"{SYSTEM} {prompt}"


@cached
def text(prompt, temperature=0.5, **options):
    return with_system(prompt)[:40]


@cached
def chat(messages, tools):
    choice = {
        "index": 0,
        "finish_reason": "stop",
        "message": {"role": "assistant", "content": "Hi"},
    }
    fields = {"id": "1", "created": 1, "model": "m", "object": "chat.completion"}
    return ChatCompletion(choices=[choice], **fields)


@cached
def values(schema):
    when = datetime(2027, 1, 2, tzinfo=UTC)
    return schema(total=3), Line(3), Mood.CALM, when, Decimal("1.5"), {1}, b"\xff", 10**30, "\ud800"


@cached
def embed(texts):
    return [[n / 4 for n in range(128)], [n / 3 for n in range(128)]]


@cached
def stream(prompt):
    yield from prompt.split()


@cached_llm_call(namespace="golden", ttl=None, key="fixed", version="2", revisions={"kb": "7"})
def labelled():
    return "labelled"


MESSAGES = [{"role": "user", "content": "é" * 9000}, {"content": "a", "role": "tool", "name": "n"}]
CALLS = [
    ({}, text, ("short",)),
    ({}, text, ("long " * 200,)),
    ({"scope": Scope("acme", "alice", 7), "sample": 2}, text, ("short",)),
    ({}, chat, (MESSAGES, [{"name": "find", "parameters": {"type": "object"}}])),
    ({}, chat, (MESSAGES[:1], [])),
    ({}, embed, (["a", "b"],)),
    ({}, values, (Invoice,)),
    ({}, stream, ("one two",)),
    ({}, labelled, ()),
]


def run():
    """For each call: its status, its key, and whether it gave what the plain function gives."""
    for overrides, function, args in CALLS:
        finish = list if function is stream else lambda answer: answer
        with cache_context(**overrides) as block:
            answer = finish(function(*args))
        yield block.last.status, block.last.key, answer == finish(function.__wrapped__(*args))


def write(folder):
    for name, secret in (("encrypted", SECRET), ("store", None)):
        with tempfile.TemporaryDirectory() as scratch:
            configure(store=scratch, secret=secret)
            keys = [key for _, key, _ in run()]
            text.forget("nothing")  # which empties the write-ahead log into the file
            (folder / name).mkdir(parents=True)
            shutil.copy(Path(scratch, "cache.db"), folder / name)
            export = ["export", folder / "export.jsonl", "--store", scratch]
            if secret is None:
                subprocess.run([sys.executable, "-m", "cachedllm", *export], check=True)
    (folder / "keys.txt").write_text("".join(f"{key}\n" for key in keys))


if __name__ == "__main__":
    from tests.golden import program  # so that its classes go by this module's real name

    program.write(Path(sys.argv[1]))
