"""Whose answers these are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, Self
from uuid import UUID

from cachedllm.errors import ScopeError


class Unset:
    """An option that was left out, where `None` has a meaning of its own."""

    def __repr__(self) -> str:
        return "UNSET"

    def __bool__(self) -> Literal[False]:
        return False

    def __reduce__(self) -> str:
        return "UNSET"


UNSET: Any = Unset()  # Any, so that it can be the default of an option of any type
Id = str | int | UUID


@dataclass(frozen=True, init=False, repr=False)
class Scope:
    """Who may be served an answer. Each part is a string, or an integer or UUID.

    >>> Scope("acme", "alice", "acl-7")
    Scope('acme', 'alice', 'acl-7')
    """

    tenant: str
    principal: str | None
    access_revision: str | None

    def __init__(self, tenant: Id, principal: Id = UNSET, access_revision: Id = UNSET) -> None:
        vars(self).update(
            tenant=_part("tenant", tenant),
            principal=_part("principal", principal),
            access_revision=_part("access_revision", access_revision),
        )

    @classmethod
    def of(cls, parts: Iterable[str | None]) -> Self:
        """The inverse of `parts`."""
        return cls(*[UNSET if part is None else part for part in parts])

    @property
    def parts(self) -> tuple[str, str | None, str | None]:
        return self.tenant, self.principal, self.access_revision

    def covers(self, other: "Scope") -> bool:
        """Whether `other` has every part that this one has: a tenant covers its principals."""
        return all(a in (None, b) for a, b in zip(self.parts, other.parts, strict=True))

    def __repr__(self) -> str:
        if self.principal is None and self.access_revision is not None:
            return f"Scope({self.tenant!r}, access_revision={self.access_revision!r})"
        return f"Scope({', '.join(repr(part) for part in self.parts if part is not None)})"


ScopeOption = Scope | Id | Callable[[], Scope | Id] | None
ScopeSource = Scope | Callable[[], Scope | Id] | Unset | None  # an option, once it is checked
Owner = tuple[str, str, str | None, str | None, str | None]  # a namespace, a function and a scope


def owner_of(namespace: str, function: str, scope: Scope | Unset | None) -> Owner:
    """What an entry is filed under."""
    return (namespace, function, *scope.parts) if scope else (namespace, function, None, None, None)


def _part(name: str, value: object) -> str | None:
    if value is UNSET:
        return None
    if isinstance(value, str | int | UUID) and not isinstance(value, bool):
        text = str.__str__(value) if isinstance(value, str) else str(value)
        if text.strip():
            return text
        found = "blank"
    else:
        found = "None" if value is None else type(value).__name__
    fix = "" if name == "tenant" else ", or leave it out"
    raise ScopeError(f"a scope's {name} is {found}. Give a string, an integer or a UUID{fix}.")


def as_scope(given: Any) -> Scope:
    """The scope itself, or the scope of a bare tenant id."""
    return given if isinstance(given, Scope) else Scope(given)


def resolve(sources: Iterable[ScopeSource]) -> Scope | Unset | None:
    """The scope that these options give, strongest first: a Scope, None for shared, or UNSET."""
    winner: Scope | None = None
    for source in sources:
        if source is None:
            return winner
        if not isinstance(source, Unset):
            scope = _ask(source) if callable(source) else source
            winner = scope if winner is None else _never_wider(winner, scope)
    return winner or UNSET


def _ask(function: Callable[[], Scope | Id | None]) -> Scope:
    answer = function()
    if answer is None:
        raise ScopeError(
            "the scope function returned None. Return a Scope or a tenant id; "
            "to share answers, say scope=None."
        )
    return as_scope(answer)


def _never_wider(winner: Scope, other: Scope) -> Scope:
    """The winner, with the parts that it lacks from a scope for the same caller."""
    principals = {winner.principal, other.principal} - {None}
    if winner is other or winner.tenant != other.tenant or len(principals) > 1:
        return winner
    return Scope.of(a or b for a, b in zip(winner.parts, other.parts, strict=True))
