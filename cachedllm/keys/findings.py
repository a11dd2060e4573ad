"""What a survey has found so far, and the plan that comes of it."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from numbers import Number
from typing import Any

from cachedllm import environment
from cachedllm.keys import contents
from cachedllm.keys.names import Paths, inside, split_path
from cachedllm.keys.own_state import Written
from cachedllm.keys.paths import WRITES
from cachedllm.keys.places import Place, Places, Route
from cachedllm.keys.plan import Plan, Read
from cachedllm.origins import package
from cachedllm.packing import digest, pack
from cachedllm.providers import libraries

_WRITES = WRITES | {"memo", "evict", "mutate"}  # these three change what the place holds
_THREADS = re.compile(
    r"Thread|Timer|Process|Parallel|(Thread|Process)?Pool(Executor)?|submit|run_in_executor"
)
_LOOKS_FOR_FILES = frozenset(("exists", "is_file", "isfile"))


class Findings:
    def __init__(self, instance: Any) -> None:
        self.plan = Plan()
        self.places = Places(self.plan, instance)
        self.reads: dict[tuple[Place, str], Route] = {}  # which name has which value counts too
        self.literals: set[str] = set()
        self.any_variable: Route | None = None  # the environment is read by a computed name
        self.within: list[Any] = [None]  # the functions that are being followed
        # From a written place to its writers, and from a function to its reads, code and callees.
        self.depends: defaultdict[Any, set[Any]] = defaultdict(set)

    def read(self, at: Route, *actions: str) -> None:
        self.depends[self.within[-1]].add(at.name)
        if not WRITES.isdisjoint(actions):
            self.depends[at.place].add(self.within[-1])
        at.place.actions.update(actions)
        self.reads.setdefault((at.place, at.name), at)

    def code(self, at: Route, what: Any) -> None:
        if not at.versioned:
            self.plan.code[at.name] = digest(self.plan.code.get(at.name, b"") + pack(what))

    def choice(self, at: Route, name: str, which: str | bytes) -> None:
        """Which code runs is data: a `version` must not make two closures or subclasses one."""
        if at.versioned:
            self.read(at.to(self.places.constant(which), name))

    def library(self, at: Route, name: str) -> None:
        if at.label != "library setting":  # where the code itself has named it
            self.code(at, name)
        self.names(name.rpartition(".")[2])
        if isinstance(at.value, type) and at.value.__module__.startswith(libraries.RESULT_MODULES):
            return  # a type of answer, which talks to no endpoint
        for setting in libraries.ENDPOINT_SETTINGS.get(package(name), ()):
            self.read(self.variable(at, setting))

    def names(self, *names: str) -> None:
        self.plan.uses_threads |= any(map(_THREADS.fullmatch, names))
        if not _LOOKS_FOR_FILES.isdisjoint(names):
            self.plan.sought = self.literals

    def variable(self, at: Route, name: str) -> Route:
        """An environment variable, or an SDK's module attribute such as `openai.base_url`."""
        place = self.places.step(self.places.constant(os), (name,), _reader(name))
        return at.to(place, name, "library setting" if "." in name else "environment variable")

    def written(self) -> set[Any]:
        return {place.location for place in self.places if place.actions & _WRITES}

    def finish(self) -> Plan:
        if self.any_variable:  # any name that the code holds may be the one
            held = {at.value for at in self.reads.values() if type(at.value) is str}
            expanded = re.findall(r"\$\{?(\w+)", " ".join(self.literals | held))
            for name in sorted({*self.literals, *held, *expanded}):
                if re.fullmatch(r"[A-Z][A-Z\d_]+", name) or (
                    name.isidentifier() and name in os.environ
                ):
                    self.read(self.variable(self.any_variable, name))
        for at in self.reads.values():
            if reason := self._why_not(at):
                self.plan.untracked[at.name] = reason
            else:
                place, ignored = at.place, inside(split_path(at.name), at.ignored)
                own, sources = self._own(at), self._sources(at)
                read = Read(at.name, place.index, place.parent, _written(at), ignored, own, sources)
                self.plan.reads.append(read)
                self.plan.labels.setdefault(at.name, at.label)
        self.plan.reads.sort(key=lambda read: read.sources is not None)  # they need the others
        self.plan.digest = digest(pack(sorted(self.plan.code.items()))).hex()
        return self.plan

    def _sources(self, at: Route) -> tuple[set[str], set[bytes]] | None:
        """The names of the reads, and the code, that a lazy variable is made from."""
        if not _may_be_lazy(at):
            return None
        reached: set[Any] = set()
        pending = {at.place}
        while pending:
            reached |= pending
            pending = set().union(*[self.depends[each] for each in pending]) - reached
        names = {each.name for each in self.reads.values() if not _may_be_lazy(each)}
        return reached & names, {each for each in reached if type(each) is bytes}

    def _own(self, at: Route) -> Paths:
        """`if self.usage:` must not key the counters in it. Each has a read of its own."""
        if at.place.actions - {"pin"} != {"look"} or type(at.value) in (list, tuple):
            return ()
        here = at.place.location
        within = [each[len(here) :] for each in self.written() if each[: len(here)] == here]
        return tuple(tuple(map(_step_name, steps)) for steps in within)

    def _why_not(self, at: Route) -> str | None:
        if at.is_ignored:
            return "ignored"
        if _is_credential(at):
            return "credential"
        if at.place.actions & _WRITES and not at.place.actions & {"whole", "part"}:
            return "own state"
        if contents.content_of(type(at.value), False) is contents.nothing:
            self.names(type(at.value).__name__)
            return "plumbing"
        return None


def _is_credential(at: Route) -> bool:
    """A variable goes by its name alone. A table of prompts may have one called `reset_api_key`."""
    *holders, name = split_path(at.name) or ("",)
    value = at.value if holders and type(at.value) is not dict else None
    return any(map(libraries.is_api_key, holders)) or libraries.is_key(name, value)


def _may_be_lazy(at: Route) -> bool:
    actions = at.place.actions
    may_be_tool = not isinstance(at.value, Number | str) and actions & {"assign", "set"}
    return bool(may_be_tool or actions & {"fill", "start"})


def _written(at: Route) -> Written | None:
    actions, location = at.place.actions, at.place.location
    if not actions & _WRITES:
        return None
    shared = (len(location) == 2 and location[0] != "instance") or at.name.endswith("()")
    name = split_path(at.name)[-1] if location[-1] == "()" else _step_name(location[-1])
    return Written(name, frozenset(actions), shared)


def _step_name(step: Any) -> str:
    return str(step[0] if type(step) is tuple else step)


def _reader(name: str) -> Callable[[Any], Any]:
    module, dot, attribute = name.rpartition(".")
    if dot and module in libraries.ENDPOINT_SETTINGS:
        return lambda _: getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return environment.reader(name)
