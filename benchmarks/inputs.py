"""Text and conversations of a given size, the same on every run."""

import functools
import random


def text(dice, size, letters="etaoin shrdlu cmfwyp.\n"):
    start = dice.randrange(100_000)
    return f"{dice.random()} {corpus(letters)[start : start + size]}"[:size]


@functools.cache
def corpus(letters):
    return "".join(random.Random(0).choices(letters, k=1_100_000))


def conversation(turns, size, **how):
    """A function from a seeded Random to a chat request's keyword arguments."""

    def request(dice):
        roles = ["user", "assistant"] * turns
        turn = [{"role": role, "content": text(dice, size, **how)} for role in roles[:turns]]
        return {"messages": turn, "model": "gpt-5"}

    return request
