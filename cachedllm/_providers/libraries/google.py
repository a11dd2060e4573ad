"""Gemini's SDK, which shares the `google` namespace with much else."""

from cachedllm._providers.libraries._library import PROVIDER_SDK, KeyAttributes, Library, Trait

GOOGLE_SETTINGS = (
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION",
)

_API_CLIENT = KeyAttributes(
    (
        "vertexai",
        "project",
        "location",
        "_http_options.base_url",
        "_http_options.api_version",
        "_http_options.extra_body",
    ),
    headers="_http_options.headers",
)

LIBRARIES = (
    Library(
        ("google",),
        PROVIDER_SDK,
        distribution="google-genai",
        types={
            "Client|AsyncClient|BaseModule": KeyAttributes(("_api_client",)),
            "BaseApiClient": _API_CLIENT,
            "_BaseChat": KeyAttributes(("_modules", "_model", "_config", "_curated_history")),
        },
        endpoint_settings=GOOGLE_SETTINGS,
        result_modules=("genai.types",),
    ),
    Library(("google.adk",), Trait.SDK | Trait.PROVIDER, endpoint_settings=GOOGLE_SETTINGS),
    # These may speak gRPC, which no hook sees.
    Library(("google.cloud", "google.generativeai"), Trait.SDK, endpoint_settings=GOOGLE_SETTINGS),
)
