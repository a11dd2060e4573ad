"""However a function reaches a value, and whatever it then does to it, the cached one agrees with
the plain one. What the value is called makes no difference.
"""

import contextvars
import random
import re
import textwrap

import pytest

from cachedllm import cache_context, cached_llm_call
from tests.support.provider import Reply
from tests.support.warned import any_warnings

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
    "k = ...\nwhile k is ...:\n    k = E\nreturn k",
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


# Names that suggest a meaning. None may get a rule of its own.
NAMES = [
    *("asked_keys", "key", "temp", "temperature", "history", "messages", "context", "input_ids"),
    *("session_id", "conversation", "calls_made", "cache", "client", "secret", "token", "now"),
    *("_private", "CAPITALS", "log", "last", "max_tokens", "profile", "timeout"),
]

# A value, another one, and what the function may make of the old one, which is `OLD`.
VALUES = [
    ("1", "2", "OLD * 3"),
    ("0.5", "0.25", "OLD + 1"),
    ("'a'", "'b'", "OLD + p"),
    ("[1]", "[2]", "[*OLD, p]"),
    ("None", "'b'", "p"),
    ("False", "True", "not OLD"),
]
# How a value is made and read, and how the function puts `NEW` in its place.
WRITES = [
    ("home = V", "home", "global home; home = NEW"),
    ("home = {'k': V}", "home['k']", "home['k'] = NEW"),
    ("home = {'k': V}", "home.get('k')", "home.update(k=NEW)"),
    ("home = {'k': V}", "home[same('k')]", "home[same('k')] = NEW"),
    ("home = [V]", "home[-1]", "home.append(NEW)"),
    ("home = [V]", "home[0]", "same(home).insert(0, NEW)"),
    ("box = types.SimpleNamespace(home=V)", "box.home", "box.home = NEW"),
    ("box = types.SimpleNamespace(home=V)", "box.home", "setattr(box, 'home', NEW)"),
    ("class Box: home = V\nbox = Box()", "box.home", "alias = box; alias.home = NEW"),
    ("class Box: home = V", "Box.home", "Box.home = NEW"),
    ("home = contextvars.ContextVar('k', default=V)", "home.get()", "home.set(NEW)"),
]


def reach(rng, expression):
    """Definitions, and an expression that has the same value by way of them."""
    definitions = []
    for number in range(rng.randint(1, 3)):
        for _ in range(rng.randint(0, 2)):
            expression = rng.choice(EXPRESSIONS).replace("E", expression)
        body = textwrap.indent(rng.choice(BODIES), "    ")
        body = re.sub(r"\bE\b", expression, body)
        holder, expression = (re.sub(r"N\b", str(number), part) for part in rng.choice(HOLDERS))
        definitions.append(holder.replace("BODY", body))
    return "\n".join(definitions), expression


def fill(text, value):
    return re.sub(r"\bV\b", value, text)


def reader(rng):
    """A program that defines `ask`, and a statement that changes what it reads."""
    make, expression, change = rng.choice(HOMES)
    first, second, _ = rng.choice(VALUES[:4])
    definitions, expression = reach(rng, expression)
    ask = f"def ask(p): return model(str([p, {expression}]))"
    return "\n".join([fill(make, first), definitions, ask]), fill(change, second)


def writer(rng):
    """The same, but `ask` also writes to what it reads: before, after, or only for one prompt."""
    make, expression, write = rng.choice(WRITES)
    first, second, new = rng.choice(VALUES)
    new = new.replace("OLD", expression)
    definitions, reached = reach(rng, expression)
    lines = [f"answer = model(str([p, {reached}]))", rng.choice(["", "if p == 'r': "]) + "put(p)"]
    rng.shuffle(lines)
    put = f"def put(p): {write.replace('NEW', new)}"
    ask = "def ask(p):\n    " + "\n    ".join([*lines, "return answer"])
    return "\n".join([fill(make, first), definitions, put, ask]), fill(make, second)


@pytest.fixture(params=["fake", "sdk"])
def model(request, monkeypatch):
    """Names for a program, among them a `model` that answers with its prompt."""
    monkeypatch.setenv("GENERATED", "")
    if request.param == "fake":
        return {}, "def model(text): return text"
    request.getfixturevalue("provider").reply = lambda body: Reply(body["input"])
    source = "def model(text): return sdk.responses.create(model='m', input=text).output_text"
    return {"sdk": request.getfixturevalue("openai_client")}, source


def play(model, program, change, namespace=None, name="home"):
    """The answers to a script of calls, and how each was served. Uncached with no namespace."""
    names, source = {"__name__": "generated", **model[0]}, "\n".join([PRELUDE, model[1], program])
    exec(re.sub(r"\bhome\b", name, source), names)
    ask = names["ask"]
    if namespace:
        ask = cached_llm_call(ask, store="memory://", namespace=namespace)
    answers, served = [], []
    for prompt in "qq!qqrqr":
        if prompt == "!":
            exec(re.sub(r"\bhome\b", name, change), names)
            continue
        with any_warnings(), cache_context() as block:
            answers.append(ask(prompt))
        served.append(block.last and (block.last.status, block.last.ran))
    return answers, served


@pytest.mark.parametrize("generate", [reader, writer])
def test_the_cached_function_agrees_with_the_plain_one(model, generate):
    is_fake = not model[0]
    for seed in range(60 if is_fake else 15):
        rng = random.Random(f"{is_fake} {seed}")
        program, change = generate(rng)
        label = f"{generate.__name__} {is_fake} {seed}"
        expected, _ = contextvars.Context().run(play, model, program, change)
        answers, served = contextvars.Context().run(play, model, program, change, label)
        assert answers == expected, program
        if generate is reader:
            assert served[1] == ("hit", False), program
            assert answers[1] != answers[2], program
        name = rng.choice(NAMES)
        renamed = contextvars.Context().run(play, model, program, change, f"{label} {name}", name)
        assert renamed == (answers, served), (name, program)
