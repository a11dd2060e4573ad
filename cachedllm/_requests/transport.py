"""What an HTTP stack has to offer, so that the logic of one request is written once.

Every method that may wait is a coroutine. A blocking stack's never suspends, and its adapter runs
the whole exchange with `finish`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

Headers = Sequence[tuple[str, str]]  # names in lower case
Response = TypeVar("Response")  # the stack's own class


class HttpRequest(NamedTuple):
    """A request as it would go out. `body` is None if it cannot be read without using it up."""

    method: str
    url: str
    headers: Headers
    body: bytes | None


class HttpReply(NamedTuple):
    """A whole reply. Its body is not compressed, and no header gives its length or encoding."""

    status: int
    headers: Sequence[Sequence[str]]  # each is a name in lower case, and a value
    body: bytes
    seconds: float  # that it took when it was paid for


class Listener(Protocol):
    """Hears a reply's body as its reader does. No method raises, and all are safe after the end."""

    @property
    def wants_rest(self) -> bool:
        """Whether the model has finished, and only a short tail such as the usage is still to come.

        If the reader lets go now, the adapter may first read that tail for the listener.
        """

    async def received(self, data: bytes) -> None:
        """Some more of the body, decompressed, just before the reader gets it."""

    async def ended(self) -> None:
        """The body is over, and the connection did not fail."""

    async def failed(self) -> None:
        """The connection failed or timed out, or the body could not be decompressed."""

    async def closed(self) -> None:
        """The reader has let go of the reply, whether or not it was read to its end."""


class Transport(Protocol[Response]):
    """One request on one HTTP stack."""

    async def send(self, body: bytes | None = None) -> Response:
        """Send the request as the stack would have, or with this body in place of its own."""

    def head(self, response: Response) -> tuple[int, Headers]:
        """The status and the headers."""

    async def read(self, response: Response) -> bytes:
        """The whole body, decompressed. The response is then used up, and is closed."""

    def tap(self, response: Response, listener: Listener) -> Response:
        """A response that behaves as this one does, and tells the listener of its body."""

    def build(self, reply: HttpReply) -> Response:
        """A response that needs no connection."""

    async def close(self, response: Response) -> None:
        """Hang up on a tapped response whose reader has gone away. Safe to call again."""
