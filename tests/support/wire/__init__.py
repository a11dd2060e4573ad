"""The response bodies and stream events of each API that the loopback provider speaks."""

from .anthropic import Messages
from .base import Delta, Reply
from .bedrock import Converse, Invoke
from .cohere import CohereChat
from .gemini import Gemini, Interactions
from .ollama import OllamaChat
from .openai import Chat, Embeddings, GroqChat, MistralChat, Responses

__all__ = ["ROUTES", "Delta", "Reply", "dialect"]

# A path's named groups are added to the request's body.
ROUTES = {
    r".*/chat/completions": Chat,
    r".*/responses": Responses,
    r".*/embeddings": Embeddings,
    r".*/messages": Messages,
    r".*/anthropic/models/(?P<model>.+):(rawPredict|streamRawPredict)": Messages,
    r".*/models/(?P<model>.+):(generateContent|(?P<stream>streamGenerateContent))": Gemini,
    r".*/interactions": Interactions,
    r"/model/(?P<model>.+)/converse(?P<stream>-stream)?": Converse,
    r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?": Invoke,
    r"/api/chat": OllamaChat,
    r"/v2/chat": CohereChat,
}


def dialect(api, user_agent):
    """Groq and Mistral have OpenAI's paths, so only the client tells which is meant."""
    for name, chat in ("groq", GroqChat), ("mistral", MistralChat):
        if api is Chat and name in user_agent.lower():
            return chat
    return api
