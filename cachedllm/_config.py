"""Process-wide settings, and the checks that every way of giving an option goes through.

From strongest to weakest: what the pytest plugin forces, what came with work from another process,
what `configure` was given, the environment, and the defaults in `Settings`.
"""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from cachedllm._support import environment
from cachedllm.errors import ConfigError, ScopeError
from cachedllm.scope import UNSET, ScopeSource, as_scope
from cachedllm.stats import CallInfo
from cachedllm.stores import DiskStore, RedisStore, Store
from cachedllm.stores._encrypted import cipher_class
from cachedllm.stores._limits import seconds
from cachedllm.stores._locate import check_store_option

DEFAULT_TTL = 300

Mode = Literal["on", "off", "replay"]
Level = Literal["auto", "call", "request"]
Sent = tuple[tuple[str, object], ...]  # the settings that came from another process, by name
Check = Callable[[Any], object]  # gives the value to use, or raises ConfigError


@dataclass(frozen=True, eq=False)
class Settings:
    """The settings in force. It is compared by identity, so that it is a quick cache key."""

    store: str | Store | None = None
    ttl: float | None = DEFAULT_TTL
    default_ttl: bool = True  # neither `configure` nor the environment has set `ttl`
    mode: Mode = "on"
    level: Level = "auto"
    max_wait: float = 60.0
    secret: str | bytes | None = None
    scope: ScopeSource = UNSET
    require_scope: bool = False
    keep_inputs: bool = False
    on_call: Callable[[CallInfo], object] | None = None
    stand_in: Store | None = None  # a test's store, in place of whichever a function names
    recording: bool = False  # its entries never expire, and a bust leaves them alone
    incomplete: bool = False  # the process that sent this work had a setting that we lack


def check_ttl(ttl: object) -> float | None:
    if ttl is None:
        return None
    if not 0 < seconds(ttl) < math.inf:
        raise ConfigError(
            "ttl must be a positive, finite number of seconds or a timedelta. "
            "For no expiry, give None."
        )
    return min(seconds(ttl), 1e12)


def check_mode(mode: object) -> object:
    if mode not in ("on", "off", "replay"):
        raise ConfigError('mode must be "on", "off" or "replay".')
    return mode


def check_level(level: object) -> object:
    if level not in ("auto", "call", "request"):
        raise ConfigError('level must be "auto", "call" or "request".')
    return level


def check_max_wait(max_wait: object) -> float:
    if not 0 <= seconds(max_wait) < math.inf:
        raise ConfigError("max_wait must be a finite number of seconds or a timedelta, from 0.")
    return seconds(max_wait)


def check_scope(scope: object) -> object:
    if scope is None or callable(scope):
        return check_function("scope")(scope)
    return as_scope(scope)


def check_flag(name: str) -> Check:
    def check(value: object) -> object:
        if not isinstance(value, bool):
            raise ConfigError(f"{name} must be True or False, not a {type(value).__name__}.")
        return value

    return check


def check_function(name: str) -> Check:
    def check(value: object) -> object:
        if value is not None and not callable(value):
            raise ConfigError(f"{name} must be a function, not a {type(value).__name__}.")
        if inspect.iscoroutinefunction(value):
            raise ConfigError(f"{name} must be a plain function, not an async one.")
        return value

    return check


def check_key(key: object) -> object:
    if not (key is None or callable(key) or (isinstance(key, str) and key.strip())):
        raise ConfigError("key must be a string that is not blank, or a function of KeyInputs.")
    return key


def _check_secret(secret: object) -> object:
    if not (isinstance(secret, str | bytes) and secret.strip()):
        raise ConfigError("secret must be a string that is not blank. For none, leave it unset.")
    cipher_class()
    return secret


def checked(where: str, checks: Mapping[str, Check], given: Mapping[str, object]) -> dict[str, Any]:
    """The options that were given, each through its check. An error says `where` it was."""
    if unknown := given.keys() - checks.keys():
        options = ", ".join(checks)
        raise ConfigError(f"{where}: there is no option {min(unknown)}. The options: {options}.")
    try:
        return {name: checks[name](value) for name, value in given.items() if value is not UNSET}
    except (ConfigError, ScopeError) as error:
        raise type(error)(f"{where}: {error}") from None


_CHECKS: dict[str, Check] = {
    "store": check_store_option,
    "ttl": check_ttl,
    "mode": check_mode,
    "level": check_level,
    "max_wait": check_max_wait,
    "secret": _check_secret,
    "scope": check_scope,
    "require_scope": check_flag("require_scope"),
    "keep_inputs": check_flag("keep_inputs"),
    "on_call": check_function("on_call"),
}
_configured: dict[str, object] = {}  # None for one that was undone: a forked worker has to hear
_forced: dict[str, object] = {}
# Replaced after each change to those two. The caches below take it as an argument, so that a result
# that another thread was still working out from the old settings is never found again.
_edition = object()


def update(given: dict[str, object]) -> None:
    """Apply what `configure` was given."""
    global _edition
    undone = [name for name, value in given.items() if value is None]
    changes = checked("configure()", _CHECKS, given | dict.fromkeys(undone, UNSET))
    _configured.update(changes | dict.fromkeys(undone))
    _edition = object()
    _settings.cache_clear()  # to let go of old stores
    _to_send.cache_clear()


@contextmanager
def forced(**settings: object) -> Iterator[None]:
    """Settings that win over all others, for the pytest plugin."""
    global _forced
    before, _forced = _forced, _forced | settings
    update({})
    try:
        yield
    finally:
        _forced = before
        update({})


def _parse_ttl(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise ConfigError("CACHEDLLM_TTL must be a number of seconds, or none.") from None


def _parse_require_scope(text: str) -> bool:
    yes, no = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    if text.lower() not in yes + no:
        raise ConfigError("CACHEDLLM_REQUIRE_SCOPE must be 1 or true, or else 0 or false.")
    return text.lower() in yes


# The settings that have a variable, such as CACHEDLLM_TTL, and how each one's text is read.
_PARSERS: dict[str, Callable[[str], object]] = {
    "store": str,
    "ttl": _parse_ttl,
    "mode": str.lower,
    "secret": str,
    "require_scope": _parse_require_scope,
}
_VARIABLES = {name: f"CACHEDLLM_{name.upper()}" for name in _PARSERS}
_read_variables = environment.raw_reader(*_VARIABLES.values())


def current(sent: Sent = ()) -> Settings:
    """The same object until something changes. `sent` came with work from another process."""
    return _settings(sent, _edition, *_read_variables())


@lru_cache(16)
def _settings(sent: Sent, edition: object, *variables: str | bytes | None) -> Settings:
    given = _configured | {name: value for name, value in sent if value is not UNSET} | _forced
    settings: dict[str, Any] = {
        name: value for name, value in given.items() if value is not None or name == "ttl"
    }
    incomplete = not settings.keys() >= {name for name, value in sent if value is UNSET}
    for name, text in zip(_VARIABLES, variables, strict=True):
        # A blank secret is an error: it is usually one that failed to arrive.
        if name not in settings and text is not None and (text.strip() or name == "secret"):
            settings[name] = _from_environment(name, os.fsdecode(text).strip())
    return Settings(**settings, default_ttl="ttl" not in settings, incomplete=incomplete)


@lru_cache(16)
def _from_environment(name: str, text: str) -> object:
    """Once, so that a relative directory stays where it was at first use."""
    return checked(_VARIABLES[name], _CHECKS, {name: _PARSERS[name](text)})[name]


def to_send() -> Sent:
    """What was configured, for another process. A value that cannot travel goes as UNSET."""
    return _to_send(_edition)


@lru_cache(1)
def _to_send(edition: object) -> Sent:
    settings = _configured | _forced
    return tuple(
        (name, value if _travels(value) else UNSET)
        for name, value in settings.items()
        if name != "on_call"
    )


def _travels(value: object) -> bool:
    if isinstance(value, DiskStore | RedisStore):  # a subclass, only if it says how it pickles
        return "__reduce__" in vars(type(value)) and getattr(value, "url", "") is not None
    return not (callable(value) or isinstance(value, Store))
