"""Takes off what wraps a function: a bound method, a partial, a property, `lru_cache` or wrapt.

Each method of `Unwrapper` takes off one layer. It leads on to what is inside, and to whatever the
layer itself adds to a call, such as a partial's arguments.
"""

import inspect
import sys
from types import FunctionType, MethodType
from typing import Any

from cachedllm._analysis.collector import DependencyCollector
from cachedllm._analysis.doubts import dotted_name
from cachedllm._analysis.routes import PASSED, Lead, Route, Visit, Walk
from cachedllm._bytecode.paths import Action
from cachedllm._support.origins import is_users_function, package
from cachedllm._values.identity import ByIdentity, Unknown

_FILE_READERS = frozenset(("open", "read_text", "read_bytes"))
_was_filled = ByIdentity()  # of each function behind `lru_cache`: whether it was, when first seen


class Unwrapper:
    def __init__(self, found: DependencyCollector) -> None:
        self._found, self._places = found, found.places

    def method(self, lead: Lead) -> Visit:
        at, instance, is_top = lead
        if instance is None or instance.value is not at.value.__self__:
            instance = self._part(at, "__self__")._replace(name="self" if is_top else at.name)
        if type(at.value) is MethodType:
            yield Lead(self._part(at, "__func__"), instance, is_top)
        else:  # it is compiled, and may use all of its instance
            self._found.code(at, at.value.__name__)
            self._found.refer(dotted_name("builtins", at.value))
            yield Walk(instance)

    def static_method(self, lead: Lead) -> Visit:
        yield Lead(self._part(lead.at, "__wrapped__"), None, lead.is_top)

    def class_method(self, lead: Lead) -> Visit:
        yield lead._replace(at=self._part(lead.at, "__wrapped__"))

    def partial(self, lead: Lead) -> Visit:
        at, keywords = lead.at, lead.at.value.keywords
        yield Lead(self._part(at, "func"), None, lead.is_top)
        yield Walk(self._part(at, "args")._replace(name="args", label="bound argument"))
        for name in sorted(keywords):
            yield Walk(at.to(self._places.variable(keywords, name), name, "bound argument"))

    def wrapt_wrapper(self, lead: Lead) -> Visit:
        """It may be another cached function, whose options then hold for the code inside."""
        at, places = lead.at, self._places
        behaviour = self._part(at, "_self_wrapper")
        places.pin(behaviour.place)
        is_ours = package(type(behaviour.value).__module__) == "cachedllm"
        if is_ours and (options := getattr(behaviour.value, "options", None)):
            labels = places.step(behaviour.place, "()", lambda cached: cached.options.labels())
            self._found.read(at.to(labels, f"{at.name}.revisions", "version and revisions"))
            versioned = at.versioned or options.version is not None
            at = at._replace(ignored=at.ignored + options.ignore, versioned=versioned)
        elif is_users_function(behaviour.value):
            yield Lead(behaviour)
            at = at._replace(returns=PASSED)
        yield lead._replace(at=self._part(at, "__wrapped__"))

    def accessors(self, lead: Lead) -> Visit:
        """Those of a property. A `cached_property` is also a lazy variable."""
        at, instance = lead.at, lead.instance
        for name in ("fget", "fset", "func"):
            if getattr(at.value, name, None):
                yield Lead(self._part(at, name), instance)
        if instance and (name := getattr(at.value, "attrname", "")):
            held = self._places.step(instance.place, (name,), lambda it: vars(it).get(name))
            self._keeps(at.to(held), inspect.unwrap(at.value.func))

    def memoized(self, lead: Lead) -> Visit:
        """A function behind `lru_cache`. If it takes no arguments, it is a lazy variable."""
        at = lead.at
        yield lead._replace(at=self._part(at, "__wrapped__"))
        if not is_users_function(function := inspect.unwrap(at.value)):
            return
        get = _held_result
        if any(inspect.getargs(function.__code__)):
            get = _nothing
            self._found.doubts.append(f"it uses {at.name}, whose cached results cannot be seen")
            # Files that it has read already were not seen being opened.
            was_filled = _was_filled.setdefault(at.value, bool(at.value.cache_info().currsize))
            if was_filled and _FILE_READERS.intersection(function.__code__.co_names):
                self._found.read(at.to(self._places.step(at.place, "?", Unknown)))
        self._keeps(at.to(self._places.step(at.place, "()", get), f"{at.name}()"), function)

    def _keeps(self, held: Route, maker: FunctionType) -> None:
        """`maker` runs on first use, and its result is kept at `held`."""
        self._found.read(held._replace(callers=((maker, 0),)), Action.SET | Action.PASS)
        self._found.memoizers.append((maker.__code__, range(sys.maxsize)))

    def _part(self, at: Route, name: str) -> Route:
        return at.to(self._places.attribute(at.place, name))


def _held_result(memoized: Any) -> object:
    return memoized() if memoized.cache_info().currsize else None


def _nothing(memoized: Any) -> object:
    return None
