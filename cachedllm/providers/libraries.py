"""Which parts of a library's objects shape an answer, and which never do.

Classes go by `package.Name`, and a rule for a class holds for its subclasses.
"""

import re
from functools import lru_cache

from cachedllm.origins import per_type, short_name

_STAINLESS = ("openai", "anthropic", "groq", "cerebras", "together")  # one generator, one layout

# Never the user's own code, even when one of their functions is what was decorated.
_SDK = re.compile(
    "|".join(_STAINLESS) + r"|google|litellm|lang(chain|graph)\w*|instructor|mistralai|cohere"
    r"|ollama|dspy|llama_\w+|boto(3|core)|httpx2?|requests|aiohttp|torch|\w*transformers"
)

# The only modules that are imported because an entry names a class in them.
RESULT_MODULES = (
    *(f"{sdk}.{part}" for sdk in _STAINLESS for part in ("types", "lib.streaming", "pagination")),
    "google.genai.types",
    "instructor.dsl",
    "instructor.v2.dsl",
    "langchain_core.documents",
    "langchain_core.messages",
    "langchain_core.outputs",
    "litellm.types",
)

# Imported when the body imports them, because they hold the current request.
WEB_FRAMEWORKS = ("flask", "quart", "django")

# Where a response keeps a body that is streamed.
_BODIES = {"werkzeug.Response": "response", "starlette.StreamingResponse": "body_iterator"}

# Where an SDK finds its endpoint: environment variables, and attributes of its module.
_OPENAI = ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "OPENAI_API_VERSION")
_GOOGLE = (
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_LOCATION",
)
ENDPOINT_SETTINGS = {
    "openai": (*_OPENAI, "openai.base_url", "openai.azure_endpoint"),
    "anthropic": ("ANTHROPIC_BASE_URL", "AWS_REGION", "CLOUD_ML_REGION"),
    "google": _GOOGLE,
    "groq": ("GROQ_BASE_URL",),
    "ollama": ("OLLAMA_HOST",),
    "boto3": ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL"),
    "litellm": (*_OPENAI, "ANTHROPIC_API_BASE", "AZURE_API_BASE", "litellm.api_base"),
    "instructor": (*_OPENAI, "ANTHROPIC_BASE_URL"),
    "langchain": (*_OPENAI, "ANTHROPIC_BASE_URL"),
    "langchain_openai": _OPENAI,
    "langchain_anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
    "langchain_google_genai": _GOOGLE,
}

# Objects that count for these attributes alone. A client counts for its endpoint.
_ENDPOINT = (
    "_base_url _configured_base_url _data_residency _azure_deployment _api_version "
    "region aws_region project_id _custom_headers _custom_query"
)
FACETS = {
    name: tuple(attributes.split())
    for name, attributes in {
        **{f"{sdk}.BaseClient": _ENDPOINT for sdk in _STAINLESS},
        **{
            f"{sdk}.{form}APIResource": "_client"
            for sdk in _STAINLESS
            for form in ("Sync", "Async")
        },
        "google.Client": "_api_client",
        "google.AsyncClient": "_api_client",
        "google.BaseModule": "_api_client",
        "google.BaseApiClient": "vertexai project location _http_options.base_url "
        "_http_options.api_version _http_options.extra_body",
        "google._BaseChat": "_modules _model _config _curated_history",
        "botocore.BaseClient": "meta.endpoint_url meta.region_name",
        "boto3.Session": "region_name",
        "httpx.BaseClient": "_base_url _params",
        "requests.Session": "params",
        "aiohttp.ClientSession": "_base_url",
        "ollama.BaseClient": "_client",
        "mistralai.BaseSDK": "sdk_configuration.server_url sdk_configuration.server",
        "instructor.Instructor": "client mode kwargs",
        "langchain_core.RunnableLambda": "func afunc",
        "langchain_core.RunnableGenerator": "_transform _atransform",
        "string.Template": "template",
        "re.Pattern": "pattern flags",
        "tiktoken.Encoding": "name",
        "pydantic.TypeAdapter": "_type _config",
        "pydantic.FieldInfo": "default default_factory alias validation_alias serialization_alias "
        "title description examples json_schema_extra discriminator deprecated exclude metadata",
    }.items()
}

# Objects that count as their text.
TEXTUAL = {
    *("httpx.URL", "httpx.QueryParams", "yarl.URL", "pydantic._BaseUrl", "numpy.dtype"),
    *("pandas.Timestamp", "pandas.Timedelta", "pandas.Period", "pandas.Interval"),
    *("pandas.NaTType", "pandas.NAType", "pytz.BaseTzInfo"),
}

SENTINELS = {"NotGiven", "Omit", "PydanticUndefinedType", "ellipsis", "Unset"}

# Bags of attributes, which count as what they hold.
NAMESPACES = {"thread._local", "argparse.Namespace", "flask._AppCtxGlobals", "starlette.State"}

# Objects that count for nothing.
_PLUMBING = re.compile(
    r"(logging|structlog|loguru)\.(\w*Logger\w*|Handler|Formatter)"
    r"|opentelemetry\.\w*(Tracer|Span|Meter|Provider|Instrument)|prometheus_client\.Metric\w*Base"
    r"|ddtrace\.Tracer|statsd\.\w+|datadog\.DogStatsd|logfire\.Logfire|langsmith\.Client"
    r"|langfuse\.Langfuse|tqdm\.\w+|rich\.(Console|Progress|Status)|ipywidgets\.\w+Progress"
    r"|(tenacity|stamina|ratelimit|limits|aiolimiter|pyrate_limiter|filelock)\.\w+"
    r"|thread\.lock|\w+\.\w*(Lock|Semaphore|Limiter|Throttler)|concurrent\.Executor|ssl\.SSLContext"
    r"|(threading|queue|asyncio|anyio|trio|multiprocessing)"
    r"\.(Event|Condition|Barrier|(Simple)?Queue|Pool|AbstractEventLoop)"
    r"|(openai|anthropic)\.LazyProxy|(httpx|openai|anthropic)\.(Timeout|Limits)|botocore\.Config"
    r"|langchain_core\.BaseCallback(Handler|Manager)|streamlit\.DeltaGenerator"
    r"|django\.(Options|ModelState)|sqlalchemy\.(InstanceState|ClassManager|MetaData|registry)"
    r"|csv\.(writer|DictWriter)|cachedllm\.(cache_context|Block|Stats|\w+Store)"
)

# Sources of jitter. As an argument one is refused, since its seed may be meant to count.
RANDOM = {"random.Random", "numpy.Generator", "numpy.RandomState"}

# Packages whose decorators leave a function's answer alone.
TRANSPARENT_DECORATORS = {
    *("tenacity", "backoff", "stamina", "retry", "retrying", "ratelimit", "cachetools"),
    *("langsmith", "langfuse", "logfire", "opentelemetry", "ddtrace", "sentry_sdk", "weave"),
    *_STAINLESS,
    *(
        "flask",
        "litellm",
        "torch",
        "pydantic",
        "freezegun",
        "streamlit",
        "prometheus_client",
        "cachedllm",
    ),
}

# Fields of a library's object that say how a request travels, not what it asks.
_TRANSPORT = re.compile(
    r"(\w+_)?(timeout|retries|retry_options|proxy|callbacks|rate_limiter|verbose)"
    r"|http_(async_)?client|http_socket_options|cache|callback_manager|profile"
)
_API_KEY = re.compile(
    r"[\w-]*api[_-]?(keys?|token)|([\w-]*[_-])?(hf_token"
    r"|aws_(access_key_id|secret_access_key|session_token))",
    re.IGNORECASE,
)
_SIGNS_OF_A_KEY = b"apikey", b"apitoken", b"api_", b"api-", b"hf_token", b"aws_", b"bearer "
_PROSE = re.compile(r"\w \w")
_SECRET = re.compile(
    r"([\w-]*[_-])?(auth(orization)?|cookie2?|password|secret|credentials|subscription[_-]key"
    r"|(auth|access|ad|bearer|csrf|refresh|security|session)[_-]token(_provider)?)",
    re.IGNORECASE,
)

# Where SDKs attach the response's headers to a result.
HEADER_HOLDERS = frozenset(
    (
        "sdk_http_response",
        "_hidden_params",
        "_response_headers",
        "response_metadata",
        "generation_info",
        "ResponseMetadata",
    )
)


def is_sdk(package: str) -> bool:
    return _SDK.fullmatch(package) is not None


@per_type
def body_name(cls: type) -> str | None:
    return next(filter(None, (_BODIES.get(short_name(base)) for base in cls.__mro__)), None)


def is_plumbing(name: str) -> bool:
    return _PLUMBING.fullmatch(name) is not None


@lru_cache(4096)
def is_api_key(name: str) -> bool:
    """The narrow test, for the user's own names: a prompt may well hold a `SECRET`."""
    return _API_KEY.fullmatch(name) is not None


@lru_cache(4096)
def is_credential(name: str) -> bool:
    """The wide test, for a library's fields and for headers."""
    return is_api_key(name) or _SECRET.fullmatch(name) is not None


def is_key(name: str, value: object) -> bool:
    """Whether a value of the user's is an API key, by its name or as a header."""
    if type(value) is str and value.startswith("Bearer "):
        return is_api_key(name) or name.lower() == "authorization"
    return is_api_key(name) and not (
        type(value) in (bool, dict) or (type(value) is str and _PROSE.search(value))
    )


def may_hold_key(data: bytes) -> bool:
    """A quick look, which errs towards yes."""
    return any(map(data.lower().__contains__, _SIGNS_OF_A_KEY))


def is_transport(name: str) -> bool:
    return _TRANSPORT.fullmatch(name) is not None
