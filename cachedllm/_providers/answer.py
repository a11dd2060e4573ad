"""What a model's answer amounts to, in terms that belong to no provider.

A provider's reader reports what it finds in each response or stream event to an `Answer`, which
alone decides what "complete" and "good" mean. A whole response is a stream of one event.

Invariant: an answer is complete only if the provider said how each of its choices ended.
Trade-off: an ending that no provider's file lists as bad counts as good, because compatible
servers make up their own, such as `eos`.
"""

import re
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from io import StringIO
from typing import NamedTuple

from cachedllm._providers.fields import Json, fields

_OPENING = 200  # characters of the answer that are reported
_TEXT_KEPT = 65_536  # characters of each choice that are searched for JSON
_WORDS = ("text", "thinking", "reasoning", "reasoning_content")  # how such blocks' types end

# The start of an object or an array anywhere, as in a code fence; or else one scalar, alone.
_ANY_JSON = re.compile(
    r"""  \{ \s* (["}] | $)
        | \[ \s* ([-\d"{\[\]] | true | false | null | $)
        | ^ \s* (" | (-?\d[\d.eE+-]* | true | false | null) \s* $)
    """,
    re.VERBOSE,
)


class Usage(NamedTuple):
    """Tokens. `tokens_in` includes those read from and written to the provider's own cache."""

    model: str
    tokens_in: int
    tokens_out: int
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True)
class ResponseInfo:
    """The verdict on one response."""

    complete: bool
    """It reached its real end."""
    good: bool
    """It is complete, and not refused, filtered, failed, empty, or without the JSON asked for."""
    usage: Usage | None
    text: str
    """How the answer begins."""
    id: str


class Expected(NamedTuple):
    """What a request says about its answer."""

    json: bool = False
    choices: int = 1
    usage: bool = False
    """A stream goes on after its last choice, to report the usage."""
    stateful: bool = False
    """The answer depends on, or changes, something that the server keeps."""


def tokens(*counts: Json) -> int:
    """The sum of some token counts, any of which may be missing."""
    return sum(map(int, filter(None, counts)))


class Answer:
    """The running total of one response's events."""

    def __init__(self, bad_endings: Set[str], expected: Expected, model: str = "") -> None:
        self._bad_endings = bad_endings
        self._expected = expected
        self._model = model
        self._id = ""
        self._texts: defaultdict[int, StringIO] = defaultdict(StringIO)
        self._has_ended: dict[int, bool] = {}  # for each choice
        self._counts: tuple[int, ...] = (0, 0, 0, 0)  # as in `Usage`
        self._has_output = False
        self._is_bad = False
        self._awaits_terminator = False
        self._is_terminated = False

    # What a provider's reader reports. Each method takes a field as it comes, even a missing one.

    def identify(self, reply_id: Json, model: Json = None) -> None:
        self._id = reply_id or self._id
        self._model = model or self._model

    def add_content(self, content: Json, choice: int = 0) -> None:
        """Add text, or a list of typed blocks. Reasoning is not an answer, and is left out."""
        if isinstance(content, str):
            text = self._texts[choice]
            text.write(content[: _TEXT_KEPT - text.tell()])
        elif isinstance(content, list):
            for block in content:
                self._add_block(block, choice)

    def _add_block(self, block: Json, choice: int) -> None:
        kind = fields(block).get("type", "text")
        self.add_content(fields(block).get("text", block), choice)
        self.add_output(not kind.endswith(_WORDS))
        self.fail_if(kind == "refusal")

    def add_output(self, *outputs: Json) -> None:
        """Add what is an answer though it is not text: tool calls, images, audio, vectors."""
        self._has_output |= any(outputs)

    def add_usage(
        self, tokens_in: Json, tokens_out: Json, cache_read: Json = 0, cache_write: Json = 0
    ) -> None:
        """Streams report running totals, some of them in parts, so the largest of each is kept."""
        counts = map(tokens, (tokens_in, tokens_out, cache_read, cache_write))
        self._counts = tuple(map(max, counts, self._counts))

    def fail_if(self, *problems: Json) -> None:
        """Note a refusal, a filter or an error."""
        self._is_bad |= any(problems)

    def add_status(self, status: Json) -> None:
        """Note how something turned out, without taking it for the end of the answer."""
        name = str(getattr(status, "value", status))
        self._is_bad |= name.lower() in self._bad_endings

    def begin(self, choice: int = 0) -> None:
        """Note that a choice is under way, so that an ending is now owed."""
        self._has_ended[choice] = False

    def end(self, ending: Json, choice: int = 0) -> None:
        """Note a choice's finish reason. With none, an ending is owed unless it has come."""
        if ending:
            self.add_status(ending)
            self._has_ended[choice] = True
        else:
            self._has_ended.setdefault(choice, False)

    def end_whole(self, ending: Json, choice: int = 0) -> None:
        """Note the finish reason of a whole response, which is whole but not good without one."""
        self.end(ending or "none", choice)
        self.fail_if(not ending)

    def end_with(self, output: Json) -> None:
        """Note a whole response that has an output and no finish reason, such as an embedding."""
        self.add_output(output)
        self.end("stop")

    def await_terminator(self) -> None:
        """Note that this stream always has one more event after its finish reason."""
        self._awaits_terminator = True

    def terminate(self) -> None:
        """Note that the provider will send nothing more."""
        self._is_terminated = True
        self._awaits_terminator = False

    # The verdict.

    @property
    def has_text(self) -> bool:
        return any(text.getvalue().strip() for text in self._texts.values())

    @property
    def owes_nothing(self) -> bool:
        """Whether each choice that began has ended. A fake model never promises an ending."""
        return all(self._has_ended.values())

    @property
    def finished(self) -> bool:
        """Whether every choice has its finish reason."""
        # Some compatible servers ignore `n` and `include_usage`, and just say that they are done.
        choices = 1 if self._is_terminated else self._expected.choices
        return len(self._has_ended) >= choices and self.owes_nothing

    @property
    def answered(self) -> bool:
        """Whether every choice has finished, and the usage has come if it was asked for."""
        lacks_usage = self._expected.usage and not (any(self._counts) or self._is_terminated)
        return self.finished and not lacks_usage

    @property
    def may_stop(self) -> bool:
        """Whether the provider could really have ended its response here."""
        return self.answered and not self._awaits_terminator

    def info(self, complete: bool) -> ResponseInfo:
        first = self._texts[min(self._texts, default=0)].getvalue()
        return ResponseInfo(
            complete=complete,
            good=complete and not self._is_bad and self._has_content(),
            usage=Usage(str(self._model), *self._counts) if any(self._counts) else None,
            text=first[:_OPENING],
            id=str(self._id),
        )

    def _has_content(self) -> bool:
        """A tool call is an answer even where JSON was asked for: the JSON comes a turn later."""
        if self._has_output:
            return True
        if self._expected.json:
            return any(_ANY_JSON.search(text.getvalue()) for text in self._texts.values())
        return self.has_text
