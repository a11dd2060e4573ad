"""Labels reviews."""

from .cache import cache, on_task
from .model import chat

PROMPT: cache.prompt_type = "Say whether the review is positive."


def parse(reply):
    return reply.split(":")[1]


@on_task
def label(review, sample=0):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": review}]
    reply = chat(messages, sample)["content"]
    return parse(reply)


def label_all(start, stop):
    for number in range(start, stop):
        yield label(f"Review {number}")


def five_samples(start, stop):
    for number in range(start, stop):
        yield label(f"Review {number}")
        for sample in range(1, 5):
            with cache.around_sample(sample):
                answer = label(f"Review {number}", sample)
            yield answer
