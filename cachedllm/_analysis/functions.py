"""Visits one plain function: records its code, and yields a walk for each path that it uses.

The user's functions are scanned in full. A library's counts for its name, and for what its closure
holds.
"""

import os
from types import FunctionType

from cachedllm._analysis import doubts
from cachedllm._analysis.budget import Budget
from cachedllm._analysis.collector import DependencyCollector
from cachedllm._analysis.dependencies import function_digest
from cachedllm._analysis.doubts import OWN_KEY, Obstacle
from cachedllm._analysis.introspection import class_of
from cachedllm._analysis.roots import Roots, from_instance
from cachedllm._analysis.routes import (
    ADDED,
    PASSED,
    TESTED,
    Continuation,
    Lead,
    Route,
    Steps,
    Visit,
    Walk,
)
from cachedllm._bytecode.findings import Scan
from cachedllm._bytecode.instructions import and_nested
from cachedllm._bytecode.known_calls import INSPECTING_BUILTINS, LOGGER_METHODS
from cachedllm._bytecode.paths import Action, Use
from cachedllm._bytecode.scanner import scan
from cachedllm._providers import libraries
from cachedllm._support.origins import is_users_function, package, short_name
from cachedllm._values.names import split_path
from cachedllm.scope import UNSET

_INSPECTING_NAMES = frozenset((*INSPECTING_BUILTINS, "len"))


class FunctionVisitor:
    """In each method, `at` is the function."""

    def __init__(self, found: DependencyCollector, budget: Budget) -> None:
        self._found, self._places, self._budget = found, found.places, budget
        self._roots = Roots(found)
        self._visited: set[object] = set()
        self._closures: dict[FunctionType, int] = {}  # numbered as they are met

    def visit(self, lead: Lead) -> Visit:
        at, instance, is_top = lead
        function = at.value
        code = self._places.pin(self._places.attribute(at.place, "__code__")).value
        is_own = is_users_function(function)
        if is_own:
            self._budget.add_file(code.co_filename)
        if self._budget.is_spent and not is_top:
            return
        self._record(at, is_top)
        visit = function, instance and instance.place, at.ignored, at.versioned, at.returns, is_top
        if visit in self._visited:
            return
        self._visited.add(visit)
        call = function, id(instance and instance.value)
        is_recursive = call in at.callers
        shows_use_of_instance = _is_decorator(function) or (is_own and code.co_argcount)
        if instance and (is_recursive or not shows_use_of_instance):
            yield Walk(instance)
        if not is_recursive:
            yield from self._inside(lead._replace(at=at._replace(callers=(*at.callers, call))))

    def _record(self, at: Route, is_top: bool) -> None:
        function = at.value
        self._found.call(at)
        if is_users_function(function):
            self._record_users(at)
        else:
            self._record_library(at)
        is_named = (
            is_top or _is_decorator(function) or at.name.endswith(("code", function.__name__))
        )
        if at.versioned and not is_named:
            self._found.choice(at, at.name, _which(function))

    def _record_users(self, at: Route) -> None:
        self._places.pin(self._places.attribute(at.place, "__doc__"))
        self._found.function(at)
        self._found.has_own_logger |= _passes_for_a_logger(at.name)
        if at.value.__closure__:  # which of one factory's closures has which name
            self._found.code(at, self._closures.setdefault(at.value, len(self._closures)))

    def _record_library(self, at: Route) -> None:
        function = at.value
        if function is os.path.expandvars:
            self._found.any_variable(at)
        self._found.refer(doubts.dotted_name(function.__globals__.get("__name__"), function))
        if not _is_decorator(function):
            self._found.library(at, short_name(function))

    def _inside(self, lead: Lead) -> Visit:
        at, instance, is_top = lead
        function, places = at.value, self._places
        if is_users_function(function):
            yield from self._body(lead)
            at, is_top = at._replace(returns=PASSED), False
        elif function.__closure__ and not libraries.is_transparent(_package_of(function)):
            # A library's decorator may have been given a model, or a prompt.
            for path, action in _in_order(scan(function.__code__).uses):
                if path.root == "closure":
                    yield Walk(self._roots.closure(at, path.name), path.steps, action)
        if "registry" in vars(function):  # `singledispatch`
            yield Walk(at.to(places.attribute(at.place, "registry")))
        if _is_decorator(function):
            yield Lead(at.to(places.attribute(at.place, "__wrapped__")), instance, is_top)

    def _body(self, lead: Lead) -> Visit:
        at = lead.at._replace(returns=PASSED)
        instance = lead.instance and lead.instance._replace(returns=PASSED, callers=at.callers)
        code = at.value.__code__
        scanned = scan(code)
        self._note(at.value, scanned)
        for use in self._uses(at, scanned):
            path, _ = use
            steps, action, relayed = _for_caller(use, lead.at.returns, scanned)
            if instance and path.root == "super":
                yield from self._inherited(instance, path.steps)
            elif instance and (own := from_instance(code, path, steps)) is not None:
                # A decorator may log or test its arguments, with the instance among them.
                if own or not (_is_decorator(at.value) and action & (Action.LOG | Action.TEST)):
                    yield Walk(instance._replace(returns=relayed), own, action)
            elif start := self._roots.start(at, path, lead.is_top):
                yield Walk(start._replace(returns=relayed), steps, action)

    def _note(self, function: FunctionType, scanned: Scan) -> None:
        """All that one of the user's functions says, apart from its uses."""
        found = self._found
        self._budget.paths += len(scanned.uses)
        found.memoizers += scanned.first_uses
        found.libraries.update(map(doubts.member_name, scanned.methods))
        if scanned.unknown_ops:
            reason = f"this Python's instruction {max(scanned.unknown_ops)} is not known"
            found.obstacle = Obstacle(reason, f"Upgrade cachedllm, or {OWN_KEY}")
        for code in and_nested(function.__code__):
            found.literals.update(text for text in code.co_consts if type(text) is str)

    def _uses(self, at: Route, scanned: Scan) -> list[Use]:
        """A decorator that hands the instance to the function that it wraps does not pass it on."""
        wrapped = vars(at.value).get("__wrapped__", UNSET)
        return _in_order(scanned.uses) + [
            (parameter, Action.PASS)
            for parameter, callee in sorted(scanned.forwarded)
            if self._roots.closure(at, callee.name).value is not wrapped
        ]

    def _inherited(self, instance: Route, steps: Steps) -> Visit:
        """Every base that has the name, which covers whichever one `super()` finds."""
        if not steps:
            yield Walk(instance)
            return
        name = str(steps[0].key)
        for base in class_of(instance.value).__mro__[:-1]:
            if name in vars(base):
                member = instance.to(self._places.member(base, name), f"super().{name}")
                yield Lead(member, instance)


def _for_caller(
    use: Use, returns: Continuation, scanned: Scan
) -> tuple[Steps, Action, Continuation]:
    """What a use amounts to, given what the caller does with the function's result.

    That is its steps, its action, and what is done with the result of a function that it calls.
    """
    path, action = use
    if returns == ADDED:
        return path.steps, Action.ADD if action is Action.SET else action, PASSED
    if action is Action.SET and path in scanned.from_arguments:
        return path.steps, action | Action.FROM_ARGUMENT, PASSED
    if action is Action.RETURN:
        return path.steps + returns.steps, returns.action, PASSED
    if action is Action.CALL | Action.RETURN:
        return path.steps, Action.CALL, TESTED if returns == TESTED else PASSED
    return path.steps, action, PASSED


def _in_order(uses: set[Use]) -> list[Use]:
    """By their text, which is the order of format 1."""

    def text(use: Use) -> str:
        path, action = use
        return ascii((path.root, path.name, path.imported, tuple(map(tuple, path.steps)), action))

    return sorted(uses, key=text)


def _is_decorator(function: FunctionType) -> bool:
    """Whether it stands in for another function, as `functools.wraps` records."""
    return "__wrapped__" in vars(function)


def _which(function: FunctionType) -> str | bytes:
    """What tells it from the other functions that a variable might hold."""
    code = function.__code__
    is_lambda = is_users_function(function) and code.co_name == "<lambda>"
    return function_digest(function) if is_lambda else code.co_qualname


def _passes_for_a_logger(name: str) -> bool:
    """Whether the scanner, which sees only names, would think that this function keeps nothing."""
    first, *attributes = split_path(name)
    return first in _INSPECTING_NAMES or not LOGGER_METHODS.isdisjoint(attributes)


def _package_of(function: FunctionType) -> str:
    return package(function.__globals__.get("__name__"))
