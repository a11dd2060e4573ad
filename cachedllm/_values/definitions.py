"""The trees for functions, classes and modules that lie in a value, such as tools and schemas.

A library's go by their names. The user's also count for what they declare, and are noted, so that
the key can go on to their code and its reads.
"""

import inspect
import os
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from cachedllm._bytecode.fingerprint import fingerprint
from cachedllm._support.origins import is_users, is_users_function, module_of, per_type, short_name
from cachedllm._support.packing import digest
from cachedllm._values.declarations import (
    attached_metadata,
    class_declaration,
    function_declaration,
)
from cachedllm._values.notes import Notes
from cachedllm._values.refusals import RefusedError
from cachedllm._values.rules import Counts, Rule, argument_rule
from cachedllm._values.walk import Walk


class CodeWalk(Walk):
    """The walk for a call's key, which an edit to the user's code has to change."""

    def _code(self, value: Any, depth: int) -> object:
        if issubclass(type(value), type):
            return self._class(value)
        if issubclass(type(value), ModuleType):
            return self._module(value)
        return self._function(value, depth)

    def _module(self, module: ModuleType) -> object:
        name = module.__name__
        if is_users(vars(module)):
            return ["module", name, self._notes.meet(name, module)]
        self._notes.modules.setdefault(name, self._name)
        return ["module", name, False]

    def _function(self, value: Any, depth: int) -> object:
        inner = inspect.unwrap(value)
        inner = getattr(inner, "__func__", inner)
        is_own = is_users_function(inner)
        self._note_function(is_own)
        if is_own:
            return self._users_function(value, inner, depth)
        name = str(getattr(inner, "__name__", ""))
        self._notes.modules.setdefault(f"{module_of(inner)}.{name}", self._name)
        holds_more = inner is not value or getattr(inner, "__closure__", None)
        number = holds_more and self._notes.meet(name, value)
        return ["function", name and short_name(inner), number]

    def _users_function(self, value: object, inner: FunctionType, depth: int) -> object:
        """`inner` is the function itself, without the decorators that `value` may have."""
        attached = attached_metadata(inner) | attached_metadata(value)
        declaration = function_declaration(inner, is_input=True)
        declared = [declaration, inner.__defaults__, inner.__kwdefaults__, attached]
        file = inner.__globals__.get("__file__")
        body = fingerprint(inner.__code__, file) if self._in_argument else None
        number = self._notes.meet(inner.__name__, value)
        in_argument = self._in_argument
        self._in_argument = False  # its defaults are reads
        try:
            return ["function", number, body, self._tree(declared, depth)]
        finally:
            self._in_argument = in_argument

    def _class(self, cls: type) -> object:
        rule = argument_rule(cls)
        if rule.is_users:
            return self._users_class(cls, rule.name)
        self._notes.classes.setdefault(cls, self._name)
        return ["class", rule.name]

    def _users_class(self, cls: type, name: str) -> object:
        schema = _schema_of(cls)
        for other_name, other in schema.code:
            self._notes.meet(other_name, other)
        return ["class", name, self._notes.meet(name, cls), schema.digest]


class NameWalk(CodeWalk):
    """The walk for an argument in a request's key, which has to outlast edits and restarts.

    The user's functions and classes go by their names, and a mock goes by its class.
    """

    def _users_function(self, value: object, inner: FunctionType, depth: int) -> object:
        return ["function", inner.__qualname__]

    def _users_class(self, cls: type, name: str) -> object:
        return ["class", name]

    def _content(self, value: object, rule: Rule) -> object:
        return None if rule.counts is Counts.IDENTITY else super()._content(value, rule)


class _DeclarationWalk(CodeWalk):
    """The walk for a declaration, in which a class goes by its name and is declared in its turn."""

    def _class(self, cls: type) -> object:
        rule = argument_rule(cls)
        return ["class", rule.name, rule.is_users and self._notes.meet(rule.name, cls)]

    def _object(self, value: object, depth: int) -> object:
        try:
            return super()._object(value, depth)
        except RefusedError:
            return self._opaque(value)


class _Declarations(Notes):
    """Encodes declarations, and notes the user's code that they name."""

    def __init__(self) -> None:
        super().__init__(Path(os.devnull))

    def encode(self, declaration: list[object]) -> bytes:
        return _DeclarationWalk(self, "", in_argument=True).encode(declaration)

    def code_met(self) -> list[tuple[str, object]]:
        return [(name, thing) for name, things in self.code.items() for thing in things]

    def classes_met(self) -> list[type]:
        return [thing for _, thing in self.code_met() if isinstance(thing, type)]


class _Schema(NamedTuple):
    """What a class and those that it names declare, and the user's code that they hold."""

    digest: bytes
    code: list[tuple[str, object]]


def _schema_of(cls: Any) -> _Schema:
    if not vars(cls).get("__pydantic_complete__", True):  # or its first use would change it
        cls.model_rebuild(raise_errors=False)
    schemas = _schemas(cls)
    revision = cls.__doc__, id(vars(cls).get("__pydantic_validator__"))
    if revision not in schemas:
        schemas[revision] = _declared_schema(cls)
    return schemas[revision]


@per_type
def _schemas(cls: type) -> dict[object, _Schema]:
    return {}


def _declared_schema(cls: type) -> _Schema:
    declarations = _Declarations()
    declarations.meet(argument_rule(cls).name, cls)
    encoded: dict[int, bytes] = {}
    while fresh := [each for each in declarations.classes_met() if id(each) not in encoded]:
        encoded |= {id(each): declarations.encode(class_declaration(each)) for each in fresh}
    others = declarations.code_met()[1:]  # the class itself would be kept alive
    return _Schema(digest(b"".join(encoded.values())), others)


def encode_declaration(function: FunctionType) -> bytes:
    """A function's docstring and annotations, which a tool's schema is made from."""
    declarations = _Declarations()
    encoded = declarations.encode(function_declaration(function, is_input=False)[1:])
    return encoded + b"".join(_schema_of(cls).digest for cls in declarations.classes_met())
