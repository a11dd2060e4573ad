"""The one context variable, and the rule for when a call has lost its context.

A `State` holds all that surrounds a call: the overrides and scopes of its blocks, and the cached
call that it runs within. Tasks copy it, pools and `carry` hand it over (`handoff`), and any other
new thread or process is only told what it has missed (`State.left_behind`).

Invariant: a scope is trusted only while some `Activation` that set it, or was handed it, is open.
Where it is not, the call runs uncached, and never falls back to shared. `State.why_lost` has every
reason.

Trade-off: a task or thread that a request starts may be that request's own work, or a worker that
goes on to serve others. Nothing tells them apart, so both go uncached until they name a scope.
"""

import enum
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple

from cachedllm._config import Mode, Sent
from cachedllm._context.active_call import ActiveCall
from cachedllm._context.numbering import Numbering
from cachedllm.scope import UNSET, Scope, ScopeSource, Unset, resolve
from cachedllm.stats import CallInfo, Stats

KeyOption = str | Callable[[Any], str | Awaitable[str]] | None


@dataclass(eq=False)
class Block:
    """What `with cache_context() as block` gives: the calls made inside it, and the latest one."""

    stats: Stats = field(default_factory=Stats)
    last: CallInfo | None = None


class Overrides(NamedTuple):
    """What the surrounding blocks have set, apart from a scope."""

    bust: bool | None = None
    key: KeyOption | Unset = UNSET
    sample: int | Numbering = 0
    mode: Mode | None = None


NO_OVERRIDES = Overrides()


@dataclass(eq=False, slots=True)
class Activation:
    """One stay inside a block, a cached call or handed-over work, and what was in force there."""

    overrides: Overrides = NO_OVERRIDES
    blocks: tuple[Block, ...] = ()
    open: bool = True
    is_with_statement: bool = False
    generator: FrameType | None = None  # that holds that statement, and may yield inside it

    def close(self) -> None:
        self.open, self.generator = False, None
        OPEN_SCOPES.discard(self)


OPEN_SCOPES: set[Activation] = set()  # the scoped blocks that are open anywhere in this process
NEVER_CLOSED = Activation()  # stands for a block whose end cannot be seen from this process


class Lost(enum.Enum):
    """Why a call cannot be trusted to be in the right block."""

    MISSED_BLOCK = "it started inside a block that is still open, and was not handed it"
    MISSED_SCOPE = "it started inside a scoped block, and was not handed it"
    OUTLIVED_SCOPE = "the scoped block that it inherited has closed"
    SCOPE_ELSEWHERE = "it has no scope, while a scoped block is open elsewhere"


class State(NamedTuple):
    """All that surrounds a call."""

    overrides: Overrides = NO_OVERRIDES
    blocks: tuple[Block, ...] = ()
    sent: Sent = ()  # the settings that came with work from another process

    call: ActiveCall | None = None  # the innermost cached call
    inside: tuple[str, ...] = ()  # the addresses of all of them, in other processes too

    scopes: tuple[ScopeSource, ...] = ()  # of the blocks, innermost first
    inherited: Scope | Unset | None = UNSET  # the scope of the innermost cached call
    activations: tuple[Activation, ...] = ()  # outermost first
    scope_holders: tuple[Activation, ...] = ()  # the scope is good while one of these is open

    missed_blocks: tuple[Activation, ...] = ()
    missed_scope: bool = False
    scope_elsewhere: bool = False  # one was open when the surrounding work began

    def why_lost(self, scope: Scope | Unset | None) -> Lost | None:
        """Why a call with this scope, made now, must run uncached. None if it need not."""
        if self.missed_blocks and any_open(self.missed_blocks):
            return Lost.MISSED_BLOCK
        if scope is None:  # its answers are for everyone
            return None
        if self.missed_scope:
            return Lost.MISSED_SCOPE
        if self.scope_holders and not any_open(self.scope_holders):
            return Lost.OUTLIVED_SCOPE
        if scope is UNSET and (OPEN_SCOPES or self.scope_elsewhere):
            return Lost.SCOPE_ELSEWHERE
        return None

    @property
    def left_its_block(self) -> bool:
        """Whether it is known to be cut off from a block."""
        return self.why_lost(UNSET) not in (None, Lost.SCOPE_ELSEWHERE)

    def resolve_scope(self, own: ScopeSource, configured: ScopeSource) -> Scope | Unset | None:
        """The scope of a call made here: None if it is explicitly shared, UNSET if it has none."""
        if own is UNSET and configured is UNSET and self.inherited is UNSET:
            # The two usual cases, quickly.
            if not self.scopes:
                return self.inherited
            if len(self.scopes) == 1 and type(self.scopes[0]) is Scope:
                return self.scopes[0]
        if own is None:
            return None
        scope = resolve((*self.scopes, own, self.inherited or UNSET, configured))
        in_shared_call = self.inherited is None and self.call is not None and self.call.open
        return None if scope is UNSET and in_shared_call else scope

    def captured(self) -> "State":
        """The state as it is now, for work that may run after its blocks have closed.

        If it has outlived its scope, it keeps nothing of the blocks that have closed.
        """
        if not self.scope_holders or any_open(self.scope_holders):
            return self
        remaining = still_open(self.activations)
        innermost = remaining[-1] if remaining else Activation()
        return self._replace(
            overrides=innermost.overrides,
            blocks=innermost.blocks,
            scopes=(),
            inherited=UNSET,
            scope_holders=(),
            missed_scope=True,
        )

    def left_behind(self) -> "State":
        """The state of a thread that starts here, and is not handed the block."""
        misses_more = self.overrides != NO_OVERRIDES or self.scope_elsewhere
        missed = self.missed_blocks + (self.activations if misses_more else ())
        return State(
            sent=self.sent,
            call=self.call,
            inside=self.inside,
            inherited=UNSET if self.scope_holders else self.inherited,
            missed_blocks=still_open(missed),
            missed_scope=self.missed_scope or bool(self.scope_holders),
        )

    def with_scope(self, scope: ScopeSource) -> "State":
        """The state in a block that names a scope, which makes up for one that was lost."""
        scopes = (scope, *filter(None, self.scopes)) if scope else (None,)
        return self._replace(scopes=scopes, scope_holders=(), missed_scope=False)

    def activated(self, holds_scope: bool) -> "State":
        """This state with a new, innermost activation."""
        activation = Activation(self.overrides, self.blocks)
        holders = self.scope_holders
        if holds_scope and (any(self.scopes) or isinstance(self.inherited, Scope)):
            holders = (*still_open(holders), activation)
        activations = (*still_open(self.activations), activation)
        return self._replace(activations=activations, scope_holders=holders)

    def runner_for(
        self, call: ActiveCall | None, scope: Scope | Unset | None, sample: int | Numbering
    ) -> "ContextRunner":
        """What a cached call's function runs in. The state must have been `captured`."""
        # A scope that is not the surrounding block's, or call's, is held by this call alone.
        is_own = isinstance(scope, Scope) and scope not in (self.inherited, *self.scopes[:1])
        state = self._replace(
            overrides=Overrides(self.overrides.bust, UNSET, sample, self.overrides.mode),
            call=call,
            inside=(*self.inside, call.address) if call else self.inside,
            inherited=scope,
            scope_holders=() if is_own else self.scope_holders,
            scope_elsewhere=self.why_lost(scope) is Lost.SCOPE_ELSEWHERE,
        )
        return ContextRunner(state)


def any_open(activations: tuple[Activation, ...]) -> bool:
    for activation in activations:  # noqa: SIM110 - three times as fast as any(), on every hit
        if activation.open:
            return True
    return False


def still_open(activations: tuple[Activation, ...]) -> tuple[Activation, ...]:
    return tuple(filter(attrgetter("open"), activations))


ROOT = State()
CURRENT: ContextVar[State] = ContextVar("cachedllm", default=ROOT)
current_state: Callable[[], State] = CURRENT.get


def current_call() -> ActiveCall | None:
    """The innermost cached call, if it is still running."""
    call = CURRENT.get().call
    return call if call is not None and call.open else None


class outside_calls:
    """Inside this there is no current call, nor in the tasks and threads that start there."""

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        state = CURRENT.get()
        self._token = CURRENT.set(state._replace(call=None) if state.call else state)

    def __exit__(self, *exc_info: object) -> None:
        try:  # noqa: SIM105 - `suppress` would double the cost of this, on every request
            CURRENT.reset(self._token)
        except ValueError:  # a coroutine that is garbage collected ends in another context
            pass


def in_scoped_work() -> bool:
    """Whether a function that is pickled now may be on its way to do a tenant's work."""
    state = CURRENT.get()
    return bool(OPEN_SCOPES or state.scope_holders or state.missed_scope)


class ContextRunner:
    """Runs something under a state of its own, in one step or many: `with runner: step()`.

    Between steps the state is put away, with any blocks that the steps have opened. The runner
    holds its scope until `close`. If it `opens_scope`, it counts as a scoped block during a step.
    """

    __slots__ = ("_activation", "_open_scopes", "_state", "_token")

    def __init__(self, state: State, opens_scope: bool = False) -> None:
        self._state = state.activated(holds_scope=True)
        self._activation = self._state.activations[-1]
        self._open_scopes = [self._activation] if opens_scope and self._state.scope_holders else []

    def __enter__(self) -> None:
        # The token is saved before anything changes, so that `close` can undo half an entry.
        self._token: Token[State] = CURRENT.set(CURRENT.get())
        CURRENT.set(self._state)
        if self._open_scopes:
            OPEN_SCOPES.update(self._open_scopes)

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        state = CURRENT.get()
        try:
            CURRENT.reset(self._token)
            if self._open_scopes or state is not self._state:
                ours = state.activations[state.activations.index(self._activation) :]
                self._state, self._open_scopes = state, [it for it in ours if it in OPEN_SCOPES]
        except (ValueError, RuntimeError):  # this is another context, or the step is over
            pass
        if self._open_scopes:  # even with nothing to do, this would double the cost of a step
            OPEN_SCOPES.difference_update(self._open_scopes)

    def close(self) -> None:
        """The work is over. Safe to call again."""
        if CURRENT.get() is self._state:  # Ctrl-C came as a step began or ended
            self.__exit__()
        self._activation.close()
