"""Remove from a request's body what differs between two runs of the same request.

Invariant: two bodies become equal only if they ask the model the same thing.
Trade-off: this runs on every hit, so a body is parsed only if a search finds a random id in it.
"""

import json
import re
from contextlib import suppress

from cachedllm._providers.fields import Fields
from cachedllm._providers.formats import PROVIDERS

_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)

# Where a reply gave its tool calls no ids, frameworks make them up from a UUID.
_UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{4,8}"
_RANDOM_ID = re.compile(rf"(?:[a-z_]+_)?{_UUID}")
# It looks back for `id`, since a search that starts with a common letter takes three times as long.
_HAS_RANDOM_ID = re.compile(rf'":(?<=id":) ?"{_RANDOM_ID.pattern}'.encode())

# The OpenAI Agents SDK's routing hint for one run, and a made-up id that smolagents quotes as text.
# Each is listed under a part of it that can be searched for quickly.
_NOISE = {
    b"agents-sdk:run:": re.compile(rb'("prompt_cache_key": ?"agents-sdk:run:)[^"]*'),
    b"'type': 'function'": re.compile(
        rf"(\{{'id': '){_RANDOM_ID.pattern}(?=', 'type': 'function')".encode()
    ),
}


def canonical_body(content_type: str, body: bytes) -> bytes:
    """The body as it goes into a request's key."""
    if boundary := _BOUNDARY.search(content_type):
        return body.replace(b"--" + boundary[1].encode(), b"--boundary")
    for sign, noise in _NOISE.items():
        if sign in body:
            body = noise.sub(rb"\1", body)
    if _HAS_RANDOM_ID.search(body):
        with suppress(Exception):  # not a model request after all
            return _number_tool_calls(json.loads(body))
    return body


def _number_tool_calls(body: Fields) -> bytes:
    """Number the random ids in order, so that each result still belongs to the same call."""
    numbers: dict[str, int] = {}

    def number(found: re.Match[str]) -> str:
        return f"<call {numbers.setdefault(found[0], len(numbers))}>"

    for provider in PROVIDERS.values():
        for call in provider.tool_calls(body):
            for name in sorted(call.keys() & {"id", "tool_call_id"}):
                call[name] = _RANDOM_ID.sub(number, str(call[name]))
    return json.dumps(body).encode()
