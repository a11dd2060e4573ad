"""What is worth keeping: the default rule on a result, and on the chunks of a stream."""

import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from cachedllm._entries.entry import StoredUsage
from cachedllm._keys.snapshot import InputSnapshot
from cachedllm._providers import ChunkReader, inspect_result
from cachedllm._serialization.classes import Finder
from cachedllm._serialization.codec import Encoder, UnstorableError, decode_all
from cachedllm._streams.objects import StreamForm, is_lazy_manager

# "Error", "[ERROR] down", "Error 429" or "Error calling it: ...", but not "Error handling is ...".
_ERROR = re.compile(
    r"[\W_]*error(\s*$|\s*[^\w\s-]| -| \d|( \w+){1,2}:| (occurred|calling|while|during)\b)",
    re.IGNORECASE,
)
_OPENING = 64  # characters, enough to tell how streamed text begins


class Withhold(Enum):
    """Which of a call's replies the same code must not be given again."""

    NONE = auto()
    LAST = auto()
    ALL = auto()


class Skip(NamedTuple):
    """Why a result is not stored whole. `reason` completes "because"."""

    reason: str
    fix: str | None = None  # for a warning, if the call's requests are not cached either
    withhold: Withhold = Withhold.NONE
    is_doubt: bool = False  # the result is fine, but the function has to run every time


EMPTY = Skip("it is None or empty")
ERROR = Skip("it reads as an error")
BAD_ANSWER = Skip("a model's answer in it is refused, filtered, failed, empty or cut short")
CUT = Skip("its stream was cut short, or was not read to its end")
REJECTED = Skip("cache_if rejected it", withhold=Withhold.ALL)
DRIVEN = Skip("a value or an exception was sent into its stream")
FALLBACK = Skip(
    "it is what an except block gives, and one failure would be the answer for good",
    "Catch the error outside the cached function, or decide with cache_if",
    Withhold.LAST,
)
LAZY_MANAGER = Skip(
    "it is a context manager that has not sent its request yet",
    "Decorate a generator instead:\n    with client.messages.stream(...) as stream:\n"
    "        yield from stream.text_stream\nThat is cached",
)


class Candidate(NamedTuple):
    """A result or a whole stream, on its way to being an entry."""

    veto: Skip | None  # which holds whatever `cache_if` says
    flaw: Skip | None  # by the default rule, which `cache_if` replaces
    usage: Sequence[StoredUsage]  # as far as the result itself shows it
    for_cache_if: Callable[[], object]
    encode: Callable[[], list[bytes]]  # raises `UnstorableError`
    form: StreamForm | None = None


def vetoed(skip: Skip) -> Candidate:
    return Candidate(skip, None, (), list, list)


# For a run that a doubt has kept from being stored whole since before it began
UNJUDGED = Candidate(None, None, (), list, list)
UNJUDGED_FALLBACK = UNJUDGED._replace(flaw=FALLBACK)


def unstorable(error: UnstorableError) -> Skip:
    reason, _, fix = str(error).partition(". ")
    return Skip(reason, fix)


def judge_result(result: object, snapshot: InputSnapshot, encoder: Encoder) -> Candidate:
    if is_lazy_manager(result):
        return vetoed(LAZY_MANAGER)
    is_good, usage = inspect_result(result)
    if snapshot.is_fallback(result):
        flaw: Skip | None = FALLBACK
    elif _is_blank(result):
        flaw = EMPTY
    elif _is_error(result):
        flaw = ERROR
    else:
        flaw = None if is_good else BAD_ANSWER
    return Candidate(None, flaw, usage, lambda: result, lambda: [encoder.encode(result)])


class StreamJudge:
    """Takes a stream's chunks as they pass, and encodes each as it is at that moment."""

    def __init__(self, form: StreamForm, finder: Callable[[], Finder]) -> None:
        self._form, self._finder, self._encoder = form, finder, Encoder(finder)
        self._chunks: list[bytes] = []
        self._reader = ChunkReader()
        self._veto: Skip | None = None
        self._flaw: Skip | None = None
        self._opening = ""  # in the middle of an answer, "error" is just a word
        self._has_content = False

    def add(self, chunk: object) -> None:
        if self._veto:
            return
        if isinstance(chunk, str):
            if len(self._opening) < _OPENING:
                self._opening = (self._opening + chunk).lstrip()
        elif not self._reader.add(chunk):
            self._has_content |= not _is_blank(chunk)
            if _is_error(chunk):
                self._add_flaw(ERROR)
        self._encode(chunk)

    def _add_flaw(self, flaw: Skip) -> None:
        self._flaw = self._flaw or flaw

    def add_veto(self, veto: Skip) -> None:
        self._veto, self._chunks = self._veto or veto, []

    def conclude(self, returned: object, fell_back: bool, was_on_the_wire: bool) -> Candidate:
        """A generator may leave out a provider's last chunks, so the wire is the better witness."""
        self._encode(returned)
        if fell_back:
            self._flaw = FALLBACK
        info = self._reader.info()
        if info and not was_on_the_wire:
            if not info.complete:
                self.add_veto(CUT)
            elif not info.good:
                self._add_flaw(BAD_ANSWER)
        if _is_error(self._opening) or _is_error(returned):
            self._add_flaw(ERROR)
        if not (info or self._has_content or self._opening):
            self._add_flaw(EMPTY)
        chunks = self._chunks[:-1]
        return Candidate(
            self._veto,
            self._flaw,
            [info.usage] if info and info.usage else [],
            partial(decode_all, chunks, self._finder),
            lambda: [self._chunks[-1], *chunks],
            self._form,
        )

    def _encode(self, value: object) -> None:
        try:
            self._chunks.append(self._encoder.encode(value))
        except UnstorableError as error:
            self.add_veto(unstorable(error))


def _is_blank(result: object) -> bool:
    return result is None or (isinstance(result, str | bytes) and not result.strip())


def _is_error(result: object) -> bool:
    """Whether this is a failure that was returned instead of raised."""
    if isinstance(result, str):
        return _ERROR.match(result) is not None
    try:
        return isinstance(result, Mapping) and bool(result.get("error"))
    except Exception:  # an array, say, which is neither true nor false
        return True
