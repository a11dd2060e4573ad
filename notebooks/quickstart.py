"""A miss, a hit, a bust, and two users asking the same question, through the real `openai` SDK.

With no arguments it talks to a stand-in on this machine. With --model and --base-url it talks to
that endpoint, using OPENAI_API_KEY, and sends it four short requests.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from openai import OpenAI

from cachedllm import Scope, cache_context, cached_llm_call, configure

SYSTEM = "Answer in one short sentence."


def tour(client: OpenAI, model: str) -> None:
    sent = []

    @cached_llm_call(ttl=3600)
    def ask(prompt: str):
        sent.append(prompt)
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
        return client.chat.completions.create(model=model, messages=messages)

    capital, limit = "Capital of France?", "What is my refund limit?"
    alice, bob = Scope("acme", "alice"), Scope("acme", "bob")
    print(f"{'':16}{'status':8}{'ms':>9}{'requests':>10}  answer")
    for step, prompt, overrides in [
        ("first call", capital, {}),
        ("same call", capital, {}),
        ("bust", capital, {"bust": True}),
        ("Alice asks", limit, {"scope": alice}),
        ("Bob asks", limit, {"scope": bob}),
        ("Alice again", limit, {"scope": alice}),
    ]:
        with cache_context(**overrides) as block:
            before, began = len(sent), time.perf_counter()
            answer = ask(prompt).choices[0].message.content
            took = (time.perf_counter() - began) * 1000
        print(f"{step:16}{block.last.status:8}{took:9.2f}{len(sent) - before:10}  {answer!r}")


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
        directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        configure(store=stack.enter_context(directory))
        tour(OpenAI(base_url=url, api_key=key), arguments.model or "stand-in")


if __name__ == "__main__":
    main()
