"""What a function's options, the process's settings and a call's block say together."""

from dataclasses import dataclass
from enum import Enum

from cachedllm._calls.options import Options
from cachedllm._config import Level, Mode, Settings
from cachedllm._entries.access import EntryAccess
from cachedllm._entries.entry import RESULTS, owner_part
from cachedllm._entries.reader import reader_for
from cachedllm.scope import UNSET, Owner, Scope, Unset, owner_of
from cachedllm.stores._locate import resilient


class Bypass(Enum):
    """Why a call neither reads nor writes. Each value completes "it runs uncached, because"."""

    OFF = 'the mode is "off"'
    LOST = "it has lost its context (see carry)"
    UNCACHEABLE = "it is not cacheable"
    UNREADABLE = "its inputs could not be read"


@dataclass(frozen=True, slots=True)
class ResolvedSettings:
    """Worked out once, and shared by all the calls with the same scope, mode and bust."""

    configured: Settings
    scope: Scope | Unset | None  # None if it is explicitly shared
    private_scope: Scope | None  # None if it is shared, explicitly or not
    owner: Owner
    prefix: str  # of the addresses of whole entries
    access: EntryAccess
    level: Level
    max_wait: float
    has_default_ttl: bool
    lacks_scope: bool
    bypass: Bypass | None
    reads_whole: bool


def resolve_settings(
    names: tuple[str, str],
    options: Options,
    left_a_scope: bool,
    configured: Settings,
    scope: Scope | Unset | None,
    mode: Mode | None,
    bust: bool | None,
) -> ResolvedSettings:
    """`names` are the namespace and the function. The last three come from the call's block."""
    private_scope = scope if isinstance(scope, Scope) else None
    owner = owner_of(*names, private_scope)
    mode = "replay" if configured.mode == "replay" else mode or configured.mode
    access = _access(options, configured, mode == "replay", options.bust if bust is None else bust)
    level = options.level or configured.level
    required = configured.require_scope if options.require_scope is None else options.require_scope
    is_lost = configured.incomplete or (left_a_scope and scope is UNSET)
    return ResolvedSettings(
        configured=configured,
        scope=scope,
        private_scope=private_scope,
        owner=owner,
        prefix=RESULTS + owner_part(owner),
        access=access,
        level=level,
        max_wait=configured.max_wait if options.max_wait is None else options.max_wait,
        has_default_ttl=options.ttl is UNSET and configured.default_ttl,
        lacks_scope=required and not scope,
        bypass=_bypass(options, mode, is_lost),
        reads_whole=not access.bust and level != "request",
    )


def _access(options: Options, configured: Settings, replay: bool, bust: bool) -> EntryAccess:
    if configured.stand_in is not None:
        store = resilient(configured.stand_in, None)
    else:
        chosen = configured.store if options.store is None else options.store
        store = resilient(chosen, configured.secret)
    if configured.recording:
        return EntryAccess(store, reader_for(store), ttl=None, bust=False, replay=replay)
    ttl = configured.ttl if isinstance(options.ttl, Unset) else options.ttl
    return EntryAccess(store, reader_for(store), ttl, bust and not replay, replay)


def _bypass(options: Options, mode: Mode, is_lost: bool) -> Bypass | None:
    if options.cacheable is False:
        return Bypass.UNCACHEABLE
    if mode == "off":
        return Bypass.OFF
    return Bypass.LOST if is_lost else None
