"""A call's inputs by name, as an entry records them for `explain`."""

import json
import re

from cachedllm._calls.call import Call
from cachedllm._calls.key import CallKey
from cachedllm._providers.libraries import is_credential
from cachedllm._support.origins import is_model
from cachedllm._support.packing import digest, pack
from cachedllm._values.names import inside, split_path, without

_DATA = str, int, float, list, tuple, dict
_LONGEST_READ = 20_000  # characters of a read that `keep_inputs` keeps
_DEEPEST = 12
_SECRET_NAME = re.compile(r"(.*[_-])?(keys?|token|auth|pass(wd)?|pwd|dsn)", re.IGNORECASE)
# A bearer token, a provider's key, and a URL's user or key.
_IN_TEXT = re.compile(
    r"(?<=Bearer )[^\s\"]+|\bsk-[\w-]{8,}|(?<=://)[^\s/@\"]+(?=@)|(?<=[?&]key=)[^\s&\"]+"
)


def named_digests(call: Call, key: CallKey) -> dict[str, str]:
    """A short digest of each input, under `what it is:its name`."""
    labels: dict[str, object] = {f"revision:{name}": it for name, it in key.revisions.items()}
    options = {"version": call.function.options.version, "sample": key.sample, "key": key.label}
    labels |= {f"option:{name}": value for name, value in options.items() if value}
    digests = {name: digest(pack(label))[:6].hex() for name, label in labels.items()}
    return digests if key.snapshot is None else digests | key.snapshot.named_digests()


def readable_inputs(call: Call, key: CallKey) -> dict[str, str]:
    """For `keep_inputs`: the arguments, and the reads that are plain data, less credentials."""
    kept = {}
    for name, value in key.snapshot.read_values().items() if key.snapshot else ():
        if type(value) in _DATA:
            keyed = without(value, inside(split_path(name), call.function.options.ignore))
            kept[name] = _IN_TEXT.sub("…", _readable(keyed))[:_LONGEST_READ]
    for name, value in call.fields.items():
        if type(value).__name__ not in ("NotGiven", "Omit"):
            kept[name] = _readable(value)
    return {
        name: text for name, text in kept.items() if not any(map(_may_be_secret, split_path(name)))
    }


def _may_be_secret(name: str) -> bool:
    """Wider than the key's tests, since leaving out too much costs nothing here."""
    return is_credential(name) or _SECRET_NAME.fullmatch(name) is not None


def _readable(value: object) -> str:
    return value if type(value) is str else json.dumps(_plain(value, 0), ensure_ascii=False)


def _plain(value: object, depth: int) -> object:
    """JSON's types, with the name of its class in place of any other object."""
    if is_model(type(value)):
        value = {name: part for name, part in vars(value).items() if part}
    match value:
        case None | str() | float():
            return value
        case int() if abs(value) < 1e99:  # Python refuses to print one of 4,300 digits
            return value
        case list() | tuple() if depth < _DEEPEST:
            return [_plain(item, depth + 1) for item in value]
        case dict() if depth < _DEEPEST:
            shown = {str(name): part for name, part in value.items()}
            return {n: _plain(v, depth + 1) for n, v in shown.items() if not _may_be_secret(n)}
    return f"<{value.__name__ if isinstance(value, type) else type(value).__name__}>"
