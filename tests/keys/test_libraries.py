"""Each library's objects count for what shapes an answer, and for nothing else.

A new file in `cachedllm/_providers/libraries` needs a row in `LIBRARIES`.
"""

import argparse
import asyncio
import pkgutil

import aiohttp
import anthropic
import boto3
import cohere
import httpx
import instructor
import numpy as np
import ollama
import openai
import pytest
import requests
import sqlalchemy
import tenacity
import urllib3
from google import genai
from langchain_openai import ChatOpenAI
from mistralai.client import Mistral
from rich.console import Console
from starlette.datastructures import State

from cachedllm import cached_llm_call
from cachedllm._providers import libraries


def url(name):
    return f"http://{name}.invalid"


def beta(name, key="k"):
    return {"anthropic-beta": name, "Authorization": f"Bearer {key}", "User-Agent": key}


def bedrock(region, key):
    keys = {"aws_access_key_id": key, "aws_secret_access_key": key}
    return boto3.client("bedrock-runtime", region_name=region, **keys)


def gemini(key, **options):
    return genai.Client(api_key=key, http_options=options)


def aiohttp_session(name, key):
    async def closed():
        async with aiohttp.ClientSession(headers=beta(name, key)) as session:
            return session

    return asyncio.run(closed())


def requests_session(name, key):
    session = requests.Session()
    session.headers.update(beta(name, key))
    return session


# The file, and how to make an object from one word that must count and one that must not.
LIBRARIES = [
    ("aws", bedrock),
    ("cohere", lambda name, key: cohere.Client(key, base_url=url(name))),
    ("cohere", lambda name, key: cohere.AsyncClientV2(key, base_url=url(name))),
    ("data", lambda name, _: np.dtype(f"U{len(name)}")),
    ("google", lambda name, key: gemini(key, base_url=url(name))),
    ("google", lambda name, key: gemini(key, headers=beta(name, key))),
    ("http", aiohttp_session),
    ("http", requests_session),
    ("http", lambda name, key: httpx.Client(headers=beta(name, key), timeout=len(key))),
    ("http", lambda name, key: urllib3.PoolManager(headers=beta(name, key))),
    (
        "instructor",
        lambda n, key: instructor.from_openai(openai.OpenAI(api_key=key, base_url=url(n))),
    ),
    ("langchain", lambda name, key: ChatOpenAI(model=name, api_key=key, max_retries=len(key))),
    ("mistral", lambda name, key: Mistral(key, server_url=url(name))),
    ("observers", lambda name, key: [name, Console(width=len(key))]),
    ("ollama", lambda name, key: ollama.Client(url(name), headers={"Authorization": key})),
    ("retries", lambda name, key: [name, tenacity.stop_after_attempt(len(key))]),
    ("stainless", lambda name, key: anthropic.Anthropic(api_key=key, default_headers=beta(name))),
    ("stainless", lambda name, key: openai.OpenAI(api_key=key, base_url=url(name)).responses),
    (
        "stainless",
        lambda n, key: openai.OpenAI(
            api_key=key, http_client=openai.DefaultHttpxClient(headers=beta(n))
        ),
    ),
    ("standard", lambda name, key: argparse.Namespace(model=name, api_key=key)),
    ("web", lambda name, key: [State({"model": name}), sqlalchemy.MetaData(schema=key)]),
]
# These files give only traits, which the tests of doubts cover.
WITHOUT_RULES_FOR_OBJECTS = {"agents", "litellm", "local_models"}


def keys(value):
    """As an argument, and as something that the function reads."""
    given, read = cached_llm_call(lambda value: "answer"), cached_llm_call(lambda: str(value))
    return given.cache_key(value), read.cache_key()


@pytest.mark.parametrize(("file", "make"), LIBRARIES, ids=[file for file, _ in LIBRARIES])
def test_only_what_shapes_an_answer_counts(file, make):
    given, read = keys(make("one", "key"))
    assert keys(make("one", "rotated")) == (given, read)
    assert {given, read}.isdisjoint(keys(make("other", "key")))


def test_every_file_has_a_row():
    files = {each.name for each in pkgutil.iter_modules(libraries.__path__) if each.name[0] != "_"}
    assert files == {file for file, _ in LIBRARIES} | WITHOUT_RULES_FOR_OBJECTS


@pytest.mark.parametrize(
    "change",
    [
        lambda client: setattr(client, "base_url", url("other")),
        lambda client: client._custom_headers.update(beta("other")),
        lambda client: client._custom_query.update(tier=["other"]),
        lambda client: client._client.headers.update(beta("other")),
    ],
)
def test_a_client_that_is_changed_in_place_has_another_key(change):
    client = openai.OpenAI(api_key="k", default_headers=beta("one"), default_query={"tier": "a"})
    responses = client.responses
    ask = cached_llm_call(lambda: responses.create(model="m", input="q"))
    given = cached_llm_call(lambda responses: "answer")
    before = ask.cache_key(), given.cache_key(responses)
    assert (ask.cache_key(), given.cache_key(responses)) == before
    change(client)
    assert {ask.cache_key(), given.cache_key(responses)}.isdisjoint(before)


@pytest.mark.parametrize(
    ("old", "new"),
    [({"n": 1}, {"n": True}), ({"n": 1}, {"n": 1.0}), ({"a": "x", "b": "y"}, {"b": "y", "a": "x"})],
)
@pytest.mark.parametrize("make", [requests.Session, httpx.Client])
def test_a_clients_setting_that_is_equal_but_is_sent_otherwise_has_another_key(make, old, new):
    session = make()
    session.params = old
    ask = cached_llm_call(lambda: session.post(url("model")))
    given = cached_llm_call(lambda session: "answer")
    before = ask.cache_key(), given.cache_key(session)
    assert (ask.cache_key(), given.cache_key(session)) == before
    session.params = new
    assert {ask.cache_key(), given.cache_key(session)}.isdisjoint(before)
