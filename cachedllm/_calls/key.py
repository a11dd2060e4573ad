"""A call's key: derived from its code, arguments and reads, or given by the `key` option."""

import inspect
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass
from zlib import crc32

from cachedllm._calls.call import Call
from cachedllm._calls.settings import Bypass
from cachedllm._context.numbering import Numbering
from cachedllm._keys.inputs import DerivedKey, KeyInputs, key_of, prompt_mark
from cachedllm._keys.snapshot import InputSnapshot
from cachedllm._requests.keys import key_from
from cachedllm._serialization.classes import Finder
from cachedllm.errors import KeyFieldError
from cachedllm.scope import Unset

Revisions = dict[str, str]
Taken = list[tuple[str, int]]  # what was numbered, and its number


@dataclass(slots=True, eq=False)
class CallKey:
    """There is no `key` if the call bypasses the cache, or if some input cannot be keyed."""

    key: str | None
    address: str  # of the whole entry
    snapshot: InputSnapshot | None  # unless there is a label
    label: str | None  # from the `key` option
    revisions: Revisions
    sample: int
    taken: Taken  # with sample="auto", until it is given back
    bypass: Bypass | None
    is_derived: bool  # the key speaks for the call's inputs, and not for something of the user's

    @property
    def inner_sample(self) -> int:
        """For the requests and the cached calls inside it.

        With sample="auto", calls that differ only in a global each get the number 0 for their
        whole key. Their requests hold no globals, so they are counted apart, or all would be given
        the same reply.
        """
        return self.taken[-1][1] if self.taken else self.sample


PendingKey = Coroutine[None, None, CallKey]


def derive_key(call: Call, peek: bool = False) -> CallKey | PendingKey:
    """If the call has an async key function, what remains is returned to be awaited.

    To `peek` is to want the key even of a call that bypasses, and to take no sample number.
    """
    function, bypass = call.function, call.bypass
    options = function.options
    if bypass and not peek:
        return _no_key(bypass)
    revisions = options.current_revisions(function.label) if options.revisions else {}
    if callable(options.cacheable) and not options.cacheable(_key_inputs(call, revisions)):
        bypass = Bypass.UNCACHEABLE
        if not peek:
            return _no_key(bypass)
    override = call.state.overrides.key
    chosen = options.key if isinstance(override, Unset) else override
    if chosen is None:
        return _build(call, None, revisions, bypass, peek)
    label = (
        function.ask("key", chosen, _key_inputs(call, revisions)) if callable(chosen) else chosen
    )
    if inspect.isawaitable(label) and function.kind in ("coroutine", "async generator"):
        return _build_later(call, label, revisions, bypass, peek)
    return _build(call, _checked_label(call, label), revisions, bypass, peek)


async def _build_later(
    call: Call, pending: Awaitable[object], revisions: Revisions, bypass: Bypass | None, peek: bool
) -> CallKey:
    try:
        label = await pending
    except Exception:
        label = None
    return _build(call, _checked_label(call, label), revisions, bypass, peek)


def _build(
    call: Call, label: str | None, revisions: Revisions, bypass: Bypass | None, peek: bool
) -> CallKey:
    function, settings = call.function, call.settings
    inputs: tuple[object, ...]
    if label is None:
        try:
            brief = function.runs_by_request and not (peek or settings.access.bust)
            brief = brief and settings.level != "call"
            snapshot = function.keys.snapshot(call.instance, call.fields, brief)
        except Exception as error:
            if peek or isinstance(error, KeyFieldError):
                raise
            return _unreadable(call, error)
        inputs = snapshot.code, revisions, snapshot.encoded_fields, snapshot.encoded_reads
    else:
        snapshot = None
        inputs = function.options.version, revisions, str(label), None
    sample = call.state.overrides.sample
    taken: Taken = []
    if isinstance(sample, Numbering):
        names = [key_of(settings.owner, inputs, 0)]
        if snapshot is not None:
            names.append(identity_of(call, snapshot.request_identity(), revisions, 0))
        taken = [(name, sample.take(name, peek)) for name in names]
        sample = taken[0][1]
    if snapshot is not None and snapshot.unkeyable:
        key, address = None, ""
    else:
        key = key_of(settings.owner, inputs, sample)
        prompt = b"" if snapshot is None else prompt_mark(snapshot.encoded_fields)
        address = f"{settings.prefix}{crc32(prompt)}:{key}"
    is_derived = label is None or type(label) is DerivedKey
    return CallKey(key, address, snapshot, label, revisions, sample, taken, bypass, is_derived)


def give_back_sample(call: Call, key: CallKey) -> None:
    """After a failure, so that the next identical call takes this one's number."""
    numbering = call.state.overrides.sample
    while key.taken and isinstance(numbering, Numbering):
        numbering.give_back(*key.taken.pop())


def identity_of(call: Call, asked: object, revisions: Revisions, sample: int) -> str:
    """What a call's requests are stored under. It holds no code and no globals."""
    return key_from(call.settings.owner, call.function.options.version, revisions, asked, sample)


def snapshot_of(call: Call, key: CallKey | None = None) -> InputSnapshot:
    """Without the arguments if they cannot be keyed, since a `key` may be there for just that."""
    if key is not None and key.snapshot is not None:
        return key.snapshot
    try:
        return call.function.keys.snapshot(call.instance, call.fields)
    except KeyFieldError:
        return call.function.keys.snapshot(call.instance, {})


def class_finder(call: Call, key: CallKey) -> Finder:
    """Finds the classes that a stored result names."""
    snapshot = snapshot_of(call, key)
    return Finder(snapshot.classes(), snapshot.imports(), call.function.made_classes)


def _key_inputs(call: Call, revisions: Revisions) -> KeyInputs:
    function, snapshot, sample = call.function, snapshot_of(call), call.state.overrides.sample
    return KeyInputs(
        namespace=function.namespace,
        function=function.name,
        scope=call.scope,
        code=snapshot.code,
        revisions=revisions,
        fields=dict(call.fields),
        reads=snapshot.reads(),
        sample=0 if isinstance(sample, Numbering) else sample,
    )


def _checked_label(call: Call, label: object) -> str | None:
    if isinstance(label, str) and label:
        return label
    if inspect.iscoroutine(label):
        label.close()
    call.function.warn(
        "key",
        "the key function raised or returned no string, so the derived key was used. Have it "
        "return a string; it may be async only on an async function.",
    )
    return None


def _unreadable(call: Call, error: Exception) -> CallKey:
    """Live objects are read for the key, and another thread may be changing one."""
    call.function.warn(
        Bypass.UNREADABLE,
        f"reading its inputs raised {type(error).__name__}, so this call ran uncached. If that "
        "goes on, explain() shows where, and ignore=(...) leaves an input out.",
    )
    return _no_key(Bypass.UNREADABLE)


def _no_key(bypass: Bypass) -> CallKey:
    return CallKey(None, "", None, None, {}, 0, [], bypass, is_derived=True)
