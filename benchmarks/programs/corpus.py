"""Embeds documents, a hundred at a time."""

from .cache import on_task
from .model import embed


@on_task
def embed_batch(texts):
    return embed([text.strip() for text in texts])


def embed_all(start, stop, edited=()):
    texts = [f"Document {n}, {'revised' if n in edited else 'draft'}" for n in range(start, stop)]
    for first in range(0, len(texts), 100):
        yield from embed_batch(texts[first : first + 100])
