"""Ollama's SDK."""

from cachedllm._providers.libraries._library import PROVIDER_SDK, KeyAttributes, Library

LIBRARIES = (
    Library(
        ("ollama",),
        PROVIDER_SDK,
        types={"BaseClient": KeyAttributes(("_client",))},
        endpoint_settings=("OLLAMA_HOST",),
    ),
)
