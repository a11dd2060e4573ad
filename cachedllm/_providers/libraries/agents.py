"""Agent frameworks. They keep state that the key cannot see, so none is a known library."""

from cachedllm._providers.libraries._library import Library, Trait

LIBRARIES = (
    Library(("agents", "pydantic_ai", "smolagents"), Trait.PROVIDER),
    Library(("dspy", "llama_index"), Trait.SDK | Trait.PROVIDER | Trait.GLOBAL_MODEL),
)
