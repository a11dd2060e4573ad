"""The standard library's classes that have a rule, the libraries that copy them, and ours."""

from types import ModuleType

from cachedllm._providers.libraries._library import LOCKS, KeyAttributes, Library, Trait, Treatment

_STANDARD = Trait.KNOWN | Trait.TRANSPARENT
_COORDINATION = {
    f"{LOCKS}|Event|Condition|Barrier|(Simple)?Queue|Pool|AbstractEventLoop": Treatment.IGNORED
}


def _arithmetic(decimal: ModuleType) -> object:
    return decimal.getcontext().prec, decimal.getcontext().rounding


LIBRARIES = (
    Library(("threading", "queue", "asyncio", "multiprocessing"), _STANDARD, types=_COORDINATION),
    Library(("anyio", "trio"), Trait.KNOWN, types=_COORDINATION),
    Library(
        ("thread",),
        _STANDARD,
        types={"lock|RLock": Treatment.IGNORED, "_local": Treatment.NAMESPACE},
    ),
    Library(("concurrent",), _STANDARD, types={"Executor": Treatment.IGNORED}),
    Library(("logging",), _STANDARD, types={r"\w*Logger\w*|Handler|Formatter": Treatment.IGNORED}),
    Library(("ssl",), _STANDARD, types={"SSLContext": Treatment.IGNORED}),
    Library(("csv",), _STANDARD, types={"writer|DictWriter": Treatment.IGNORED}),
    Library(("random",), _STANDARD, types={"Random": Treatment.JITTER}),
    Library(("decimal",), _STANDARD, options=_arithmetic),
    Library(("argparse",), _STANDARD, types={"Namespace": Treatment.NAMESPACE}),
    Library(("string",), _STANDARD, types={"Template": KeyAttributes(("template",))}),
    Library(("re",), _STANDARD, types={"Pattern": KeyAttributes(("pattern", "flags"))}),
    Library(("builtins",), _STANDARD, types={"ellipsis": Treatment.SENTINEL}),
    Library(
        ("cachedllm",),
        _STANDARD,
        types={
            r"cache_context|Block|Stats|\w+Store": Treatment.IGNORED,
            "Unset": Treatment.SENTINEL,
        },
    ),
)
