"""What a survey has found so far, and the plan that comes of it."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from cachedllm.keys import contents
from cachedllm.keys.names import inside, split_path
from cachedllm.keys.own_state import Written
from cachedllm.keys.places import Place, Places, Route
from cachedllm.keys.plan import Plan, Read
from cachedllm.origins import package
from cachedllm.packing import digest, pack
from cachedllm.providers import libraries

WRITES = frozenset(("assign", "fill", "memo", "change"))
_THREADS = re.compile(r"Thread|ThreadPool(Executor)?|submit|run_in_executor")


class Findings:
    def __init__(self, instance: Any) -> None:
        self.plan = Plan()
        self.places = Places(self.plan, instance)
        self.reads: dict[Place, Route] = {}
        self.literals: set[str] = set()
        self.any_variable: Route | None = None  # the environment is read by a computed name

    def read(self, at: Route, *actions: str) -> None:
        at.place.actions.update(actions)
        self.reads.setdefault(at.place, at)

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
        for setting in libraries.ENDPOINT_SETTINGS.get(package(name), ()):
            self.read(self.variable(at, setting))

    def names(self, *names: str) -> None:
        self.plan.uses_threads |= any(map(_THREADS.fullmatch, names))

    def variable(self, at: Route, name: str) -> Route:
        """An environment variable, or an SDK's module attribute such as `openai.base_url`."""
        place = self.places.step(self.places.constant(os), (name,), _reader(name))
        return at.to(place, name, "library setting" if "." in name else "environment variable")

    def written(self) -> set[Any]:
        return {place.location for place in self.places if place.actions & WRITES}

    def finish(self) -> Plan:
        if self.any_variable:  # any name that the code holds may be the one
            held = {at.value for at in self.reads.values() if type(at.value) is str}
            for name in sorted(self.literals | held):
                if re.fullmatch(r"[A-Z][A-Z\d_]+", name):
                    self.read(self.variable(self.any_variable, name))
        for at in self.reads.values():
            if reason := self._why_not(at):
                self.plan.untracked[at.name] = reason
            else:
                ignored = inside(split_path(at.name), at.ignored)
                self.plan.reads.append(Read(at.name, at.place.index, _written(at), ignored))
                self.plan.labels.setdefault(at.name, at.label)
        self.plan.types = [type(place.value) for place in self.places]
        self.plan.digest = digest(pack(sorted(self.plan.code.items()))).hex()
        return self.plan

    def _why_not(self, at: Route) -> str | None:
        if at.is_ignored:
            return "ignored"
        if any(map(libraries.is_api_key, split_path(at.name))):
            return "credential"
        if at.place.actions & WRITES and not at.place.actions & {"whole", "part"}:
            return "own state"
        if contents.content_of(type(at.value), False) is contents.nothing:
            self.names(type(at.value).__name__)
            return "plumbing"
        return None


def _written(at: Route) -> Written | None:
    actions, location = at.place.actions, at.place.location
    writes = actions & WRITES
    shared = (len(location) == 2 and location[0] != "instance") or at.name.endswith("()")
    kinds = "whole" in actions, writes == {"fill"}, writes == {"memo"}
    return Written(at.name, *kinds, shared) if writes else None


def _reader(name: str) -> Callable[[Any], Any]:
    module, dot, attribute = name.rpartition(".")
    if dot and module in libraries.ENDPOINT_SETTINGS:
        return lambda _: getattr(sys.modules.get(module), "__dict__", {}).get(attribute)
    return lambda os: os.environ.get(name)
