"""The decorator's options, checked once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from cachedllm import _config as config
from cachedllm._keys.inputs import KeyInputs
from cachedllm._values.names import Paths, split_path
from cachedllm.errors import ConfigError
from cachedllm.scope import UNSET, ScopeSource, Unset
from cachedllm.stores import Store
from cachedllm.stores._locate import check_store_option


@dataclass(frozen=True)
class Options:
    store: str | Store | None = None
    ttl: float | Unset | None = UNSET
    level: config.Level | None = None
    max_wait: float | None = None
    key_fields: Paths | None = None
    ignore: Paths = ()
    scope: ScopeSource = UNSET
    require_scope: bool | None = None
    key: str | Callable[[KeyInputs], object] | None = None
    bust: bool = False
    namespace: str | None = None
    version: str | None = None
    revisions: dict[str, str | Callable[[], object]] = field(default_factory=dict)
    cacheable: bool | Callable[[KeyInputs], object] = True
    cache_if: Callable[[object], object] | None = None

    def current_revisions(self, where: str = "") -> dict[str, str]:
        return {
            name: _label(f"{where}: what revisions[{name!r}] returned")(label())
            if callable(label)
            else label
            for name, label in self.revisions.items()
        }

    def labels(self) -> list[object]:
        """What a cached function that calls this one reads of it."""
        return [self.version, sorted(self.current_revisions().items())]


def _label(name: str) -> Callable[[object], str]:
    def check(label: object) -> str:
        if not ((isinstance(label, str) and label.strip()) or type(label) is int):
            raise ConfigError(f"{name} must be a string that is not blank.")
        return str.__str__(label) if isinstance(label, str) else str(label)

    return check


def _paths(name: str) -> Callable[[object], Paths]:
    def check(given: object) -> Paths:
        texts = (
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
        paths = tuple(
            split_path(text.strip(" *")) if isinstance(text, str) else () for text in texts
        )
        if not all(paths):
            raise ConfigError(f'{name} must be names or paths, such as ("prompt", "user.id").')
        return paths

    return check


def _revisions(given: object) -> dict[str, object]:
    if not (isinstance(given, Mapping) and all(type(name) is str for name in given)):
        raise ConfigError('revisions must map names to labels, such as {"model": "2026-10-01"}.')
    return {
        name: label if callable(label) else _label(f"revisions[{name!r}]")(label)
        for name, label in given.items()
    }


def _cacheable(given: object) -> object:
    if not (isinstance(given, bool) or callable(given)):
        raise ConfigError("cacheable must be True, False or a function of KeyInputs.")
    return config.check_function("cacheable")(given) if callable(given) else given


_CHECKS: dict[str, Callable[[object], object]] = {
    "store": check_store_option,
    "ttl": config.check_ttl,
    "level": config.check_level,
    "max_wait": config.check_max_wait,
    "key_fields": _paths("key_fields"),
    "ignore": _paths("ignore"),
    "scope": config.check_scope,
    "require_scope": config.check_flag("require_scope"),
    "key": config.check_key,
    "bust": config.check_flag("bust"),
    "namespace": _label("namespace"),
    "version": _label("version"),
    "revisions": _revisions,
    "cacheable": _cacheable,
    "cache_if": config.check_function("cache_if"),
}
_NONE_IS_DEFAULT = "store", "level", "max_wait", "key_fields", "namespace", "version", "revisions"


def checked_options(where: str, given: dict[str, object]) -> Options:
    unset = {name: UNSET for name in _NONE_IS_DEFAULT if given.get(name) is None}
    return Options(**config.checked(where, _CHECKS, given | unset))
