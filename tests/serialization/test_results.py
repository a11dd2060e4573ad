"""A hit is the answer again."""

import dataclasses
import enum
import itertools
import random
import sys
import threading
import warnings
import weakref
import zlib
from collections import Counter, defaultdict, deque, namedtuple
from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pydantic import BaseModel, HttpUrl, PrivateAttr, RootModel, create_model, field_validator

from cachedllm import ConfigError, cached_llm_call, register
from cachedllm._entries.entry import parse
from cachedllm._support.packing import pack, unpack
from cachedllm.stores import MemoryStore
from tests.support.values import canonical, random_value
from tests.support.warned import one_warning

T = TypeVar("T")
built = []


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Item(BaseModel, extra="allow"):
    name: str
    link: HttpUrl | None = None
    when: datetime | None = None
    _note: str = PrivateAttr("")

    @field_validator("name")
    @classmethod
    def count(cls, name):
        built.append(name)
        return name


class Page(BaseModel, Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Counted:
    value: int

    def __post_init__(self):
        built.append(self.value)


def twice(result, **options):
    """What a miss gives, and then a hit."""
    ask = cached_llm_call(ignore=("result",), store=MemoryStore(), **options)(lambda: result)
    first, second = ask(), ask()
    assert first is result
    return second, ask.cache_info()


def item():
    made = Item(name="a", link="https://example.com/a", when="2027-01-01T00:00+01:00", extra=(1,))
    made._note = "kept"
    return made


@pytest.mark.parametrize(
    "result",
    [
        *(b"\xff", bytearray(b"a"), 0, False, [], {}, Path("a/b"), Fraction(1, 3), range(3)),
        *(Access.READ | Access.WRITE, Counter("aab"), defaultdict(list, a=[1]), deque([1], 5)),
        datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        *(np.float32(0.5), np.str_("a"), Counted(1), item(), Page[Item](items=[item()])),
        *(Page[int](items=[1]), RootModel[int](1), {"$": 1, "\ud800": [(2,)]}),
        {"headers": {"Authorization": "written by the model"}},
        {"response_metadata": {"mentions_password": True, "secret": "a word", "n": Counter("a")}},
        [np.str_("")],
    ],
    ids=lambda result: type(result).__name__,
)
def test_a_hit_is_equal_and_of_the_same_type(result):
    built.clear()
    hit, stats = twice(result)
    assert (stats.hits, type(hit), hit) == (1, type(result), result)
    assert built == []  # no constructor or validator ran


@pytest.mark.parametrize(
    "odd", [0.5, 0.1, -0.0, 1e300, 5e-324, float("inf"), float("nan"), 1, True]
)
def test_a_vector_comes_back_digit_for_digit(odd):
    vector = [n / 4 for n in range(200)] + [odd]
    hit, stats = twice({"embedding": vector})
    assert (stats.hits, repr(hit)) == (1, repr({"embedding": vector}))


@pytest.mark.parametrize(
    "array",
    [
        np.eye(3).T[::2],
        np.array(["a", "bc"]),
        np.zeros(2, [("a", ">i4"), ("b", "f8", 2)]),
        np.empty(0),
    ],
)
def test_an_array_comes_back_writable(array):
    hit, stats = twice(array)
    assert (stats.hits, hit.dtype, hit.flags.writeable) == (1, array.dtype, True)
    assert np.array_equal(hit, array)


@pytest.mark.parametrize("seed", range(4))
def test_random_results_round_trip(seed):
    dice = random.Random(seed)
    results = [[random_value(dice, dice.randrange(5))] for _ in range(400)]
    ask = cached_llm_call(ignore=("results",), store=MemoryStore())(lambda index: results[index])
    for index, result in enumerate(results):
        ask(index)
        assert canonical(ask(index)) == canonical(result)
    assert ask.cache_info().hits == len(results)


def test_changing_a_result_changes_nothing_in_the_cache():
    ask = cached_llm_call(lambda: {"items": [1]})
    ask()["items"].append(2)
    ask()["items"].append(3)
    assert ask() == {"items": [1]}


def test_a_hit_has_the_class_that_was_asked_for():
    ask = cached_llm_call(lambda schema: [schema(total=3)])
    for _ in range(3):
        schema = create_model("Invoice", total=(int, ...))
        assert type(ask(schema)[0]) is schema
    assert ask.cache_info().hits == 2


def test_a_class_inside_a_function_comes_back_in_a_new_process(python):
    script = """
        import dataclasses
        from cachedllm import cached_llm_call
        def main():
            @dataclasses.dataclass
            class Verdict:
                score: int
            judge = cached_llm_call(lambda text: Verdict(len(text)))
            print(type(judge("abc")) is Verdict, judge.cache_info().hits)
        main()
    """
    assert [python(script), python(script)] == ["True 0", "True 1"]


def test_an_entry_whose_class_has_changed_is_a_miss(python):
    script = """
        from pydantic import BaseModel
        from cachedllm import cached_llm_call
        class Invoice(BaseModel):
            {}
        extract = cached_llm_call(key="fixed")(lambda: Invoice(total=3))
        extract()
        print(extract.cache_info().hits)
    """
    versions = "total: int", "total: int", "total: float", "total: float; tax: int = 0"
    assert [python(script.format(fields)) for fields in versions] == ["0", "1", "0", "0"]


def cyclic():
    items = []
    items.append(items)
    return items


class Dots(dict):
    __slots__ = ()
    __getattr__ = dict.__getitem__


class Text(str):
    pass


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: {"lock": threading.Lock()}, r"type lock.*register\(lock, dump="),
        (lambda: Text("a"), "type Text"),
        (lambda: np.array([object()]), "raised TypeError"),
        (Dots, "raised KeyError"),
        (lambda: [weakref.proxy(Counted(1))], "raised ReferenceError"),
        (cyclic, "contains itself"),
        (lambda: bytes(100_000_001), "over 100 MB"),
    ],
)
def test_an_unstorable_result_is_returned_with_one_warning(make, why):
    result = make()
    with one_warning(why):
        second, stats = twice(result)
    assert (second is result, stats.misses) == (True, 2)


def test_a_result_that_cannot_be_loaded_again_is_warned_of():
    class Money:
        pass

    register(Money, dump=lambda money: 1, load=lambda cents: 1 / 0)
    ask = cached_llm_call(lambda: Money())
    with one_warning("rebuilding it raises ZeroDivisionError"):
        assert {type(ask()) for _ in range(3)} == {Money}


def test_a_named_tuple_keeps_its_attributes():
    class Scored(namedtuple("Scored", "text")):
        pass

    result = Scored("a")
    result.score = 1
    hit, stats = twice(result)
    assert (stats.hits, hit, hit.score) == (1, result, 1)


def test_a_warning_never_costs_the_answer(caplog):
    result = threading.Lock()
    with warnings.catch_warnings(action="error"):
        assert twice(result)[0] is result
    assert "was not stored" in caplog.text


def test_register_adds_a_type():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    with pytest.raises(ConfigError, match="together"):
        register(Money, dump=vars)
    register(Money, dump=lambda money: (money.cents,), load=lambda parts: Money(*parts))
    [hit], stats = twice([Money(5)])
    assert (type(hit), hit.cents, stats.hits) == (Money, 5, 1)


@pytest.fixture
def tampered():
    """Calls a function after its one entry has been replaced, and says whether that hit."""
    store = MemoryStore()
    ask = cached_llm_call(store=store)(lambda: Item(name="a"))
    ask()
    [address] = store.scan("entry:")

    def hits(data):
        store.set(address, data, None)
        before = ask.cache_info().hits
        answer = ask()
        return ask.cache_info().hits > before, answer

    return store.get(address), address, hits


def test_random_and_truncated_entries_are_a_miss(tampered):
    good, _, hits = tampered
    dice = random.Random(0)
    flipped = [bytes([*good[:n], good[n] ^ 1, *good[n + 1 :]]) for n in range(len(good))]
    noise = [good[: dice.randrange(9)] + dice.randbytes(dice.randrange(200)) for _ in range(300)]
    for data in itertools.chain(
        (good[:n] for n in range(len(good))), flipped, noise, [good + b"x"]
    ):
        assert hits(data) == (False, Item(name="a"))
    assert hits(good)[0]


def test_damage_behind_a_good_checksum_never_crashes(tampered):
    good, _, hits = tampered
    dice = random.Random(1)
    for _ in range(1000):
        body = bytearray(good[:-4])
        body[dice.randrange(len(body))] = dice.randrange(256)
        hits(bytes(body) + zlib.crc32(body).to_bytes(4, "little"))
    magic, *fields, _ = unpack(good)
    for index, junk in itertools.product(range(len(fields)), (None, "x", -1, [[1]], {"a": 1}, b"")):
        body = pack([magic, *fields[:index], junk, *fields[index + 1 :], bytes(4)])[:-4]
        hits(body + zlib.crc32(body).to_bytes(4, "little"))
    assert hits(good) == (True, Item(name="a"))


@pytest.mark.parametrize(
    "name",
    [
        "this:Anything:0",
        "subprocess:Popen:0",
        "os:system:0",
        "builtins:eval:0",
        "openai.cli:main:0",
    ],
)
def test_an_entry_cannot_import_or_call_what_it_likes(tampered, name):
    good, address, hits = tampered
    forged = parse(address, good)._replace(values=[pack([[name, ["exit 1"]], [[0]]])])
    assert hits(forged.to_bytes()) == (False, Item(name="a"))
    assert not {"this", "openai.cli"} & set(sys.modules)
