"""The analysis fails safe, runs none of the user's code, and keeps nothing alive."""

import gc
import importlib
import weakref

import pytest

from cachedllm import KeyFieldError, cache_context, cached_llm_call
from cachedllm._analysis import budget
from cachedllm._bytecode import scanner
from tests.support.warned import any_warnings, one_warning


def define(source, **names):
    exec(source, names := {"__name__": "notebook", **names})
    return names


def chain(length):
    links = "".join(f"def step{i}(p): return step{i + 1}(p)\n" for i in range(length))
    return f"{links}def step{length}(p): return SYSTEM\nSYSTEM = 'old'\n"


def test_a_global_at_the_end_of_a_long_chain_of_calls_counts():
    names = define(chain(600))
    ask = cached_llm_call(names["step0"])
    assert ask("q") == ask("q") == "old"
    names["SYSTEM"] = "new"
    assert (ask("q"), ask.cache_info().hits) == ("new", 1)


def test_too_much_code_runs_uncached_with_one_warning_whose_fix_works(tmp_path, monkeypatch):
    padding = "#" * budget.MOST_SOURCE
    (tmp_path / "large.py").write_text(f"{chain(1)}{padding}")
    monkeypatch.syspath_prepend(tmp_path)
    large = importlib.import_module("large")

    def ask(prompt):
        return large.step0(prompt)

    cached, fixed = cached_llm_call(ask), cached_llm_call(ask, ignore=("large",))
    with one_warning(r"too much code.*ignore=\(\.\.\.\)"):
        assert cached("q") == "old"
        large.SYSTEM = "new"
        assert cached("q") == "new"
    with pytest.raises(KeyFieldError, match="too much code"):
        cached.cache_key("q")
    assert (fixed("q"), fixed("q"), fixed.cache_info().hits) == ("new", "new", 1)


def test_with_too_much_code_requests_are_still_told_apart(provider, openai_client, monkeypatch):
    monkeypatch.setattr(budget, "MOST_PATHS", 10)
    source = """
class Voter:
    def __init__(self, number): self.number = number
    def vote(self, p): return step0(p), self.number, sdk.responses.create(model="m", input=p).id
"""
    voter = define(chain(20) + source, sdk=openai_client)["Voter"]
    vote = cached_llm_call(voter.vote)
    with cache_context() as block:
        assert len({vote(voter(number), "q") for number in (1, 2, 1)}) == provider.count == 2
    assert (block.last.status, block.last.ran) == ("hit", True)


def test_too_much_data_is_looked_at_once(provider, openai_client):
    numpy = pytest.importorskip("numpy")
    table = numpy.zeros(500_000_000, "uint8")  # whose pages are never touched

    @cached_llm_call
    def ask(row):
        return openai_client.responses.create(model="m", input=str(table[row])).id

    assert ask(1) == ask(1)
    assert "table is too large" in str(ask.explain(1))
    table[1] = 7
    ask(1)
    assert [request["input"] for request in provider.requests] == ["0", "7"]


def test_an_instruction_that_is_not_known_leaves_the_function_uncached(monkeypatch):
    monkeypatch.delitem(scanner._HANDLERS, "LOAD_GLOBAL")
    names = define("def ask(unscanned): return TONE", TONE="dry")
    ask = cached_llm_call(names["ask"])
    with one_warning("LOAD_GLOBAL is not known"):
        assert ask("q") == "dry"
        names["TONE"] = "warm"
        assert ask("q") == "warm"


def test_an_error_in_the_analysis_leaves_the_function_uncached():
    source = "class Odd: __attrs_attrs__ = None\ndef ask(p): return [TONE, Odd][0]"
    names = define(source, TONE="dry")
    ask = cached_llm_call(names["ask"])
    with one_warning("analysing what it refers to raised TypeError"):
        assert ask("q") == ask("q") == "dry"
    assert ask.cache_info().hits == 0


@pytest.mark.parametrize("module", ["asyncio.base_events", "dataclasses", "traceback"])
def test_this_pythons_instructions_are_known(module):
    with open(importlib.import_module(module).__file__, encoding="utf-8") as file:
        code = compile(file.read(), module, "exec")
    assert scanner.scan(code).unknown_ops == set()


@pytest.mark.parametrize("name", ["eval", "exec", "globals"])
def test_code_that_is_run_from_text_is_not_cached(name):
    call = "globals()" if name == "globals" else f"{name}('1')"
    ask = cached_llm_call(define(f"def ask(p): return [p, bool({call})]")["ask"])
    with one_warning(rf"it uses {name}\(\).*ignore=\('{name}',\)"):
        ask("q"), ask("q")
    assert ask.cache_info().hits == 0


ALARMED = """
from django.utils.functional import SimpleLazyObject
from werkzeug.local import LocalProxy
class Field:
    def __get__(self, instance, owner): alarm()
class Described: name = Field()
class Hooked:
    def __getattr__(self, name): alarm()
class Watched:
    def __getattribute__(self, name): alarm()
class Computed:
    name = property(lambda self: alarm())
class Posing:
    name = "a"
    __class__ = property(lambda self: alarm())
"""


@pytest.mark.parametrize(
    "make",
    [
        *("Described()", "Described", "Hooked()", "Watched()", "Computed()", "Posing()"),
        *("SimpleLazyObject(alarm)", "LocalProxy(lambda: alarm())"),
    ],
)
def test_taking_a_key_runs_none_of_the_users_code(make):
    pytest.importorskip("django"), pytest.importorskip("werkzeug")
    ask = "def ask(p): return p or [user.name, user.name.upper(), user, user['a'], user(), held]"
    source = f"{ALARMED}def alarm(): sound(); raise AttributeError\nuser = {make}\nheld = [user]\n"
    alarms = []
    names = define(source + ask, sound=lambda: alarms.append(1))
    alarms.clear()
    with any_warnings():
        cached = cached_llm_call(names["ask"])
        assert cached("q") == cached("q") == "q"
    assert alarms == []


def test_a_row_counts_for_its_loaded_fields_and_is_never_loaded_for_a_key():
    sa, orm = pytest.importorskip("sqlalchemy"), pytest.importorskip("sqlalchemy.orm")

    class User(orm.declarative_base()):
        __tablename__ = "users"
        id = sa.Column(sa.Integer, primary_key=True)
        name = sa.Column(sa.String)

    @cached_llm_call
    def greet(formal):
        return f"Dear {user.name}" if formal else "Hello"

    engine, users, queries = sa.create_engine("sqlite://"), [User(name="a"), User(name="b")], []
    User.metadata.create_all(engine)
    sa.event.listen(engine, "before_cursor_execute", lambda *args: queries.append(args[2]))
    with orm.Session(engine) as db, any_warnings():
        db.add_all(users)
        for user in users * 2:
            db.commit()  # which expires the rows
            queries.clear()
            assert (greet(False), queries) == ("Hello", [])
            assert greet(True) == greet(True) == f"Dear {user.name}"
    engine.dispose()


CELLS = {
    "with the function": "@cache\ndef ask(): return Bot().say()\nask()",
    "as an argument": "lasting(Bot)",
    "as the instance": "method(Bot())",
    "made on first use": "bot = once(lambda: (Bot(), Model()))\ncache(lambda: bot()[0].say())()",
}


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_the_classes_of_a_cell_that_is_run_again_are_freed(cell):
    start = """
from functools import cache as once
from threading import Thread as Model
lasting, method = cache(lambda cls: cls().say()), cache(lambda self: self.say())
"""
    notebook, classes = define(start, cache=cached_llm_call), []
    for _ in range(40):
        exec(f"class Bot:\n    def say(self): return 'Paris'\n{cell}", notebook)
        classes.append(weakref.ref(notebook["Bot"]))
    gc.collect()
    assert sum(each() is not None for each in classes) <= 6
