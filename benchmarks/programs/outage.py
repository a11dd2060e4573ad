"""Summarises tickets, with a default for when the model gives nothing."""

import openai

from .cache import on_task
from .model import chat


@on_task
def summarise(ticket):
    try:
        message = chat([{"role": "user", "content": f"Summarise: {ticket}"}])
    except openai.APIError:
        return "(unavailable)"
    return message.get("content") or "(no summary)"


def summarise_all(start, stop):
    for number in range(start, stop):
        yield summarise(f"Ticket {number}")
