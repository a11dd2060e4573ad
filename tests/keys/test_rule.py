"""All of a value counts, whatever its name, and looking at it costs little and runs nothing."""

import dataclasses
import gc
import io
import json
import os
import sys
import tracemalloc
import weakref
from collections import deque
from datetime import datetime
from types import ModuleType

import numpy as np
import openai
import pandas as pd
import pytest
from django.utils.functional import SimpleLazyObject
from langchain_core.messages import HumanMessage
from pydantic import BaseModel
from tqdm import tqdm
from tqdm.auto import tqdm as auto_tqdm
from werkzeug.local import LocalProxy

from cachedllm import KeyFieldError, cached_llm_call, register

key = cached_llm_call(lambda value: "answer").cache_key


def read_key(value):
    return cached_llm_call(lambda: str(value)).cache_key()


INSTALLED = """
import dataclasses, pydantic
from langchain_core.outputs import Generation

@dataclasses.dataclass
class Record:
    {name}: object

class Model(pydantic.BaseModel):
    {name}: object

class Extra(pydantic.BaseModel, extra="allow"): ...

class Private(pydantic.BaseModel):
    def __init__(self, {name}):
        super().__init__()
        self._{name} = {name}
    _{name}: object

class DoorLock(Record): ...

class Omit(Record): ...

class Page(Generation):
    text: str = ""
    {name}: object
"""


@pytest.mark.parametrize(
    "package", ["shop_models", "llama_bot", "langchain_shop", "my_transformers"]
)
@pytest.mark.parametrize("name", ["profile", "timeout", "password", "headers"])
def test_every_field_counts_unless_a_listed_sdk_declares_it(package, name, monkeypatch):
    module = ModuleType(package)
    module.__file__ = f"/venv/site-packages/{package}.py"
    monkeypatch.setitem(sys.modules, package, module)
    exec(INSTALLED.format(name=name), vars(module))
    for cls in ("Record", "Model", "Extra", "Private", "DoorLock", "Omit", "Page"):
        one, same, other = (getattr(module, cls)(**{name: {"auth": word}}) for word in "aab")
        assert key(one) == key(same) != key(other), cls
        assert read_key(one) == read_key(same) != read_key(other), cls


class Tagged(HumanMessage):
    profile: str


class Tuned(openai.OpenAI):
    def __init__(self, name, value):
        super().__init__(api_key=value)
        setattr(self, name, value)


def test_what_the_user_adds_to_an_sdks_class_counts():
    assert key(Tagged("q", profile="a", id="1")) == key(Tagged("q", profile="a", id="2"))
    assert key(Tagged("q", profile="a")) != key(Tagged("q", profile="b"))
    for name in ("tone", "_tone", "profile", "cache"):
        assert key(Tuned(name, "a")) != key(Tuned(name, "b"))
    assert key(Tuned("backup_api_key", "a")) == key(Tuned("backup_api_key", "b"))


@pytest.mark.parametrize(
    ("one", "other", "is_key"),
    [
        ("sk-one", "sk-two", True),
        (["sk-one", "sk-two"], ["sk-three"], True),
        ("Open the settings", "Ask an admin", False),
        ("Yes, here", "No, there", False),
        ("打开设置", "联系管理员", False),
        (["Open the settings"], ["Ask an admin"], False),
        (Tagged("q", profile="a"), Tagged("q", profile="b"), False),
    ],
)
def test_only_what_looks_like_a_key_is_taken_for_one(one, other, is_key):
    assert (read_key({"RESET_API_KEY": one}) == read_key({"RESET_API_KEY": other})) == is_key


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: [it], lambda it: {"examples": [it]}])
def test_the_order_of_a_schema_counts_although_it_has_a_role_and_a_content(wrap):
    fields = [("role", "the job title"), ("content", "a summary")]
    ask = cached_llm_call(lambda schema: f"Answer as {json.dumps(schema)}")
    for schema in (wrap(dict(fields)), wrap(dict(reversed(fields)))):
        assert ask(schema) == ask.__wrapped__(schema)


@pytest.mark.parametrize("bar", [tqdm, auto_tqdm])
def test_a_progress_bar_counts_for_the_data_in_it(bar):
    quiet = {"file": io.StringIO()}
    assert read_key(bar(["a"], **quiet)) == read_key(bar(["a"], desc="Asking", **quiet))
    assert read_key(bar(["a"], **quiet)) != read_key(bar(["b"], **quiet))
    assert key(bar(range(2), disable=True)) != key(bar(range(3), disable=True))
    assert key(bar(total=2, **quiet)) == key(bar(total=3, **quiet))


ran = []


def hook(*_):
    ran.append("the user's code")
    return iter(())


def hooked(*bases, **members):
    return type("Hooked", bases, members)


LAZY = {
    "__getattr__": lambda: hooked(__getattr__=hook, __slots__=())(),
    "__getattribute__": lambda: hooked(__getattribute__=hook)(),
    "__class__": lambda: hooked(__class__=property(hook))(),
    "__dict__": lambda: hooked(__dict__=property(hook))(),
    "list": lambda: hooked(list, __iter__=hook, __len__=hook)(),
    "tuple": lambda: hooked(tuple, __iter__=hook)(),
    "set": lambda: hooked(set, __iter__=hook)(),
    "deque": lambda: hooked(deque, __iter__=hook)(),
    "dict": lambda: hooked(dict, items=hook, keys=hook, __iter__=hook)(),
    "exception": lambda: hooked(Exception, __str__=hook)(),
    "file": lambda: hooked(io.BytesIO, read=hook)(),
    "Django": lambda: SimpleLazyObject(hook),
    "Flask": lambda: LocalProxy(hook),
}


@pytest.mark.parametrize("name", LAZY)
def test_taking_a_key_runs_none_of_the_users_code(name):
    ran.clear()
    value = LAZY[name]()
    for held in (value, [value] * 300, {"temperature": value}, {"role": value, "content": ""}):
        read_key([held])
        try:
            key(held)
        except KeyFieldError as refusal:
            assert "describing it raised" not in str(refusal)
    assert ran == []


def test_taking_a_key_asks_nothing_of_a_metaclass_but_whether_to_read_its_annotations():
    asked = set()

    class Lazy(type):
        def __getattr__(cls, name):
            asked.add(name)
            raise AttributeError(name)

    class Settings(metaclass=Lazy):
        pass

    read_key([Settings, Settings()])
    key([Settings, Settings()])
    assert asked <= {"__no_type_check__", "__type_params__"}  # which `typing` asks for


@pytest.mark.parametrize(
    ("function", "doubt"),
    [(datetime.now, "it reads the calendar"), (os.path.exists, "it looks for a file")],
)
def test_a_librarys_function_inside_a_value_raises_its_doubt(function, doubt, openai_client):
    tools = {"tool": function}

    @cached_llm_call
    def ask():
        return openai_client.responses.create(model="m", input=str([*tools.values()])).id

    ask()
    assert doubt in str(ask.explain())


def test_a_proxy_that_calls_a_function_never_stands_for_an_earlier_object():
    proxies = [LocalProxy(lambda: "the current user")]
    assert read_key(proxies) != read_key(proxies)


@dataclasses.dataclass
class Row:
    text: str


class Chunk(BaseModel):
    text: str


MB = 1_000_000
TEXT = "x" * MB


def texts(count):
    """Each looks like a megabyte of its own, without taking it."""
    return [TEXT] * count


HUGE = {
    "array": lambda: np.zeros(500 * MB, "uint8"),
    "bytes": lambda: bytes(500 * MB),
    "numbers": lambda: pd.DataFrame(np.zeros((8 * MB, 8)), copy=False),
    "text column": lambda: pd.DataFrame({"text": texts(500)}, dtype=object),
    "few texts": lambda: texts(200),
    "many texts": lambda: texts(500),
    "rows": lambda: [{"id": 1, "text": text} for text in texts(500)],
    "messages": lambda: [{"role": "user", "content": text} for text in texts(500)],
    "table by id": lambda: dict(enumerate(texts(500))),
    "table by name": lambda: {f"row {n}": text for n, text in enumerate(texts(200))},
    "objects": lambda: list(map(Row, texts(500))),
    "models": lambda: [Chunk(text=text) for text in texts(500)],
    "inside an object": lambda: Row({"index": np.zeros(500 * MB, "uint8")}),
}


@pytest.mark.parametrize("name", HUGE)
def test_huge_data_is_refused_before_it_is_copied(name):
    value = HUGE[name]()
    tracemalloc.start()
    try:
        with pytest.raises(KeyFieldError, match="holds over 100 MB"):
            key(value)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MB


def test_data_that_only_looks_huge_is_keyed():
    shared = Row(TEXT)
    assert key([Row(shared) for _ in range(500)]) != key([TEXT, *["short"] * 5000])
    huge = hooked(np.ndarray)(500 * MB, "uint8")
    register(type(huge), key=lambda _: "revision 1")
    assert key([huge] * 300) != key([huge])


CELL = """
@dataclasses.dataclass(slots=True)
class Line:
    cents: int

def tool(line: Line) -> str: ...

class Client:
    def total(self): return 1

class Bot:
    def copy(self) -> 'Bot': return self

register(Client, key=lambda _: 1)
ask = cached_llm_call(lambda *inputs: [Line(1)])
assert ask(Line(1), tool, Client(), Bot()) == ask(Line(1), tool, Client(), Bot())
"""


def test_the_classes_of_a_cell_that_is_rerun_are_freed():
    notebook = {"__name__": "__main__", "dataclasses": dataclasses}
    notebook |= {"cached_llm_call": cached_llm_call, "register": register}
    made = []
    for _ in range(12):
        exec(CELL, notebook)
        made += [weakref.ref(notebook[name]) for name in ("Line", "tool", "Client", "Bot")]
    for _ in range(3):  # a cache lets go of a function, and only then of the class that it names
        gc.collect()
    assert sum(each() is not None for each in made) <= 8


def test_a_call_is_cached_while_another_thread_is_importing_pydantic(monkeypatch):
    @dataclasses.dataclass
    class Question:
        text: str

    ask = cached_llm_call(lambda question: question.text)
    monkeypatch.setitem(sys.modules, "pydantic.main", ModuleType("pydantic.main"))
    assert [ask(Question("q")), ask(Question("q"))] == ["q", "q"]
    assert ask.cache_info().hits == 1
