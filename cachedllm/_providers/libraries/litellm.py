"""LiteLLM. It is not a known library, since its module holds settings that reroute a request."""

from cachedllm._providers.libraries._library import Library, Trait
from cachedllm._providers.libraries.stainless import OPENAI_SETTINGS

LIBRARIES = (
    Library(
        ("litellm",),
        Trait.SDK | Trait.PROVIDER | Trait.TRANSPARENT,
        endpoint_settings=(
            *OPENAI_SETTINGS,
            "ANTHROPIC_API_BASE",
            "AZURE_API_BASE",
            "litellm.api_base",
        ),
        result_modules=("types",),
    ),
)
