"""The SDKs that Stainless generates, which have one layout: OpenAI's, Anthropic's and others."""

from cachedllm._providers.libraries._library import (
    PROVIDER_SDK,
    KeyAttributes,
    Library,
    Trait,
    Treatment,
)

OPENAI_SETTINGS = (
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "AZURE_OPENAI_ENDPOINT",
    "OPENAI_API_VERSION",
)

_CLIENT = KeyAttributes(
    (
        "_base_url",
        "_configured_base_url",
        "_data_residency",
        "_azure_deployment",
        "_api_version",
        "region",
        "aws_region",
        "project_id",
        "_custom_headers",
        "_custom_query",
    ),
    headers="_client._headers._list",
)


def _sdk(package: str, *endpoint_settings: str) -> Library:
    return Library(
        (package,),
        PROVIDER_SDK | Trait.TRANSPARENT,
        types={
            "BaseClient": _CLIENT,
            "(Sync|Async)APIResource": KeyAttributes(("_client",)),
            "LazyProxy|Timeout|Limits": Treatment.IGNORED,
            "NotGiven|Omit": Treatment.SENTINEL,
        },
        endpoint_settings=endpoint_settings,
        result_modules=("types", "lib.streaming", "pagination"),
    )


LIBRARIES = (
    _sdk("openai", *OPENAI_SETTINGS, "openai.base_url", "openai.azure_endpoint"),
    _sdk("anthropic", "ANTHROPIC_BASE_URL", "AWS_REGION", "CLOUD_ML_REGION"),
    _sdk("groq", "GROQ_BASE_URL"),
    _sdk("cerebras"),
    _sdk("together"),
)
