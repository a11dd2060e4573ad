"""One call's inputs, as marks: its fields, its code, and what that code reads."""

import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from cachedllm.keys.describer import Describer, Mark
from cachedllm.keys.fields import ANYTHING, Binder, Bound, signature_of
from cachedllm.keys.inputs import mark_fields
from cachedllm.keys.names import Paths
from cachedllm.keys.plan import LEFT_OUT, Plan
from cachedllm.keys.survey import survey
from cachedllm.origins import project_root
from cachedllm.packing import digest, utf8
from cachedllm.scope import UNSET

_MOST_PLANS = 4  # for one piece of code: instances may differ in the types that they hold
_MOST_TARGETS = 256
_DATA = str, bytes, int, float, bool, type(None), list, tuple, dict, set, frozenset


@dataclass(slots=True)
class Request:
    instance: Any
    fields: dict[str, Any]
    field_marks: dict[str, Any]
    code: str
    read_marks: dict[str, bytes]
    plans: list[tuple[Plan, list[Any]]]  # the function's own, then those of code among its inputs
    describer: Describer

    @property
    def met(self) -> list[Any]:
        return [thing for things in self.describer.met.values() for thing in things]

    def begin(self) -> None:
        """The function is about to run. Until it ends, what fills a lazy variable is its doing."""
        for plan, values in self.plans:
            for read, lazy in plan.lazies(values):
                lazy.begin(id(self), values[read.index])

    def end(self) -> None:
        for plan, values in self.plans:
            if lazies := plan.lazies(values):
                now, _ = plan.fetch(self.instance)
                for read, lazy in lazies:
                    lazy.end(id(self), now[read.index])

    def sought(self) -> Iterator[Any]:
        """The literals and reads of any code that asks whether files exist."""
        for plan, values in self.plans:
            if plan.sought is not None:
                yield from (*plan.sought, *[values[read.index] for read in plan.reads])

    def read_values(self) -> dict[str, Any]:
        return {read.name: values[read.index] for plan, values in self.plans for read in plan.reads}

    def reads(self) -> dict[str, Any]:
        """For `KeyInputs`: each value that would give the same mark again, and else the mark."""
        reads = {}
        values = self.read_values()
        for name, mark in self.read_marks.items():
            describer, value = Describer(self.describer.root), values.get(name)
            describer.in_argument = False
            same = type(value) in _DATA and describer.mark(name, value) == mark
            reads[name] = value if same and not describer.met else Mark(mark)
        return reads


class Keyer:
    """Takes the requests of one decorated function. Code is surveyed once, and again if edited."""

    def __init__(
        self, name: str, target: Any, keyed: Paths | None, ignored: Paths, version: str | None
    ) -> None:
        self._name, self._target, self._version = name.rpartition("<locals>.")[2], target, version
        self._keyed, self._ignored = keyed, ignored
        self._plans: dict[object, list[Plan]] = {}
        self.changes_itself: set[str] = set()  # the inputs that a call was seen to change
        inner = inspect.unwrap(target)
        inner = getattr(inner, "__func__", inner)
        self._function = inner if type(inner) is FunctionType else signature_of  # any that is fixed
        plain = getattr(target, "__func__", target)
        self._is_exact = plain is inner is self._function and "__signature__" not in vars(plain)
        file = getattr(inner, "__globals__", {}).get("__file__")
        self.root = project_root(os.path.dirname(os.path.abspath(file)) if file else os.getcwd())
        self._prepare_binder()
        self.binder.check()

    def _prepare_binder(self) -> None:
        signature = signature_of(self._target)
        first = next(iter(signature.parameters), None)
        in_class = "." in self._name
        method = (first == "self" or (first == "cls" and in_class)) and not inspect.ismethod(
            self._target
        )
        self.binder = Binder(self._name, signature, method, self._keyed, self._ignored)
        function: Any = self._function
        self._bound_for = function.__code__, function.__defaults__, function.__kwdefaults__

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound | None:
        """None if the function will not take these arguments."""
        function: Any = self._function
        code, defaults, keywords = self._bound_for
        if (
            function.__code__ is not code
            or (defaults and function.__defaults__ is not defaults)
            or (keywords and function.__kwdefaults__ is not keywords)
        ):  # `%autoreload` changes a function in place
            self._prepare_binder()
        try:
            return self.binder.bind(args, kwargs)
        except TypeError:
            return self._bind_otherwise(args, kwargs)

    def _bind_otherwise(self, args: Any, kwargs: Any) -> Bound | None:
        if self._is_exact:
            self._prepare_binder()  # it may have been given its first defaults
            with suppress(TypeError):
                return self.binder.bind(args, kwargs)
            return None
        # A decorator may take other arguments than the function that it poses as.
        method = self.binder.is_method and bool(args)
        anything = Binder(self._name, ANYTHING, False, None, self._ignored)
        return args[0] if method else UNSET, anything.bind(args[method:], kwargs)[1]

    def take(self, instance: Any, fields: dict[str, Any], before: Request | None = None) -> Request:
        describer = Describer(self.root)
        if before is not None:
            describer.files = before.describer.files
        field_marks = mark_fields(self._name, fields, describer)
        describer.in_argument = False
        plan, values = self.plan(self._target, instance, True)
        plans, code = [(plan, values)], plan.digest
        marks: dict[str, bytes] = {}
        if plan.reads:
            plan.mark(values, describer, marks)
        if describer.met:
            code = self._take_met(describer, plans, marks)
        return Request(
            instance, fields, field_marks, self._version or code, marks, plans, describer
        )

    def _take_met(
        self, describer: Describer, plans: list[tuple[Plan, list[Any]]], marks: dict[str, bytes]
    ) -> str:
        """Code among the inputs, such as a tool or a schema, has code and reads of its own."""
        done: dict[str, int] = {}
        while pending := [
            (name, things[done.get(name, 0) :])
            for name, things in sorted(describer.met.items())
            if len(things) > done.get(name, 0)
        ]:
            for name, things in pending:
                done[name] = done.get(name, 0) + len(things)
                for thing in things:
                    plan, values = self.plan(thing, UNSET, False)
                    plan.mark(values, describer, marks)
                    plans.append((plan, values))
        return digest(utf8("".join([plan.digest for plan, _ in plans]))).hex()

    def plan(self, target: Any, instance: Any, is_top: bool) -> tuple[Plan, list[Any]]:
        # A plan keeps its target alive, so the address cannot pass to another.
        which = type(instance) if is_top else id(target)
        known = self._plans.get(which, ())
        for plan in known:
            values, holds = plan.fetch(instance)
            if holds:
                return plan, values
        plan, values = survey(target, instance, self._ignored, self._version is not None, is_top)
        if len(self._plans) > _MOST_TARGETS:
            self._plans = {}
        self._plans[which] = [plan, *known][:_MOST_PLANS]
        return plan, values

    def origin(self) -> str:
        """The function's current code, apart from any one call or instance."""
        return self._version or self.plan(self._target, UNSET, True)[0].digest

    def changed_by_call(self, before: Request, args: Any, kwargs: Any) -> str | None:
        """The name of an input that is not what it was."""
        before.end()
        _, fields = self.bind(args, kwargs) or (None, {})
        after = self.take(before.instance, fields, before)
        marks = before.read_marks
        changed = [n for n, mark in before.field_marks.items() if after.field_marks.get(n) != mark]
        changed += [n for n, mark in marks.items() if after.read_marks.get(n, mark) != mark]
        gained = [n for n, mark in after.read_marks.items() if mark != LEFT_OUT and n not in marks]
        changed += [name for name in gained if name.startswith("self.") and "self" in marks]
        changed.sort(key=lambda name: name == "self")
        self.changes_itself.update(changed)
        return changed[0] if changed else None
