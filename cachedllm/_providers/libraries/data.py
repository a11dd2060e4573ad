"""Libraries for data, schemas and templates."""

from cachedllm._providers.libraries._library import KeyAttributes, Library, Trait, Treatment

_FIELD = KeyAttributes(
    (
        "default",
        "default_factory",
        "alias",
        "validation_alias",
        "serialization_alias",
        "title",
        "description",
        "examples",
        "json_schema_extra",
        "discriminator",
        "deprecated",
        "exclude",
        "metadata",
    )
)

LIBRARIES = (
    Library(
        ("pydantic",),
        Trait.KNOWN | Trait.TRANSPARENT,
        types={
            "TypeAdapter": KeyAttributes(("_type", "_config")),
            "FieldInfo": _FIELD,
            "_BaseUrl": Treatment.TEXT,
        },
        result_modules=("networks",),
    ),
    Library(("pydantic_core",), Trait.KNOWN, types={"PydanticUndefinedType": Treatment.SENTINEL}),
    Library(
        ("numpy",),
        Trait.KNOWN,
        types={"dtype": Treatment.TEXT, "Generator|RandomState": Treatment.JITTER},
    ),
    Library(
        ("pandas",),
        Trait.KNOWN,
        types={"Timestamp|Timedelta|Period|Interval|NaTType|NAType": Treatment.TEXT},
    ),
    Library(("pytz",), Trait.KNOWN, types={"BaseTzInfo": Treatment.TEXT}),
    Library(("tiktoken",), Trait.KNOWN, types={"Encoding": KeyAttributes(("name",))}),
    Library(
        (
            "PIL",
            "annotated_types",
            "attr",
            "attrs",
            "bs4",
            "dotenv",
            "jinja2",
            "jiter",
            "json_repair",
            "jsonschema",
            "markupsafe",
            "msgspec",
            "orjson",
            "pydantic_settings",
            "regex",
            "scipy",
            "typing_extensions",
            "yaml",
        ),
        Trait.KNOWN,
    ),
)
