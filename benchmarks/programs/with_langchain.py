"""The same requests through LangChain, whose caches work only beneath its own models."""

from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_classic.storage import LocalFileStore
from langchain_core.messages import convert_to_openai_messages
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

llm = ChatOpenAI(model="gpt-5", max_retries=0)
embedder = CacheBackedEmbeddings.from_bytes_store(
    OpenAIEmbeddings(model="embedder", dimensions=8, check_embedding_ctx_length=False),
    LocalFileStore("vectors"),
    namespace="embedder",
    key_encoder="sha256",
)


def chat(messages, sample=0, **options):
    return convert_to_openai_messages(llm.invoke(messages, **options))


def embed(texts):
    return embedder.embed_documents(texts)
