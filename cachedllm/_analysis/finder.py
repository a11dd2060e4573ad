"""From a function to its `Dependencies`, by following its code into all the user's code it names.

For each function, the scanner gives the paths that it uses and the resolver follows each over the
live objects. A path that ends in more code comes back here.

Invariant: whatever cannot be followed becomes a doubt or an obstacle, and is never just dropped.
The order of the visits, and how often a name is visited, are part of the stored key.

Trade-off: every branch counts, taken or not. That keys more than one call needs, but has no tracer.
"""

import functools
import inspect
import os
import sys
from collections.abc import Collection, Iterator
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from cachedllm._analysis import doubts
from cachedllm._analysis import introspection as objects
from cachedllm._analysis.budget import Budget
from cachedllm._analysis.collector import DependencyCollector
from cachedllm._analysis.dependencies import Dependencies, function_digest
from cachedllm._analysis.doubts import OWN_KEY, TOO_MUCH_CODE, Obstacle
from cachedllm._analysis.introspection import is_a
from cachedllm._analysis.places import ADDED, PASSED, TESTED, Location, Route
from cachedllm._analysis.resolver import PathResolver, Steps
from cachedllm._analysis.roots import Roots, from_instance
from cachedllm._bytecode.instructions import and_nested
from cachedllm._bytecode.known_calls import INSPECTING_BUILTINS, LOGGER_METHODS
from cachedllm._bytecode.paths import Action, Use
from cachedllm._bytecode.scanner import scan
from cachedllm._providers import libraries
from cachedllm._support.origins import is_users, is_users_function, is_wrapper, package, short_name
from cachedllm._values.identity import ByIdentity, Unknown
from cachedllm._values.names import Paths, split_path
from cachedllm.scope import UNSET

# A visit yields the visits that it leads to, so that a long chain of calls needs no deep recursion.
Visit = Iterator["Visit"]

_INSPECTING_NAMES = frozenset((*INSPECTING_BUILTINS, "len"))
_FILE_READERS = frozenset(("open", "read_text", "read_bytes"))
_was_filled = ByIdentity()  # of each function behind `lru_cache`: whether it was, when first seen


def find_dependencies(
    target: object,
    instance: object = UNSET,
    *,
    ignored: Paths,
    versioned: bool,
    is_decorated: bool,
    budget: Budget,
) -> tuple[Dependencies, list[object]]:
    """The dependencies of a callable, class or module, and the values at their places now.

    `is_decorated` is for the cached function itself: its defaults are among the call's fields, and
    what it returns goes no further.
    """
    written: set[Location] = set()
    while True:  # which places the code writes is known only after a pass
        found = DependencyCollector(instance)
        name = "code" if is_decorated else str(getattr(target, "__name__", ""))
        returns = TESTED if is_decorated else PASSED
        start = Route(found.places.constant(target), name, "function", ignored, versioned, returns)
        _Finder(found, written, budget).run(start, is_decorated)
        if written.issuperset(found.written()) or found.obstacle is TOO_MUCH_CODE:
            dependencies = found.finish(
                type(instance) if is_decorated else target, budget.files.copy()
            )
            return dependencies, [place.value for place in found.places]
        written = written.union(found.written())


class _Finder:
    """One pass. `is_top` marks the decorated function while its wrappers are being taken off."""

    def __init__(
        self, found: DependencyCollector, written: Collection[Location], budget: Budget
    ) -> None:
        self.found, self.places, self.budget = found, found.places, budget
        self.roots, self.resolver = Roots(found), PathResolver(found, written)
        self.visited: set[object] = set()
        self.closures: dict[FunctionType, int] = {}

    def run(self, at: Route, is_top: bool) -> None:
        pending = [self.begin(at, is_top)]
        while pending:
            try:
                pending.append(next(pending[-1]))
            except StopIteration:
                pending.pop()
            except Exception as error:  # an object may resent any question
                reason = f"analysing what it refers to raised {type(error).__name__}"
                self.give_up(Obstacle(reason, f"Name that in ignore=(...), or {OWN_KEY}"))
        for place in filter(attrgetter("actions"), self.places):
            self.budget.add_class_of(place.value)
        if self.budget.is_spent:
            self.found.obstacle = TOO_MUCH_CODE

    def give_up(self, obstacle: Obstacle) -> None:
        self.found.obstacle = obstacle

    def begin(self, at: Route, is_top: bool) -> Visit:
        instance = at.to(self.places.instance, "self", "attribute")
        if objects.is_code(at.value):
            yield self.follow(at, None if instance.value is UNSET else instance, is_top)
        elif is_a(at.value, ModuleType):
            yield self.whole_module(at)
        elif is_a(at.value, type) and not is_top:
            yield self.whole_class(at)
        else:
            yield self.walk(at.to(at.place, "self", "attribute"), action=Action.CALL)

    def walk(self, at: Route, steps: Steps = (), action: Action = Action.PASS) -> Visit:
        if lead := self.resolver.resolve(at, steps, action):
            yield self.follow(*lead)

    def part(self, at: Route, name: str) -> Route:
        return at.to(self.places.attribute(at.place, name))

    # What wraps a function

    def follow(self, at: Route, instance: Route | None = None, is_top: bool = False) -> Visit:
        """Take off whatever wraps a function, down to its code."""
        value, cls = at.value, type(at.value)
        if cls in (MethodType, BuiltinFunctionType) and objects.is_bound(value, value.__self__):
            return self.method(at, instance, is_top)
        if is_wrapper(value):
            return self.wrapper(at, instance, is_top)
        if not objects.is_code(value):
            return self.walk(at, action=Action.CALL)
        self.places.pin(at.place)
        if is_a(value, objects.PROPERTIES):
            return self.accessors(at, instance)
        return _BY_TYPE.get(cls, _Finder.library)(self, at, instance, is_top)

    def library(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        value = at.value
        if is_a(value, ModuleType):
            self.found.library(at, package(value.__name__))
            self.found.libraries.add(value.__name__)
        else:
            self.found.library(at, short_name(value))
            self.refer(getattr(value, "__module__", None), value)
        return iter(())

    def refer(self, module: object, thing: object) -> None:
        name = short_name(thing).rpartition(".")[2]
        self.found.libraries.add(f"{module or 'builtins'}.{name}")
        if module == "builtins" and name in doubts.RUNS_TEXT_AS_CODE:
            fix = f"If what that reads does not affect the answer, use ignore=({name!r},)"
            self.give_up(Obstacle(f"it uses {name}()", fix))

    def method(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        if instance is None or instance.value is not at.value.__self__:
            instance = self.part(at, "__self__")._replace(name="self" if is_top else at.name)
        if type(at.value) is MethodType:
            yield self.follow(self.part(at, "__func__"), instance, is_top)
        else:
            self.found.code(at, at.value.__name__)
            self.refer("builtins", at.value)
            yield self.walk(instance)

    def static_method(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        return self.follow(self.part(at, "__wrapped__"), None, is_top)

    def class_method(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        return self.follow(self.part(at, "__wrapped__"), instance, is_top)

    def partial(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        yield self.follow(self.part(at, "func"), None, is_top)
        yield self.walk(self.part(at, "args")._replace(name="args", label="bound argument"))
        for name in sorted(keywords := at.value.keywords):
            yield self.walk(at.to(self.places.variable(keywords, name), name, "bound argument"))

    def wrapper(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        """One of wrapt's, which may be another cached function."""
        behaviour = self.part(at, "_self_wrapper")
        self.places.pin(behaviour.place)
        is_ours = package(type(behaviour.value).__module__) == "cachedllm"
        if is_ours and (options := getattr(behaviour.value, "options", None)):
            labels = self.places.step(behaviour.place, "()", lambda cached: cached.options.labels())
            self.found.read(at.to(labels, f"{at.name}.revisions", "version and revisions"))
            versioned = at.versioned or options.version is not None
            at = at._replace(ignored=at.ignored + options.ignore, versioned=versioned)
        elif is_users_function(behaviour.value):
            yield self.follow(behaviour)
            at = at._replace(returns=PASSED)
        yield self.follow(self.part(at, "__wrapped__"), instance, is_top)

    def accessors(self, at: Route, instance: Route | None) -> Visit:
        for name in ("fget", "fset", "func"):
            if getattr(at.value, name, None):
                yield self.follow(self.part(at, name), instance)
        if instance and (name := getattr(at.value, "attrname", "")):  # a `cached_property`
            held = self.places.step(instance.place, (name,), lambda it: vars(it).get(name))
            self.keeps(at.to(held), inspect.unwrap(at.value.func))

    def memoized(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        """A function behind `lru_cache`. If it takes no arguments, it is a lazy variable."""
        yield self.follow(self.part(at, "__wrapped__"), instance, is_top)
        if not is_users_function(function := inspect.unwrap(at.value)):
            return
        get = _held_result
        if any(inspect.getargs(function.__code__)):
            get = _nothing
            self.found.doubts.append(f"it uses {at.name}, whose cached results cannot be seen")
            # Files that it has read already were not seen being opened.
            was_filled = _was_filled.setdefault(at.value, bool(at.value.cache_info().currsize))
            if was_filled and _FILE_READERS.intersection(function.__code__.co_names):
                self.found.read(at.to(self.places.step(at.place, "?", Unknown)))
        self.keeps(at.to(self.places.step(at.place, "()", get), f"{at.name}()"), function)

    def keeps(self, held: Route, maker: FunctionType) -> None:
        self.found.read(held._replace(callers=((maker, 0),)), Action.SET | Action.PASS)
        self.found.memoizers.append((maker.__code__, range(sys.maxsize)))

    # A function itself

    def function(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        function = at.value
        code = self.places.pin(self.part(at, "__code__").place).value
        is_own, wraps = is_users(function.__globals__), "__wrapped__" in vars(function)
        if is_own:
            self.budget.add_file(code.co_filename)
        if self.budget.is_spent and not is_top:
            return
        self.record(at, is_own, is_named=is_top or wraps)
        call = function, id(instance and instance.value)
        visit = function, instance and instance.place, at.ignored, at.versioned, at.returns, is_top
        if visit in self.visited:
            return
        self.visited.add(visit)
        is_recursive = call in at.callers
        if instance and (is_recursive or not (wraps or (is_own and code.co_argcount))):
            yield self.walk(instance)  # we cannot see what it does with the instance
        if not is_recursive:
            yield self.inside(at._replace(callers=(*at.callers, call)), instance, is_top)

    def record(self, at: Route, is_own: bool, is_named: bool) -> None:
        function, code = at.value, at.value.__code__
        self.found.call(at)
        if function is os.path.expandvars:
            self.found.any_variable(at)
        if is_own:
            self.places.pin(self.part(at, "__doc__").place)
            self.found.function(at)
            self.found.has_own_logger |= _passes_for_a_logger(at.name)
        else:
            self.refer(function.__globals__.get("__name__"), function)
            if "__wrapped__" not in vars(function):
                self.found.library(at, short_name(function))
        if at.versioned and not (is_named or at.name.endswith(("code", function.__name__))):
            is_lambda = is_own and code.co_name == "<lambda>"
            self.found.choice(
                at, at.name, function_digest(function) if is_lambda else code.co_qualname
            )
        if is_own and function.__closure__:  # which of one factory's closures has which name
            self.found.code(at, self.closures.setdefault(function, len(self.closures)))

    def inside(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        function = at.value
        is_own = is_users(function.__globals__)
        if is_own:
            yield self.body(at, instance, is_top)
            at, is_top = at._replace(returns=PASSED), False
        elif function.__closure__ and not libraries.is_transparent(_package_of(function)):
            # A library's decorator may have been given a model, or a prompt.
            for path, action in _in_order(scan(function.__code__).uses):
                if path.root == "closure":
                    yield self.walk(self.roots.closure(at, path.name), path.steps, action)
        if "registry" in vars(function):  # `singledispatch`
            yield self.walk(self.part(at, "registry"))
        if "__wrapped__" in vars(function):
            yield self.follow(self.part(at, "__wrapped__"), instance, is_top)

    def body(self, at: Route, instance: Route | None, is_top: bool) -> Visit:
        code, returns = at.value.__code__, at.returns
        at = at._replace(returns=PASSED)
        instance = instance and instance._replace(returns=PASSED, callers=at.callers)
        for path, action in self.uses(at):
            steps, relayed = path.steps, PASSED
            if returns == ADDED:
                action = Action.ADD if action is Action.SET else action
            elif action is Action.SET and path in scan(code).from_arguments:
                action |= Action.FROM_ARGUMENT
            elif action is Action.RETURN:
                steps, action = steps + returns[0], returns[1]
            elif action is Action.CALL | Action.RETURN:
                action, relayed = Action.CALL, TESTED if returns == TESTED else PASSED
            if instance and path.root == "super":
                yield self.inherited(instance, steps[: len(path.steps)])
            elif instance and (own := from_instance(code, path, steps)) is not None:
                is_decorator = "__wrapped__" in vars(at.value)  # which may log its arguments
                if own or not (is_decorator and action & (Action.LOG | Action.TEST)):
                    yield self.walk(instance._replace(returns=relayed), own, action)
            elif start := self.roots.start(at, path, is_top):
                yield self.walk(start._replace(returns=relayed), steps, action)

    def uses(self, at: Route) -> list[Use]:
        """Those of one of the user's functions. All else that its code says is noted here."""
        function, found = at.value, self.found
        scanned = scan(function.__code__)
        self.budget.paths += len(scanned.uses)
        found.memoizers += scanned.first_uses
        found.libraries.update(map(doubts.member_name, scanned.methods))
        for name in sorted(scanned.unknown_ops):
            reason = f"this Python's instruction {name} is not known"
            self.give_up(Obstacle(reason, f"Upgrade cachedllm, or {OWN_KEY}"))
        for code in and_nested(function.__code__):
            found.literals.update(text for text in code.co_consts if type(text) is str)
        # A decorator that hands the instance to the function that it wraps does not pass it on.
        wrapped = vars(function).get("__wrapped__", UNSET)
        return _in_order(scanned.uses) + [
            (parameter, Action.PASS)
            for parameter, callee in sorted(scanned.forwarded)
            if self.roots.closure(at, callee.name).value is not wrapped
        ]

    def inherited(self, instance: Route, steps: Steps) -> Visit:
        """Every base that has the name, which covers whichever one `super()` finds."""
        if not steps:
            yield self.walk(instance)
            return
        name, owner = str(steps[0].key), instance.value
        for base in (owner if is_a(owner, type) else type(owner)).__mro__[:-1]:
            if name in vars(base):
                member = instance.to(self.places.member(base, name), f"super().{name}")
                yield self.follow(member, instance)

    # Classes and modules that are used whole, so that any part may be

    def whole_class(self, at: Route) -> Visit:
        places = self.places
        self.found.libraries |= doubts.library_names(at.value)
        for base in objects.users_bases(at.value):
            places.pin_size(base)
            self.found.libraries.update(map(doubts.function_name, objects.default_factories(base)))
            for name in objects.declared_members(base):
                place = places.member(base, name)
                member = at.to(place, f"{base.__name__}.{name}", "class attribute")
                if objects.is_code(member.value):
                    yield self.follow(member, at if is_a(member.value, classmethod) else None)
                elif objects.can_enter(base, name):
                    yield self.walk(member.to(places.attribute(places.constant(base), name)))
                else:
                    yield self.walk(member)
            if defaults := objects.hidden_defaults(base):
                name = f"{base.__name__}()"
                yield self.walk(at.to(places.constant(defaults), name, "default argument"))
        for name in objects.settings_variables(at.value):
            self.found.read(self.found.variable(at, name))

    def whole_module(self, at: Route) -> Visit:
        self.places.pin_size(at.value)
        for name in sorted(namespace := vars(at.value)):
            if not name.startswith("__"):
                yield self.walk(
                    at.to(self.places.variable(namespace, name), name, "global variable")
                )


_BY_TYPE = {
    FunctionType: _Finder.function,
    functools.partial: _Finder.partial,
    staticmethod: _Finder.static_method,
    classmethod: _Finder.class_method,
    objects.MEMOIZED: _Finder.memoized,
}


def _in_order(uses: set[Use]) -> list[Use]:
    """By their text, which is the order of format 1."""
    return sorted(
        uses, key=lambda use: ascii((*use[0][:3], tuple(map(tuple, use[0].steps)), use[1]))
    )


def _passes_for_a_logger(name: str) -> bool:
    """Whether the scanner, which sees only names, would think that this function keeps nothing."""
    first, *attributes = split_path(name)
    return first in _INSPECTING_NAMES or not LOGGER_METHODS.isdisjoint(attributes)


def _package_of(function: FunctionType) -> str:
    return package(function.__globals__.get("__name__"))


def _held_result(memoized: Any) -> object:
    return memoized() if memoized.cache_info().currsize else None


def _nothing(memoized: Any) -> object:
    return None
