"""What lies beneath a generator: the other generators that feed it, down to an SDK's.

A generator that passes on only text hides whether the provider's stream was whole, and the SDKs
end a cut stream without a word. But a finished frame keeps its last chunk, if we keep the frame.
"""

import gc
import weakref
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any

from cachedllm.keys.outcomes import only_forwards, yields_in_except
from cachedllm.origins import is_users, package
from cachedllm.providers import answers

_GENERATORS = GeneratorType, AsyncGeneratorType
_MOST_OBJECTS = 100


def _frame(generator: Any) -> FrameType | None:
    frame: FrameType | None = getattr(generator, "gi_frame", None) or getattr(
        generator, "ag_frame", None
    )
    return frame


class Beneath:
    def __init__(self, stream: Any) -> None:
        self._own = _frame(stream)
        self._frames = {self._own: None} if self._own else {}
        self._feeding: list[FrameType] = list(self._frames)
        self._deepest: weakref.ref[Any] | None = None
        users = self._own and is_users(self._own.f_globals)
        self._fallback_lines = yields_in_except(self._own.f_code) if self._own and users else ()
        self.fell_back = False  # it yielded something from an `except` block

    def look(self, stream: Any) -> None:
        """After each chunk. The search is made again whenever the deepest generator has ended."""
        if self._own is None:
            return
        if self._fallback_lines and self._own.f_lineno in self._fallback_lines:
            self.fell_back = True
        if self._deepest and _frame(self._deepest()):
            return
        found = [stream]
        for thing in found:
            for part in gc.get_referents(thing):
                held = (
                    part.values()
                    if type(part) is dict and type(thing) not in _GENERATORS
                    else [part]
                )
                for each in held:
                    cls = type(each)
                    iterates = hasattr(cls, "__next__") or hasattr(cls, "__anext__")
                    if (
                        iterates
                        and len(found) < _MOST_OBJECTS
                        and all(each is not f for f in found)
                    ):
                        found.append(each)
        live = [
            (thing, frame)
            for thing in found
            if type(thing) in _GENERATORS and (frame := _frame(thing))
        ]
        self._feeding = [frame for _, frame in live]
        self._frames.update(dict.fromkeys(self._feeding))
        self._deepest = weakref.ref(live[-1][0]) if len(live) > 1 else None

    def can_run_ahead(self) -> bool:
        """Whether reading on would run none of the user's own steps before their time."""
        return all(
            only_forwards(frame.f_code, frame.f_lasti)
            if is_users(frame.f_globals)
            else package(frame.f_globals.get("__name__")) != "cachedllm"
            for frame in self._feeding
        )

    def last_chunks(self) -> list[list[answers.Reading]]:
        """For each frame that handled a provider's chunks, those that it was left holding."""
        held = [filter(answers.is_raw_chunk, frame.f_locals.values()) for frame in self._frames]
        return [
            found for chunks in held if (found := list(filter(None, map(answers.read, chunks))))
        ]
