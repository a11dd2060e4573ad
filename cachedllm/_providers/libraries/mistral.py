"""Mistral's SDK."""

from cachedllm._providers.libraries._library import PROVIDER_SDK, KeyAttributes, Library, Treatment

_CLIENT = KeyAttributes(
    ("sdk_configuration.server_url", "sdk_configuration.server"),
    headers="sdk_configuration.client._headers._list",
)

LIBRARIES = (
    Library(("mistralai",), PROVIDER_SDK, types={"BaseSDK": _CLIENT, "Unset": Treatment.SENTINEL}),
)
