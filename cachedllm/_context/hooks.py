"""How a block reaches pools, and how other new threads and processes learn that they missed one.

Nothing is patched until `install`: at the first block, the first miss, or `configure`.

Invariant: a pool's job runs in the state that it was submitted in, whatever its worker ran before.
Any other thread, greenlet or process that starts inside a block is not handed the block, since it
may go on to serve others. It starts in `State.left_behind` instead.

Trade-off: these hooks are on all of the program's threads and pools. Work that has nothing to do
with the cache passes through untouched, for the price of one check.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache, lru_cache, partial
from types import FunctionType, MethodType, ModuleType
from typing import Protocol, TypeGuard

from cachedllm import _config as config
from cachedllm._context.handoff import CapturedContext
from cachedllm._context.processes import PackedState, pack_state, without_this_process
from cachedllm._context.state import CURRENT, OPEN_SCOPES, ROOT, State
from cachedllm._support.patches import Patch, PatchSet, when_imported
from cachedllm._support.wrapper import Arguments, Behaviour, Function, Keywords


def install() -> None:
    """Put the hooks in place, or back in place. It takes about a microsecond once they are."""
    _PATCHES.install()
    _watch_gevent()


class PicklableContext(CapturedContext):
    """A captured context that pickles. In the process where it arrives, it counts as a block."""

    def __init__(self) -> None:
        super().__init__()
        # Now, because pools pickle in a thread of their own, where a scope function is blind.
        self._packed = pack_state(self._state)

    def __getstate__(self) -> PackedState:
        return self._packed

    def __setstate__(self, packed: PackedState) -> None:
        self._packed, self._state, self._opens_scope = packed, packed.unpack(), True
        install()


# Pools

# Set on a pool that was made or used in a block or a cached call. Its workers may have been left
# behind, so from then on even a job from outside any block has to bring its state.
_TOUCHED = "_cachedllm_touched"


def _in_this_state(function: Function) -> Function:
    """The function, to be run by another thread."""
    return partial(_run_at_root if CURRENT.get() is ROOT else CapturedContext().run, function)


def _run_at_root(function: Function, /, *args: object, **kwargs: object) -> object:
    """What `CapturedContext.run` would do, but quickly."""
    if CURRENT.get() is ROOT:
        return function(*args, **kwargs)
    token = CURRENT.set(ROOT)
    try:
        return function(*args, **kwargs)
    finally:
        CURRENT.reset(token)


def _packed_with_this_state(function: Function) -> Function:
    """The function, to be run by another process."""
    return partial(PicklableContext().run, function)


_BINDERS: dict[str, Callable[[Function], Function] | None] = {
    "InterpreterPoolExecutor": None,  # this library cannot be imported in a subinterpreter
    "ThreadPoolExecutor": _in_this_state,
    "ThreadPool": _in_this_state,
    "ProcessPoolExecutor": _packed_with_this_state,
    "Pool": _packed_with_this_state,
}


@lru_cache(32)
def _binder(pool: type) -> Callable[[Function], Function] | None:
    """How this kind of pool's jobs are given a state. None if they cannot be."""
    names = (base.__name__ for base in pool.__mro__)
    return next((_BINDERS[name] for name in names if name in _BINDERS), None)


def _on_new_pool(init: Function, pool: object, args: Arguments, kwargs: Keywords) -> object:
    if CURRENT.get() is not ROOT and pool is not None:
        setattr(pool, _TOUCHED, True)
    return init(*args, **kwargs)


def unless_unrelated(plain: FunctionType, wrapper: Behaviour) -> Function:
    """The gate that lets a thread, a job or a request pass, if no block or call is involved."""

    def gate(self: object, /, *args: object, **kwargs: object) -> object:
        if CURRENT.get() is ROOT and not hasattr(self, _TOUCHED):
            return plain(self, *args, **kwargs)
        return wrapper(MethodType(plain, self), self, args, kwargs)

    return gate


def _on_job(submit: Function, pool: object, args: Arguments, kwargs: Keywords) -> object:
    """The job is the first argument, or else `func`."""
    kind: type = type(pool)
    bind = _binder(kind)
    if bind is None:
        return submit(*args, **kwargs)
    if CURRENT.get() is not ROOT:
        setattr(pool, _TOUCHED, True)
    must_travel = bind is _packed_with_this_state and (OPEN_SCOPES or config.to_send())
    if must_travel or hasattr(pool, _TOUCHED):
        if args:
            args = (bind(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs = kwargs | {"func": bind(kwargs["func"])}
    return submit(*args, **kwargs)


def _on_map(map_: Function, pool: object, args: Arguments, kwargs: Keywords) -> object:
    """With a `buffersize`, from Python 3.14, `map` may submit jobs after the block has closed."""
    if kwargs.get("buffersize"):
        return _on_job(map_, pool, args, kwargs)
    return map_(*args, **kwargs)


def _on_callback(add: Function, future: object, args: Arguments, kwargs: Keywords) -> object:
    """A callback runs in whichever thread finishes the job, which may be in another block."""
    return add(*map(_in_this_state, (*args, *kwargs.values())))


def _callback_gate(plain: FunctionType, wrapper: Behaviour) -> Function:
    """Every callback needs its state, but one from outside any block has none to capture."""

    def gate(self: object, fn: Function) -> object:
        if CURRENT.get() is ROOT:
            return plain(self, partial(_run_at_root, fn))
        return wrapper(MethodType(plain, self), self, (fn,), {})

    return gate


def _on_new_result(init: Function, result: object, args: Arguments, kwargs: Keywords) -> object:
    """A `multiprocessing` pool's callbacks, which run in a thread of that pool's."""
    if not hasattr(args[0], _TOUCHED):
        return init(*args, **kwargs)
    named = {name: _bind_callback(value) for name, value in kwargs.items()}
    return init(*map(_bind_callback, args), **named)


def _bind_callback(argument: object) -> object:
    return _in_this_state(argument) if callable(argument) else argument


# Threads and greenlets


def _on_thread_start(start: Function, thread: object, args: Arguments, kwargs: Keywords) -> object:
    state = CURRENT.get()
    if state is not ROOT and _needs_a_state(thread):
        _run_in(thread, state.left_behind())
    return start(*args, **kwargs)


def _needs_a_state(thread: object) -> TypeGuard[threading.Thread]:
    """Not if it has started, or was given a context with a state, as it can be from Python 3.14."""
    given = getattr(thread, "_context", None)
    has_state = isinstance(given, Context) and CURRENT in given
    return getattr(thread, "ident", "not a thread") is None and not has_state


def _run_in(thread: threading.Thread, state: State) -> None:
    """Make a thread that has not started begin in this state."""
    run, had_its_own = thread.run, "run" in vars(thread)

    def run_in_state(self: threading.Thread) -> None:
        if not had_its_own:
            vars(self).pop("run", None)  # or the thread would be in a reference cycle
        CURRENT.set(state)
        run()

    # A real method, since Sentry calls `thread.run.__func__(thread)`.
    vars(thread)["run"] = MethodType(run_in_state, thread)


class _Greenlet(Protocol):
    gr_context: Context | None


def _on_greenlet_start(greenlet: _Greenlet) -> None:
    state = CURRENT.get()
    if state is not ROOT and greenlet.gr_context is None:
        greenlet.gr_context = context = Context()
        context.run(CURRENT.set, state.left_behind())


@cache
def _watch_gevent() -> None:
    """gevent has a hook of its own for this, and its classes cannot be patched."""

    def watch(gevent: ModuleType) -> None:
        with suppress(AttributeError):
            gevent.Greenlet.add_spawn_callback(_on_greenlet_start)

    when_imported("gevent", watch)


# Processes


def _on_process_start(
    start: Function, process: object, args: Arguments, kwargs: Keywords
) -> object:
    state = CURRENT.get()
    if state is not ROOT and process is not None:
        vars(process)["_cachedllm"] = _Notice(without_this_process(state.left_behind()))
    return start(*args, **kwargs)


class _Notice:
    """Goes along in a spawned process's pickle, and takes effect as that is loaded."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __setstate__(self, attributes: dict[str, State]) -> None:
        CURRENT.set(attributes["_state"])
        install()  # so that the process's own threads are told in their turn


def _after_fork() -> None:
    OPEN_SCOPES.clear()
    state = CURRENT.get()
    if state is not ROOT:
        # The activations stay, since a child of `os.fork` goes on to leave its `with` statements.
        far = without_this_process(state.left_behind())
        CURRENT.set(far._replace(activations=state.activations))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

_PATCHES = PatchSet(
    [
        Patch("threading", "Thread.start", _on_thread_start, unless_unrelated),
        Patch("concurrent.futures._base", "Future.add_done_callback", _on_callback, _callback_gate),
        Patch("concurrent.futures.thread", "ThreadPoolExecutor.submit", _on_job, unless_unrelated),
        Patch("concurrent.futures.thread", "ThreadPoolExecutor.map", _on_map),
        Patch("concurrent.futures.process", "ProcessPoolExecutor.submit", _on_job),
        Patch("concurrent.futures.process", "ProcessPoolExecutor.map", _on_map),
        Patch("multiprocessing.process", "BaseProcess.start", _on_process_start),
        Patch("multiprocessing.pool", "Pool.__init__", _on_new_pool),
        Patch("multiprocessing.pool", "Pool.apply_async", _on_job),
        Patch("multiprocessing.pool", "Pool._map_async", _on_job),
        Patch("multiprocessing.pool", "Pool.imap", _on_job),
        Patch("multiprocessing.pool", "Pool.imap_unordered", _on_job),
        Patch("multiprocessing.pool", "ApplyResult.__init__", _on_new_result),
    ]
)
