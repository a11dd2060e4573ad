"""However a function reaches a value, the cached one agrees with the plain one when it changes."""

import random
import re
import textwrap

import pytest

from cachedllm import cached_llm_call

PRELUDE = """
import collections, contextlib, contextvars, dataclasses, functools, os, threading, types
lock, yes, no, calls = threading.RLock(), True, False, []
def same(value): return value
def wrapping(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper
def bare(function): return lambda *args: function(*args)
"""

# How a value is made, read and changed. `V` is the value.
HOMES = [
    ("home = V", "home", "home = V"),
    ("home = {'k': V}", "home['k']", "home['k'] = V"),
    ("home = {'k': [0, V]}", "home.get('k')[-1]", "home['k'][1] = V"),
    ("home = [V]", "home[len(home) - 1]", "home[0] = V"),
    ("home = [V]", "home[:1][0]", "home[0] = V"),
    ("home = types.SimpleNamespace(k=V)", "getattr(home, 'k')", "home.k = V"),
    ("home = types.SimpleNamespace(k=V)", "getattr(home, same('k'))", "home.k = V"),
    ("home = types.SimpleNamespace(k=V)", "vars(home)['k']", "home.k = V"),
    ("home = types.SimpleNamespace(set=V)", "home.set", "home.set = V"),
    ("class home: k = V", "home.k", "home.k = V"),
    ("class Home: k = V\nhome = Home()", "type(home).k", "Home.k = V"),
    ("class Home: k = V\nhome = Home()", "(home if yes else None).k", "home.k = V"),
    ("class Home: k = V\nhome = Home()", "(home or None).k", "Home.k = V"),
    ("class Home: __slots__ = ['k']\nhome = Home(); home.k = V", "home.k", "home.k = V"),
    ("home = contextvars.ContextVar('k', default=V)", "home.get()", "home.set(V)"),
    ("home = threading.local(); home.k = V", "home.k", "home.k = V"),
    (
        "os.environ['GENERATED'] = str(V)",
        "os.getenv('GENERATED')",
        "os.environ['GENERATED'] = str(V)",
    ),
    ("def home(k=V): return k", "home()", "home.__defaults__ = (V,)"),
    ("def home(): return V", "home()", "def home(): return V"),
    ("make = lambda k: lambda: k\nhome = make(V)", "home()", "home = make(V)"),
    ("home = functools.partial(same, V)", "home()", "home = functools.partial(same, V)"),
]

# Expressions with the value of `E`.
EXPRESSIONS = [
    "(lambda: E)()",
    "(lambda k=E: k)()",
    "[E for _ in 'x'][0]",
    "[k for k in [E]][0]",
    "{k: E for k in 'x'}['x']",
    "next(E for _ in 'x')",
    "[[E for _ in 'x'] for _ in 'x' if yes][0][0]",
    "(E if yes else 0)",
    "(0 if no else E)",
    "(no or E)",
    "(E or no)",
    "(yes and E)",
    "same(value=E)",
    "same(*[E])",
    "same(**{'value': E})",
    "(*[E], 0)[0]",
    "{}.get('absent', E)",
    "{'k': E, 'j': 0}['k']",
    "str(E)",
    "'%s' % (E,)",
    "(calls.append(0), E)[1]",
]

# Definitions after which the expression has the value of `E`. `N` makes names distinct.
BODIES = [
    "return E",
    "k = E\nreturn k",
    "k = 0\nif yes:\n    k = E\nreturn k",
    "k = E\nif no:\n    k = 0\nreturn k",
    "j, k = 0, E\nj, k = k, j\nreturn j",
    "k = E\ndef inner(): return k\nreturn inner()",
    "k = None\ndef inner():\n    nonlocal k\n    k = E\ninner()\nreturn k",
    "with lock:\n    return E",
    "for _ in 'x':\n    with lock, lock:\n        return E",
    "with contextlib.nullcontext(E) as k:\n    return k",
    "try:\n    raise KeyError\nexcept KeyError as error:\n    return E",
    "try:\n    return E\nfinally:\n    calls.append(0)",
    "for _ in 'x':\n    try:\n        k = E\n    except* OSError:\n        k = 0\nreturn k",
    "k = None\nwhile k is None:\n    k = E\nreturn k",
    "for turn in 0, 1:\n    if turn:\n        return k\n    k = E",
    "match E:\n    case None: return 0\n    case k: return k",
    "match {'k': [E]}:\n    case {'k': [k]} if yes: return k",
    "match yes:\n    case False: return 0\n    case _: return E",
    "def values(): yield E\nreturn list(values())[0]",
    "class Local:\n    def get(self): return E\nreturn Local().get()",
    "kept = []\nkept.append(E)\nreturn kept.pop()",
]
HOLDERS = [
    ("def fN():\nBODY", "fN()"),
    ("@wrapping\ndef fN():\nBODY", "fN()"),
    ("@bare\ndef fN():\nBODY", "fN()"),
    ("def fN():\nBODY\ntableN = {'k': fN}", "tableN['k']()"),
    ("def fN():\nBODY\ntableN = {'k': fN}", "tableN[same('k')]()"),
    ("def fN():\nBODY\nstepsN = [fN]", "[step() for step in stepsN][0]"),
    ("class CN:\n  def get(self):\nBODY\noN = CN()", "oN.get()"),
    ("class CN:\n  @wrapping\n  def run(self):\nBODY\noN = CN()", "getattr(oN, 'run')()"),
    ("class CN:\n  def run(self):\nBODY", "CN().run()"),
    ("class CN:\n  @property\n  def k(self):\nBODY\noN = CN()", "oN.k"),
    ("class CN:\n  @staticmethod\n  def run():\nBODY", "CN.run()"),
    ("class CN:\n  @classmethod\n  def run(cls):\nBODY\noN = CN()", "oN.run()"),
    ("class CN:\n  def __call__(self):\nBODY\noN = CN()", "oN()"),
    ("class CN:\n  def __getitem__(self, key):\nBODY\noN = CN()", "oN[0]"),
    ("class CN:\n  def __getattr__(self, name):\nBODY\noN = CN()", "oN.anything"),
    (
        "class BN:\n  def run(self):\nBODY\n"
        "class CN(BN):\n  def run(self): return super().run()\noN = CN()",
        "oN.run()",
    ),
    (
        "class BN:\n  @property\n  def k(self):\nBODY\n"
        "class CN(BN):\n  @property\n  def k(self): return super().k\noN = CN()",
        "oN.k",
    ),
]


def generate(rng):
    """A program that defines `plain`, and statements that give the value it reaches."""
    make, expression, change = rng.choice(HOMES)
    definitions = []
    for number in range(rng.randint(1, 3)):
        for _ in range(rng.randint(0, 2)):
            expression = rng.choice(EXPRESSIONS).replace("E", expression)
        body = textwrap.indent(rng.choice(BODIES), "    ")
        body = re.sub(r"\bE\b", expression, body)
        holder, expression = (re.sub(r"N\b", str(number), part) for part in rng.choice(HOLDERS))
        definitions.append(holder.replace("BODY", body))
    return [*definitions, f"def plain(p): return [p, {expression}]"], make, change


@pytest.mark.parametrize("seed", range(10))
def test_the_cached_function_agrees_with_the_plain_one(seed, monkeypatch):
    monkeypatch.setenv("GENERATED", "")
    rng = random.Random(seed)
    for number in range(60):
        definitions, make, change = generate(rng)
        values = rng.choice([("1", "2"), ("'a'", "'b'"), ("[1]", "[2]")])
        source = "\n".join([PRELUDE, re.sub(r"\bV\b", values[0], make), *definitions])
        names = {"__name__": "generated"}
        exec(source, names)
        plain = names["plain"]
        cached = cached_llm_call(plain, store="memory://", namespace=f"{seed} {number}")
        assert cached("q") == cached("q") == plain("q"), source
        assert cached.cache_info().hits == 1, source
        before = plain("q")
        exec(re.sub(r"\bV\b", values[1], change), names)
        assert cached("q") == plain("q") != before, source
