"""Takes the snapshots of one decorated function's calls.

Code is analysed once, and again when it or the type of something that it reads has changed.
"""

import inspect
import os
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from cachedllm._analysis.budget import Budget
from cachedllm._analysis.dependencies import Dependencies
from cachedllm._analysis.finder import find_dependencies
from cachedllm._keys.arguments import ANYTHING, Binder, Bound, signature_of
from cachedllm._keys.reads import ReadEncoder
from cachedllm._keys.snapshot import InputSnapshot
from cachedllm._support.origins import is_users_function, project_root
from cachedllm._values.names import Paths
from cachedllm.scope import UNSET

# An analysis keeps its subject alive, so old ones must go when a cell is run again and again.
_MOST_VERSIONS = 4  # of one name: instances of a class may differ in the types that they hold
_MOST_NAMES = 256

_Analyses = dict[str, list[Dependencies]]  # by the subject's name, the newest first


class KeyBuilder:
    def __init__(
        self, name: str, target: Any, keyed: Paths | None, ignored: Paths, version: str | None
    ) -> None:
        self.name, self.keyed, self.version = name.rpartition("<locals>.")[2], keyed, version
        self.changed: set[str] = set()  # the inputs that a call was seen to change
        self._target, self._ignored = target, ignored
        self._own: _Analyses = {}
        self._in_values: _Analyses = {}
        inner = inspect.unwrap(target)
        inner = getattr(inner, "__func__", inner)
        # The function whose signature may be changed in place. For other callables, any will do.
        self._function: Any = inner if type(inner) is FunctionType else signature_of
        plain = getattr(target, "__func__", target)
        self._is_exact = plain is inner is self._function and "__signature__" not in vars(plain)
        file = getattr(inner, "__globals__", {}).get("__file__")
        self.root = project_root(os.path.dirname(os.path.abspath(file)) if file else os.getcwd())
        self._prepare_binder()
        self.binder.check()

    def _prepare_binder(self) -> None:
        signature = signature_of(self._target)
        first = next(iter(signature.parameters), None)
        takes_instance = first == "self" or (first == "cls" and "." in self.name)
        is_method = takes_instance and not inspect.ismethod(self._target)
        self.binder = Binder(self.name, signature, is_method, self.keyed, self._ignored)
        function = self._function
        self._bound_for = function.__code__, function.__defaults__, function.__kwdefaults__

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Bound | None:
        """None if the function will not take these arguments."""
        function = self._function
        code, defaults, keywords = self._bound_for
        if (
            function.__code__ is not code
            or function.__defaults__ is not defaults
            or (code.co_kwonlyargcount and function.__kwdefaults__ is not keywords)
        ):  # `%autoreload` changes a function in place
            self._prepare_binder()
        try:
            return self.binder.bind(args, kwargs)
        except TypeError:
            if self._is_exact:
                return None
        # A decorator may take other arguments than the function that it poses as.
        has_instance = self.binder.is_method and bool(args)
        anything = Binder(self.name, ANYTHING, False, None, self._ignored)
        return args[0] if has_instance else UNSET, anything.bind(args[has_instance:], kwargs)[1]

    def snapshot(
        self, instance: object, fields: dict[str, Any], brief: bool = False
    ) -> InputSnapshot:
        """Raises KeyFieldError for NaN, and for an unkeyable argument that `key_fields` names.

        `brief` is for a function that is known to run every time. If it reads an object that counts
        by identity, no whole entry can match, so that is not encoded and there is no whole key.
        """
        return InputSnapshot(self, instance, fields, ReadEncoder(self.root, brief))

    def code_digest(self) -> str:
        """The function's current code, apart from any one call or instance."""
        return self.version or self.own_dependencies(UNSET)[0].digest

    def own_code(self) -> Iterator[CodeType]:
        """The function's code, and that of the user's decorators on it."""
        target = self._target
        while type(target) is partial:
            target = target.func
        if isinstance(target, type) or not hasattr(target, "__qualname__"):
            target = target.__call__
        while target is not None:
            if is_users_function(function := getattr(target, "__func__", target)):
                yield function.__code__
            target = getattr(target, "__wrapped__", None)

    def own_dependencies(self, instance: object) -> tuple[Dependencies, list[object]]:
        """Those of the function itself, and the values at their places."""
        cls = type(instance)
        for known in self._own.get(cls.__name__, ()):
            if known.subject is cls and (values := known.fetch(instance)):
                return known, values
        found = self._find(self._target, instance, is_decorated=True, budget=Budget({}))
        _remember(self._own, cls.__name__, found[0], _MOST_VERSIONS)
        return found

    def dependencies_of(
        self, thing: object, name: str, namesakes: int, budget: Budget
    ) -> tuple[Dependencies, list[object]]:
        """Those of a function, class or module that was found inside an input."""
        for known in self._in_values.get(name, ()):
            if known.subject is thing and (values := known.fetch(UNSET)):
                return known, values
        found = self._find(thing, UNSET, is_decorated=False, budget=budget)
        _remember(self._in_values, name, found[0], _MOST_VERSIONS + namesakes)
        return found

    def _find(
        self, target: object, instance: object, *, is_decorated: bool, budget: Budget
    ) -> tuple[Dependencies, list[object]]:
        return find_dependencies(
            target,
            instance,
            ignored=self._ignored,
            versioned=self.version is not None,
            is_decorated=is_decorated,
            budget=budget,
        )


def _remember(analyses: _Analyses, name: str, newest: Dependencies, most: int) -> None:
    if len(analyses) > _MOST_NAMES:
        analyses.clear()
    analyses[name] = [newest, *analyses.get(name, ())][:most]
