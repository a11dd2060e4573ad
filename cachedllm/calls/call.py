"""One call: the block, scope and settings that it was made in, and its key."""

import inspect
from collections.abc import Awaitable
from typing import Any
from zlib import crc32

from cachedllm.calls.function import Function
from cachedllm.calls.terms import LOST, UNCACHEABLE, UNREADABLE
from cachedllm.clock import ticks
from cachedllm.context.state import CURRENT, Numbering
from cachedllm.errors import KeyFieldError, ScopeError
from cachedllm.keys.inputs import DerivedKey, KeyInputs, key_of, prompt_mark
from cachedllm.keys.request import Request
from cachedllm.results.classes import Finder
from cachedllm.scope import UNSET


class Call:
    """Made where the function is called, so it keeps the block and scope of that moment."""

    def __init__(self, function: Function, wrapped: Any, instance: Any, args: Any, kwargs: Any):
        self.began = ticks()
        self.function, self.wrapped, self.args, self.kwargs = function, wrapped, args, kwargs
        self.arguments = args if instance is None or function.is_bound else (instance, *args)
        if (bound := function.keyer.bind(self.arguments, kwargs)) is None:
            self.run()  # for the TypeError that it always raised
            raise AssertionError("the function took arguments that its signature does not")
        self.instance, self.fields = bound
        state = CURRENT.get()
        self.terms = terms = function.terms(state)
        if terms.lacks_scope:
            raise ScopeError(
                f"{function.label} requires a scope, and this call has none. Make it inside "
                "cache_context(scope=...); from another thread or process, use carry()."
            )
        self.bypass = terms.bypass or (LOST if state.is_lost(terms.scope) else None)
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
        """Work out the key. If a key function is async, what remains is returned to be awaited.

        To `peek` is to want the key even of a call that bypasses, and to take no sample number.
        """
        function, options = self.function, self.function.options
        if self.bypass and not peek:
            return None
        self.revisions = options.current_revisions(function.label) if options.revisions else {}
        if callable(options.cacheable) and not options.cacheable(self.inputs()):
            self.bypass = UNCACHEABLE
            if not peek:
                return None
        label = options.key if self.state.key is UNSET else self.state.key
        if label is not None:
            label = function.ask("key", label, self.inputs()) if callable(label) else label
            if inspect.isawaitable(label) and function.kind in ("coroutine", "async generator"):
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

    def inputs(self) -> KeyInputs:
        function, request = self.function, self.tolerant_request
        parts = request.code, self.revisions, dict(self.fields), request.reads(), self.sample
        return KeyInputs(function.namespace, function.name, self.terms.scope or None, *parts)

    def _locate(self, peek: bool) -> None:
        function, owner = self.function, self.terms.owner
        inputs: tuple[Any, ...]
        if self.label is None:
            try:
                request = self.request
            except Exception as error:
                if peek or isinstance(error, KeyFieldError):
                    raise
                return self._give_up(error)
            inputs = request.code, self.revisions, request.field_marks, request.read_marks
            prompt = prompt_mark(request.field_marks)
        else:
            inputs, prompt = (function.options.version, self.revisions, str(self.label), None), b""
        numbering = self.state.sample
        if type(numbering) is Numbering:
            self.numbered = numbering, key_of(owner, inputs, 0)
            self.sample = numbering.take(self.numbered[1], peek)
        self.key = key_of(owner, inputs, self.sample)
        self.address = f"{self.terms.prefix}{crc32(prompt)}:{self.key}"
        return None

    def _give_up(self, error: Exception) -> None:
        """Live objects are read for the key, and another thread may be changing one."""
        self.bypass = UNREADABLE
        self.function.warn(
            UNREADABLE,
            f"reading its inputs raised {type(error).__name__}, so this call ran uncached. If that "
            "goes on, explain() shows where, and ignore=(...) leaves an input out.",
        )

    def give_back_number(self) -> None:
        """After a failure, so that the next identical call takes this one's sample."""
        if self.numbered:
            (numbering, key), self.numbered = self.numbered, None
            numbering.give_back(key, self.sample)

    def finder(self) -> Finder:
        request = self.tolerant_request
        imports = [name for plan, _ in request.plans for name in plan.imports]
        return Finder(request.met, imports, self.function.made_classes)
