"""One call up to its hit: its scope, its key, and whether what is stored may be served."""

import inspect
from collections.abc import Awaitable
from typing import Any
from zlib import crc32

from cachedllm import clock, config
from cachedllm.classes import Finder
from cachedllm.clock import MICROSECONDS, ticks
from cachedllm.codec import decode_all
from cachedllm.context.state import CURRENT, Numbering
from cachedllm.entry import Entry, owner_prefix, parse
from cachedllm.errors import ConfigError, KeyFieldError, ScopeError, StoreError
from cachedllm.function import Function
from cachedllm.keys import files
from cachedllm.keys.inputs import SHARED, DerivedKey, KeyInputs, key_of, prompt_mark
from cachedllm.keys.request import Request
from cachedllm.scope import UNSET, Scope
from cachedllm.stats import CallInfo, Status

OFF, LOST, UNCACHEABLE = "off", "lost", "uncacheable"
EXPIRED = "expired"


class Call:
    """Made where the function is called, so it keeps the block and scope of that moment."""

    def __init__(self, function: Function, wrapped: Any, instance: Any, args: Any, kwargs: Any):
        self.began = ticks()
        self.function, self.wrapped, self.args, self.kwargs = function, wrapped, args, kwargs
        self._arguments = args if instance is None or function.is_bound else (instance, *args)
        self.instance, self.fields = self.bind()

        state, options = CURRENT.get(), function.options
        settings = config.current(state.sent or function.sent)
        self.settings, self.store, self.ttl = function.place(settings)
        self.scope = scope = function.scope(state, settings)
        required = (
            settings.require_scope if options.require_scope is None else options.require_scope
        )
        if required and not scope:
            raise ScopeError(
                f"{function.label} requires a scope, and this call has none. Make it inside "
                "cache_context(scope=...); from another thread or process, use carry()."
            )
        mode = settings.mode if settings.mode == "replay" else state.mode or settings.mode
        self.replay = mode == "replay"
        bust = options.bust if state.bust is None else state.bust
        self.bust = bust and not (self.replay or settings.recording)
        self.bypass: str | None = None  # why it neither reads nor writes
        if options.cacheable is False:
            self.bypass = UNCACHEABLE
        elif mode == OFF:
            self.bypass = OFF
        elif (
            state.is_lost(scope)
            or settings.incomplete
            or (function.left_a_scope and scope is UNSET)
        ):
            self.bypass = LOST
        self.state = state.handed() if state.holds or state.stray else state

        self._request: Request | None = None
        self.pending: Awaitable[None] | None = None  # the rest of `prepare`
        self.label: str | None = None  # from the `key` option
        self.numbered: tuple[Numbering, str] | None = None
        self.sample = state.sample if type(state.sample) is int else 0
        self.key: str | None = None
        self.address = ""
        self.seen: bytes | None = None  # what the store held when we last looked
        self.objection: str | None = None  # why that was not served
        self.faulted = self.was_hit = False

    def bind(self) -> tuple[Any, dict[str, Any]]:
        keyer = self.function.keyer
        try:
            return keyer.bind(self._arguments, self.kwargs)
        except TypeError:
            if not keyer.binds_exactly:
                return keyer.bind_loosely(self._arguments, self.kwargs)
        self.run()  # for the TypeError that it always raised
        raise AssertionError("the function took arguments that its signature does not")

    def run(self) -> Any:
        return self.wrapped(*self.args, **self.kwargs)

    @property
    def request(self) -> Request:
        if self._request is None:
            self._request = self.function.keyer.take(self.instance, self.fields)
        return self._request

    @property
    def tolerant_request(self) -> Request:
        """Without the fields if they cannot be keyed, since a `key` may be there for just that."""
        try:
            return self.request
        except KeyFieldError:
            return self.function.keyer.take(self.instance, {})

    @property
    def is_derived(self) -> bool:
        """Whether the key speaks for the call's inputs, and not for something of the user's."""
        return self.label is None or type(self.label) is DerivedKey

    def prepare(self, peek: bool = False) -> Awaitable[None] | None:
        """Work out the key. If a key function is async, what remains is returned to be awaited."""
        options, state = self.function.options, self.state
        if self.bypass and not peek:
            return None
        try:
            self.revisions = options.current_revisions() if options.revisions else {}
        except ConfigError as error:
            raise ConfigError(f"{self.function.label}: {error}") from None
        if callable(options.cacheable) and not options.cacheable(self.inputs()):
            self.bypass = UNCACHEABLE
            if not peek:
                return None
        label = options.key if state.key is UNSET else state.key
        if label is not None:
            if callable(label):
                label = self._guarded("key", label, self.inputs())
                if self.function.kind.startswith(("coroutine", "async")) and inspect.isawaitable(
                    label
                ):
                    return self._prepare_later(label, peek)
            self._take_label(label)
        self._locate(peek)
        return None

    async def _prepare_later(self, label: Awaitable[Any], peek: bool) -> None:
        try:
            self._take_label(await label)
        except Exception:
            self._take_label(None)
        self._locate(peek)

    def _take_label(self, label: Any) -> None:
        if isinstance(label, str) and label:
            self.label = label
            return
        if inspect.iscoroutine(label):
            label.close()
        self.function.warn(
            "key",
            "the key function raised or returned no string, so the derived key was used. Have it "
            "return a string; it may be async only on an async function.",
        )

    def _guarded(self, option: str, callback: Any, argument: Any) -> Any:
        try:
            return callback(argument)
        except Exception as error:
            self.function.warn(
                option, f"its {option} function raised {type(error).__name__}. {_THEN[option]}"
            )
            return None

    def inputs(self) -> KeyInputs:
        function, request = self.function, self.tolerant_request
        parts = request.code, self.revisions, dict(self.fields), request.reads(), self.sample
        return KeyInputs(function.namespace, function.name, self.scope or None, *parts)

    def _locate(self, peek: bool) -> None:
        function = self.function
        scope = self.scope.parts if type(self.scope) is Scope else SHARED
        owner = function.namespace, function.name, scope
        inputs: tuple[Any, ...]
        if self.label is None:
            request = self.request
            inputs = request.code, self.revisions, request.field_marks, request.read_marks
            prompt = prompt_mark(request.field_marks)
        else:
            inputs, prompt = (function.options.version, self.revisions, str(self.label), None), b""
        numbering = self.state.sample
        if type(numbering) is Numbering:
            self.numbered = numbering, key_of(owner, inputs, 0)
            self.sample = numbering.take(self.numbered[1], peek)
        self.key = key_of(owner, inputs, self.sample)
        self.prefix = owner_prefix(*owner)
        self.address = f"{self.prefix}{crc32(prompt)}:{self.key}"

    def give_back_number(self) -> None:
        """After a failure, so that the next identical call takes this one's sample."""
        if self.numbered:
            (numbering, key), self.numbered = self.numbered, None
            numbering.give_back(key, self.sample)

    def fetch(self) -> bytes | None:
        try:
            return self.store.get(self.address)
        except StoreError as error:
            self.fault(error)
            return None

    def fault(self, error: StoreError, consequence: str = "") -> None:
        if self.replay:
            raise StoreError(f"{self.function.label}: replay needs the store, but {error}.")
        if not self.faulted:
            self.faulted = True
            for stats in (self.function.stats, *[block.stats for block in self.state.blocks]):
                stats.errors += 1
        cause = str(error).partition(": ")[0], consequence
        self.function.warn(cause, f"{error}. Calls go on uncached until it is back.{consequence}")

    def examine(self, data: bytes | None) -> tuple[Entry, list[Any]] | None:
        """The entry and its values, if it may be served. If not, `objection` says why."""
        self.seen = data
        entry = parse(self.address, data)
        if entry is None:
            return None
        cache_if = self.function.options.cache_if
        try:
            self.now = clock.now()
            if not (self.replay or entry.is_fresh(self.ttl, self.now)):
                self.objection = EXPIRED
            elif entry.files and files.changed(entry.files, self.function.keyer.root):
                self.objection = "a file that it read has changed"
            else:
                values = decode_all(entry.values, self.finder)
                if self.accepts(values, entry.stream) if cache_if else entry.worthy:
                    return entry, values
                self.objection = "it is not worth keeping by today's cache_if"
        except Exception:  # whoever can write to the store can put anything there
            self.objection = "it cannot be rebuilt, as when its class has changed"
        return None

    def accepts(self, values: list[Any], is_stream: object) -> bool:
        """Ask `cache_if`. A stream's first value is what it returned, and the rest its chunks."""
        cache_if: Any = self.function.options.cache_if
        result = values[1:] if is_stream else values[0]
        return bool(self._guarded("cache_if", lambda it: bool(cache_if(it)), result))

    def finder(self) -> Finder:
        request = self.tolerant_request
        imports = [name for plan, _ in request.plans for name in plan.imports]
        return Finder(request.met, imports, self.function.made_classes)

    def count_hit(self, entry: Entry) -> None:
        function, state = self.function, self.state
        self.was_hit = True
        function.stats.count_hit(entry.seconds, entry.usage)
        if function.recent_misses:
            function.recent_misses = {}
        if state.running:
            files.depend(state.running, files.located(entry.files, function.keyer.root))
            state.running.usage += entry.usage
        if state.blocks or self.settings.on_call:
            for block in state.blocks:
                block.stats.count_hit(entry.seconds, entry.usage)
            self.announce("hit", (self.now - entry.created) / MICROSECONDS)

    def count_run(self) -> None:
        for stats in (self.function.stats, *[block.stats for block in self.state.blocks]):
            if self.bypass:
                stats.bypassed += 1
            else:
                stats.misses += 1
        self.announce("bypass" if self.bypass else "bust" if self.bust else "miss", None)

    def announce(self, status: Status, age: float | None) -> None:
        function, seconds = self.function, ticks() - self.began
        info = CallInfo(
            status, self.key, age, seconds, function.name, function.namespace, self.scope or None
        )
        for block in self.state.blocks:
            block.last = info
        if self.settings.on_call:
            self._guarded("on_call", self.settings.on_call, info)


_THEN = {
    "key": "The derived key was used in its place.",
    "cache_if": "The result was taken as not worth keeping.",
    "on_call": "The call itself was not affected.",
}
