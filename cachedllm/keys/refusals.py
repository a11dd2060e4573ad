"""Why an argument cannot be keyed, and what to do about it."""

import io
import json
import math
from decimal import Decimal
from typing import Any

from cachedllm.keys.contents import OpaqueError
from cachedllm.origins import package

MAX_DEPTH = 100
SAMPLING = ("temperature", "top_p")


class RefusedError(Exception):
    """An argument cannot be keyed. The path to it is gathered on the way out."""

    def __init__(self, reason: str, fix: str) -> None:
        self.reason, self.fix = reason, fix
        self.path: list[str] = []


class TooDeepError(RefusedError):
    def __init__(self) -> None:
        super().__init__(f"contains itself, or is nested past {MAX_DEPTH} levels", "Flatten it")


def refuse_unusable_number(value: Any, name: str) -> None:
    cls = type(value)
    scalar = package(cls.__module__) == "numpy" and cls.__name__.startswith("float")
    if scalar or isinstance(value, float | Decimal):
        if value.is_nan() if isinstance(value, Decimal) else math.isnan(value):
            raise RefusedError("is NaN", "Pass a real value")
        if name in SAMPLING and math.isinf(value):
            raise RefusedError("is infinite", "Pass a finite number")


def subscript(name: str) -> str:
    """A key that is not a plain name may be a piece of a prompt."""
    return f"[{json.dumps(name)}]" if name.isidentifier() and len(name) < 40 else "[...]"


def refusal_of(value: Any, error: Exception) -> RefusedError:
    name = type(value).__name__
    what = f"is {'an' if name[0].lower() in 'aeiou' else 'a'} {name}"
    if not isinstance(error, OpaqueError):
        return RefusedError(f"{what}, and describing it raised {type(error).__name__}", "Mend that")
    if isinstance(value, io.IOBase):
        return RefusedError(f"{what} that is closed or cannot seek", "Pass its content")
    if hasattr(value, "__next__") or hasattr(value, "__anext__"):
        return RefusedError(what, "Pass a list")
    return RefusedError(what, f"Call register({name}, key=...)")
