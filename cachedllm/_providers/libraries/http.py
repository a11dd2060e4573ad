"""HTTP clients, and the libraries beneath them."""

from cachedllm._providers.libraries._library import KeyAttributes, Library, Trait, Treatment

LIBRARIES = (
    Library(
        ("httpx", "httpx2"),
        Trait.KNOWN | Trait.SDK,
        types={
            "BaseClient": KeyAttributes(("_base_url", "_params"), headers="_headers._list"),
            "URL|QueryParams": Treatment.TEXT,
            "Timeout|Limits": Treatment.IGNORED,
        },
    ),
    Library(
        ("requests",),
        Trait.KNOWN | Trait.SDK,
        types={"Session": KeyAttributes(("params",), headers="headers")},
    ),
    Library(
        ("aiohttp",),
        Trait.KNOWN | Trait.SDK,
        types={"ClientSession": KeyAttributes(("_base_url",), headers="_default_headers")},
    ),
    Library(("urllib3",), Trait.KNOWN, types={"PoolManager": KeyAttributes((), headers="headers")}),
    Library(("yarl",), Trait.KNOWN, types={"URL": Treatment.TEXT}),
    Library(("certifi", "distro", "httpcore", "httpcore2", "multidict", "truststore"), Trait.KNOWN),
)
