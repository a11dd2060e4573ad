"""A large corpus, embedded again after 1% of it has changed."""

import tempfile
import time

import openai

from benchmarks.tables import figure, header, row
from cachedllm import cached_llm_call
from tests.support import wire
from tests.support.provider import Provider, Reply

BATCH = 1000


def vectors_for(request, number):
    """The vectors of the provider's reply to its nth request, each with its text."""
    reply = wire.Embeddings(request | {"encoding_format": "float"}, number, Reply()).plain()
    vectors = [item["embedding"] for item in reply["data"]]
    return dict(zip(vectors, request["input"], strict=True))


def embedder(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")

    def embed(texts):
        response = client.embeddings.create(model="embedder", input=texts, dimensions=8)
        return [item.embedding for item in response.data]

    return embed


def embed_all(embed, texts, provider):
    """The texts paid for, and the seconds taken. Every vector must be its own text's."""
    before, began, vectors = provider.count, time.perf_counter(), []
    for first in range(0, len(texts), BATCH):
        vectors += embed(texts[first : first + BATCH])
    took = time.perf_counter() - began

    embedded = {}
    for number, request in enumerate(provider.requests, 1):
        embedded |= vectors_for(request, number)
    assert [embedded.get(tuple(vector)) for vector in vectors] == texts, "a vector is wrong"
    return sum(len(request["input"]) for request in provider.requests[before:]), took


def report(options):
    count = 5000 if options.quick else 100_000
    texts = [f"Passage {number} of the corpus. " * 8 for number in range(count)]
    changed = [text if number % 100 else f"{text}Revised." for number, text in enumerate(texts)]
    runs = {"first run": texts, "1% changed": changed, "again": changed}

    header(f"{count:,} texts", "texts paid", "seconds", "seconds with no cache")
    with Provider() as provider, Provider() as other, tempfile.TemporaryDirectory() as folder:
        cached = cached_llm_call(store=folder, ttl=None)(embedder(provider.url))
        _, plain = embed_all(embedder(other.url), texts, other)
        for title, corpus in runs.items():
            paid, took = embed_all(cached, corpus, provider)
            row(title, f"{paid:,}", figure(took), figure(plain))
