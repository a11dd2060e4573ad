"""Everything that is hooked in the standard library. Nothing is, until `install` is called.

Pools hand the block to their work. A thread or process that is started inside a block is not
handed it, since it may go on to serve others, but it is told that it missed one.
"""

import importlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from cachedllm.context.handoff import Handoff
from cachedllm.context.state import CURRENT, OPEN_SCOPES, ROOT, State, Visit, still_open

_POOLS = {
    "concurrent.futures:ThreadPoolExecutor": ("submit", "map"),
    "concurrent.futures:ProcessPoolExecutor": ("submit", "map"),
    "multiprocessing.pool:Pool": ("apply_async", "_map_async", "imap", "imap_unordered"),
}
_installing = threading.Lock()
_installed = False


def install() -> None:
    global _installed
    if _installed:
        return
    with _installing:
        if _installed:
            return
        for pool, methods in _POOLS.items():
            for method in methods:
                _hook(pool, method, _hand_over)
        _hook("threading:Thread", "start", _tell_thread)
        _hook("multiprocessing.process:BaseProcess", "start", _tell_process)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_after_fork)
        _installed = True


def _hook(target: str, method: str, prepare: Callable[[Any, list[Any], Any], None]) -> None:
    module, name = target.split(":")
    with suppress(ImportError, AttributeError):  # a platform without processes
        cls = getattr(importlib.import_module(module), name)
        original = getattr(cls, method)

        @wraps(original)
        def hooked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            arguments = list(args)
            with suppress(Exception):  # work that was not handed its block fails closed
                prepare(self, arguments, kwargs)
            return original(self, *arguments, **kwargs)

        setattr(cls, method, hooked)


def _hand_over(pool: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    kinds = {cls.__name__ for cls in type(pool).__mro__}
    if "InterpreterPoolExecutor" not in kinds:  # where this library cannot be imported
        handoff = Handoff(far=kinds.isdisjoint(("ThreadPoolExecutor", "ThreadPool")))
        given: Any = args or kwargs
        place = 0 if args else "func"
        given[place] = partial(handoff.run, given[place])


def _missed() -> State | None:
    """The state of a thread or process that starts here, if there is a block for it to miss."""
    state = CURRENT.get()
    if state.blocks or state.scoped or state.overrides or state.stray:
        return State(
            running=state.running,
            held=state.held,
            stray=still_open(state.visits + state.stray),
            stray_overrides=state.overrides or state.stray_overrides,
        )
    return None


def _tell_thread(thread: Any, args: object, kwargs: object) -> None:
    state = _missed() or CURRENT.get()
    if state is not ROOT and thread.ident is None:
        run, own = thread.run, "run" in vars(thread)

        def told() -> None:
            if not own:
                vars(thread).pop("run", None)
            CURRENT.set(state)
            run()

        thread.run = told


def _tell_process(process: Any, args: object, kwargs: object) -> None:
    if (state := _missed()) and state.stray:
        process._cachedllm = _Adrift(state.stray_overrides)


class _Adrift:
    """Sets a spawned process adrift, as it is unpickled there."""

    def __init__(self, overrides: bool) -> None:
        self._overrides = overrides

    def __reduce__(self) -> tuple[Any, ...]:
        return _set_adrift, (self._overrides,)


def _set_adrift(overrides: bool) -> None:
    ROOT.stray, ROOT.stray_overrides = (Visit(),), overrides


def _after_fork() -> None:
    OPEN_SCOPES.clear()
    if (state := _missed()) and state.stray:
        _set_adrift(state.stray_overrides)
        CURRENT.set(replace(CURRENT.get(), stray=ROOT.stray, stray_overrides=state.stray_overrides))
