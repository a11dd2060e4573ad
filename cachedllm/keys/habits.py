"""What the methods of a user's class do with its attributes."""

import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import NamedTuple

from cachedllm.keys.instructions import listing
from cachedllm.keys.uses import uses
from cachedllm.origins import is_users_class, is_users_function, is_wrapper, per_type


class Habits(NamedTuple):
    """Names of attributes, by what happens to them after `__init__`."""

    changed: set[str]
    logged: set[str]  # changed on the way to an answer, as opposed to by a plain setter
    assigned: set[str]
    passed: set[str]


@per_type
def habits(cls: type) -> Habits:
    found = Habits(set(), set(), set(), set())
    for code in _methods(cls):
        answers = _answers(code)
        for path, action in uses(code).paths:
            if path[:2] == ("parameter", "self") and path.steps:
                name = path.steps[0][1]
                if action in ("mutate", "change", "adjust"):
                    found.changed.add(name)
                    if answers:
                        found.logged.add(name)
                elif action in ("pass", "call", "relay"):
                    found.passed.add(name)
                elif action in ("assign", "fill"):
                    found.assigned.add(name)
    return found


def _methods(cls: type) -> Iterator[CodeType]:
    for base in filter(is_users_class, cls.__mro__):
        for name, member in vars(base).items():
            is_method = type(member) is FunctionType or is_wrapper(member)
            if is_method and (name == "__call__" or not name.startswith("__")):
                function = inspect.unwrap(member)
                if is_users_function(function):
                    yield function.__code__


def _answers(code: CodeType) -> bool:
    """Whether it returns or yields anything but None."""
    return any(
        op.name in ("RETURN_VALUE", "YIELD_VALUE") and before[:2] != ("LOAD_CONST", None)
        for before, op in pairwise(listing(code).ops)
    )
