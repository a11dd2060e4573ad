"""Which arguments make two calls the same."""

import dataclasses
import enum
import io
import itertools
import logging
import random
import re
import socket
import sqlite3
import threading
from collections import OrderedDict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal, TypedDict
from unittest.mock import Mock
from uuid import UUID

import anthropic
import boto3
import httpx
import numpy as np
import openai
import pandas as pd
import pytest
import requests
from google import genai
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from PIL import Image
from pydantic import BaseModel, Field, SecretStr, create_model
from tqdm import tqdm

from cachedllm import (
    CacheWarning,
    ConfigError,
    KeyFieldError,
    Scope,
    build_key,
    cache_context,
    cached_llm_call,
    register,
)
from tests.support.values import canonical, random_value


@cached_llm_call
def ask(prompt, model="small", *extras, **options):
    return "answer"


key = ask.cache_key
Pair = namedtuple("Pair", "left right")


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


class Note(BaseModel):
    text: str


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("__hidden",)

    def __init__(self, value):
        self.__hidden = value


def defined(source, name):
    """Made afresh, as when a notebook's cell is rerun."""
    names = {"__name__": "cell", "dataclass": dataclasses.dataclass, "Enum": enum.Enum}
    names |= {each.__name__: each for each in (BaseModel, Field, TypedDict)}
    names |= {"Literal": Literal, "Annotated": Annotated}
    exec(source, names)
    return names[name]


def chat(**changes):
    return openai.OpenAI(**{"api_key": "one", "base_url": "http://127.0.0.1:1"} | changes)


def azure(**changes):
    given = {"api_key": "one", "azure_endpoint": "http://127.0.0.1:1", "api_version": "1"}
    return openai.AzureOpenAI(**given | changes)


def bedrock(region="eu-west-1", secret="one"):
    keys = {"aws_access_key_id": secret, "aws_secret_access_key": secret}
    return boto3.client("bedrock-runtime", region_name=region, **keys)


def gemini(api_key="one", url="http://127.0.0.1:1"):
    return genai.Client(api_key=api_key, http_options={"base_url": url})


def test_the_way_that_arguments_are_passed_does_not_matter():
    assert key("hi") == key(prompt="hi") == key("hi", "small") == key(model="small", prompt="hi")
    assert key("hi", a=1, b=ask) == key("hi", b=ask, a=1)
    assert re.fullmatch("[0-9a-f]{64}", key("hi"))


def test_whatever_arrives_through_the_stars_is_keyed():
    calls = [{}, {"unheard_of": None}, {"unheard_of": 0}, {"extras": ()}, {"options": {}}]
    keys = [key("hi", **options) for options in calls] + [key("hi", "small", 0)]
    assert len(set(keys)) == len(keys)


SAME = {
    "message fields": lambda: (
        [{"role": "user", "content": "a"}],
        [{"content": "a", "role": "user"}],
    ),
    "message with more fields, nested": lambda: (
        {"body": [{"role": "tool", "content": ["a"], "name": "n"}]},
        {"body": [{"name": "n", "content": ["a"], "role": "tool"}]},
    ),
    "message beside others": lambda: (
        [HumanMessage("a"), {"role": "user", "content": "\ud800"}],
        [HumanMessage("a"), {"content": "\ud800", "role": "user"}],
    ),
    "message in a tool": lambda: (
        [{"parameters": {"example": {"role": "user", "content": "a"}}}],
        [{"parameters": {"example": {"content": "a", "role": "user"}}}],
    ),
    "sets": lambda: ({8, 0, "a"}, {"a", 0, 8}),
    "shared or copied": lambda: ([Note(text="a")] * 2, [Note(text="a"), Note(text="a")]),
    "sentinel": lambda: (openai.NOT_GIVEN, openai.NotGiven()),
    "LangChain id": lambda: (AIMessage("a", id="1"), AIMessage("a", id="2")),
    "OpenAI key": lambda: (chat(), chat(api_key="two", max_retries=9, timeout=3)),
    "Anthropic key": lambda: (anthropic.Anthropic(api_key="1"), anthropic.Anthropic(api_key="2")),
    "Gemini key": lambda: (gemini(), gemini("two")),
    "AWS key": lambda: (bedrock(), bedrock(secret="two")),
    "LangChain key": lambda: (ChatOpenAI(api_key="1"), ChatOpenAI(api_key="2", max_retries=7)),
    "httpx header": lambda: (httpx.Client(), httpx.Client(headers={"Authorization": "x"})),
    "own client's key": lambda: (Plain(api_key="1", url="u"), Plain(url="u", api_key="2")),
    "session": lambda: (requests.Session(), requests.Session()),
    "lock": lambda: (threading.Lock(), threading.Semaphore(3)),
    "logger": lambda: (logging.getLogger("a"), logging.getLogger("b")),
    "executor": lambda: (Plain(pool=ThreadPoolExecutor(1)), Plain(pool=ThreadPoolExecutor(2))),
    "NaN in data": lambda: ([float("nan")], [float("nan")]),
    "empty cell": lambda: (pd.DataFrame({"a": [1, None]}), pd.DataFrame({"a": [1, None]})),
    "array layout": lambda: (np.eye(3)[:, 0], np.array([1.0, 0, 0])),
}


@pytest.mark.parametrize("name", SAME)
def test_arguments_that_ask_the_same_share_a_key(name):
    one, other = SAME[name]()
    assert key(one) == key(other)


class Tuned(openai.OpenAI):
    def __init__(self, model):
        super().__init__(api_key="k")
        self._settings, self.calls = Note(text=model), 0

    def ask(self):
        self.calls += 1
        return self.models.retrieve(self._settings.text)


class Options(BaseModel):
    temperature: int = 1


def test_a_default_that_is_a_sentinel_is_an_argument_left_out():
    missing = object()
    ask = cached_llm_call(lambda prompt, limit=missing: prompt)
    assert ask.cache_key("a") == ask.cache_key("a", missing) != ask.cache_key("a", None)


def test_no_two_different_arguments_share_a_key():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    noon = datetime(2027, 1, 1, 12)
    values = [
        *(1, 1.0, True, "1", b"1", None, "", b"", 0, -0.0, 0.0, False, 1j, Decimal(1)),
        *("a", b"a", bytearray(b"a"), "\ud800", "\ud801", "x" * 600, b"x" * 600, "x" * 601),
        *(2**63, 2**64, 2**64 + 1, -(2**64), 10**5000, Decimal("1.0"), UUID(int=1), UUID(int=2)),
        *([], (), {}, set(), frozenset(), [1], (1,), {1}, deque([1]), [[1]], ["list", 1]),
        *(("a:b", "c"), ("a", "b:c"), Pair("a", "b:c"), "red", Colour.RED, Path("a"), Path("b")),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2), {1: 1}, {"1": 1}, {True: 1}),
        {"role": {"type": "string"}, "content": {}},
        {"content": {}, "role": {"type": "string"}},
        [{"role": "user", "content": "ab"}, {"role": "user", "content": "c"}],
        [{"role": "user", "content": "a"}, {"role": "user", "content": "bc"}],
        [{"role": "user", "content": "c"}, {"role": "user", "content": "ab"}],
        *(noon, noon.date(), str(noon), noon.replace(tzinfo=UTC), timedelta(1), date.min),
        noon.replace(tzinfo=timezone(timedelta(hours=1))),
        *(Point(1), Point(2), {"x": 1, "y": 0}, SimpleNamespace(x=1, y=0), Plain(x=1, y=0)),
        *(Note(text="a"), Note(text="b"), Note, Slotted(1), Slotted(2), Scope("a"), Scope("b")),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, "int64"), np.ones(4), np.float32(1)),
        *(np.array(["a", 1], object), np.array(["a", 2], object), np.ma.array([1], mask=[1])),
        np.ma.array([2], mask=[0]),
        *(frame, frame.iloc[::-1], frame[["b", "a"]], frame.set_axis([5, 6]), frame.a, frame.b),
        *(frame.astype({"b": "category"}), pd.Timestamp(1), pd.Timestamp(2), pd.NA, pd.NaT),
        *(Image.new("RGB", (2, 2)), Image.new("RGB", (2, 2), "red"), Image.new("RGB", (1, 4))),
        *(io.BytesIO(b"a"), io.BytesIO(b"b"), io.StringIO("a"), SecretStr("a"), SecretStr("b")),
        *(HumanMessage("a"), AIMessage("a"), AIMessage("b"), openai.NOT_GIVEN, [openai.omit]),
        *(chat(), chat(base_url="http://127.0.0.1:2"), azure(), azure(azure_deployment="d")),
        *(bedrock(), bedrock("us-east-1"), gemini(), gemini(url="http://127.0.0.1:2")),
        *(httpx.Client(base_url="http://a"), httpx.Client(base_url="http://b"), Mock(), Mock()),
        *(ChatOpenAI(api_key="k"), ChatOpenAI(api_key="k", temperature=0), int, str, len, max),
        *(partial(print, secret=word) for word in "ab"),
        *(Plain(has_api_key=True), Plain(has_api_key=False), Tuned("a"), Tuned("b")),
        *(Options(), Options(temperature=1), tqdm(["a"], disable=True), tqdm(["b"], disable=True)),
        *(pd.Series(pd.Categorical(["a"], categories=["a", other])) for other in "bc"),
        *(OSError(2, "gone", "a"), OSError(2, "gone", "b")),
        *([{"parameters": part}] for part in (1, True, [1], (1,), "red", Colour.RED, "\ud800")),
        *([{"parameters": dict.fromkeys(order)}] for order in ("ab", "ba")),
        *([{"role": "user", "content": [dict.fromkeys(order)]}] for order in ("ab", "ba")),
        *([{"role": "user", "content": part}] for part in (1, True, [1], (1,), "red", Colour.RED)),
        *(
            [{"role": "user", "content": part}]
            for part in (None, b"red", "\ud800", "\ud801", 2**70)
        ),
        *(
            [{"role": "user", "name": "a"}],
            [{"name": "a", "role": "user"}],
            {"role": "user", "content": 1},
        ),
        [{"role": "user", "content": "red", 1: 1}],
        *(list[int], list[str], Literal["a"], Literal["b"], int | None, re.compile("a")),
    ]
    seen = {}
    for index, value in enumerate(values):
        assert seen.setdefault(key(value), index) == index, (values[seen[key(value)]], value)


@pytest.mark.parametrize("seed", range(4))
def test_random_arguments_share_a_key_exactly_when_they_are_equal(seed):
    dice, by_key, by_value = random.Random(seed), {}, {}
    for _ in range(2500):
        value = [random_value(dice, depth=dice.randrange(4))]
        form, its_key = canonical(value), key(value)
        assert by_key.setdefault(its_key, form) == form
        assert by_value.setdefault(form, its_key) == its_key
    assert 500 < len(by_key) < 2500  # both distinct and repeated values came up


MODEL = "class Line(BaseModel):\n    sku: str\nclass It(BaseModel):\n    'Doc'\n    a: int\n"
MODEL += "    b: list[Line] = Field(description='all')\n"
DATACLASS = "@dataclass\nclass Line:\n    sku: str\n@dataclass\nclass It:\n    'Doc'\n    a: int\n"
DATACLASS += "    b: list[Line] = Field(description='all')\n"
TOOL = "def It(city: str, unit: Literal['C'] = 'C'):\n    'Doc'\n    return helper(city)\n"
TOOL += "def helper(city):\n    return city + '!'\n"
SCHEMA_EDITS = [
    ("a: int", "c: int"),
    ("a: int", "a: float"),
    ("a: int", "a: Annotated[int, Field(gt=0)]"),
    ("'all'", "'some'"),
    ("'Doc'", "'Other'"),
    ("sku: str", "sku: int"),
    ("sku: str", "'A line'\n    sku: str"),
    ("    a: int\n", "    z: int\n    a: int\n"),
]
TOOL_EDITS = [("city: str", "city: int"), ("= 'C'", "= 'F'"), ("Doc", "Do"), ("'!'", "'?'")]


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [(source, *edit) for source in (MODEL, DATACLASS) for edit in SCHEMA_EDITS]
    + [(TOOL, *edit) for edit in TOOL_EDITS]
    + [
        ("class It(BaseModel):\n a: int\n b: int", "a: int\n b", "b: int\n a"),
        ("class It(TypedDict):\n a: int", "int", "str"),
        ("from pydantic.v1 import *\nclass It(BaseModel):\n a: int = Field(title='x')", "'x", "'y"),
        ("class Kind(Enum):\n A = 1\nclass It(BaseModel):\n kind: Kind", "A = 1", "A = 2"),
        ("class It(BaseModel):\n a: int\n more: 'list[It]'", "int", "str"),
    ],
)
def test_a_schema_or_tool_counts_for_all_that_it_declares(source, old, new):
    before = key("hi", response_format=defined(source, "It"))
    assert key("hi", response_format=defined(f"\n\n{source}", "It")) == before
    assert key("hi", response_format=defined(source.replace(old, new), "It")) != before


def test_a_model_made_on_the_fly_counts_for_its_fields():
    keys = [key(create_model("Made", value=(kind, ...))) for kind in (int, int, str)]
    assert keys[0] == keys[1] != keys[2]


def test_a_key_is_the_same_in_every_process(python):
    script = """
        from cachedllm import cached_llm_call
        ask = cached_llm_call(lambda *args: "x" if args in {"a", "b", "c"} else "y")
        print(ask.cache_key({"a", "b", "c", frozenset("xyz")}, ..., int))
    """
    assert python(script, env={"PYTHONHASHSEED": "1"}) == python(
        script, env={"PYTHONHASHSEED": "2"}
    )


def test_a_file_counts_for_its_content(tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_text("one")
    with path.open("rb") as file:
        file.read(1)
        before = key(path), key(file)
        assert file.tell() == 1
        path.touch()
        assert (key(path), key(file)) == before
    path.write_text("two")
    with path.open("rb") as file:
        file.read(1)
        assert key(path) != before[0]
        assert key(file) != before[1]
    with path.open("a") as one, (tmp_path / "log").open("w") as other:
        assert key(one) == key(other)


def test_reading_a_file_argument_is_not_a_change_to_it():
    @cached_llm_call
    def summarise(file):
        with file:
            return file.read().upper()

    assert summarise(io.BytesIO(b"text")) == summarise(io.BytesIO(b"text")) == b"TEXT"
    assert summarise.cache_info().hits == 1


def cyclic():
    items = []
    items.append(items)
    return items


def nested(levels):
    value = "core"
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [0, 0, {"content": (c for c in "secret")}], r'prompt\[2\]\["content"\] is a gen'),
        (lambda: iter("secret"), "prompt is a str_ascii_iterator.* Pass a list"),
        (lambda: itertools.count(), "prompt is a count"),
        (lambda: Plain(db=sqlite3.connect(":memory:")), r"prompt\.db is a Connection.*register\("),
        (lambda: {"a secret": object()}, r"prompt\[\.\.\.\] is an object"),
        (lambda: random.Random(1), "prompt is a Random"),
        (socket.socket, "prompt is a socket"),
        (cyclic, "contains itself"),
        (lambda: nested(101), "nested past 100 levels"),
        (lambda: [{"role": "user", "content": nested(300)}], "nested past 100 levels"),
        (lambda: [{"role": "tool", "content": cyclic()}], "contains itself"),
        (lambda: [{"role": "user", "content": {"temperature": float("nan")}}], "is NaN"),
        (lambda: float("nan"), "prompt is NaN"),
        (lambda: np.float32("nan"), "prompt is NaN"),
        (lambda: {"config": {"temperature": float("inf")}}, r'\["temperature"\] is infinite'),
        (lambda: [{"function": {"top_p": float("nan")}}], r'\["top_p"\] is NaN'),
        (lambda: [Plain(top_p=float("nan"))], r"prompt\[0\]\.top_p is NaN"),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_what_cannot_be_keyed_is_refused_by_its_path(make, message):
    with pytest.raises(KeyFieldError, match=message) as raised:
        key(make())
    assert str(raised.value).startswith("ask(): ")
    assert "ignore=" in str(raised.value)
    assert "secret" not in str(raised.value)


def test_deep_and_self_referring_objects_are_keyed():
    parent = Plain(name="a")
    parent.child = Plain(parent=parent)
    before = key(parent)
    parent.name = "b"
    assert len({before, key(parent), key(nested(100)), key(nested(99))}) == 4
    assert key([{"role": "user", "content": nested(98)}]) != key(
        {"a": [{"parameters": nested(97)}]}
    )


def test_a_read_that_contains_itself_counts_for_its_content():
    items = cyclic()
    answer = cached_llm_call(lambda: str(items))
    before = answer.cache_key()
    assert answer.cache_key() == before
    items.append("more")
    assert answer.cache_key() != before


def test_a_read_that_is_too_deep_to_walk_never_has_the_same_key():
    items = nested(150)
    answer = cached_llm_call(lambda: str(items))
    assert answer.cache_key() != answer.cache_key()


def test_register_teaches_the_key_a_type():
    class Index(sqlite3.Connection):
        revision = "r1"

    register(Index, key=lambda index: index.revision)
    one, other = (sqlite3.connect(":memory:", factory=Index) for _ in range(2))
    assert key([one]) == key([other])
    other.revision = "r2"
    assert key([one]) != key([other])
    one.close(), other.close()


def test_key_fields_and_ignore_take_paths():
    @cached_llm_call(key_fields=("request", "user.id"), ignore=("request.trace_id", "note", "tag"))
    def handle(request, user, note="", **options):
        return "answer"

    def request(kind, text="hi", trace_id=1):
        return kind(text=text, trace_id=trace_id)

    user = Plain(id=1, session=iter(""))
    for kind in (dict, Plain, SimpleNamespace, create_model("R", text=str, trace_id=int)):
        base = handle.cache_key(request(kind), user)
        assert handle.cache_key(request(kind, trace_id=2), {"id": 1}, "note", tag=1) == base
        assert handle.cache_key(request(kind, text="other"), user) != base
        assert handle.cache_key(request(kind), Plain(id=2)) != base
        assert handle.cache_key(request(kind), user, temperature=1) != base
    with pytest.raises(KeyFieldError, match=r"user\.id, but this user has no such part"):
        handle({}, Plain())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key_fields": ("prompt",)}, r"leaves out temperature.*\('prompt', 'temperature'\)"),
        ({"key_fields": ("prompt", "temprature")}, "'temprature', which is not a parameter"),
        ({"key_fields": ("prompt", "temperature"), "ignore": "prompt"}, "in both"),
    ],
)
def test_key_fields_must_account_for_every_parameter(options, message):
    with pytest.raises(ConfigError, match=message):
        cached_llm_call(**options)(lambda prompt, temperature=0: "answer")


def test_a_misspelt_ignore_is_pointed_out():
    answer = cached_llm_call(ignore=("requestid",))(lambda prompt, request_id: "answer")
    with pytest.warns(CacheWarning, match="ignore names 'requestid'"):
        answer("hi", 1)


def test_only_a_header_is_taken_for_a_bearer_token():
    sent = {"Authorization": "Bearer one", "topic": "Bearer bonds"}
    answer = cached_llm_call(lambda: str(sent))
    before = answer.cache_key()
    sent["Authorization"] = "Bearer two"
    assert answer.cache_key() == before
    sent["topic"] = "Bearer shares"
    assert answer.cache_key() != before


SYSTEM = "Be brief."


def test_key_inputs_hold_the_parts_and_rebuild_the_key():
    seen, client = [], chat()

    @cached_llm_call(
        namespace="agent", revisions={"kb": "1"}, cacheable=lambda i: not seen.append(i)
    )
    def answer(messages, model="small", **options):
        return f"{SYSTEM} {client}"

    with cache_context(scope="acme", sample=2):
        derived = answer.cache_key(["hi"], response_format=Note, tools=[nested])
    [inputs] = seen
    assert (inputs.namespace, inputs.scope, inputs.sample) == ("agent", Scope("acme"), 2)
    assert (inputs.prompt, inputs.model, inputs.revisions) == (["hi"], "small", {"kb": "1"})
    assert list(inputs.fields) == ["messages", "model", "response_format", "tools"]
    assert inputs.reads["SYSTEM"] == SYSTEM
    assert "hi" not in repr(inputs)
    assert build_key(inputs) == derived
    assert build_key(dataclasses.replace(inputs, sample=3)) != derived
    assert dataclasses.replace(inputs, fields={}).prompt is None
