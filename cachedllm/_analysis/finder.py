"""From a function to its `Dependencies`, by following its code into all the user's code it names.

For each function, the scanner gives the paths that it uses and the resolver follows each over the
live objects. A path that ends in more code comes back here.

Invariant: whatever cannot be followed becomes a doubt or an obstacle, and is never just dropped.
The order of the visits, and how often a name is visited, are part of the stored key.

Trade-off: every branch counts, taken or not. That keys more than one call needs, but has no tracer.
"""

import functools
from collections.abc import Collection
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

from cachedllm._analysis import doubts
from cachedllm._analysis import introspection as objects
from cachedllm._analysis.budget import Budget
from cachedllm._analysis.collector import DependencyCollector
from cachedllm._analysis.dependencies import Dependencies
from cachedllm._analysis.doubts import OWN_KEY, TOO_MUCH_CODE, Obstacle
from cachedllm._analysis.functions import FunctionVisitor
from cachedllm._analysis.introspection import is_a
from cachedllm._analysis.places import Location
from cachedllm._analysis.resolver import PathResolver
from cachedllm._analysis.routes import PASSED, TESTED, Lead, Route, Visit, Walk
from cachedllm._analysis.wrappers import Unwrapper
from cachedllm._bytecode.paths import Action
from cachedllm._support.origins import is_wrapper, package, short_name
from cachedllm._values.names import Paths
from cachedllm.scope import UNSET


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
    subject: object
    if is_decorated:
        subject, name, returns = type(instance), "code", TESTED
    else:
        subject, name, returns = target, str(getattr(target, "__name__", "")), PASSED
    written: set[Location] = set()
    while True:  # which places the code writes is known only after a pass
        found = DependencyCollector(instance)
        start = Route(found.places.constant(target), name, "function", ignored, versioned, returns)
        _Finder(found, written, budget).run(start, is_decorated)
        if written.issuperset(found.written()) or found.obstacle is TOO_MUCH_CODE:
            dependencies = found.finish(subject, budget.files.copy())
            return dependencies, [place.value for place in found.places]
        written = written.union(found.written())


class _Finder:
    """One pass, depth first."""

    def __init__(
        self, found: DependencyCollector, written: Collection[Location], budget: Budget
    ) -> None:
        self.found, self.places, self.budget = found, found.places, budget
        self.resolver = PathResolver(found, written)
        self.unwrapper = unwrapper = Unwrapper(found)
        self.visitors = {
            FunctionType: FunctionVisitor(found, budget).visit,
            functools.partial: unwrapper.partial,
            staticmethod: unwrapper.static_method,
            classmethod: unwrapper.class_method,
            objects.MEMOIZED: unwrapper.memoized,
        }

    def run(self, at: Route, is_top: bool) -> None:
        pending = [self.begin(at, is_top)]
        while pending:
            try:
                pending.append(self.visit(next(pending[-1])))
            except StopIteration:
                pending.pop()
            except Exception as error:  # an object may resent any question
                reason = f"analysing what it refers to raised {type(error).__name__}"
                self.found.obstacle = Obstacle(reason, f"Name that in ignore=(...), or {OWN_KEY}")
        for place in self.places:
            if place.actions:
                self.budget.add_class_of(place.value)
        if self.budget.is_spent:
            self.found.obstacle = TOO_MUCH_CODE

    def begin(self, at: Route, is_top: bool) -> Visit:
        instance = at.to(self.places.instance, "self", "attribute")
        if objects.is_code(at.value):
            yield Lead(at, None if instance.value is UNSET else instance, is_top)
        elif is_a(at.value, ModuleType):
            yield from self.whole_module(at)
        elif is_a(at.value, type) and not is_top:
            yield from self.whole_class(at)
        else:
            yield Walk(at.to(at.place, "self", "attribute"), action=Action.CALL)

    def visit(self, work: Walk | Lead) -> Visit:
        lead = self.resolver.resolve(*work) if isinstance(work, Walk) else work
        if lead:
            yield from self.follow(lead)

    def follow(self, lead: Lead) -> Visit:
        """The visit for this kind of code."""
        at, value, cls = lead.at, lead.at.value, type(lead.at.value)
        if cls in (MethodType, BuiltinFunctionType) and objects.is_bound(value, value.__self__):
            return self.unwrapper.method(lead)
        if is_wrapper(value):
            return self.unwrapper.wrapt_wrapper(lead)
        if not objects.is_code(value):
            return iter([Walk(at, action=Action.CALL)])
        self.places.pin(at.place)
        if is_a(value, objects.PROPERTIES):
            return self.unwrapper.accessors(lead)
        return self.visitors.get(cls, self.library)(lead)

    def library(self, lead: Lead) -> Visit:
        """A library's module, class or compiled function, which leads nowhere."""
        at, value = lead.at, lead.at.value
        if is_a(value, ModuleType):
            self.found.library(at, package(value.__name__))
            self.found.libraries.add(value.__name__)
        else:
            self.found.library(at, short_name(value))
            self.found.refer(doubts.function_name(value))
        return iter(())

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
                    yield Lead(member, at if is_a(member.value, classmethod) else None)
                elif objects.can_enter(base, name):
                    yield Walk(member.to(places.attribute(places.constant(base), name)))
                else:
                    yield Walk(member)
            if defaults := objects.hidden_defaults(base):
                name = f"{base.__name__}()"
                yield Walk(at.to(places.constant(defaults), name, "default argument"))
        for name in objects.settings_variables(at.value):
            self.found.read(self.found.variable(at, name))
        if objects.has_settings_files(at.value):
            self.found.doubts.append(f"it looks for the files that {at.name} is filled from")

    def whole_module(self, at: Route) -> Visit:
        self.places.pin_size(at.value)
        namespace = vars(at.value)
        if "__getattr__" in namespace:  # which format 1 does not key
            self.found.doubts.append(f"it uses {at.name}, a module that computes its attributes")
        for name in sorted(namespace):
            if not name.startswith("__"):
                yield Walk(at.to(self.places.variable(namespace, name), name, "global variable"))
