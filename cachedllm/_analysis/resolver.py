"""Follows one path over the live objects. It ends in a read, or leads to more code.

Invariant: where a step cannot be taken safely, the object reached so far counts whole. No path goes
on through a place that the code writes, since what is there now may be gone by the time it is used.
"""

import itertools
import os
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Collection, MutableMapping
from contextvars import ContextVar
from functools import partial
from io import StringIO
from types import FunctionType, MethodType, ModuleType

from cachedllm._analysis import introspection as objects
from cachedllm._analysis.collector import LIBRARY_SETTING, DependencyCollector
from cachedllm._analysis.doubts import Obstacle, library_names, member_name
from cachedllm._analysis.introspection import class_member, class_of, is_a
from cachedllm._analysis.places import Location
from cachedllm._analysis.routes import ADDED, PASSED, Continuation, Lead, Route, Steps
from cachedllm._bytecode.paths import COMPUTED, WRITES, Action, Step, spell
from cachedllm._providers.libraries import is_sdk
from cachedllm._support.attributes import attributes, instance_dict
from cachedllm._support.origins import (
    is_users,
    is_users_class,
    is_users_function,
    package,
    short_name,
)
from cachedllm._values.opaque import FLASK_PROXY, context_value, current_object
from cachedllm._values.rules import Counts, counts_as, wraps_data
from cachedllm.scope import UNSET

_LISTS = list, set, deque, bytearray, StringIO
# What each method of a container does to it.
MUTATORS = {
    **dict.fromkeys(("append", "appendleft", "extend", "add", "write", "writelines"), Action.ADD),
    **dict.fromkeys(("insert", "update", "subtract", "remove", "discard", "clear"), Action.CHANGE),
    **dict.fromkeys(("sort", "reverse", "rotate", "move_to_end", "set", "reset"), Action.CHANGE),
    **dict.fromkeys(("pop", "popleft", "popitem"), Action.CHANGE | Action.PASS),
}


class PathResolver:
    def __init__(self, found: DependencyCollector, written: Collection[Location]) -> None:
        self._found, self._places = found, found.places
        self._written = written  # as far as earlier passes found

    def resolve(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        if at.is_ignored and at.name != "self":
            self._found.read(at, Action.LOG)
            return None
        if short_name(type(at.value)) == FLASK_PROXY:
            return self._proxy(at, steps, action)
        if at.value is os.environ or at.value is os.getenv:
            return self._environment(at, steps, action)
        if not steps or at.place.location in self._written:
            return self._arrive(at, steps, action)
        if steps[0].kind == "attr":
            return self._attribute(at, steps, action)
        if steps[0].kind == "get" and not objects.has_items(at.value):
            return self._call_of_get(at)
        return self._item(at, steps, action)

    def _call_of_get(self, at: Route) -> Lead | None:
        """What the scanner took for a look-up is a `getenv` of the user's, or a method `get`."""
        if objects.users_function(at.value):
            return self._arrive(at, (), Action.CALL)
        return self._attribute(at, (Step("attr", "get"),), Action.CALL)

    def _proxy(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        """Flask's `request` and the like. One that calls a function could run anything."""
        wrapped = attributes(at.value)["_LocalProxy__wrapped"]
        if type(wrapped) in (FunctionType, MethodType, partial):
            fix = "Pass what it needs of that as an argument"
            self._found.obstacle = Obstacle(f"it uses {at.name}, a proxy for a function", fix)
            return None
        place = self._places.step(at.place, "()", current_object)
        return self.resolve(at.to(place), steps, action)

    def _environment(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        if steps and steps[0].kind != "attr" and isinstance(name := steps[0].key, str):
            return self._arrive(self._found.variable(at, name), steps[1:], action)
        self._found.any_variable(at)
        return None

    def _item(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        (step, *rest), cls = steps, type(at.value)
        if cls is ContextVar:
            place = self._places.step(at.place, "()", context_value)
            return self.resolve(at.to(place, label="context variable"), tuple(rest), action)
        is_indexed = objects.has_items(at.value) or (step.kind == "item" and cls in (list, tuple))
        is_made_up = cls is defaultdict and is_users_function(at.value.default_factory)
        if step.key is COMPUTED or is_made_up or not is_indexed:
            return self._whole(at, steps, action)
        item = at.to(self._places.item(at.place, step.key), spell(at.name, step))
        return self.resolve(item, tuple(rest), action)

    def _attribute(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        owner, name, places = at.value, str(steps[0].key), self._places
        is_class, full = is_a(owner, type), spell(at.name, steps[0])
        member = class_member(type(owner), name)
        if is_a(member, objects.PROPERTIES) and objects.users_function(member):
            return self._property(at, steps, action)
        if is_a(owner, ModuleType):
            return self._module_attribute(at, steps, action)
        if is_class and name == "__subclasses__":  # as a registry
            self._found.read(at.to(places.step(at.place, name, type.__subclasses__), full))
            return None
        if not objects.can_enter(owner, name):
            return self._whole(at, steps, action)
        # A class is one place however it is reached: by its name, as `cls`, or as `type(self)`.
        parent = places.constant(places.pin(at.place).value) if is_class else at.place
        if objects.is_loaded_field(owner, name):
            place = places.step(parent, name, lambda it: instance_dict(it)[name])
        else:
            place = places.attribute(parent, name)
        self._found.libraries |= library_names(class_of(owner))
        if objects.is_bound(place.value, owner) and place.location not in self._written:
            is_bound = places.step(parent, f"{name}()", lambda it: getattr(it, name).__self__ is it)
            places.pin(is_bound)
            return self._method(at.to(place, full), at)
        return self.resolve(at.to(place, full), steps[1:], action)

    def _property(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        """The path goes on from what the getter returns. A setter counts only where it runs."""
        place = self._places.attribute(self._places.constant(type(at.value)), str(steps[0].key))
        member, rest = at.to(place, spell(at.name, steps[0])), steps[1:]
        if not is_a(member.value, property) or (action & WRITES and not rest):
            returns = ADDED if action is Action.ADD else PASSED
            return self._method(member._replace(returns=returns), at)
        getter = member.to(self._places.attribute(place, "fget"))
        returns = Continuation(rest, Action.TEST if Action.LOG in action else action)
        return self._method(getter._replace(returns=returns), at)

    def _method(self, member: Route, owner: Route) -> Lead | None:
        if member.is_ignored and owner.name != "self":
            self._found.read(member, Action.LOG)
            return None
        self._found.choice(owner, f"{owner.name}.__class__", class_of(owner.value).__qualname__)
        return Lead(member, owner)

    def _module_attribute(self, at: Route, steps: Steps, action: Action) -> Lead | None:
        namespace, name = vars(self._places.pin(at.place).value), str(steps[0].key)
        onward = at.to(self._places.variable(namespace, name), spell(at.name, steps[0]))
        value = onward.value
        if is_users(namespace):
            if value is UNSET and "__getattr__" in namespace:
                return self._whole(at, steps, action)
            onward = onward._replace(label="global variable", is_personal=False)
            return self.resolve(onward, steps[1:], action)
        self._found.library(at, package(namespace["__name__"]))
        if not objects.is_code(value) and counts_as(type(value)) is not Counts.IDENTITY:
            self._found.libraries.add(dotted(namespace["__name__"], steps))
        # `multiprocessing.Pool` is a method of a hidden object, but a function to all intents.
        if type(value) is MethodType and counts_as(type(value.__self__)) is Counts.OPAQUE:
            self._found.libraries.add(dotted(namespace["__name__"], steps))
        elif value is not UNSET:
            return self.resolve(onward._replace(label=LIBRARY_SETTING), steps[1:], action)
        return None

    def _whole(self, at: Route, rest: Steps, action: Action) -> Lead | None:
        """The path cannot be followed into this object."""
        self._arrive(at, rest, action)
        return Lead(at) if objects.is_code(at.value) else self._test_double(at, rest)

    def _arrive(self, at: Route, rest: Steps, action: Action) -> Lead | None:
        is_written = at.place.location in self._written
        self._found.libraries.add(dotted(member_name(), rest))  # as in `datetime.now`
        if action & WRITES and not rest:
            self._found.read(at, action)
        elif objects.is_code(at.value) and not is_written:
            if action is Action.PASS and objects.has_own_attributes(at.value):
                self._found.doubts.append(f"it passes on {at.name}, a function with attributes")
            return Lead(at)
        elif rest:
            self._reach_into(at, rest, action)
        elif Action.CALL in action and not is_written and objects.is_callable_object(at.value):
            return self.resolve(at, (Step("attr", "__call__"),), action)
        elif type(at.value) is itertools.count:
            self._found.read(at, Action.ADD | Action.TEST)
        elif action is Action.PASS and wraps_data(at.value):  # a progress bar
            self._found.read(at.to(self._places.attribute(at.place, "iterable")))
        else:
            self._found.read(at, action)
        return None

    def _reach_into(self, at: Route, rest: Steps, action: Action) -> None:
        """A lock or a logger counts for nothing, as long as it is only operated."""
        cls = type(at.value)
        if counts_as(cls) is not Counts.NOTHING:
            self._found.read(at, _action_on_owner(at.value, rest, action))
            return
        self._found.read(at, Action.LOG)
        is_own_method = objects.users_function(class_member(cls, str(rest[0].key)))
        if is_own_method or action & (Action.PASS | Action.TEST):
            self._found.doubts.append(f"it uses {spell(at.name, rest[0])}, which is not in the key")

    def _test_double(self, at: Route, steps: Steps) -> Lead | None:
        """A client counts for its endpoint, but a mock's answers are not that endpoint's."""
        cls = type(at.value)
        if is_users_class(cls) or not is_sdk(package(cls.__module__)):
            return None
        if {"unittest.mock", "pytest"}.isdisjoint(sys.modules):
            # Outside tests, no hit should pay for making the client's parts, or for watching them.
            if _is_fake(_already_held(at.value, steps)):
                self._found.doubts.append(f"it uses {dotted(at.name, steps)}, which was replaced")
            return None
        for step in steps:
            if step.kind != "attr" or callable(at.value):
                break
            at = at.to(self._places.attribute(at.place, str(step.key)), spell(at.name, step))
        is_mock = counts_as(type(at.value)) is Counts.IDENTITY
        is_fake = _is_fake(at.value)
        self._found.has_test_double |= is_mock or is_fake
        if is_mock:
            self._found.read(at)
        return Lead(at) if is_fake else None


def dotted(module: str, steps: Steps) -> str:
    return ".".join([module, *[str(step.key) for step in steps if step.kind == "attr"]])


def _already_held(owner: object, steps: Steps) -> object:
    """What the steps lead to through instance dicts alone, or None."""
    for step in steps:
        owner = instance_dict(owner).get(str(step.key))
    return owner


def _is_fake(method: object) -> bool:
    return is_users_function(method.__func__ if type(method) is MethodType else method)


def _action_on_owner(owner: object, rest: Steps, action: Action) -> Action:
    """What it does to an object, to do this to something in it."""
    is_table = is_a(owner, MutableMapping) and not is_users_class(type(owner))
    if not (is_table or is_a(owner, (*_LISTS, ContextVar))):
        # It counts whole, so a change is seen afterwards.
        return Action.TEST if action & WRITES else action
    *way, (kind, method) = rest
    if action & WRITES or kind != "attr" or method not in MUTATORS:
        return action
    if is_a(owner, Counter) and method == "update":
        return Action.ADD
    # `logs[user].append(...)` adds to `logs`, but `stores[name].add(...)` may do anything.
    parts = owner.values() if is_table else [None]  # type: ignore[attr-defined]
    is_plain = not way or (len(way) == 1 and set(map(type, parts)) <= set(_LISTS))
    return MUTATORS[str(method)] if is_plain else action
