"""The default rule on what is worth keeping."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cachedllm.providers import answers
from cachedllm.providers.answers import Reading, Usage

_ERROR = re.compile(r"[\W_]{0,20}error\b", re.IGNORECASE)


def is_failure(result: Any) -> bool:
    """Whether this is a failure that was returned instead of raised."""
    if isinstance(result, str):
        return _ERROR.match(result) is not None
    error = result.get("error") if isinstance(result, Mapping) else None
    return isinstance(error, str | int | dict | list | tuple) and bool(error)


def judge(result: Any) -> tuple[bool, list[Usage]]:
    """Whether a result is worth keeping, and the tokens that went into it."""
    if (
        result is None
        or is_failure(result)
        or (isinstance(result, str | bytes) and not result.strip())
    ):
        return False, []
    # Responses are often returned in company: `(text, response)`, or a list of them.
    parts: Iterable[Any] = [result]
    if type(result) in (tuple, list) or (type(result) is dict and answers.read(result) is None):
        parts = result.values() if type(result) is dict else result
    elif raw := getattr(result, "__dict__", {}).get("_raw_response"):  # instructor's
        parts = [raw]
    readings: list[Reading] = [reading for part in parts if (reading := answers.read(part))]
    empty = readings and not readings[-1].content
    usage = [reading.usage for reading in readings if reading.usage]
    return not (empty or any(reading.bad for reading in readings)), usage
