"""Cohere's SDK."""

from cachedllm._providers.libraries._library import PROVIDER_SDK, KeyAttributes, Library

LIBRARIES = (
    Library(
        ("cohere",),
        PROVIDER_SDK,
        types={
            "(Async)?BaseCohere": KeyAttributes(("_client_wrapper",)),
            "(Async)?V2Client": KeyAttributes(("_raw_client._client_wrapper",)),
            "BaseClientWrapper": KeyAttributes(("_base_url",), headers="_headers"),
        },
    ),
)
