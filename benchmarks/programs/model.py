"""The helpers through which every program asks the model."""

from .cache import NAME

if NAME == "langchain":
    from .with_langchain import chat, embed
else:
    from .with_openai import chat, embed

__all__ = ["chat", "embed"]
