"""Libraries that log, trace, count or show progress."""

from cachedllm._providers.libraries._library import Library, Trait, Treatment

_TRACER = Trait.KNOWN | Trait.TRANSPARENT


def _observer(package: str, ignored: str, traits: Trait = Trait.KNOWN) -> Library:
    return Library((package,), traits, types={ignored: Treatment.IGNORED})


LIBRARIES = (
    _observer("structlog", r"\w*Logger\w*|Handler|Formatter"),
    _observer("loguru", r"\w*Logger\w*|Handler|Formatter"),
    _observer("opentelemetry", r"\w*(Tracer|Span|Meter|Provider|Instrument)", _TRACER),
    _observer("prometheus_client", r"Metric\w*Base", _TRACER),
    _observer("ddtrace", "Tracer", _TRACER),
    _observer("logfire", "Logfire", _TRACER),
    _observer("langsmith", "Client", _TRACER),
    _observer("langfuse", "Langfuse", _TRACER),
    _observer("statsd", r"\w+"),
    _observer("datadog", "DogStatsd"),
    Library(("tqdm",), Trait.KNOWN),  # a bar may wrap data, so `_values.rules` has a rule for it
    _observer("rich", "Console|Progress|Status"),
    _observer("ipywidgets", r"\w+Progress", Trait.NONE),
    Library(("sentry_sdk", "weave", "freezegun"), _TRACER),
)
