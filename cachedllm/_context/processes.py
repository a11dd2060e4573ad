"""A state as plain values, for another process. If a part cannot travel, the work arrives lost."""

import pkgutil
from typing import NamedTuple

from cachedllm import _config as config
from cachedllm._context.state import NEVER_CLOSED, OPEN_SCOPES, State, any_open
from cachedllm._support.origins import find, module_of
from cachedllm.scope import UNSET, resolve


class PackedState(NamedTuple):
    """A key function goes by name, apart from the state.

    pickle would send its name too, but where the worker lacked that name, the pool would break.
    """

    state: State
    key_function: str | None

    def unpack(self) -> State:
        if self.key_function is None:
            return self.state
        try:
            key = pkgutil.resolve_name(self.key_function)
        except Exception:  # the calls will say that they lost it
            return self.state._replace(missed_blocks=(NEVER_CLOSED,))
        return self.state._replace(overrides=self.state.overrides._replace(key=key))


def pack_state(state: State) -> PackedState:
    """A captured state, for work that is handed it. Scope functions are asked now."""
    overrides, key_function = state.overrides, None
    if callable(overrides.key):
        overrides, key_function = overrides._replace(key=UNSET), _importable_name(overrides.key)
    far = without_this_process(state)._replace(
        overrides=overrides,
        sent=state.sent or config.to_send(),
        inherited=state.inherited,
        scope_elsewhere=state.scope_elsewhere or bool(OPEN_SCOPES),
    )
    try:
        scope, configured = resolve(state.scopes), resolve([config.current(state.sent).scope])
    except Exception:  # the calls that needed this scope will say that they lost it
        return PackedState(far._replace(missed_scope=True), key_function)
    if configured is not UNSET:
        far = far._replace(sent=tuple((dict(far.sent) | {"scope": configured}).items()))
    return PackedState(far._replace(scopes=() if scope is UNSET else (scope,)), key_function)


def without_this_process(state: State) -> State:
    """What holds in any process: which calls the work is inside, and what it has missed."""
    return State(
        sent=state.sent,
        inside=state.inside,
        missed_blocks=(NEVER_CLOSED,) if any_open(state.missed_blocks) else (),
        missed_scope=state.missed_scope,
    )


def _importable_name(function: object) -> str:
    """`module:name`, or "" if no name leads to it."""
    place = module_of(function), getattr(function, "__qualname__", "")
    return ":".join(place) if find(*place) is function else ""
