"""A call that has missed, as the owner of all that may be stored for it."""

from collections.abc import Iterator
from contextlib import contextmanager

from cachedllm._calls import diagnostics, events
from cachedllm._calls.call import Call
from cachedllm._calls.inputs import named_digests, readable_inputs
from cachedllm._calls.key import CallKey, identity_of, snapshot_of
from cachedllm._calls.lookup import Miss, MissReason
from cachedllm._entries.entry import NOTES, REPLIES, About, Entry, owner_part
from cachedllm._entries.records import BatchRecord, record_in
from cachedllm._entries.selection import sound_entries
from cachedllm._support import clock
from cachedllm.errors import StoreError


class RequestOwner:
    """Made before the function runs, since that may change its arguments. A `ReplyOwner`."""

    def __init__(self, call: Call, key: CallKey) -> None:
        self.call, self.key = call, key
        self.access = call.settings.access
        self.refreshes = self.access.bust
        self.started = clock.now()
        self.snapshot = snapshot_of(call, key)
        self._has_met_fault = False
        asked = self.snapshot.request_identity() if key.is_derived else key.label
        self._identity = identity_of(call, asked, key.revisions, key.inner_sample)
        self._place = owner_part(call.settings.owner)
        self.prefix = f"{REPLIES}{self._place}{self._identity}:"
        self.known_doubt = self._doubt_before_running()
        self._inputs = readable_inputs(call, key) if call.settings.configured.keep_inputs else None

    def _doubt_before_running(self) -> str | None:
        """Why the function runs every time, if that can be told without running it."""
        level = self.call.settings.level
        if level == "request":
            return 'its level is "request"'
        asks_over_http = self.call.function.asks_over_http or self.snapshot.uses_provider()
        if level == "auto" and asks_over_http and self.key.is_derived:
            return self.snapshot.doubt()
        return None

    def learn_of_miss(self, miss: Miss) -> None:
        """Act on what the look for its whole entry has shown."""
        if miss.fault:
            self.report_fault(miss.fault)
        elif miss.reason is MissReason.REJECTED:  # so it is not to be made again as it was
            self.refreshes = True
        elif miss.entry and miss.reason is MissReason.EXPIRED:
            self.report_expiry(miss.entry)

    @property
    def shared_prefix(self) -> str:
        shared = identity_of(self.call, None, self.key.revisions, self.key.sample)
        return f"{REPLIES}{self._place}{shared}:"

    @property
    def note_address(self) -> str:
        return f"{NOTES}{self._place}:{self._identity}"

    @property
    def function_note_address(self) -> str:
        """Of the note that says that this code asks a model over HTTP, whatever its arguments."""
        return f"{NOTES}{self._place}:{identity_of(self.call, self.snapshot.code, {}, -1)}"

    @property
    def about(self) -> About:
        function, scope = self.call.function, self.call.scope
        return About(
            namespace=function.namespace,
            function=function.name,
            scope=list(scope.parts) if scope else None,
            code=function.options.version or "",
            marks={},
            inputs=None,
            busted=self.started if self.access.bust else 0,
        )

    @property
    def logic(self) -> str:
        return self.snapshot.logic_digest()

    def about_with_inputs(self) -> About:
        return self.about._replace(marks=named_digests(self.call, self.key), inputs=self._inputs)

    @contextmanager
    def reporting_write_faults(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            stale = " The old answer may remain after this bust." if self.access.bust else ""
            self.report_fault(error, stale)

    def report_fault(self, error: StoreError, consequence: str = "") -> None:
        """All the faults of the store that one call meets count as one error."""
        function = self.call.function
        if self.access.replay:
            raise StoreError(f"{function.label}: replay needs the store, but {error}.")
        if not self._has_met_fault:
            self._has_met_fault = True
            events.count_error(self.call)
        cause = str(error).partition(": ")[0], consequence
        function.warn(cause, f"{error}. Calls go on uncached until it is back.{consequence}")

    def report_expiry(self, entry: Entry) -> None:
        diagnostics.warn_of_expiry(self.call, entry)

    def stored_replies(self) -> Iterator[Entry]:
        return sound_entries(self.access.store, self.prefix)

    def addresses(self) -> Iterator[str]:
        """Of all that is stored for the call, apart from its whole entry."""
        for entry in self.stored_replies():
            if batch := record_in(entry, BatchRecord):
                yield from map(self.shared_prefix.__add__, batch.vectors)
            yield entry.address
        yield self.note_address
