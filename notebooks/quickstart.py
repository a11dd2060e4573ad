"""A miss, a hit, an edit, a bust, and two users with one question, through the real `openai` SDK.

With no arguments it talks to a stand-in on this machine. With --model and --base-url it talks to
that endpoint, using OPENAI_API_KEY, and sends it four short requests.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from openai import OpenAI

from cachedllm import Scope, cache_context, cached_llm_call, configure
from cachedllm.stores import DiskStore

SYSTEM = "Answer in one short sentence."


def tour(client: OpenAI, model: str) -> None:
    def complete(prompt: str) -> str:
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
        reply = client.chat.completions.create(model=model, messages=messages)
        return reply.choices[0].message.content

    def show(step: str, prompt: str, **overrides: object) -> None:
        with cache_context(**overrides) as block:
            answer = ask(prompt)
        call = block.last
        body, ms = "ran" if call.ran else "skipped", call.seconds * 1000
        print(f"{step:14}{call.status:8}{body:8}{call.requests:4}{ms:9.1f}  {answer!r}")

    print(f"{'':14}{'status':8}{'body':8}{'paid':4}{'ms':>9}  answer")

    @cached_llm_call(ttl=3600)
    def ask(prompt: str) -> str:
        return complete(prompt)

    show("first call", "Capital of France?")
    show("same call", "Capital of France?")

    @cached_llm_call(ttl=3600)  # edited, but it still asks the model the same thing
    def ask(prompt: str) -> str:  # noqa: F811
        return complete(prompt).upper()

    show("code edited", "Capital of France?")
    show("bust", "Capital of France?", bust=True)
    show("Alice asks", "What is my refund limit?", scope=Scope("acme", "alice"))
    show("Bob asks", "What is my refund limit?", scope=Scope("acme", "bob"))
    show("Alice again", "What is my refund limit?", scope=Scope("acme", "alice"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="such as gpt-5-mini")
    parser.add_argument("--base-url", help="such as https://api.openai.com/v1")
    arguments = parser.parse_args()
    if bool(arguments.model) != bool(arguments.base_url):
        parser.error("give both --model and --base-url, or neither")

    with contextlib.ExitStack() as stack:
        if arguments.model:
            print(f"Using {arguments.model}. These are real requests.\n")
            url, key = arguments.base_url, os.environ.get("OPENAI_API_KEY", "none")
        else:
            print("Using a stand-in on this machine, which takes 300 ms to make up an answer.")
            print("Nothing is spent. For a real model, give --model and --base-url.\n")
            sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
            from tests.support.provider import Provider, Reply

            provider = stack.enter_context(Provider())
            provider.reply = Reply(delay=0.3)
            url, key = f"{provider.url}/v1", "none"
        # A new store for each run, so that the first call is always a miss.
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        configure(store=stack.enter_context(contextlib.closing(DiskStore(directory))))
        tour(OpenAI(base_url=url, api_key=key), arguments.model or "stand-in")


if __name__ == "__main__":
    main()
