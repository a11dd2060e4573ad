"""Process-wide defaults: `configure`, over the environment."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from cachedllm.environment import ENVIRON, raw, raw_name
from cachedllm.errors import ConfigError, ScopeError
from cachedllm.scope import UNSET, as_scope
from cachedllm.stats import CallInfo
from cachedllm.stores import DiskStore, RedisStore, Store
from cachedllm.stores.encrypted import cipher_class
from cachedllm.stores.limits import seconds
from cachedllm.stores.locate import check_store_option

DEFAULT_TTL = 300

Mode = Literal["on", "off", "replay"]
Sent = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, eq=False)
class Settings:
    store: str | Store | None = None
    ttl: float | None = DEFAULT_TTL
    mode: Mode = "on"
    secret: str | bytes | None = None
    scope: Any = UNSET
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


def check_scope(scope: object) -> object:
    return check_function("scope")(scope) if scope is None or callable(scope) else as_scope(scope)


def check_flag(name: str) -> Callable[[object], object]:
    def check(value: object) -> object:
        if not isinstance(value, bool):
            raise ConfigError(f"{name} must be True or False, not a {type(value).__name__}.")
        return value

    return check


def check_function(name: str) -> Callable[[object], object]:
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


def checked(where: str, checks: dict[str, Callable[[Any], Any]], given: dict[str, Any]) -> Any:
    """The options that were given, each through its check. An error says `where` it was."""
    try:
        for name in given.keys() - checks.keys():
            raise ConfigError(f"there is no option {name}. The options: {', '.join(checks)}.")
        return {name: checks[name](value) for name, value in given.items() if value is not UNSET}
    except (ConfigError, ScopeError) as error:
        raise type(error)(f"{where}: {error}") from None


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "store": check_store_option,
    "ttl": check_ttl,
    "mode": check_mode,
    "secret": _check_secret,
    "scope": check_scope,
    "require_scope": check_flag("require_scope"),
    "keep_inputs": check_flag("keep_inputs"),
    "on_call": check_function("on_call"),
}
_configured: dict[str, Any] = {}  # None for one that was undone, which a forked worker has to hear
_forced: dict[str, Any] = {}
_edition = object()  # of those two. It is replaced after each change.


def update(given: dict[str, Any]) -> None:
    """What `configure` was given."""
    global _edition
    undone = [name for name, value in given.items() if value is None]
    changes = checked("configure()", _CHECKS, given | dict.fromkeys(undone, UNSET))
    _configured.update(changes | dict.fromkeys(undone))
    _edition = object()
    _settings.cache_clear()  # to let go of old stores


@contextmanager
def forced(**settings: Any) -> Iterator[None]:
    """Settings that win over all others, for the pytest plugin."""
    global _forced
    before, _forced = _forced, _forced | settings
    update({})
    try:
        yield
    finally:
        _forced = before
        update({})


_VARIABLES = {name: f"CACHEDLLM_{name.upper()}" for name in ("store", "ttl", "mode", "secret")}
_STORE, _TTL, _MODE, _SECRET = map(raw_name, _VARIABLES.values())


def current(sent: Sent = ()) -> Settings:
    """The same object until something changes. `sent` came with work from another process."""
    if os.environ is not ENVIRON:
        return _settings(sent, _edition, *map(os.environ.get, _VARIABLES.values()))
    return _settings(sent, _edition, raw(_STORE), raw(_TTL), raw(_MODE), raw(_SECRET))


@lru_cache(16)
def _settings(sent: Sent, edition: object, *environment: str | bytes | None) -> Settings:
    given = _configured | {name: value for name, value in sent if value is not UNSET} | _forced
    settings = {name: value for name, value in given.items() if value is not None or name == "ttl"}
    incomplete = any(name not in settings for name, value in sent if value is UNSET)
    for name, text in zip(_VARIABLES, environment, strict=True):
        # A blank secret is an error: it is usually one that failed to arrive.
        if name not in settings and text is not None and (text.strip() or name == "secret"):
            settings |= _from_environment(name, os.fsdecode(text))
    return Settings(**settings, incomplete=incomplete)


@lru_cache(16)
def _from_environment(name: str, text: str) -> Any:
    """Once, so that a relative directory stays where it was at first use."""
    return checked(_VARIABLES[name], _CHECKS, {name: _parse(name, text)})


def _parse(name: str, text: str) -> object:
    word = text.strip().lower()
    if name == "ttl":
        try:
            return None if word == "none" else float(word)
        except ValueError:
            raise ConfigError("CACHEDLLM_TTL must be a number of seconds, or none.") from None
    return word if name == "mode" else text.strip()


def to_send() -> Sent:
    """What was configured, for another process. A value that cannot travel goes as UNSET."""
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
