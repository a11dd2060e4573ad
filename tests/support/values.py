"""Random values for property tests, drawn from few atoms so that near misses are common."""

import dataclasses
import enum
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel

Pair = namedtuple("Pair", "left right")


class Level(enum.IntEnum):
    ONE = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: Any


class Model(BaseModel):
    content: Any


ATOMS = [
    *(None, True, False, 0, 1, -1, 2**63, 2**64, -(10**30), 0.0, 1.0, float("inf"), 1j, Level.ONE),
    *("", "1", "a", "a:", ":", "$", "list", "é", "\ud800", "a" * 600, b"", b"1", b"a" * 600),
    *(Decimal("1"), Decimal("1.0"), UUID(int=1), PurePosixPath("a"), timedelta(1), time(1)),
    *(date(2027, 1, 1), datetime(2027, 1, 1), datetime(2027, 1, 1, tzinfo=UTC)),
]


def random_value(dice, depth):
    if depth == 0:
        return dice.choice(ATOMS)

    def some(depth=depth - 1):
        return [random_value(dice, depth) for _ in range(dice.randrange(3))]

    def one():
        return random_value(dice, depth - 1)

    makers = [
        some,
        lambda: tuple(some()),
        lambda: set(some(0)),
        lambda: frozenset(some(0)),
        lambda: {name: one() for name in some(0)},
        lambda: OrderedDict((name, one()) for name in some(0)),
        lambda: {"role": dice.choice("ua"), "content": dice.choice(["", "a", "aa", one()])},
        lambda: Pair(one(), one()),
        lambda: Box(one()),
        lambda: Model(content=one()),
        lambda: SimpleNamespace(content=one()),
    ]
    return dice.choice(makers)()


def canonical(value):
    """Equal exactly when two values have the same types and content throughout."""
    if isinstance(value, dict):
        parts = tuple(map(canonical, value.items()))
    elif isinstance(value, list | tuple):
        parts = tuple(map(canonical, value))
    elif isinstance(value, set | frozenset):
        parts = frozenset(map(canonical, value))
    elif isinstance(value, Box | Model | SimpleNamespace):
        parts = canonical(value.content)
    else:
        parts = ascii(value)
    return type(value), parts
