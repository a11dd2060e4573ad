"""A call's arguments and reads as bytes for a key, each by the quickest way that is right for it.

A list of messages is packed in one go, and a client that has not changed keeps the bytes that it
had. Anything else is walked.

Invariant: two values have the same encoding only if all that counts in them is the same, and
encodings can be joined without ambiguity.
"""

from typing import NamedTuple

from cachedllm._support.origins import per_type
from cachedllm._values.definitions import CodeWalk, NameWalk
from cachedllm._values.identity import ByIdentity
from cachedllm._values.messages import pack_messages
from cachedllm._values.notes import Notes
from cachedllm._values.refusals import TooDeepError, refuse_if_too_large, refuse_unusable_number
from cachedllm._values.rules import Counts, argument_rule, read_rule
from cachedllm._values.sizes import MANY, estimate
from cachedllm._values.unchanged import copy_of

_CLIENT = Counts.KEY_ATTRIBUTES  # looking a member up on its enum is slow on Python 3.11


class Encoded(bytes):
    """Stands for a value that has been encoded already."""


class KeyEncoder(Notes):
    """Encodes the inputs of one call, and notes what it meets in them."""

    def argument(self, name: str, value: object) -> bytes:
        """Raises RefusedError if any part of the value cannot be keyed."""
        if type(value) is not list:
            if argument_rule(type(value)).counts is _CLIENT:
                return self._client(name, value, True)
            refuse_unusable_number(value, name)
        return self._encode(name, value, True)

    def read(self, name: str, value: object) -> bytes:
        """For a value that the code refers to. Raises only TooLargeError."""
        if read_rule(type(value)).counts is _CLIENT:
            return self._client(name, value, False)
        return self._encode(name, value, False)

    def _encode(self, name: str, value: object, in_argument: bool) -> bytes:
        if type(value) is list:
            if len(value) >= MANY:
                refuse_if_too_large(estimate(value))
            if packed := pack_messages(value, 0, in_argument):
                return self.shorten(name, packed)
        elif type(value) is Encoded:
            return bytes(value)
        walk = CodeWalk if self.with_code else NameWalk
        try:
            return walk(self, name, in_argument).encode(value)
        except TooDeepError:
            if in_argument:
                raise
        return self._deep_read(name, value)

    def _deep_read(self, name: str, value: object) -> bytes:
        """It may contain itself. If it is just too deep, it counts as something never seen."""
        try:
            return CodeWalk(self, name, in_argument=False, may_be_cyclic=True).encode(value)
        except TooDeepError:
            return CodeWalk(self, name, in_argument=False).encode(object())

    def _client(self, name: str, client: object, in_argument: bool) -> bytes:
        """A client's encoding is reused for as long as the client is unchanged."""
        clients = _encoded_clients(type(client))[in_argument]
        known: _EncodedClient | None = clients.get(client)
        if known is not None and known.copy == client:
            self.classes = dict.fromkeys(known.classes, name) | self.classes
            return known.encoded
        copy = copy_of(client)
        others, self.classes = self.classes, {}
        try:
            encoded = self._encode(name, client, in_argument)
            clients.put(client, _EncodedClient(copy, encoded, tuple(self.classes)))
        finally:
            self.classes |= others
        return encoded


class _EncodedClient(NamedTuple):
    copy: object
    encoded: bytes
    classes: tuple[type, ...]


@per_type
def _encoded_clients(cls: type) -> tuple[ByIdentity, ByIdentity]:
    """As reads, and as arguments."""
    return ByIdentity(), ByIdentity()
