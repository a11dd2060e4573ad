"""From a function to a plan, by following its code into all the user's code that it refers to."""

import builtins
import functools
import importlib.util
import inspect
import re
import sys
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from cachedllm.keys import members
from cachedllm.keys.describer import declaration_mark
from cachedllm.keys.findings import Findings
from cachedllm.keys.fingerprint import fingerprint
from cachedllm.keys.identity import Unknown
from cachedllm.keys.instructions import and_nested
from cachedllm.keys.names import Paths
from cachedllm.keys.paths import WRITES, Action, Path, Step
from cachedllm.keys.places import PASSED, Route, attempt
from cachedllm.keys.plan import Plan
from cachedllm.keys.uses import uses
from cachedllm.keys.walker import Walker
from cachedllm.origins import (
    is_installed,
    is_users,
    is_users_class,
    is_users_function,
    is_wrapper,
    own_packages,
    package,
    short_name,
)
from cachedllm.providers import libraries
from cachedllm.scope import UNSET

_NOTEBOOKS_OWN = re.compile(r"_(?![A-Z]).*|In|Out|exit|quit|get_ipython|open")


def survey(
    target: Any, instance: Any, ignored: Paths, versioned: bool, is_top: bool
) -> tuple[Plan, list[Any]]:
    """The plan for a callable, class or module, and the values at its places now.

    The top is the decorated function: its defaults are fields, and what it returns goes no further.
    """
    written: set[Any] = set()
    while True:
        # No path goes on through a place that the code writes, and that is known only afterwards.
        found = Findings(instance)
        name = "code" if is_top else str(getattr(target, "__name__", ""))
        start = Route(found.places.constant(target), name, "function", ignored, versioned)
        if is_top:
            start = replace(start, returns=((), "look"))
        _Survey(found, written).begin(start, is_top)
        if found.written() <= written:
            return found.finish(), [place.value for place in found.places]
        written = written | found.written()


class _Survey:
    def __init__(self, found: Findings, written: set[Any]) -> None:
        self.found, self.places = found, found.places
        self.walker = Walker(found, written)
        self.followed: set[Any] = set()
        self.closures: dict[int, int] = {}
        self.is_whole = False  # a class or module, whose setters are followed but may never run
        self.active: list[tuple[int, int]] = []

    def begin(self, at: Route, is_top: bool) -> None:
        instance = at.to(self.places.instance, "self", "attribute")
        self.is_whole = not is_top and isinstance(at.value, type | ModuleType)
        if members.is_code(at.value):
            self.follow(at, None if instance.value is UNSET else instance, is_top)
        elif isinstance(at.value, ModuleType):
            self.namespace(at, vars(at.value))
        elif isinstance(at.value, type) and not is_top:
            self.whole_class(at)
        else:
            self.walk(at.to(at.place, "self", "attribute"), action="call")

    def walk(self, at: Route, steps: tuple[Step, ...] = (), action: Action = "pass") -> None:
        try:
            if lead := self.walker.walk(at, steps, action):
                self.follow(*lead)
        except Exception:  # an object may resent any question. Then it counts by identity.
            self.found.read(at.to(self.places.step(at.place, "?", Unknown)), "whole")

    def follow(self, at: Route, instance: Route | None = None, is_top: bool = False) -> None:
        """Take off whatever wraps a function, down to its code."""
        value, cls = at.value, type(at.value)
        if cls in (MethodType, BuiltinFunctionType) and members.is_bound(value, value.__self__):
            return self.method(at, instance, is_top)
        if is_wrapper(value):
            return self.wrapper(at, instance, is_top)
        if not members.is_code(value):
            return self.walk(at, action="call")
        self.places.pin(at.place)
        if cls is FunctionType:
            self.function(at, instance, is_top)
        elif cls is functools.partial:
            self.follow(self.part(at, "func"), None, is_top)
            self.walk(replace(self.part(at, "args"), name="args", label="bound argument"))
            for name in sorted(value.keywords):
                self.walk(at.to(self.places.variable(value.keywords, name), name, "bound argument"))
        elif isinstance(value, members.PROPERTIES):
            self.accessors(at, instance)
        elif cls in (staticmethod, classmethod) or members.is_memoized(value):
            self.follow(
                self.part(at, "__wrapped__"), None if cls is staticmethod else instance, is_top
            )
            if members.is_memoized(value):
                self.memoized(at)
        else:
            module = isinstance(value, ModuleType)
            self.found.library(at, package(value.__name__) if module else short_name(value))
        return None

    def part(self, at: Route, name: str) -> Route:
        return at.to(self.places.attribute(at.place, name))

    def method(self, at: Route, instance: Route | None, is_top: bool) -> None:
        if instance is None or instance.value is not at.value.__self__:
            instance = replace(self.part(at, "__self__"), name="self" if is_top else at.name)
        if type(at.value) is MethodType:
            self.follow(self.part(at, "__func__"), instance, is_top)
        else:
            self.found.code(at, at.value.__name__)
            self.walk(instance)

    def wrapper(self, at: Route, instance: Route | None, is_top: bool) -> None:
        """One of wrapt's, which may be another cached function."""
        behaviour = self.part(at, "_self_wrapper")
        self.places.pin(behaviour.place)
        ours = package(type(behaviour.value).__module__) == "cachedllm"
        if ours and (options := getattr(behaviour.value, "options", None)):
            labels = self.places.step(behaviour.place, "()", lambda cached: cached.options.labels())
            self.found.read(at.to(labels, f"{at.name}.revisions", "version and revisions"))
            versioned = at.versioned or options.version is not None
            at = replace(at, ignored=at.ignored + options.ignore, versioned=versioned)
        elif is_users_function(behaviour.value):
            self.follow(behaviour)
            at = replace(at, returns=PASSED)
        self.follow(self.part(at, "__wrapped__"), instance, is_top)

    def accessors(self, at: Route, instance: Route | None) -> None:
        for name in ("fget", "fset", "func"):
            if getattr(at.value, name, None):
                self.follow(self.part(at, name), instance)
        if instance and (name := getattr(at.value, "attrname", "")):
            kept = self.places.step(instance.place, (name,), lambda owner: vars(owner).get(name))
            self.keeps(at.to(kept), inspect.unwrap(at.value.func))

    def memoized(self, at: Route) -> None:
        """A function behind `lru_cache`. If it takes no arguments, it is a lazy variable."""
        function = inspect.unwrap(at.value)
        if is_users_function(function):
            constant = not any(inspect.getargs(function.__code__))
            if not constant and (texts := members.loaded_texts(at.value)):
                self.found.read(at.to(self.places.constant(texts), f"{at.name}(...)"), "whole")
            kept = self.places.step(
                at.place, "()", lambda f: f() if constant and f.cache_info().currsize else None
            )
            self.keeps(at.to(kept, f"{at.name}()"), function)

    def keeps(self, kept: Route, function: Any) -> None:
        self.found.within.append(function)
        self.found.read(kept, "fill", "whole")
        self.found.within.pop()
        self.found.plan.memoizers.append((function.__code__, range(sys.maxsize)))

    def function(self, at: Route, instance: Route | None, is_top: bool) -> None:
        function = at.value
        code = self.places.pin(self.part(at, "__code__").place).value
        users, wraps = is_users(function.__globals__), "__wrapped__" in vars(function)
        digest = fingerprint(code, function.__globals__.get("__file__")) if users else b""
        if users:
            self.places.pin(self.part(at, "__doc__").place)
            self.found.code(at, [digest, declaration_mark(function)])
        elif not wraps:
            self.found.library(at, short_name(function))
        if not (is_top or wraps or at.name.endswith(("code", function.__name__))):
            self.found.choice(
                at, at.name, digest if users and "<l" in code.co_name else code.co_qualname
            )

        if users and function.__closure__:  # which of one factory's closures has which name
            self.found.code(at, self.closures.setdefault(id(function), len(self.closures)))

        self.found.depends[self.found.within[-1]].add(function)
        if users and not at.versioned:
            self.found.depends[function].add(digest)

        owner = instance and instance.place.location
        visit = id(function), owner, at.ignored, at.versioned, at.returns, is_top
        cycle = id(function), id(instance and instance.value)
        if visit in self.followed:
            return
        self.followed.add(visit)
        if instance and (cycle in self.active or not (wraps or (users and code.co_argcount))):
            self.walk(instance)  # we cannot see what it does with the instance
        if cycle in self.active:
            return
        self.active.append(cycle)
        self.found.within.append(function)
        library = package(function.__globals__.get("__name__"))
        if users:
            self.body(at, instance, is_top)
        elif library not in libraries.TRANSPARENT_DECORATORS | sys.stdlib_module_names:
            self.closure(at)
        if "registry" in vars(function):  # `singledispatch`
            self.walk(self.part(at, "registry"))
        if wraps:
            at = replace(at, returns=PASSED) if users else at
            self.follow(self.part(at, "__wrapped__"), instance, is_top and not users)
        self.found.within.pop()
        self.active.pop()

    def closure(self, at: Route) -> None:
        """A library's decorator may have been given a model, or a prompt."""
        if at.value.__closure__:
            for path, action in uses(at.value.__code__).paths:
                if path.root == "closure" and (start := self.start(at, path, False)):
                    self.walk(start, path.steps, action)

    def body(self, at: Route, instance: Route | None, is_top: bool) -> None:
        code = at.value.__code__
        paths, fills, handed = uses(code)
        self.found.plan.memoizers += fills
        for each in and_nested(code):
            self.found.names(*each.co_names)
            self.found.literals.update(text for text in each.co_consts if type(text) is str)
        returns, at = at.returns, replace(at, returns=PASSED)
        if not returns[0] and returns[1] in WRITES:  # `self.n += 1`, through a property's setter
            paths = [(path, returns[1] if action == "set" else action) for path, action in paths]
            returns = PASSED
        instance = instance and replace(instance, returns=PASSED)
        wrapped = vars(at.value).get("__wrapped__", UNSET)
        for path, callee in handed:
            if (start := self.start(at, callee, is_top)) and start.value is not wrapped:
                paths = [*paths, (path, "pass")]
        for path, action in paths:
            steps, relayed = path.steps, PASSED
            if action == "return":
                steps, action = steps + returns[0], returns[1]
            elif action == "relay":
                action, relayed = "call", PASSED if returns != ((), "look") else returns
            elif action == "set" and self.is_whole:
                continue
            if instance and path.root == "super":
                self.inherited(instance, path)
            elif (
                instance
                and (own := members.from_instance(code, path._replace(steps=steps))) is not None
            ):
                if own or action != "look" or wrapped is UNSET:  # a decorator may log its arguments
                    self.walk(replace(instance, returns=relayed), own, action)
            elif start := self.start(at, path, is_top):
                self.walk(replace(start, returns=relayed), steps, action)

    def start(self, at: Route, path: Path, is_top: bool) -> Route | None:
        """Where a path begins, if that is outside the call itself."""
        function, name, places = at.value, path.name, self.places
        if path.root == "closure":
            cell = places.constant(function.__closure__[function.__code__.co_freevars.index(name)])
            return at.to(places.attribute(cell, "cell_contents"), name, "closure variable")
        if path.root == "global":
            place = places.variable(function.__globals__, name)
            # IPython gives each notebook an `open` of its own.
            if (place.value is not UNSET and name != "open") or not hasattr(builtins, name):
                return at.to(place, name, "global variable")
            if name in ("globals", "eval", "exec"):
                self.namespace(at, function.__globals__)
        elif path.root == "import":
            return self.imported(at, *name)
        elif (
            path.root == "parameter" and not is_top and (kept := members.default_of(function, name))
        ):
            return at.to(
                places.item(self.part(at, kept[0]).place, kept[1]), name, "default argument"
            )
        return None

    def imported(self, at: Route, name: str, names: tuple[str, ...], level: int) -> Route | None:
        """A library is not imported for this: the body may be putting that off for a reason."""
        top = name.partition(".")[0]
        if not level:
            self.found.plan.imports.add(name)
            spec = attempt(importlib.util.find_spec, top)
            where = [
                getattr(spec, "origin", None),
                *(getattr(spec, "submodule_search_locations", None) or ()),
            ]
            light = top in sys.stdlib_module_names or top in (
                *libraries.WEB_FRAMEWORKS,
                *own_packages,
            )
            if not light and any(is_installed(file) for file in where if file):
                self.found.library(replace(at, label="library setting"), top)
                return None
        module = attempt(
            lambda scope: __import__(name, scope, None, names, level), at.value.__globals__
        )
        if module is UNSET:
            return None
        label = "global variable" if is_users(vars(module)) else "library setting"
        return at.to(self.places.variable(sys.modules, module.__name__), module.__name__, label)

    def inherited(self, instance: Route, path: Path) -> None:
        """Every base that has the name, which covers whichever one `super()` finds."""
        if not path.steps:
            return self.walk(instance)
        name, owner = path.steps[0][1], instance.value
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__[:-1]:
            if name in vars(base):
                self.follow(
                    instance.to(self.places.member(base, name), f"super().{name}"), instance
                )
        return None

    def whole_class(self, at: Route) -> None:
        """A class that is passed on, or has an instance that is: any method may be called."""
        places = self.places
        for base in filter(is_users_class, at.value.__mro__):
            places.pin(places.step(places.constant(base), "len", lambda cls: len(vars(cls)) % 256))
            for name in members.declared(base):
                member = at.to(
                    places.member(base, name), f"{base.__name__}.{name}", "class attribute"
                )
                if isinstance(member.value, classmethod):
                    self.follow(member, at)
                elif members.is_code(member.value):
                    self.follow(member)
                else:
                    self.walk(member.to(places.attribute(places.constant(base), name)))
            if defaults := members.hidden_defaults(base):
                self.walk(
                    at.to(places.constant(defaults), f"{base.__name__}()", "default argument")
                )
        for name in members.settings_variables(at.value):
            self.found.read(self.found.variable(at, name))

    def namespace(self, at: Route, namespace: dict[str, Any]) -> None:
        places = self.places
        places.pin(places.step(places.constant(namespace), "len", lambda names: len(names) % 256))
        for name in sorted(namespace):
            if not _NOTEBOOKS_OWN.fullmatch(name):
                self.walk(at.to(places.variable(namespace, name), name, "global variable"))
