"""Walks one path over the live objects. It ends in a read, or leads to more code."""

import os
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from dataclasses import replace
from io import StringIO
from operator import methodcaller
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from cachedllm.keys import contents, members
from cachedllm.keys.findings import Findings
from cachedllm.keys.paths import ANY, WRITES, Action, Step
from cachedllm.keys.places import PASSED, Route
from cachedllm.origins import is_users, is_users_class, is_users_function, package
from cachedllm.providers.libraries import is_sdk
from cachedllm.scope import UNSET

_CONTAINERS = MutableMapping, list, set, deque, bytearray, StringIO, ContextVar, Iterator
_EVICTIONS = "pop", "popitem", "clear", "move_to_end"
_ADJUSTMENTS = "sort", "reverse", "remove", "discard"


class Lead(NamedTuple):
    """Code to follow, and the instance that it is called on."""

    at: Route
    instance: Route | None = None


class Walker:
    def __init__(self, found: Findings, written: set[Any]) -> None:
        self._found, self._places = found, found.places
        self._written = written

    def walk(self, at: Route, steps: tuple[Step, ...], action: Action) -> Lead | None:
        if at.is_ignored and at.name != "self":
            self._found.read(at)
            return None
        if hasattr(type(at.value), "_get_current_object"):  # Flask's proxies
            at = at.to(self._places.step(at.place, "()", methodcaller("_get_current_object")))
        if at.value is os.environ or at.value is os.getenv:
            return self._environment(at, steps, action)
        if at.value is os.path.expandvars:
            self._found.any_variable = at
        if len(steps) == 2 and steps[1][0] == "only":
            key, write = steps[1][1]
            if type(at.value) in (dict, defaultdict, OrderedDict):
                return self.walk(at, (("item", key),), write)
            steps = steps[:1]
        if not steps or at.place.location in self._written:
            return self._arrive(at, steps, action)
        kind, key = steps[0]
        if kind == "get" and not members.has_items(at.value):  # just a method of that name
            kind, key, steps, action = "attr", "get", (("attr", "get"),), "call"
        if kind == "attr" and members.is_users_property(members.class_member(at.value, key)):
            return self._property(at, key, steps[1:], action)
        onward = self._attribute(at, key) if kind == "attr" else self._item(at, kind, key)
        if onward is at:
            self._arrive(at, steps, action)
            return Lead(at) if members.is_code(at.value) else self._test_double(at, steps)
        if isinstance(onward, Route):
            return self.walk(onward, steps[1:], action)
        return onward

    def _item(self, at: Route, kind: str, key: Any) -> Route:
        if type(at.value) is ContextVar:
            place = self._places.step(at.place, "()", contents.context_value)
            return at.to(place, label="context variable")
        indexed = kind == "item" and type(at.value) in (list, tuple)
        made_up = (
            is_users_function(getattr(at.value, "default_factory", None))
            if type(at.value) is defaultdict
            else False
        )
        if key in (ANY, None) or made_up or not (indexed or members.has_items(at.value)):
            return at
        name = f'{at.name}["{key}"]' if isinstance(key, str) else f"{at.name}[{key}]"
        return at.to(self._places.item(at.place, key), name)

    def _attribute(self, at: Route, name: str) -> Route | Lead | None:
        """Where the attribute leads, which is `at` again if the object counts whole."""
        owner, places, full = at.value, self._places, f"{at.name}.{name}"
        if issubclass(type(owner), ModuleType):
            return self._module_attribute(at, name)
        if name == "__subclasses__" and issubclass(type(owner), type):  # as a registry
            self._found.read(at.to(places.step(at.place, name, type.__subclasses__), full), "whole")
            return None
        if not members.can_enter(owner, name):
            return at
        # A class is one place however it is reached: by its name, as `cls`, or as `type(self)`.
        is_class = issubclass(type(owner), type)
        parent = places.constant(places.pin(at.place).value) if is_class else at.place
        onward = at.to(places.attribute(parent, name), full)
        if members.is_bound(onward.value, owner) and onward.place.location not in self._written:
            own = places.step(parent, f"{name}()", lambda it: getattr(it, name).__self__ is it)
            places.pin(own)
            return self._on_instance(onward, at)
        return onward

    def _property(
        self, at: Route, name: str, rest: tuple[Step, ...], action: Action
    ) -> Lead | None:
        """The path goes on from what the getter returns. A setter counts only where it runs."""
        place = self._places.attribute(self._places.constant(type(at.value)), name)
        member = at.to(place, f"{at.name}.{name}")
        if not (isinstance(member.value, property) and (rest or action not in WRITES)):
            keeps_books = action in ("assign", "change") and not rest
            returns = ((), action) if keeps_books else PASSED
            return self._on_instance(replace(member, returns=returns), at)
        getter = member.to(self._places.attribute(place, "fget"))
        return self._on_instance(replace(getter, returns=(rest, action)), at)

    def _on_instance(self, member: Route, owner: Route) -> Lead | None:
        if member.is_ignored and owner.name != "self":
            self._found.read(member)
            return None
        cls = owner.value if issubclass(type(owner.value), type) else type(owner.value)
        self._found.choice(owner, f"{owner.name}.__class__", cls.__qualname__)
        return Lead(member, owner)

    def _module_attribute(self, at: Route, name: str) -> Route | None:
        namespace = vars(self._places.pin(at.place).value)
        place, full = self._places.variable(namespace, name), f"{at.name}.{name}"
        if is_users(namespace):
            computed = place.value is UNSET and "__getattr__" in namespace
            return at if computed else at.to(place, full, "global variable")
        self._found.library(at, package(namespace["__name__"]))
        # `multiprocessing.Pool` is a method of a hidden object, but a function to all intents.
        held = place.value.__self__ if type(place.value) is MethodType else None
        if place.value is UNSET or (held is not None and members.is_opaque(type(held))):
            return None
        return at.to(place, full, "library setting")

    def _environment(self, at: Route, steps: tuple[Step, ...], action: Action) -> Lead | None:
        kind, name = steps[0] if steps else ("attr", None)
        if kind != "attr" and isinstance(name, str):
            return self._arrive(self._found.variable(at, name), steps[1:], action)
        self._found.any_variable = at
        return None

    def _arrive(self, at: Route, rest: tuple[Step, ...], action: Action) -> Lead | None:
        """The end of the way. `rest` could not be walked, so only a part may be in use."""
        written = at.place.location in self._written
        if action in WRITES and not rest:
            self._found.read(at, action)
        elif members.is_code(at.value) and not written:
            return Lead(at)
        elif action in WRITES or (action == "mutate" and rest):
            write = "memo" if action == "fill" and len(rest) == 1 else "mutate"
            write = "evict" if action == "mutate" and rest[0][1] in _EVICTIONS else write
            write = "adjust" if action == "mutate" and rest[0][1] in _ADJUSTMENTS else write
            container = written or issubclass(type(at.value), _CONTAINERS)
            self._found.read(at, write if container else "look")
        elif action == "call" and not (rest or written) and members.is_callable_object(at.value):
            return self.walk(at, (("attr", "__call__"),), action)
        else:
            part = "part" if rest or action == "call" else "whole"
            self._found.read(at, "look" if action == "look" else part)
        return None

    def _test_double(self, at: Route, steps: tuple[Step, ...]) -> Lead | None:
        """A client counts for its endpoint, but a mock's answers are not that endpoint's."""
        cls = type(at.value)
        testing = "unittest.mock" in sys.modules or "pytest" in sys.modules
        if not testing or is_users_class(cls) or not is_sdk(package(cls.__module__)):
            return None
        for kind, name in steps:
            if kind != "attr" or callable(at.value):
                break
            at = at.to(self._places.attribute(at.place, name), f"{at.name}.{name}")
        if contents.content_of(type(at.value), False) is contents.identity:
            self._found.read(at)
        return Lead(at) if is_users_function(getattr(at.value, "__func__", at.value)) else None
