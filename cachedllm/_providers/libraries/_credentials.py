"""The names that mark a credential, or a setting for how a request travels.

`is_api_key` is the only test that is applied to a name of the user's. The wider ones are for the
fields of a listed SDK, and for HTTP headers.
"""

import re
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import cast

_API_KEY = re.compile(
    r"[\w-]*api[_-]?(keys?|token)|([\w-]*[_-])?(hf_token"
    r"|aws_(access_key_id|secret_access_key|session_token))",
    re.IGNORECASE,
)
_SECRET = re.compile(
    r"([\w-]*[_-])?(auth(orization)?|cookie2?|password|secret|credentials|subscription[_-]key"
    r"|(auth|access|ad|bearer|csrf|refresh|security|session)[_-]token(_provider)?)",
    re.IGNORECASE,
)
_TRANSPORT = re.compile(
    r"(\w+_)?(timeout|retries|retry_options|proxy|callbacks|rate_limiter|verbose)"
    r"|http_(async_)?client|http_socket_options|cache|callback_manager|profile"
)
_TOKEN = re.compile(r"(Bearer )?[!-~]*\s*")  # one word of ASCII, as no prose is
_KEY_HOLDERS = frozenset(("NoneType", "Unset", "bytes", "SecretStr", "SecretBytes", "cycle"))
_SIGNS_OF_A_KEY = b"apikey", b"apitoken", b"api_", b"api-", b"hf_token", b"aws_", b"bearer "

# The fields in which SDKs attach the response's headers to a result.
HEADER_HOLDERS = frozenset(
    (
        "sdk_http_response",
        "_hidden_params",
        "_response_headers",
        "response_metadata",
        "generation_info",
        "ResponseMetadata",
    )
)


@lru_cache(4096)
def is_api_key(name: str) -> bool:
    """The narrow test, for the user's own names: a prompt may well hold a `SECRET`."""
    return _API_KEY.fullmatch(name) is not None


@lru_cache(4096)
def is_credential(name: str) -> bool:
    """The wide test, for an SDK's fields and for headers."""
    return is_api_key(name) or _SECRET.fullmatch(name) is not None


def is_key(name: str, value: object) -> bool:
    """Whether a value of the user's is an API key: it has both the name and the form of one."""
    if type(value) is str and value.startswith("Bearer ") and name.lower() == "authorization":
        return _looks_like_keys(value)
    return is_api_key(name) and _looks_like_keys(value)


def _looks_like_keys(value: object) -> bool:
    if type(value) is str:
        return _TOKEN.fullmatch(value) is not None
    if type(value) in (list, tuple, set, deque):
        return all(map(_looks_like_keys, cast(Iterable[object], value)))
    return type(value).__name__ in _KEY_HOLDERS


def may_hold_api_key(data: bytes) -> bool:
    """A quick look at packed data, which errs towards yes."""
    return any(map(data.lower().__contains__, _SIGNS_OF_A_KEY))


def is_transport(name: str) -> bool:
    """Whether an SDK's field says how a request travels, as opposed to what it asks."""
    return _TRANSPORT.fullmatch(name) is not None
