"""Libraries that retry a call, or make it wait for its turn."""

from cachedllm._providers.libraries._library import LOCKS, Library, Trait, Treatment

_ALL = {r"\w+": Treatment.IGNORED}
_LOCKS = {LOCKS: Treatment.IGNORED}

LIBRARIES = (
    Library(("tenacity", "stamina", "ratelimit"), Trait.KNOWN | Trait.TRANSPARENT, types=_ALL),
    Library(("backoff", "retry", "retrying"), Trait.KNOWN | Trait.TRANSPARENT),
    Library(("aiolimiter", "filelock", "limits", "pyrate_limiter"), Trait.KNOWN, types=_ALL),
    Library(
        ("asynciolimiter", "asyncio_throttle", "fasteners", "ratelimiter", "throttler"),
        Trait.KNOWN,
        types=_LOCKS,
    ),
    Library(("eventlet", "flask_limiter", "gevent", "redis", "slowapi"), types=_LOCKS),
    Library(("cachetools",), Trait.TRANSPARENT),
)
