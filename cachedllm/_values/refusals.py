"""Why a value cannot be keyed, and what to do about it."""

import io
import json
import math
from decimal import Decimal
from typing import SupportsFloat, cast

from cachedllm._support.origins import declares, per_type, short_name

MAX_DEPTH = 100
MAX_BYTES = 100_000_000  # for one argument or read
SAMPLING = ("temperature", "top_p")


class OpaqueError(Exception):
    """This value's content cannot be known."""


class RefusedError(Exception):
    """An input cannot be keyed. The path to the part at fault is gathered on the way out."""

    def __init__(self, reason: str, fix: str) -> None:
        self.reason, self.fix = reason, fix
        self.path: list[str] = []  # innermost first


class UnusableNumberError(RefusedError):
    """NaN, or infinity as a sampling parameter, which is a mistake of the caller's."""


class TooDeepError(RefusedError):
    def __init__(self) -> None:
        super().__init__(f"contains itself, or is nested past {MAX_DEPTH} levels", "Flatten it")


class TooLargeError(RefusedError):
    def __init__(self) -> None:
        reason = f"holds over {MAX_BYTES // 1_000_000} MB"
        super().__init__(reason, "Use only the part that is needed")


def refuse_if_too_large(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLargeError


def refuse_unusable_number(value: object, name: str) -> None:
    """Raise if it is NaN, or is infinite under the name of a sampling parameter."""
    if not _may_be_nan(type(value)):
        return
    number = cast(SupportsFloat, value)
    is_nan = number.is_nan() if isinstance(number, Decimal) else math.isnan(number)
    if is_nan:
        raise UnusableNumberError("is NaN", "Pass a real value")
    if name in SAMPLING and math.isinf(number):
        raise UnusableNumberError("is infinite", "Pass a finite number")


@per_type
def _may_be_nan(cls: type) -> bool:
    names = {"builtins.float", "decimal.Decimal", "numpy.floating"}
    return not names.isdisjoint(map(short_name, cls.__mro__))


def subscript(name: str) -> str:
    """A dict's key as a step in a path. One that is not a plain name may be a piece of a prompt."""
    return f"[{json.dumps(name)}]" if name.isidentifier() and len(name) < 40 else "[...]"


def refusal_of(cls: type, error: Exception) -> RefusedError:
    """For an instance of this class, whose content could not be had."""
    name = cls.__name__
    what = f"is {'an' if name[0].lower() in 'aeiou' else 'a'} {name}"
    if not isinstance(error, OpaqueError):
        return RefusedError(f"{what}, and describing it raised {type(error).__name__}", "Mend that")
    if issubclass(cls, io.IOBase):
        return RefusedError(f"{what} that is closed or cannot seek", "Pass its content")
    if declares(cls, "__next__") or declares(cls, "__anext__"):
        return RefusedError(what, "Pass a list")
    return RefusedError(what, f"Call register({name}, key=...)")
