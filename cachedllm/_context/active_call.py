"""A cached call while its function runs. What happens inside it reports here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cachedllm._effects import Effects
    from cachedllm._requests.cache import RequestCache
    from cachedllm.scope import Scope


@dataclass
class InnerCalls:
    """What became of the cached calls that were made directly inside one."""

    hits: int = 0
    is_paid: bool = False  # one of them was no hit
    not_whole: list[str] = field(default_factory=list)  # those not stored whole, or not yet

    def count(self, is_hit: bool) -> None:
        self.hits += is_hit
        self.is_paid |= not is_hit

    def begin(self, label: str) -> None:
        self.not_whole.append(label)

    def stored_whole(self, label: str) -> None:
        self.not_whole.remove(label)


@dataclass(eq=False)
class ActiveCall:
    """The context holds the innermost one, which is how the hooks find it."""

    outer: ActiveCall | None
    scope: Scope | None
    address: str  # of its whole entry
    effects: Effects
    requests: RequestCache
    inner: InnerCalls = field(default_factory=InnerCalls)
    forbidden: str | None = None  # why its result must not be stored whole, whatever the options
    open: bool = True

    def and_outer(self) -> Iterator[ActiveCall]:
        """This call and those that it is inside, as far as they are still running."""
        call: ActiveCall | None = self
        while call is not None and call.open:
            yield call
            call = call.outer

    def forbid_storing(self, reason: str) -> None:
        self.forbidden = reason

    def close(self) -> None:
        self.open = False
        self.effects.close()
        self.requests.settle()
