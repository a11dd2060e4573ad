"""The AWS SDK. Of all its clients, only Bedrock's asks a model."""

from cachedllm._providers.libraries._library import (
    PROVIDER_SDK,
    KeyAttributes,
    Library,
    Trait,
    Treatment,
)

LIBRARIES = (
    Library(
        ("boto3",),
        Trait.KNOWN | Trait.SDK,
        types={"Session": KeyAttributes(("region_name",))},
        endpoint_settings=("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"),
    ),
    Library(
        ("botocore",),
        Trait.KNOWN | Trait.SDK,
        types={
            "BaseClient": KeyAttributes(("meta.endpoint_url", "meta.region_name")),
            "Config": Treatment.IGNORED,
        },
    ),
    Library(("botocore.client.BedrockRuntime",), PROVIDER_SDK),
)
