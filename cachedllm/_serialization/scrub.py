"""Takes credentials out of the response metadata that SDKs attach to a result."""

import copy
import operator
from collections.abc import Mapping

from cachedllm._providers.libraries import HEADER_HOLDERS, is_api_key, is_credential
from cachedllm._support.origins import is_model


def scrub_fields(fields: dict[str, object]) -> dict[str, object]:
    """The fields of a result, with those that hold a response's metadata made safe to store."""
    return fields | {name: _scrub(name, fields[name]) for name in HEADER_HOLDERS & fields.keys()}


def _scrub(name: object, value: object) -> object:
    """Metadata without API keys, or the cookies and credentials in its headers."""
    if isinstance(value, Mapping):
        is_secret = is_credential if str(name).lower().endswith("headers") else is_api_key
        kept = {
            inner: _scrub(inner, item)
            for inner, item in value.items()
            if not (isinstance(item, str | list) and is_secret(str(inner)))
        }
        is_same = len(kept) == len(value) and all(map(operator.is_, kept.values(), value.values()))
        return value if is_same and isinstance(value, dict) else kept  # a subclass stays one
    if is_model(type(value)):
        value = copy.copy(value)
        for fields in (vars(value), getattr(value, "__pydantic_extra__", None) or {}):
            fields.update({n: _scrub(n, v) for n, v in fields.items() if n.endswith("headers")})
    return value
