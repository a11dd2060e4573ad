"""The one place where another library, or the standard library, is patched.

Invariant: after `install`, each target in a loaded module has our wrapper somewhere in its chain
of wrappers, whoever patched it before or since, and whoever undid a patch. Nothing is imported.

Trade-off: a patch that hides what it wraps, such as a mock, is wrapped in its turn, and may still
call ours. Two threads may also install at once, since nothing here takes a lock that a fork,
gevent or Ctrl-C could leave held. So a wrapper must bear being run twice for one call.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import update_wrapper
from types import FunctionType, ModuleType
from typing import Any

import wrapt

# A namespace, a name in it, and the object that was there when we last looked.
_Binding = tuple[Mapping[str, object], str, object]


@dataclass(frozen=True)
class Patch:
    """`wrapper` takes wrapt's `(wrapped, instance, args, kwargs)`.

    Even a wrapper that does nothing adds a fifth to an empty job in a pool. So a `gate` may stand
    in front. It is given the method and the wrapper, and gives a plain function that calls one or
    the other.
    """

    module: str
    attribute: str  # "function" or "Class.method"
    wrapper: Callable[..., Any]
    gate: Callable[[FunctionType, Callable[..., Any]], Callable[..., object]] | None = None


class PatchSet:
    """Patches that are installed together."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._patches = tuple(patches)
        self._unwatched = {patch.module for patch in self._patches}
        self._bindings: list[_Binding] = [({}, "", "not installed")]
        self._unfit: list[str] = []

    def install(self) -> None:
        """Patch the loaded modules now, and the others when they are imported.

        Cheap to call again: it only checks that every name on the way to a target is unchanged.
        """
        for namespace, name, seen in self._bindings:
            if namespace.get(name) is not seen:
                self._apply_all()
                return

    def unfit(self) -> list[str]:
        """The loaded modules that lack their target."""
        self.install()
        return list(self._unfit)

    def _apply_all(self) -> None:
        for name in self._unwatched - sys.modules.keys():
            self._unwatched.discard(name)
            when_imported(name, lambda module: self._apply_all())
        bindings: list[_Binding] = []
        unfit = set()
        for patch in self._patches:
            module = sys.modules.get(patch.module)
            bindings.append((sys.modules, patch.module, module))
            if module is not None and not _apply(patch, module, bindings):
                unfit.add(patch.module)
        distinct = {(id(seen), name): (where, name, seen) for where, name, seen in bindings}
        self._bindings, self._unfit = list(distinct.values()), sorted(unfit)


def when_imported(module: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with the module: now if it is loaded, or else when it is."""
    wrapt.register_post_import_hook(action, module)


def _apply(patch: Patch, module: ModuleType, bindings: list[_Binding]) -> bool:
    """Wrap the target unless it is wrapped, and note the way to it. False if it does not fit."""
    first = patch.attribute.partition(".")[0]
    bindings.append((vars(module), first, vars(module).get(first)))
    with suppress(Exception):  # the target is missing, or cannot be changed
        owner, name, target = wrapt.resolve_path(module, patch.attribute)
        if not wrapt.is_wrapped_by(target, predicate=lambda link: _runs(link, patch)):
            _wrap_innermost(owner, name, target, patch)
        bindings.append((vars(owner), name, vars(owner).get(name)))
        return True
    return False


def _wrap_innermost(owner: object, name: str, target: Callable[..., object], patch: Patch) -> None:
    """Go beneath others' wrapt wrappers: OpenTelemetry, say, takes the outermost for its own."""
    while type(target) is wrapt.FunctionWrapper:
        owner, name, target = target, "__wrapped__", target.__wrapped__
    patched: Callable[..., object] = wrapt.FunctionWrapper(target, patch.wrapper)
    # A gate would give a mock its instance, and would hide that a method is async.
    if patch.gate and type(target) is FunctionType and not inspect.iscoroutinefunction(target):
        patched = update_wrapper(patch.gate(target, patch.wrapper), patched)
    wrapt.apply_patch(owner, name, patched)


def _runs(link: object, patch: Patch) -> bool:
    return getattr(link, "_self_wrapper", None) is patch.wrapper
