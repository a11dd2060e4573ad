"""What one running call has sent and been given, from which the fate of its result is decided."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from cachedllm._entries.entry import Entry, StoredUsage
from cachedllm._requests.keys import host_of, request_digest
from cachedllm._requests.transport import HttpRequest

# How much is remembered of what was sent
_MOST_POSTS, _MOST_BODIES, _MOST_ECHOES = 20, 4, 8
_DAY = 86400  # seconds


@dataclass(slots=True)
class Traffic:
    """Counts are of this call's own requests. Failures, doubts and usage reach outer calls too."""

    outers: "tuple[Traffic, ...]"  # of the calls that it is inside, innermost first
    ttl: float | None
    has_cache_if: bool  # which then decides on every complete reply, good or not

    sent: int = 0
    replayed: int = 0
    asked_model: bool = False
    usage: list[StoredUsage] = field(default_factory=list)
    saved_usage: list[StoredUsage] = field(default_factory=list)
    saved_seconds: float = 0.0

    failure: str | None = None  # why some answer was not complete and good
    ends_in_failure: bool = False  # no stored answer has been used since
    doubt: str | None = None  # the first traffic that a whole hit would wrongly skip
    sent_the_time: bool = False  # a request held the current date or time
    is_good: bool = True  # or it was given an answer that only its `cache_if` can accept
    oldest: int | None = None  # when the oldest stored answer that it used was created

    # For telling whether it pays for the same thing in run after run
    paid_bodies: list[bytes] = field(default_factory=list)  # of the first requests to be answered
    echoes: list[str] = field(default_factory=list)  # bits of their answers, which a chat sends on
    had_to_pay: bool = False  # an answer had expired, or the server holds the conversation
    posts: dict[str, str] = field(default_factory=dict)  # other POSTs: a digest, and the host

    @property
    def has_requests(self) -> bool:
        return bool(self.sent or self.replayed)

    def count_sent(self) -> None:
        self.sent += 1

    def count_replayed(self) -> None:
        self.replayed += 1
        self.ends_in_failure = False

    def add_answer(
        self,
        request: HttpRequest,
        usage: Sequence[StoredUsage],
        good: bool = True,
        echoes: Sequence[str] = (),
    ) -> None:
        """A model has answered, and will be paid for it."""
        self._add_payments([request.body or b""], echoes)
        self.is_good &= good
        self.add_usage(usage, over_http=True)

    def add_inner_payments(self, inner: "Traffic") -> None:
        """Those of an inner call that has seen no repetition itself."""
        self._add_payments(inner.paid_bodies, inner.echoes)
        self.had_to_pay |= inner.had_to_pay

    def _add_payments(self, bodies: Sequence[bytes], echoes: Sequence[str]) -> None:
        if len(self.paid_bodies) < _MOST_BODIES:
            self.paid_bodies += bodies
        self.echoes = [*self.echoes, *echoes][-_MOST_ECHOES:]

    def add_savings(self, entry: Entry) -> None:
        """A stored answer was used in place of a request."""
        self.saved_seconds += entry.seconds
        self.saved_usage += entry.usage
        self.is_good &= entry.worthy
        self.add_usage(entry.usage, over_http=True)
        self.age_to(entry.created, self.ttl)

    def add_usage(self, usage: Sequence[StoredUsage], over_http: bool) -> None:
        """The tokens that went into an answer, whether or not it was paid for now."""
        for each in (self, *self.outers):
            each.asked_model |= over_http
            each.usage += usage

    def age_to(self, created: int, ttl: float | None) -> None:
        """A result is as old as the answers in it, unless those are meant to last longer."""
        for each in (self, *self.outers):
            if each.ttl is None or (ttl is not None and ttl <= each.ttl):
                each.oldest = min(each.oldest or created, created)

    def add_model_failure(self, reason: str) -> None:
        self.add_usage((), over_http=True)
        self.add_failure(reason)

    def add_failure(self, reason: str) -> None:
        for each in (self, *self.outers):
            each.failure = each.failure or reason
            each.ends_in_failure = True

    def add_doubt(self, reason: str) -> None:
        for each in (self, *self.outers):
            each.doubt = each.doubt or reason

    def check_for_the_time(self, body: bytes) -> None:
        """Timing a call with `time.time()` is no doubt, so only the request shows other uses."""
        if not self.doubt and _holds_the_time(body):
            for each in (self, *self.outers):
                each.sent_the_time = True

    def add_other(self, request: HttpRequest) -> None:
        """A request that is not to a model."""
        host = host_of(request.url)
        self.add_doubt(f"it sends a {request.method} to {host}, which is no model request")
        if request.method == "POST" and request.body and len(self.posts) < _MOST_POSTS:
            self.posts[request_digest(request, request.body)[:16]] = host

    def recount_as_other(self, request: HttpRequest) -> None:
        """It looked like a model request, but the reply is in no provider's format."""
        self.sent -= 1
        self.add_other(request)

    def excuse_payment(self) -> None:
        self.had_to_pay = True


def _holds_the_time(body: bytes) -> bool:
    """Whether it has today's date as in 2027-01-02, or a Unix time within a day of now."""
    now = time.time()
    dates = {time.strftime("%Y-%m-%d", day(now)).encode() for day in (time.localtime, time.gmtime)}
    times = re.findall(rb"%d\d{7}" % (now // 10**7), body)
    return any(map(body.__contains__, dates)) or any(abs(int(it) - now) < _DAY for it in times)
