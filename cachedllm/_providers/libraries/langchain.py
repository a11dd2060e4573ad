"""LangChain. Its core and chat models are known, and its agents are not."""

from cachedllm._providers.libraries._library import (
    LOCKS,
    PROVIDER_SDK,
    KeyAttributes,
    Library,
    Trait,
    Treatment,
)
from cachedllm._providers.libraries.google import GOOGLE_SETTINGS
from cachedllm._providers.libraries.stainless import OPENAI_SETTINGS

_ANY_MODEL = (*OPENAI_SETTINGS, "ANTHROPIC_BASE_URL")
_CHAT_MODELS = (
    "langchain_aws",
    "langchain_cerebras",
    "langchain_cohere",
    "langchain_deepseek",
    "langchain_fireworks",
    "langchain_groq",
    "langchain_mistralai",
    "langchain_ollama",
    "langchain_openrouter",
    "langchain_perplexity",
    "langchain_together",
    "langchain_xai",
)

LIBRARIES = (
    Library(
        ("langchain_core",),
        Trait.KNOWN | Trait.SDK,
        types={
            "RunnableLambda": KeyAttributes(("func", "afunc")),
            "RunnableGenerator": KeyAttributes(("_transform", "_atransform")),
            f"BaseCallback(Handler|Manager)|{LOCKS}": Treatment.IGNORED,
        },
        result_modules=("documents", "messages", "outputs"),
    ),
    Library(("langchain",), Trait.SDK | Trait.PROVIDER, endpoint_settings=_ANY_MODEL),
    Library(("langchain.chat_models",), PROVIDER_SDK, endpoint_settings=_ANY_MODEL),
    Library(("langchain_openai",), PROVIDER_SDK, endpoint_settings=OPENAI_SETTINGS),
    Library(
        ("langchain_anthropic",),
        PROVIDER_SDK,
        endpoint_settings=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
    ),
    Library(("langchain_google_genai",), PROVIDER_SDK, endpoint_settings=GOOGLE_SETTINGS),
    Library(_CHAT_MODELS, PROVIDER_SDK),
    Library(("langchain_text_splitters",), Trait.KNOWN | Trait.SDK),
    Library(("langgraph",), Trait.SDK | Trait.PROVIDER),
    # Their models may run in this process, or speak gRPC.
    Library(
        (
            "langchain_classic",
            "langchain_community",
            "langchain_google_vertexai",
            "langchain_huggingface",
        ),
        Trait.SDK,
    ),
)
