"""What lies beneath a generator: the other generators that feed it, down to an SDK's.

A generator that passes on only text hides whether the provider's stream was whole, and the SDKs
end a cut stream without a word. But a finished frame keeps its last chunk, if we keep the frame.
"""

import gc
import weakref
from collections.abc import Callable
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any

from cachedllm.keys.outcomes import only_forwards, yields_in_except
from cachedllm.origins import is_users, package, per_type
from cachedllm.providers import answers
from cachedllm.providers.libraries import is_sdk

_GENERATORS = GeneratorType, AsyncGeneratorType
_MOST_OBJECTS = 100


def _frame(generator: Any) -> FrameType | None:
    """None once it has ended."""
    frame: FrameType | None = getattr(generator, "gi_frame", None) or getattr(
        generator, "ag_frame", None
    )
    return frame


@per_type
def _iterates(cls: type) -> bool:
    return hasattr(cls, "__next__") or hasattr(cls, "__anext__") or cls.__module__ == "itertools"


def _iterators(stream: Any) -> list[Any]:
    """A stream, the iterators that it holds, and theirs, outermost first."""
    found, seen = [stream], {id(stream)}
    for thing in found:
        parts = gc.get_referents(thing)
        if type(thing) not in _GENERATORS:  # an object's attributes, or what `zip` was given
            holders = [p for p in parts if type(p) in (dict, tuple) and len(p) < _MOST_OBJECTS]
            parts += gc.get_referents(*holders)
        for part in parts:
            if _iterates(type(part)) and id(part) not in seen and len(found) < _MOST_OBJECTS:
                found.append(part)
                seen.add(id(part))
    return found


def _is_sdks(thing: Any) -> bool:
    frame = _frame(thing) if type(thing) in _GENERATORS else None
    module = frame.f_globals.get("__name__") if frame else type(thing).__module__
    return is_sdk(package(module))


def _held(generators: list[Any], is_wanted: Callable[[Any], bool]) -> list[tuple[Any, Any]]:
    """Locals of paused generators, with their holders. `f_locals` would keep them alive."""
    return [(it, each) for it in generators for each in gc.get_referents(it) if is_wanted(each)]


def _nothing() -> None:
    """Stands for a weak reference that has died."""


class Beneath:
    """Refers to the generators only weakly, so that each ends when it would have."""

    def __init__(self) -> None:
        self.reached_an_end = self.cut = False  # some provider's stream did, or was
        self.bad = False  # one ended in a refusal or the like
        self.fell_back = False  # something was yielded from an `except` block
        self.usage: list[answers.Usage] = []
        self._frames: dict[FrameType, weakref.ref[Any]] = {}
        self._excepts: list[tuple[FrameType, frozenset[int]]] = []
        self._opened: list[weakref.ref[Any]] = []
        self._source: Callable[[], Any] = _nothing  # the generator that the chunks come from
        self._is_providers = False

    def look(self, stream: Any) -> None:
        """After each chunk. The search is made again whenever the source has ended."""
        if not _frame(self._source()):
            self._search(stream)
        if not self._is_providers:  # an `except` block may well stream another model's answer
            for frame, offsets in self._excepts:
                self.fell_back |= frame.f_lasti in offsets

    def _search(self, stream: Any) -> None:
        found = _iterators(stream)
        live = [thing for thing in found if type(thing) in _GENERATORS and _frame(thing)]
        if len(self._frames) == 1 and live == [stream]:
            return  # still no one beneath it
        for frame in [frame for frame, ref in self._frames.items() if not _frame(ref())]:
            self._settle(frame)
        for generator in live:
            if (its := _frame(generator)) and its not in self._frames:
                self._frames[its] = weakref.ref(generator)
                if is_users(its.f_globals) and (offsets := yields_in_except(its.f_code)):
                    self._excepts.append((its, offsets))
        sdks = list(filter(_is_sdks, found[1:]))
        self._opened = [weakref.ref(thing) for thing in sdks if type(thing).__weakrefoffset__]
        providers = self._watch([thing for thing in sdks if type(thing) in _GENERATORS])
        self._is_providers = bool(providers)
        if sources := providers or [each for each in reversed(live) if each is not stream]:
            self._source = weakref.ref(sources[0])

    def _watch(self, generators: list[Any]) -> list[Any]:
        """Those of the SDKs' generators that carry a provider's answer."""
        chunks, decoders = (
            _held(generators, answers.is_raw_chunk),
            _held(generators, answers.is_decoder),
        )
        self.bad |= any((reading := answers.read(chunk)) and reading.bad for _, chunk in chunks)
        for _, decoder in decoders[-1:]:
            answers.watch_for_bad_stop(decoder, lambda: setattr(self, "bad", True))
        return [holder for holder, _ in chunks] or (generators if decoders else [])

    def can_run_ahead(self) -> bool:
        """Whether reading on would run none of the user's own steps before their time."""
        return all(
            only_forwards(frame.f_code, frame.f_lasti)
            if is_users(frame.f_globals)
            else package(frame.f_globals.get("__name__")) != "cachedllm"
            for frame, generator in self._frames.items()
            if _frame(generator())
        )

    def settle(self) -> None:
        """At the end of the stream."""
        for frame in list(self._frames):
            self._settle(frame)

    def _settle(self, frame: FrameType) -> None:
        """Judge a frame by the chunks that it was left holding, and let it go."""
        del self._frames[frame]
        self._excepts = [each for each in self._excepts if each[0] is not frame]
        chunks = filter(answers.is_raw_chunk, frame.f_locals.values())
        if readings := list(filter(None, map(answers.read, chunks))):
            whole = any(reading.final for reading in readings)
            self.reached_an_end |= whole
            self.cut |= not whole
            self.bad |= any(reading.bad for reading in readings)
            self.usage = self.usage or [each.usage for each in readings if each.usage][:1]

    def let_go(self) -> list[Any]:
        """Drop the frames, which would keep connections open. Gives the SDKs' streams to close."""
        self._frames, self._excepts = {}, []
        return [stream for ref in self._opened if (stream := ref()) is not None]
