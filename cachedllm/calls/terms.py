"""The terms of a call: what its function's options, the settings and its block say together."""

from typing import Any

from cachedllm.calls.options import Options
from cachedllm.config import Mode, Settings
from cachedllm.results.entry import owner_prefix
from cachedllm.scope import UNSET, owner_of
from cachedllm.stores.locate import guarded

# Why a call neither reads nor writes.
OFF, LOST, UNCACHEABLE, UNREADABLE = "off", "lost", "uncacheable", "unreadable"


class Terms:
    """Shared by the calls that have these arguments in common, so nothing else may go into it."""

    def __init__(
        self,
        names: tuple[str, str],  # the namespace and the function
        options: Options,
        left_a_scope: bool,
        settings: Settings,
        scope: Any,
        mode: Mode | None,
        bust: bool | None,
    ) -> None:
        self.settings, self.scope = settings, scope
        self.owner = owner_of(*names, scope)
        self.prefix = owner_prefix(self.owner)
        if settings.stand_in is None:
            chosen = settings.store if options.store is None else options.store
            self.store = guarded(chosen, settings.secret)
        else:
            self.store = guarded(settings.stand_in, None)
        ttl = settings.ttl if options.ttl is UNSET else options.ttl
        self.ttl: float | None = None if settings.recording else ttl
        required = options.require_scope
        self.lacks_scope = not scope and (settings.require_scope if required is None else required)
        mode = settings.mode if settings.mode == "replay" else mode or settings.mode
        self.replay = mode == "replay"
        bust = options.bust if bust is None else bust
        self.bust = bust and not (self.replay or settings.recording)
        self.bypass: str | None = None
        if options.cacheable is False:
            self.bypass = UNCACHEABLE
        elif mode == OFF:
            self.bypass = OFF
        elif settings.incomplete or (left_a_scope and scope is UNSET):
            self.bypass = LOST
