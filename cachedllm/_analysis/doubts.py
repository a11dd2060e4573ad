"""Why a whole result may not be safe to reuse, as far as can be told before the function runs.

A doubt completes the sentence "it runs every time, because ...". It costs speed and never an
answer, so these tables err towards one. To add a doubt about a library's function, add its name.
"""

import io
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from cachedllm._bytecode.paths import READS, WRITES, Action
from cachedllm._providers.libraries import is_known, is_provider
from cachedllm._support.origins import is_users_class, package, per_type, short_name
from cachedllm._values.rules import Counts, counts_as


class Obstacle(NamedTuple):
    """A doubt that leaves the call with no whole key at all."""

    reason: str
    fix: str


OWN_KEY = "give it a key=... of its own"
TOO_MUCH_CODE = Obstacle(
    "it reaches too much code to analyse",
    f"Name the large package in ignore=(...), decorate a function nearer the model, or {OWN_KEY}",
)
RUNS_TEXT_AS_CODE = frozenset(("eval", "exec", "globals"))
WATCHED_BUILTINS = RUNS_TEXT_AS_CODE | {"__import__", "input"}

# For each doubt, how the dotted names of the libraries' things that raise it end.
_UNSEEN = {
    "it reads the calendar": (
        r"now|today|utcnow|(utc)?fromtimestamp|formatdate"
        r"|time\.(asctime|ctime|gmtime|localtime|strftime)"
    ),
    "it draws a random value": r"\A(numpy\.)?(_?random|secrets)\..+|sample|urandom|uuid[14678]",
    "it looks for a file": (
        r"l?exists|is_?(file|dir|link|symlink)|l?stat|get(size|[acm]time)|access|which"
        r"|linecache\.\w+|getsource\w*|nt\._path_(l?exists|is\w+)|resolve|realpath|readlink"
        r"|dotenv\.[\w.]+"
    ),
    "it reads the state of the process": (
        r"(os|posix|nt)\.get\w+|cwd|abspath|absolute|home|expanduser|gethostname"
        r"|parse_(known_)?args|isEnabledFor|getEffectiveLevel"
        r"|(getpass|gettext|locale|platform|pwd)\.\w+"
    ),
    "it looks at the code that calls it": (
        r"exc_info|sys\.exception|format_(exc|stack)|_getframe|inspect\.(currentframe|stack)"
        r"|__globals__"
    ),
    "it imports a module by a computed name": "import_module|__import__",
    "it reads the keyboard": r"builtins\.input",
    "it starts a task": "create_task|ensure_future|call_(soon|later|at)(_threadsafe)?",
    "it uses a queue": "(Simple)?Queue",
    "it uses an event": r"(threading|locks|synchronize|anyio|trio)\.Event",
    "it writes rows": r"_?csv\.(writer|DictWriter)",
    "it reports its progress as it runs": "BaseCallbackHandler|DeltaGenerator",
}
_UNSEEN_PATTERNS = {doubt: re.compile(rf"\b({ends})$") for doubt, ends in _UNSEEN.items()}
# As in `Timestamp("now")` and `frame.query("price > @LIMIT")`.
_INTERPRETED = re.compile(r"\A(now|today)\Z|\B@\w+")
_FILES = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO
# The parts of a provider's SDK that a fake uses too: its data types, errors and placeholders.
_NOT_A_CLIENT = re.compile(
    r"\._?(types|errors|exceptions)\b"
    r"|(Error|Exception|NotGiven|NOT_GIVEN|not_given|[Oo]mit|BaseModel|Timeout)$"
)


@lru_cache(4096)
def library_doubt(name: str) -> str | None:
    """The doubt that comes of referring to a library's thing, given by its dotted name."""
    if not is_known(name):
        return f"it refers to {package(name)}, which may keep state that cannot be seen"
    return _unseen(name)


def _unseen(name: str) -> str | None:
    return next((doubt for doubt, ends in _UNSEEN_PATTERNS.items() if ends.search(name)), None)


def member_name(*names: object) -> str:
    """The dotted name for a member of an object whose class is not known."""
    return ".".join(map(str, ["builtins.object", *names]))


def function_name(function: object) -> str:
    """The dotted name of a library's function or class."""
    return dotted_name(getattr(function, "__module__", None), function)


def dotted_name(module: object, function: object) -> str:
    """The same, for one whose `__module__` does not say where its code is."""
    name = short_name(function)
    if package(module) == "freezegun":  # a stand-in goes by the clock that it replaces
        return name
    return f"{module or 'builtins'}.{name.rpartition('.')[2]}"


def text_doubts(libraries: Iterable[str], literals: Iterable[str]) -> list[str]:
    """The data libraries look up the time, or a variable, that a text names."""
    if {"numpy", "pandas"}.isdisjoint(map(package, libraries)):
        return []
    found = filter(None, map(_INTERPRETED.search, sorted(literals)))
    return [f'it may ask a data library for "{match[0]}"' for match in found]


@lru_cache(4096)
def asks_a_model(name: str) -> bool:
    return is_provider(name) and _NOT_A_CLIENT.search(name) is None


@per_type
def library_names(cls: type) -> frozenset[str]:
    """The dotted names that using an instance of this class amounts to referring to."""
    counts = counts_as(cls)
    bases = [base for base in cls.__mro__ if not is_users_class(base)]
    if counts in (Counts.NOTHING, Counts.IDENTITY, Counts.REGISTERED):  # whatever its library
        bases = [base for base in bases if _unseen(function_name(base))]
    elif bases[0] is cls:  # a library answers for the bases of its own classes
        bases = [cls]
    return frozenset(f"{base.__module__}.{base.__name__}" for base in bases)


def identity_doubt(name: str, cls: type) -> str:
    return f"it uses {name} (a {short_name(cls)})"


def write_doubt(name: str, actions: Action, value: object) -> str | None:
    """The doubt that comes of what the code writes to a place."""
    writes, is_read = actions & WRITES, bool(actions & READS)
    if _is_output_file(value):
        return f"it may write to {name}, an open file"
    if writes and Action.GLIMPSE in actions:
        return f"it uses the length or text of {name}, which it adds to"
    if writes == Action.ADD and type(value) is int and is_read:
        return f"it reads its counter {name}"
    # What it only adds to is a counter or a log. What it sets and reads back is in the key, so a
    # call that really changes it is found out afterwards.
    is_harmless = writes in (Action(0), Action.SET if is_read else Action.ADD)
    is_harmless |= name.startswith("__annotations__")  # as the body of a class seems to
    return None if is_harmless else f"it changes {name}"


def _is_output_file(value: Any) -> bool:
    is_console = any(value is stream for stream in (sys.stdout, sys.stderr))
    return type(value) in _FILES and not (is_console or value.closed) and value.writable()
