"""The keyed arguments of a call, by name."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from cachedllm._values.names import Paths, follow, inside, without
from cachedllm.errors import ConfigError, KeyFieldError
from cachedllm.scope import UNSET

Bound = tuple[object, dict[str, Any]]  # the instance or UNSET, and the fields

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
_LITERALS = str, bytes, int, float
ANYTHING = inspect.signature(lambda *args, **kwargs: None)


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Without annotations, which may not be ready to evaluate."""
    try:
        lazily = getattr(inspect, "Format", None)
        options: dict[str, Any] = {"annotation_format": lazily.FORWARDREF} if lazily else {}
        return inspect.signature(function, **options)
    except ValueError:  # some builtins have none
        return ANYTHING


class Binder:
    """Turns a call's arguments into its instance and its fields."""

    def __init__(
        self,
        name: str,
        signature: inspect.Signature,
        method: bool,
        keyed: Paths | None,
        ignored: Paths,
    ) -> None:
        parameters = list(signature.parameters.values())
        self._name = name
        self._bind = _binding_function(parameters)
        self.is_method = method
        # A default of `MISSING = object()` stands for an argument that was left out.
        self._sentinels = {p.name: p.default for p in parameters if type(p.default) is object}
        self._instance = parameters[0].name if method else None
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._named = [p.name for p in parameters[method:] if p.kind not in _VARIADIC]
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.defaults |= {p.name: () for p in parameters if p.kind is p.VAR_POSITIONAL}
        self.names = {parameter.name for parameter in parameters}
        self.takes_any = self._rest is not None
        # A parameter that key_fields names only by paths into it is keyed by those alone.
        self._parts = [path for path in keyed or () if path[1:] and path[:1] not in (keyed or ())]
        self._dropped = {path[0] for path in self._parts}
        self._dropped |= {path[0] for path in ignored if not path[1:]}
        self._trimmed = {path[0]: inside(path[:1], ignored) for path in ignored if path[1:]}
        self._keyed, self._ignored = keyed, ignored

    def check(self) -> None:
        """Every named parameter must be accounted for, so that a new one is never left out."""
        if self._keyed is None:
            return
        for path in self._keyed:
            if path[0] not in self.names and not self.takes_any:
                raise ConfigError(
                    f"{self._name}(): key_fields names {path[0]!r}, which is not a parameter. "
                    f"The parameters are: {', '.join(self._named)}."
                )
            if any(path[: len(other)] == other for other in self._ignored):
                raise ConfigError(
                    f"{self._name}(): {'.'.join(path)!r} is in both key_fields and ignore. "
                    "Take it out of one."
                )
        declared = {path[0] for path in self._keyed} | self._dropped
        if missing := [name for name in self._named if name not in declared]:
            listed = tuple([".".join(path) for path in self._keyed] + missing)
            raise ConfigError(
                f"{self._name}(): key_fields leaves out {', '.join(missing)}. For what affects the "
                f"answer, write key_fields={listed!r}; for what does not, "
                f"ignore={tuple(missing)!r}."
            )

    def bind(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Bound:
        """Raises TypeError if the arguments do not fit."""
        fields = self._bind(*args, **kwargs)
        if self._sentinels:
            fields = {n: v for n, v in fields.items() if v is not self._sentinels.get(n, UNSET)}
        if self._rest is not None:
            rest = fields.pop(self._rest)
            for name in sorted(rest) if self._rest not in self._dropped else ():
                fields[f"**{name}" if name in fields else name] = rest[name]
        if self._dropped or self._trimmed:
            return self._select(fields)
        return UNSET if self._instance is None else fields.pop(self._instance), fields

    def _select(self, fields: dict[str, Any]) -> Bound:
        selected = {
            name: without(value, self._trimmed.get(name, ()))
            for name, value in fields.items()
            if name not in self._dropped and name != self._instance
        }
        for path in self._parts:
            if path[0] in fields:
                try:
                    part = None if fields[path[0]] is None else follow(fields[path[0]], path[1:])
                except (AttributeError, LookupError):
                    raise KeyFieldError(
                        f"{self._name}(): key_fields names {'.'.join(path)}, but this {path[0]} "
                        "has no such part. Correct the path, or key the whole argument."
                    ) from None
                selected[".".join(path)] = without(part, inside(path, self._ignored))
        return fields.get(self._instance or "", UNSET), selected


def is_default(value: object, default: object) -> bool:
    """Whether an argument is its parameter's default, be that spelled out or not."""
    cls = type(value)
    return value is default or (cls is type(default) and cls in _LITERALS and value == default)


def _binding_function(parameters: list[Parameter]) -> Callable[..., dict[str, Any]]:
    """A function with these parameters that returns its arguments by name.

    It is made with `eval`, as `dataclasses` makes `__init__`, because the interpreter binds ten
    times as fast as `Signature.bind`. The text holds only the parameters' names, which `Parameter`
    has checked to be identifiers.
    """
    bare = inspect.Signature([Parameter(p.name, p.kind) for p in parameters])
    pairs = ", ".join(f"{p.name!r}: {p.name}" for p in parameters)
    bind = eval(f"lambda {str(bare)[1:-1]}: {{{pairs}}}", {})
    optional = [p for p in parameters if p.default is not p.empty]
    bind.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    bind.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return bind  # type: ignore[no-any-return]
