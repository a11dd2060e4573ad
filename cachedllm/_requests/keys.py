"""What makes two HTTP requests the same: all of them but credentials and per-request noise.

A header that is missing from these lists costs a miss. One that is listed wrongly could serve
another request's answer, so the lists hold only what cannot shape an answer.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from urllib.parse import urlsplit

from blake3 import blake3
from ormsgpack import OPT_SORT_KEYS

from cachedllm._providers.libraries import is_credential
from cachedllm._requests.transport import Headers, HttpRequest
from cachedllm._support.packing import pack

_VERSION = "cachedllm-request-v1"

_name = itemgetter(0)  # of a header

_NOISE = (
    # How the bytes travel. The content type has a random boundary, and the body shows the type.
    r"connection|keep-alive|expect|date|accept-encoding|transfer-encoding|proxy-.*",
    r"content-(length|type)|x-server-timeout",
    # Which client sent them, and which attempt this is.
    r"(.*-)?user-agent|x-stainless-.*|x-fern-.*|x-goog-api-client|amz-sdk-.*",
    r"x-amz-(date|content-sha256)|(.*-)?idempotency-key",
    # Tracing.
    r"(.*-)?(request|correlation|trace|span)-?id|trace(parent|state)|(.*-)?baggage",
    r"(sentry|langsmith)-trace|b3|x-b3-.*|x-datadog-.*|x-cloud-trace-context|newrelic",
)
_IGNORED_HEADER = re.compile("|".join(_NOISE))

# Of a reply
_FRAMING = "content-length", "content-encoding", "transfer-encoding", "connection", "keep-alive"


def request_digest(request: HttpRequest, body: bytes) -> str:
    """`body` stands in for the request's own."""
    headers = sorted(compress(request.headers, map(_counts, map(_name, request.headers))))
    url = _without_credentials(request.url)
    if (implied := ("host", url[1])) in headers:  # any other host may choose another model
        headers.remove(implied)
    return blake3(pack((_VERSION, url, headers))).update(body).hexdigest()


def key_from(*parts: object) -> str:
    """64 hexadecimal digits. The order of a dict's fields does not count."""
    return blake3(pack((_VERSION, *parts), OPT_SORT_KEYS)).hexdigest()


def content_type(headers: Iterable[Sequence[str]]) -> str:
    for name, value in headers:
        if name == "content-type":
            return value
    return ""


def unframed(headers: Headers) -> Headers:
    """A reply's headers, without those that say how its bytes travelled."""
    return [header for header in headers if header[0] not in _FRAMING]


def headers_to_store(headers: Headers) -> list[list[str]]:
    return [list(header) for header in unframed(headers) if not is_credential(header[0])]


def host_of(url: str) -> str:
    """As much of a URL as a message may show. The rest may hold a prompt or a credential."""
    return urlsplit(url).netloc.rpartition("@")[2]


@lru_cache(512)
def _counts(header_name: str) -> bool:
    return not (is_credential(header_name) or _IGNORED_HEADER.fullmatch(header_name))


@lru_cache(128)
def _without_credentials(url: str) -> tuple[str, ...]:
    parts = urlsplit(url)
    pairs = [(pair.partition("=")[0], pair) for pair in parts.query.split("&")]
    query = [pair for name, pair in pairs if name != "key" and not is_credential(name)]
    return parts.scheme, host_of(url), parts.path, "&".join(query)
