"""A call's inputs by name, as an entry records them for `explain`."""

import json
import re
from typing import Any

from cachedllm.calls.call import Call
from cachedllm.keys.names import inside, split_path, without
from cachedllm.keys.plan import LEFT_OUT
from cachedllm.origins import is_model
from cachedllm.packing import digest, pack
from cachedllm.providers.libraries import is_credential

_DATA = str, int, float, list, tuple, dict
_LONGEST_READ = 20_000  # characters of a read that `keep_inputs` keeps
_SECRET_NAME = re.compile(r"(.*[_-])?(keys?|token|auth|pass(wd)?|pwd|dsn)", re.IGNORECASE)
# A bearer token, a provider's key, and a URL's user or key.
_IN_TEXT = re.compile(
    r"(?<=Bearer )[^\s\"]+|\bsk-[\w-]{8,}|(?<=://)[^\s/@\"]+(?=@)|(?<=[?&]key=)[^\s&\"]+"
)


def named_marks(call: Call) -> dict[str, str]:
    """A short digest of each input, under `what it is:its name`."""
    marks: dict[str, Any] = {f"revision:{name}": label for name, label in call.revisions.items()}
    if version := call.function.options.version:
        marks["option:version"] = version
    if call.sample:
        marks["option:sample"] = call.sample
    if call.label is not None:
        marks["option:key"] = str(call.label)
    else:
        request = call.request
        marks |= {f"argument:{name}": mark for name, mark in request.field_marks.items()}
        labels: dict[str, str] = {}
        for plan, _ in request.plans:
            labels = plan.labels | labels
            for name, mark in plan.code.items():
                marks[f"function:{name}"] = marks.get(f"function:{name}", b"") + mark
        for name, mark in request.read_marks.items():
            if mark.strip(LEFT_OUT):
                marks[f"{labels.get(name, 'attribute')}:{name}"] = mark
    return {name: digest(pack(mark))[:6].hex() for name, mark in marks.items()}


def readable_inputs(call: Call) -> dict[str, str]:
    """For `keep_inputs`: the arguments, and the reads that are plain data, less credentials."""
    reads = call.request.read_values() if call.label is None else {}
    ignored = call.function.options.ignore
    kept = {
        name: _IN_TEXT.sub("…", _readable(without(value, inside(split_path(name), ignored))))[
            :_LONGEST_READ
        ]
        for name, value in reads.items()
        if type(value) in _DATA and call.request.read_marks[name] != LEFT_OUT
    }
    kept |= {
        name: _readable(value)
        for name, value in call.fields.items()
        if type(value).__name__ not in ("NotGiven", "Omit")
    }
    return {
        name: text for name, text in kept.items() if not any(map(_may_be_secret, split_path(name)))
    }


def _may_be_secret(name: str) -> bool:
    """Wider than the key's tests, since leaving out too much costs nothing here."""
    return is_credential(name) or _SECRET_NAME.fullmatch(name) is not None


def _readable(value: Any) -> str:
    return value if type(value) is str else json.dumps(_plain(value, 0), ensure_ascii=False)


def _plain(value: Any, depth: int) -> Any:
    if (
        value is None
        or isinstance(value, str | float)
        or (isinstance(value, int) and abs(value) < 1e99)
    ):
        return value
    if depth < 12 and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if depth < 12 and (isinstance(value, dict) or is_model(type(value))):
        parts = value if isinstance(value, dict) else {n: v for n, v in vars(value).items() if v}
        return {
            str(n): _plain(v, depth + 1) for n, v in parts.items() if not _may_be_secret(str(n))
        }
    return f"<{value.__name__ if isinstance(value, type) else type(value).__name__}>"
