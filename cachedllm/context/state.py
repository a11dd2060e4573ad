"""The one context variable, and the rule for when a call has lost its context."""

import heapq
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType
from typing import Any

from cachedllm.config import Mode, Sent
from cachedllm.errors import ConfigError
from cachedllm.scope import UNSET
from cachedllm.stats import CallInfo, Stats


@dataclass(eq=False)
class Block:
    """What `with cache_context() as block` gives: the calls made inside it, and the latest one."""

    stats: Stats = field(default_factory=Stats)
    last: CallInfo | None = None


@dataclass(eq=False, slots=True)
class Visit:
    """One stay inside a block, a cached call or carried work."""

    open: bool = True
    opener: object = None  # the `cache_context`, if a `with` statement entered it
    generator: FrameType | None = None  # that holds that statement, and may yield inside it


@dataclass(eq=False)
class Running:
    """A cached call while its function runs. What happens inside it reports here."""

    outer: "Running | None"
    scope: Any
    root: Path  # of its project
    records: bool  # the files that are read, for its own entry or an outer one
    memoizers: Any = ()  # the code that reads a file once, and keeps it
    open: bool = True
    spoiled: str | None = None  # why its result must not be stored
    files: dict[str, bytes | None] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    updated: set[str] = field(default_factory=set)  # opened to read, and perhaps to write
    usage: list[Any] = field(default_factory=list)

    def and_outer(self) -> Iterator["Running"]:
        running: Running | None = self
        while running is not None and running.open:
            yield running
            running = running.outer


class Numbering:
    """`sample="auto"`: the nth identical call gets the number n."""

    def __init__(self, usable: bool = True) -> None:
        self._process = os.getpid() if usable else None
        self._free: dict[str, list[int]] = {}  # heaps; the largest of each is the next unused
        self._lock = threading.Lock()

    def take(self, key: str, peek: bool = False) -> int:
        if self._process != os.getpid():
            raise ConfigError(
                'sample="auto" cannot number calls in another process. Pass each its own sample=n.'
            )
        with self._lock:
            free = self._free.setdefault(key, [0])
            if peek:
                return free[0]
            return heapq.heappop(free) if len(free) > 1 else heapq.heapreplace(free, free[0] + 1)

    def give_back(self, key: str, number: int) -> None:
        with self._lock:
            heapq.heappush(self._free[key], number)

    def __reduce__(self) -> tuple[object, ...]:
        return Numbering, (False,)


@dataclass(slots=True)
class State:
    """All that surrounds a call. A state is replaced, never changed."""

    bust: bool | None = None
    key: Any = UNSET
    sample: int | Numbering = 0
    mode: Mode | None = None
    scopes: tuple[Any, ...] = ()  # of the blocks, innermost first
    inherited: Any = UNSET  # the scope of the cached call that this is inside
    blocks: tuple[Block, ...] = ()
    running: Running | None = None
    held: tuple[str, ...] = ()  # the addresses of the calls that this is inside
    sent: Sent = ()
    visits: tuple[Visit, ...] = ()
    holds: tuple[Visit, ...] = ()  # the scope is good while one of these is open
    stray: tuple[Visit, ...] = ()  # we were started inside these, without being handed them
    stray_overrides: bool = False  # and they set more than a scope
    unsure: bool = False  # it came from a place where a call without a scope was lost

    @property
    def overrides(self) -> bool:
        return bool(self.bust or self.sample or self.mode or self.key is not UNSET)

    @property
    def scoped(self) -> bool:
        return bool((self.scopes and self.scopes[0]) or self.inherited not in (None, UNSET))

    @property
    def in_block(self) -> bool:
        """Whether there is something here that a new thread or process would miss."""
        return bool(self.blocks or self.scoped or self.overrides or self.stray or self.unsure)

    @property
    def astray(self) -> bool:
        """Whether it has outlived its scope, or missed a block that is open."""
        return any_open(self.stray) or (bool(self.holds) and not any_open(self.holds))

    def is_lost(self, scope: Any) -> bool:
        """Whether a call with this scope, made now, cannot be trusted to be in the right block."""
        if (self.stray or self.holds) and self.astray:
            return scope is not None or self.stray_overrides
        return scope is UNSET and (self.unsure or bool(OPEN_SCOPES))

    def handed(self) -> "State":
        """The state as it is now, for work that may run after its blocks have closed."""
        if not self.astray:
            return self
        return replace(self, scopes=(), inherited=UNSET, holds=(), stray=FOR_GOOD)

    def afresh(self) -> "State":
        """What a block with a scope builds on. In a worker that is astray, it is a new start."""
        if not self.astray or (self.stray_overrides and any_open(self.stray)):
            return self  # a scope does not make up for a bust that was missed
        return State(running=self.running, held=self.held, sent=self.sent, visits=self.visits)

    def visited(self, visit: Visit, vouches: bool, **changes: Any) -> "State":
        """The state inside a visit, which `vouches` for the scope if it set it or was handed it."""
        state = replace(self, visits=(*still_open(self.visits), visit), **changes)
        if state.running is not self.running:  # a cached call begins
            state.unsure = state.inherited is UNSET and self.is_lost(UNSET)
            if state.inherited and state.inherited not in (self.inherited, *self.scopes[:1]):
                state.holds = ()  # its scope is its own, and ends with it
        if vouches:
            state.holds = (*still_open(state.holds), visit) if state.scoped else ()
        return state


def any_open(visits: tuple[Visit, ...]) -> bool:
    for visit in visits:  # noqa: SIM110 - three times as fast as any(), on every scoped hit
        if visit.open:
            return True
    return False


def still_open(visits: tuple[Visit, ...]) -> tuple[Visit, ...]:
    return tuple(visit for visit in visits if visit.open)


FOR_GOOD = (Visit(),)  # for `stray`, where the end of the block that was missed cannot be seen
ROOT = State()
CURRENT: ContextVar[State] = ContextVar("cachedllm", default=ROOT)
OPEN_SCOPES: set[Visit] = set()  # the scoped blocks that are open anywhere in this process


class Passage:
    """Runs something under a state of its own, in one step or many: `with passage: step()`.

    Between steps the state is put away, with any blocks that the steps have opened.
    """

    __slots__ = ("_paused", "_state", "_token", "_visit")
    _token: Token[State]

    def __init__(self, state: State, is_block: bool = False, **changes: Any) -> None:
        self._visit = Visit()
        self._state = state.visited(self._visit, vouches=True, **changes)
        self._paused = [self._visit] if is_block and self._state.scoped else []

    def __enter__(self) -> None:
        self._token = CURRENT.set(self._state)
        if self._paused:
            OPEN_SCOPES.update(self._paused)

    def __exit__(self, *exc_info: object) -> None:
        state = CURRENT.get()
        try:
            CURRENT.reset(self._token)
            if self._paused or state is not self._state:
                ours = state.visits[state.visits.index(self._visit) :]
                self._state, self._paused = state, [v for v in ours if v in OPEN_SCOPES]
        except ValueError:  # a coroutine that is garbage collected ends in another context
            pass
        if self._paused:
            OPEN_SCOPES.difference_update(self._paused)

    def close(self) -> None:
        self._visit.open = False
