"""Tell a model request from other traffic, and judge its reply as the bytes go by.

Invariant: nothing here raises, and a reply that cannot be read is never complete.
Trade-off: a request is known by its path and the fields of its body, and not by its host, so that
gateways and local servers work. An application's own route may match too; its reply then shows
that it is other traffic.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from cachedllm._providers.answer import Answer, Expected, ResponseInfo
from cachedllm._providers.fields import Fields, Json, fields
from cachedllm._providers.formats import BAD_ENDINGS, ENDPOINTS
from cachedllm._providers.framing import DONE, Framing, framing_for, media_type_of
from cachedllm._providers.provider import Endpoint, Reader

# A part's name, and the start of its value unless it is a file.
_FORM_FIELD = re.compile(rb'form-data; name="(\w+)"(?:\r\n\r\n([^\r]{0,200}))?')


class ReplyReader(Protocol):
    """Judges one 2xx reply. Only a plain JSON body is held in memory."""

    def feed(self, data: bytes) -> None:
        """Take the next decompressed bytes."""

    @property
    def finished(self) -> bool:
        """Whether a stream has given every finish reason, though its usage may be yet to come."""

    @property
    def answered(self) -> bool:
        """Whether a stream's last event has arrived, so that stopping now is reading to the end."""

    def info(self, at_eof: bool) -> ResponseInfo | None:
        """The verdict, once the body has ended (`at_eof`) or if its reader stops here.

        None if the reply is well formed, but is not in the provider's format at all.
        """


class ModelRequest(NamedTuple):
    """A request that asks a model, as far as its URL and body can tell."""

    endpoint: Endpoint
    expected: Expected
    model: str

    @property
    def stateful(self) -> bool:
        """Whether it depends on or changes state on the server, and so must not be cached."""
        return self.expected.stateful

    def reader(self, content_type: str) -> ReplyReader:
        media_type = media_type_of(content_type)
        answer = Answer(BAD_ENDINGS, self.expected, self.model)
        if media_type.startswith(self.endpoint.media):
            return _MediaReader(answer)
        return _EventReader(answer, framing_for(media_type), self.endpoint.read)


def recognize(url: str, content_type: str, body: bytes) -> ModelRequest | None:
    """The model request that this POST makes, or None for other traffic."""
    with suppress(Exception):  # no provider would accept it
        path = unquote(urlsplit(url).path).rstrip("/")
        for endpoint in ENDPOINTS:
            if route := re.search(f"{endpoint.path}$", path):
                asked = route.groupdict() | _parse_body(content_type, body)
                if asked.keys() >= endpoint.needs:
                    return ModelRequest(endpoint, endpoint.expect(asked), asked.get("model", ""))
    return None


def _parse_body(content_type: str, body: bytes) -> Fields:
    if content_type.lower().startswith("multipart/"):
        found = _FORM_FIELD.findall(body)
        return {name.decode(): value.decode(errors="replace") for name, value in found}
    return fields(json.loads(body))


class _MediaReader:
    """For a body that is the answer itself, such as audio. Only HTTP can say where it ends."""

    finished = False
    answered = False

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def feed(self, data: bytes) -> None:
        self._answer.add_output(data.strip())

    def info(self, at_eof: bool) -> ResponseInfo:
        return self._answer.info(complete=at_eof)


class _EventReader:
    """For JSON, whole or as a stream of events."""

    def __init__(self, answer: Answer, framing: Framing, read: Reader) -> None:
        self._answer = answer
        self._framing = framing
        self._read = read
        self._events = 0
        self._is_providers = False  # one of the events was in the provider's format
        self._is_broken = False  # damaged, or interrupted by an error
        self._is_closed = False

    def feed(self, data: bytes) -> None:
        if not self._is_broken:
            self._take(self._framing.feed(data))

    @property
    def finished(self) -> bool:
        return self._answer.finished and not self._is_broken

    @property
    def answered(self) -> bool:
        return self._answer.answered and not self._is_broken

    def info(self, at_eof: bool) -> ResponseInfo | None:
        if not (at_eof or self.answered):  # judge what has come, and stay ready for more
            return deepcopy(self).info(at_eof=True)
        if at_eof and not self._is_closed:
            self._is_closed = True
            self._take(self._framing.close())
        if self._is_broken:
            return self._answer.info(complete=False)
        if self._events and not self._is_providers:
            return None
        return self._answer.info(self._answer.may_stop if at_eof else self._answer.answered)

    def _take(self, events: Iterable[Json]) -> None:
        try:
            for event in events:
                if event is DONE:
                    self._answer.terminate()
                else:
                    self._take_event(fields(event))
        except Exception:  # whatever a damaged reply makes a parser or a reader raise
            self._is_broken = True

    def _take_event(self, event: Fields) -> None:
        """Every provider reports an error in the same two ways, even under a status of 200."""
        is_providers = self._read(event, self._answer)
        self._events += 1
        self._is_providers |= is_providers
        if event.get("error") or event.get("type") == "error":
            self._answer.fail_if(True)
            self._is_broken |= not is_providers
