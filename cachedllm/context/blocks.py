"""`cache_context` and `carry`."""

import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextvars import Token
from typing import Any, Literal, TypeVar, cast

from cachedllm import config
from cachedllm.config import Mode
from cachedllm.context import hooks
from cachedllm.context.handoff import call_within
from cachedllm.context.state import (
    CURRENT,
    OPEN_SCOPES,
    Block,
    Numbering,
    Passage,
    State,
    Visit,
)
from cachedllm.errors import ConfigError
from cachedllm.origins import package
from cachedllm.scope import UNSET, ScopeOption
from cachedllm.wrapper import Wrapper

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
        key: str | Callable[[Any], str | Awaitable[str]] | None = UNSET,
        scope: ScopeOption = UNSET,
        sample: int | Literal["auto"] = UNSET,
        mode: Mode = UNSET,
        **others: object,
    ) -> None:
        for name in others.keys() & {"store", "ttl", "namespace"}:
            raise ConfigError(
                f"cache_context(): {name} deliberately cannot be overridden per call. "
                "Set it on the decorator."
            )
        given = {"bust": bust, "key": key, "scope": scope, "sample": sample, "mode": mode}
        self._options = config.checked("cache_context()", _CHECKS, given | others)
        self._entered: dict[Visit, tuple[State, Token[State]]] = {}

    def _inside(self, block: Block) -> tuple[State, dict[str, Any]]:
        """The state to build on, and this block's changes to it."""
        hooks.install()
        outer, changes = CURRENT.get(), dict(self._options)
        if "scope" in changes:
            outer, scope = outer.afresh(), changes.pop("scope")
            scopes = (scope, *filter(None, outer.scopes)) if scope else (None,)
            changes |= {"scopes": scopes, "holds": ()}
        if changes.get("sample") == "auto":
            changes["sample"] = Numbering()
        return outer, changes | {"blocks": (*outer.blocks, block)}

    def __enter__(self) -> Block:
        block, visit, before = Block(), Visit(opener=self), CURRENT.get()
        outer, changes = self._inside(block)
        if "scopes" in changes:
            visit.generator, paused = _generators(sys._getframe(1), before.visits)
            changes["stray"] = outer.stray + paused
        state = outer.visited(visit, vouches="scopes" in changes, **changes)
        self._entered[visit] = before, CURRENT.set(state)
        if self._options.get("scope") is not None:
            OPEN_SCOPES.add(visit)
        return block

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        visits = CURRENT.get().visits
        ours = [visit for visit in visits if visit in self._entered]
        visit = (ours or list(self._entered))[-1]
        before, token = self._entered.pop(visit)
        visit.open, visit.generator = False, None
        OPEN_SCOPES.discard(visit)
        try:
            if ours:
                return CURRENT.reset(token)
        except ValueError:
            if any(visit.opener is None for visit in visits):
                CURRENT.set(before)  # a decorated generator's steps may each have their own context
                return None
        if kind is not GeneratorExit:
            raise ConfigError(
                "cache_context() was left in another context than it was entered in, so it did "
                "not reach the calls in between. In FastAPI, make the dependency async. On a "
                "generator, use @cache_context(...) as a decorator."
            )
        return None

    async def __aenter__(self) -> Block:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.__exit__(kind)

    def __call__(self, function: F) -> F:
        return cast(F, Wrapper(function, self._around))

    def _around(self, function: Any, instance: object, args: Any, kwargs: Any) -> Any:
        outer, changes = self._inside(Block())
        passage = Passage(outer.handed(), is_block="scopes" in changes, **changes)
        return call_within(passage, function, args, kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {"_options": self._options, "_entered": {}}


def _generators(frame: Any, visits: tuple[Visit, ...]) -> tuple[Any, tuple[Visit, ...]]:
    """The generator that opens a block, if one does, and the blocks of others that are paused.

    Plain generators share their consumer's context, so one would resume in the other's scope.
    """
    frame = frame.f_back if frame.f_code.co_name == "__aenter__" else frame
    if not frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return None, ()
    stack = [each for each, _ in traceback.walk_stack(frame)]
    if stack[1:] and package(stack[1].f_globals.get("__name__")) in ("contextlib", "pytest"):
        return None, ()  # it yields in order to lend its block
    return frame, tuple(it for it in visits if it.generator and it.generator not in stack)


def carry(function: F) -> F:
    """Bind the current block to a function, wherever it then runs. It pickles if the function does.

    >>> with cache_context(scope="acme"):
    ...     threading.Thread(target=carry(work)).start()
    """
    if not callable(function):
        raise ConfigError(f"carry() takes a function, not a {type(function).__name__}.")
    return cast(F, Wrapper(function, hooks.Parcel()))
