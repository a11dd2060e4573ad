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
        options=lambda numpy: numpy.get_printoptions(),
    ),
    Library(
        ("pandas",),
        Trait.KNOWN,
        types={"Timestamp|Timedelta|Period|Interval|NaTType|NAType": Treatment.TEXT},
        options=lambda pandas: vars(pandas.options.display),
    ),
    Library(("PIL",), Trait.KNOWN, distribution="pillow"),
    Library(("attr", "attrs"), Trait.KNOWN, distribution="attrs"),
    Library(("bs4",), Trait.KNOWN, distribution="beautifulsoup4"),
    Library(("dotenv",), Trait.KNOWN, distribution="python-dotenv"),
    Library(("yaml",), Trait.KNOWN, distribution="pyyaml"),
    Library(("pytz",), Trait.KNOWN, types={"BaseTzInfo": Treatment.TEXT}),
    Library(("tiktoken",), Trait.KNOWN, types={"Encoding": KeyAttributes(("name",))}),
    Library(
        (
            "annotated_types",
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
        ),
        Trait.KNOWN,
    ),
)
