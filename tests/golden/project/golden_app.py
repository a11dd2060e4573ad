"""The usual shapes of a program. An edit would change their keys, so only add to this."""

import functools
from pathlib import Path

from echo_provider import http_client
from openai import OpenAI

from cachedllm import cached_llm_call

cached = cached_llm_call(ttl=None)

URL = "http://first.invalid/v1"
MODEL = "small"
client = OpenAI(base_url=URL, api_key="unused", http_client=http_client())


def complete(client, *texts):
    messages = [{"role": "user", "content": text} for text in texts]
    reply = client.chat.completions.create(model=MODEL, messages=messages)
    return reply.choices[0].message.content


@cached
def global_client(prompt):
    messages = [{"role": "user", "content": prompt}]
    return client.chat.completions.create(model=MODEL, messages=messages).choices[0].message.content


_client = None


def get_client():
    global _client
    if _client is None:
        _client = OpenAI(base_url=URL, api_key="unused", http_client=http_client())
    return _client


@cached
def lazy_client(prompt):
    return complete(get_client(), prompt)


@functools.cache
def shared_client():
    return OpenAI(base_url=URL, api_key="unused", http_client=http_client())


@cached
def memoized_client(prompt):
    return complete(shared_client(), prompt)


class Assistant:
    def __init__(self, system):
        self.client = OpenAI(base_url=URL, api_key="unused", http_client=http_client())
        self.system = system
        self.calls = 0

    @cached
    def ask(self, prompt):
        self.calls += 1
        return complete(self.client, self.system, prompt)


assistant = Assistant("Be brief.")


def method(prompt):
    return assistant.ask(prompt)


calls = 0


@cached
def counter(prompt):
    global calls
    calls += 1
    return f"{MODEL}: {prompt}"


log = []


@cached
def call_log(prompt):
    log.append(prompt)
    return f"{MODEL}: {prompt}"


@cached
def prompt_file(prompt):
    return complete(client, (Path(__file__).parent / "prompts" / "system.txt").read_text(), prompt)


@cached
def crlf_prompt_file(prompt):
    with open("prompts/crlf.txt") as file:
        return complete(client, file.read(), prompt)


_model = None


@cached
def lazy_model(prompt):
    global _model
    if _model is None:
        from tiny_model import Model

        _model = Model(MODEL)
    return _model.generate(prompt)
