"""One request, through the openai SDK."""

from openai import OpenAI

from .cache import on_request

client = OpenAI(max_retries=0)


@on_request
def chat(messages, sample=0, **options):
    """`sample` is not sent. It is there for a decorator to tell samples apart."""
    response = client.chat.completions.create(model="gpt-5", messages=messages, **options)
    return response.choices[0].message.model_dump(exclude_none=True)


@on_request
def embed(texts):
    response = client.embeddings.create(model="embedder", input=texts, dimensions=8)
    return [item.embedding for item in response.data]
