"""Libraries that run a model in this process."""

from cachedllm._providers.libraries._library import Library, Trait, Treatment

LIBRARIES = (
    Library(("torch",), Trait.SDK | Trait.TRANSPARENT, types={"device": Treatment.TEXT}),
    Library(("transformers", "sentence_transformers", "llama_cpp"), Trait.SDK),
)
