"""`cache_context` and `carry`."""

import inspect
import sys
import traceback
from collections.abc import Callable
from contextvars import Token
from types import FrameType
from typing import Any, Literal, TypeVar, cast

from cachedllm import _config as config
from cachedllm._config import Mode
from cachedllm._context import hooks
from cachedllm._context.handoff import call_within
from cachedllm._context.numbering import Numbering
from cachedllm._context.state import (
    CURRENT,
    OPEN_SCOPES,
    Activation,
    Block,
    ContextRunner,
    KeyOption,
    State,
)
from cachedllm._support.origins import package
from cachedllm._support.wrapper import Arguments, Function, Keywords, Wrapper
from cachedllm.errors import ConfigError
from cachedllm.scope import UNSET, ScopeOption

F = TypeVar("F", bound=Callable[..., Any])


def _check_sample(sample: object) -> object:
    if sample != "auto" and not (type(sample) is int and sample >= 0):
        raise ConfigError('sample must be a whole number from 0, or "auto".')
    return sample


_CHECKS = {
    "bust": config.check_flag("bust"),
    "key": config.check_key,
    "scope": config.check_scope,
    "sample": _check_sample,
    "mode": config.check_mode,
}


class cache_context:
    """Overrides for the cached calls inside it: a `with` block, `async with`, or a decorator.

    Blocks nest, and the inner one changes only what it names.

    >>> with cache_context(scope=Scope("acme", "alice"), bust=True) as block:
    ...     ask("What is my refund limit?")
    >>> block.last.status
    'bust'
    """

    def __init__(
        self,
        *,
        bust: bool = UNSET,
        key: KeyOption = UNSET,
        scope: ScopeOption = UNSET,
        sample: int | Literal["auto"] = UNSET,
        mode: Mode = UNSET,
        **others: object,
    ) -> None:
        if fixed := others.keys() & {"store", "ttl", "namespace"}:
            raise ConfigError(
                f"cache_context(): {min(fixed)} deliberately cannot be overridden per call. "
                "Set it on the decorator."
            )
        given = {"bust": bust, "key": key, "scope": scope, "sample": sample, "mode": mode}
        self._overrides = config.checked("cache_context()", _CHECKS, given | others)
        self._scope = self._overrides.pop("scope", UNSET)
        # One object may be entered many times at once. Each stay has the way back from it.
        self._entered: dict[Activation, tuple[State, Token[State]]] = {}

    def _state_inside(self, block: Block) -> State:
        hooks.install()
        outer, changes = CURRENT.get().captured(), dict(self._overrides)
        if changes.get("sample") == "auto":
            changes["sample"] = Numbering()
        overrides = outer.overrides._replace(**changes)
        state = outer._replace(overrides=overrides, blocks=(*outer.blocks, block))
        return state if self._scope is UNSET else state.with_scope(self._scope)

    def __enter__(self) -> Block:
        block = Block()
        names_scope = self._scope is not UNSET
        state = self._state_inside(block).activated(holds_scope=names_scope)
        activation = state.activations[-1]
        activation.is_with_statement = True
        if names_scope:
            activation.generator = _opening_generator(sys._getframe(1))
            if activation.generator and _another_is_paused(activation.generator, state):
                state = state._replace(missed_scope=True)
        self._entered[activation] = CURRENT.get(), CURRENT.set(state)
        if self._scope:
            OPEN_SCOPES.add(activation)
        return block

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        ours = [each for each in CURRENT.get().activations if each in self._entered]
        activation = (ours or list(self._entered))[-1]
        activation.close()
        way_back = self._entered.pop(activation)
        if not (ours and _go_back(*way_back)) and kind is not GeneratorExit:
            raise ConfigError(
                "cache_context() was left in another context than it was entered in, so it did "
                "not reach the calls in between. In FastAPI, make the dependency async. On a "
                "generator, use @cache_context(...) as a decorator."
            )

    async def __aenter__(self) -> Block:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.__exit__(kind)

    def __call__(self, function: F) -> F:
        return cast(F, Wrapper(function, self._around))

    def _around(
        self, function: Function, instance: object, args: Arguments, kwargs: Keywords
    ) -> object:
        runner = ContextRunner(self._state_inside(Block()), opens_scope=bool(self._scope))
        return call_within(runner, function, args, kwargs)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_entered": {}}


def _go_back(before: State, token: Token[State]) -> bool:
    """Restore the state from before a `with`. False if that was entered in another context."""
    try:
        CURRENT.reset(token)
    except ValueError:
        if all(each.is_with_statement for each in CURRENT.get().activations):
            return False
        CURRENT.set(before)  # a `ContextRunner` has brought the state along from an earlier step
    return True


def _opening_generator(frame: FrameType) -> FrameType | None:
    """The frame that is opening a block, if it is a generator that may yield inside that block."""
    if frame.f_code.co_name == "__aenter__":
        frame = frame.f_back or frame
    if not frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return None
    driver = package((frame.f_back or frame).f_globals.get("__name__"))
    return None if driver in ("contextlib", "pytest") else frame  # those yield to lend the block


def _another_is_paused(generator: FrameType, state: State) -> bool:
    """Whether another generator has yielded inside a scoped block.

    Plain generators share their consumer's context, so it would resume in this one's scope.
    """
    running = {frame for frame, _ in traceback.walk_stack(generator)}
    return any(each.generator and each.generator not in running for each in state.activations)


def carry(function: F) -> F:
    """Bind the current block to a function, wherever it then runs. It pickles if the function does.

    >>> with cache_context(scope="acme"):
    ...     threading.Thread(target=carry(work)).start()
    """
    if not callable(function):
        raise ConfigError(f"carry() takes a function, not a {type(function).__name__}.")
    return cast(F, Wrapper(function, hooks.PicklableContext()))
