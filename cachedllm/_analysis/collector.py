"""Gathers what one pass of the analysis finds, and turns that into `Dependencies`."""

import os
import re
import sys
from collections import defaultdict
from types import CodeType, FunctionType, ModuleType

from cachedllm._analysis.dependencies import (
    Dependencies,
    Getter,
    LazyVariable,
    Read,
    function_digest,
)
from cachedllm._analysis.doubts import (
    RUNS_TEXT_AS_CODE,
    TOO_MUCH_CODE,
    Obstacle,
    library_names,
    text_doubts,
    write_doubt,
)
from cachedllm._analysis.introspection import is_a
from cachedllm._analysis.places import Location, Place, Places
from cachedllm._analysis.routes import Route
from cachedllm._bytecode.paths import PASSES, READS, WRITES, Action
from cachedllm._providers import libraries
from cachedllm._support import environment
from cachedllm._support.origins import is_users_class, package
from cachedllm._values.names import Paths, inside, split_path
from cachedllm._values.rules import Counts, counts_as

LIBRARY_SETTING = "library setting"
_SCALARS = str, bytes, int, float
# Module attributes that an SDK fills from an environment variable when it is imported.
_SET_ON_IMPORT = {"openai.azure_endpoint": "AZURE_OPENAI_ENDPOINT"}


class DependencyCollector:
    def __init__(self, instance: object) -> None:
        self.places = Places(instance)
        self.libraries: set[str] = set()
        self.imports: set[str] = set()
        self.literals: set[str] = set()
        self.memoizers: list[tuple[CodeType, range]] = []
        self.doubts: list[str] = []
        self.obstacle: Obstacle | None = None
        self.has_test_double = False
        self.has_own_logger = False  # `log`, `print` or the like is the user's code
        self._reads: dict[tuple[Place, str], Route] = {}  # which name has which value counts too
        self._code: list[tuple[str, FunctionType | str | int]] = []
        self._functions: dict[FunctionType, bool] = {}  # whether the key has its code
        self._environment: Route | None = None  # where it is read by a computed name
        # From a written place to its writers, and from a function to its reads' names and callees.
        self._needs: defaultdict[object, set[object]] = defaultdict(set)

    def read(self, at: Route, action: Action = Action.PASS) -> None:
        self._needs[at.caller].add(at.name)
        if action & WRITES:
            self._needs[at.place].add(at.caller)
        at.place.actions |= action
        self._reads.setdefault((at.place, at.name), at)

    def code(self, at: Route, part: FunctionType | str | int) -> None:
        if not at.versioned:
            self._code.append((at.name, part))

    def function(self, at: Route) -> None:
        """One of the user's."""
        self.code(at, at.value)
        self._functions[at.value] = not at.versioned

    def call(self, at: Route) -> None:
        self._needs[at.caller].add(at.value)

    def choice(self, at: Route, name: str, which: str | bytes) -> None:
        """Which code runs is data: a `version` must not make two closures or subclasses one."""
        if at.versioned:
            self.read(at.to(self.places.constant(which), name)._replace(is_personal=False))

    def library(self, at: Route, name: str) -> None:
        """A library's code counts for its name, and for the settings that give its endpoint."""
        if at.label != LIBRARY_SETTING:  # where the code itself has named it
            self.code(at, name)
        if not (is_a(at.value, type) and libraries.is_result_module(at.value.__module__)):
            for setting in libraries.endpoint_settings(package(name)):
                self.read(self.variable(at, setting))

    def refer(self, dotted_name: str) -> None:
        """The code refers to a library's function or class."""
        self.libraries.add(dotted_name)
        if (name := dotted_name.removeprefix("builtins.")) in RUNS_TEXT_AS_CODE:
            fix = f"If what that reads does not affect the answer, use ignore=({name!r},)"
            self.obstacle = Obstacle(f"it uses {name}()", fix)

    def variable(self, at: Route, name: str) -> Route:
        """An environment variable, or an SDK's module attribute such as `openai.base_url`."""
        place = self.places.step(self.places.constant(os), (name,), _setting_reader(name))
        label = LIBRARY_SETTING if "." in name else "environment variable"
        return at.to(place, name, label)._replace(is_personal=False)

    def any_variable(self, at: Route) -> None:
        self._environment = at
        self.doubts.append("it reads an environment variable by a computed name")

    def written(self) -> dict[Location, Place]:
        return {place.location: place for place in self.places if place.is_written}

    def finish(self, subject: object, files: dict[str, int]) -> Dependencies:
        if self._environment:
            for name in self._likely_variables():
                self.read(self.variable(self._environment, name))
        if self.obstacle is TOO_MUCH_CODE:
            self._keep_what_is_cheap()
        reads, left_out, written = [], {}, self.written()
        for at in self._reads.values():
            if self.has_own_logger and Action.LOG in at.place.actions:
                at.place.actions |= Action.TEST
            if at.is_ignored:
                left_out[at.name] = "ignored"
                continue
            self._note_doubts(at)
            if at.place.is_written and not at.place.is_read:
                left_out[at.name] = "own state"
            elif counts_as(type(at.value)) is Counts.NOTHING:
                left_out[at.name] = "plumbing"
            else:
                reads.append(self._to_read(at, written))
        self.doubts += text_doubts(self.libraries, self.literals)
        constants, steps, pins = self.places.compiled()
        return Dependencies(
            subject=subject,
            constants=constants,
            steps=steps,
            pins=pins,
            reads=tuple(sorted(reads, key=lambda read: read.lazy is not None)),
            code_parts=tuple(self._code),
            functions=tuple(self._functions),
            files=files,
            left_out=left_out,
            libraries=frozenset(self.libraries),
            imports=frozenset(self.imports),
            memoizers=tuple(self.memoizers),
            doubts=tuple(self.doubts),
            has_test_double=self.has_test_double,
            obstacle=self.obstacle,
        )

    def _likely_variables(self) -> list[str]:
        """Any text that the code holds may be the computed name, or have a `$NAME` in it."""
        texts = self.literals | {at.value for at in self._reads.values() if type(at.value) is str}
        texts.update(re.findall(r"\$\{?(\w+)", " ".join(texts)))
        names = sorted(filter(str.isidentifier, texts))
        return [
            name for name in names if name in os.environ or re.fullmatch(r"[A-Z][A-Z\d_]+", name)
        ]

    def _keep_what_is_cheap(self) -> None:
        """With no whole key to make, only the first function and the plain values are of use."""
        del self._code[1:]
        self._reads = {key: at for key, at in self._reads.items() if type(at.value) in _SCALARS}

    def _note_doubts(self, at: Route) -> None:
        self.libraries |= library_names(type(at.value))
        if doubt := write_doubt(at.name, at.place.actions, at.value):
            self.doubts.append(doubt)
        if Action.FROM_ARGUMENT in at.place.actions and _may_be_lazy(at.place):
            self.doubts.append(f"it may have made {at.name} from another call's argument")

    def _to_read(self, at: Route, written: dict[Location, Place]) -> Read:
        parts, cls = split_path(at.name), type(at.value)
        counts, is_written = counts_as(cls), at.place.is_written
        own_state = _own_state(at.place, written)
        if own_state and at.place.actions & (READS | Action.GLIMPSE):
            self.doubts.append(f"it uses all of {at.name}, which has its counter or log")
        return Read(
            name=at.name,
            label=at.label,
            index=at.place.index,
            is_written=is_written,
            is_added_to=Action.ADD in at.place.actions,
            is_passed=bool(at.place.actions & PASSES),
            ignored=inside(parts, at.ignored),
            own_state=own_state,
            credential_names=tuple(filter(libraries.is_credential, parts)),
            is_client=counts is Counts.KEY_ATTRIBUTES and not is_written,
            is_opaque=counts is Counts.OPAQUE and not (is_written or is_users_class(cls)),
            is_personal=at.is_personal,
            lazy=self._lazy_variable(at.place),
        )

    def _lazy_variable(self, place: Place) -> LazyVariable | None:
        if not (place.get and _may_be_lazy(place)):
            return None
        reached = self._needed_by(place)
        names = {at.name for at in self._reads.values() if not _may_be_lazy(at.place)}
        makers = [it for it, is_keyed in self._functions.items() if is_keyed and it in reached]
        first, *_, key = place.location
        is_memoized = key == "()"
        is_global = len(place.location) == 2 and first != "instance"
        return LazyVariable(
            key=key,
            owner=place.owner,
            get=place.get,
            reads=frozenset(names & reached),
            code=frozenset(map(function_digest, makers)),
            is_memoized=is_memoized,
            is_shared=is_memoized or (is_global and Action.TEST in place.actions),
        )

    def _needed_by(self, place: Place) -> set[object]:
        """The functions that write it, those that they call, and the names of all their reads."""
        reached: set[object] = set()
        pending: set[object] = {place}
        while pending:
            reached |= pending
            pending = set().union(*map(self._needs.__getitem__, pending)) - reached
        return reached


def _may_be_lazy(place: Place) -> bool:
    is_setting = is_a(place.value, _SCALARS) and place.location[-1] != "()"
    return place.actions & WRITES == Action.SET and not is_setting


def _own_state(place: Place, written: dict[Location, Place]) -> Paths:
    """Its counters or, if it is only logged, all that the code writes in it."""
    if not (is_a(place.value, dict) or counts_as(type(place.value)) is Counts.ATTRIBUTES):
        return ()
    depth = len(place.location)
    return tuple(
        tuple(str(step[0] if type(step) is tuple else step) for step in location[depth:])
        for location, part in written.items()
        if location[:depth] == place.location != location
        if not place.is_read or part.is_counter
    )


def _setting_reader(name: str) -> Getter:
    module, _, attribute = name.rpartition(".")
    if name not in libraries.endpoint_settings(module):
        return environment.reader(name)
    on_import = environment.reader(_SET_ON_IMPORT[name]) if name in _SET_ON_IMPORT else None

    def read(os: ModuleType) -> object:
        if loaded := sys.modules.get(module):
            return loaded.__dict__.get(attribute)
        return on_import and on_import(os)

    return read
