"""Everything that is hooked in the standard library. Nothing is, until `install` is called.

Pools hand the block to their work. A thread or process that is started inside a block is not
handed it, since it may go on to serve others, but it is told that it missed one.
"""

import importlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from cachedllm.context.handoff import Handoff, pack, unpack
from cachedllm.context.state import CURRENT, FOR_GOOD, OPEN_SCOPES, ROOT, State, still_open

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
        _hook("concurrent.futures:Future", "add_done_callback", _hand_to_callbacks)
        _hook("multiprocessing.pool:ApplyResult", "__init__", _hand_to_callbacks)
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


class Parcel(Handoff):
    """A handoff that pickles. In the process where it arrives, it counts as a block."""

    def __init__(self) -> None:
        super().__init__()
        # Now, because pools pickle in a thread of their own, where a scope function is blind.
        self._packed = pack(self._state)

    def __getstate__(self) -> State:
        return self._packed

    def __setstate__(self, packed: State) -> None:
        self._packed, self._state, self._opens_block = packed, unpack(packed), True
        if packed.in_block:
            install()


def _hand_over(pool: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    kinds = {cls.__name__ for cls in type(pool).__mro__}
    if "InterpreterPoolExecutor" not in kinds:  # where this library cannot be imported
        handoff = Handoff() if kinds & {"ThreadPoolExecutor", "ThreadPool"} else Parcel()
        given: Any = args or kwargs
        place = 0 if args else "func"
        given[place] = partial(handoff.run, given[place])


def _hand_to_callbacks(result: object, args: list[Any], kwargs: dict[str, Any]) -> None:
    def handed(value: Any) -> Any:
        return partial(Handoff().run, value) if callable(value) else value

    args[:] = map(handed, args)
    kwargs.update({name: handed(value) for name, value in kwargs.items()})


def _left_behind() -> State:
    """The state of a thread or process that starts here."""
    state = CURRENT.get()
    if not state.in_block:
        return state
    return State(
        running=state.running,
        held=state.held,
        sent=state.sent,
        stray=still_open(state.visits + state.stray) or (FOR_GOOD if state.astray else ()),
        stray_overrides=state.overrides or state.stray_overrides,
    )


def _tell_thread(thread: Any, args: object, kwargs: object) -> None:
    state = _left_behind()
    has_context = isinstance(getattr(thread, "_context", None), Context)  # given one, from 3.14
    if state is ROOT or has_context or thread.ident is not None:
        return
    run, own = thread.run, "run" in vars(thread)

    def told() -> None:
        if not own:
            vars(thread).pop("run", None)
        CURRENT.set(state)
        run()

    thread.run = told


def _tell_process(process: Any, args: object, kwargs: object) -> None:
    state = _left_behind()
    if state.stray or state.held:
        process._cachedllm = _Notice(bool(state.stray), state.stray_overrides, state.held)


class _Notice:
    """Takes effect as a spawned process is unpickled."""

    def __init__(self, *facts: object) -> None:
        self._facts = facts

    def __reduce__(self) -> tuple[Any, ...]:
        return _take_notice, self._facts


def _take_notice(missed: bool, overrides: bool, held: tuple[str, ...]) -> None:
    """It holds for every thread of this process, and the end of the block cannot be seen."""
    ROOT.stray, ROOT.stray_overrides, ROOT.held = FOR_GOOD if missed else (), overrides, held


def _after_fork() -> None:
    OPEN_SCOPES.clear()
    if (state := _left_behind()).stray:
        _take_notice(True, state.stray_overrides, state.held)
        CURRENT.set(replace(CURRENT.get(), stray=FOR_GOOD, stray_overrides=state.stray_overrides))
