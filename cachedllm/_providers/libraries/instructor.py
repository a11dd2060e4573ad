"""instructor, which wraps a provider's client."""

from cachedllm._providers.libraries._library import PROVIDER_SDK, KeyAttributes, Library
from cachedllm._providers.libraries.stainless import OPENAI_SETTINGS

LIBRARIES = (
    Library(
        ("instructor",),
        PROVIDER_SDK,
        types={"Instructor": KeyAttributes(("client", "mode", "kwargs"))},
        endpoint_settings=(*OPENAI_SETTINGS, "ANTHROPIC_BASE_URL"),
        result_modules=("dsl", "v2.dsl"),
    ),
)
