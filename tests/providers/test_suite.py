"""The suite that every provider passes: each reply is judged alike as bytes and as objects."""

import enum
import importlib
import random
import re
import typing

import botocore.session
import pytest

from cachedllm._providers import ChunkReader, Usage, inspect_result
from cachedllm._providers.formats import PROVIDERS
from tests.providers.conftest import judge, reader_for
from tests.providers.table import ROWS, SYNC_WAYS
from tests.support.provider import Reply

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the SDKs' own, on odd replies
every_way = pytest.mark.parametrize("way", SYNC_WAYS, ids=str)
every_stream = pytest.mark.parametrize("way", [way for way in SYNC_WAYS if way.streams], ids=str)

TEXT = "Ünïcode, and an answer"
TOOL = "lookup", {"city": "Oslo"}
GOOD = {
    "text": Reply(TEXT),
    "cut at max_tokens": Reply(finish="length"),
    "a tool call": Reply(tool=TOOL),
    "reasoning, then text": Reply(thinking="Hmm"),
    "an ending that a compatible server made up": Reply(ending="eos"),
}
BAD = {
    "empty": Reply(""),
    "only reasoning": Reply(" ", thinking="Hmm", finish="length"),
    "refused": Reply(finish="refusal"),
    "filtered": Reply(finish="filter"),
    "failed": Reply(finish="failed"),
    "in progress": Reply(finish="in_progress"),
}
# What a library hides from the objects that it returns, so that only the wire can tell.
HIDDEN = {
    "litellm": {"failed", "in progress"},
    "litellm on anthropic": {"failed", "in progress"},
    "bedrock": {"in progress"},
}


def test_every_file_of_formats_has_a_row():
    assert {row.format for row in ROWS.values()} == PROVIDERS.keys()


@every_way
def test_a_good_answer_is_good(way, ask, provider):
    for name, reply in GOOD.items():
        result = ask(way, reply)
        info = judge(provider.last)
        assert (info.complete, info.good) == (True, True), name
        assert result is not None and inspect_result(result)[0], name


@every_way
def test_a_bad_answer_is_not(way, ask, provider):
    for name, reply in BAD.items():
        result = ask(way, reply)
        assert not judge(provider.last).good, name
        if result is not None and name not in HIDDEN.get(way.name, ()):
            assert not inspect_result(result)[0], name


@every_way
def test_the_text_and_the_tokens_are_reported(way, ask, provider):
    result = ask(way, Reply(TEXT))
    info, (usage,) = judge(provider.last), inspect_result(result)[1]
    assert (info.text, info.usage) == (TEXT, Usage("m", 8, 6))
    assert usage[1:] == info.usage[1:]


@every_way
@pytest.mark.parametrize(
    ("reply", "good"),
    [
        (Reply('```json\n{\n "a": 1}\n```'), True),
        (Reply('{"a": "cut at max_t', finish="length"), True),
        (Reply(tool=TOOL), True),
        (Reply("Which {fields} would you like [if any]?"), False),
    ],
    ids=["fenced", "cut", "tool call", "prose"],
)
def test_an_answer_needs_some_json_if_json_was_asked_for(way, ask, provider, reply, good):
    ask(way, reply, way.row.wants_json)
    assert judge(provider.last).good == good


@every_stream
def test_a_stream_is_answered_at_its_last_event_and_no_sooner(way, ask, provider):
    ask(way, Reply(TEXT))
    reader, pieces = reader_for(provider.last), iter(provider.last.pieces)
    while not reader.answered:
        piece = next(pieces)
        reader.feed(piece[:9])
        assert not reader.info(at_eof=False).complete
        reader.feed(piece[9:])
    info = reader.info(at_eof=False)
    assert (info.good, info.text, reader.finished) == (True, TEXT, True)
    rest = list(pieces)
    assert len(rest) <= 1  # the terminator
    for piece in rest:
        reader.feed(piece[:5])
        assert reader.info(at_eof=False) == info
        reader.feed(piece[5:])
    assert reader.info(at_eof=True) == judge(provider.last)


@every_stream
def test_chunks_are_complete_only_with_their_ending(way, ask):
    chunks, reader = ask(way, Reply(TEXT)), ChunkReader()
    assert not reader.add("text") and reader.info() is None
    for chunk in chunks[: len(chunks) // 2]:
        reader.add(chunk)
    assert not reader.info().complete
    for chunk in chunks[len(chunks) // 2 :]:
        reader.add(chunk)
    assert (reader.info().good, reader.info().text) == (True, TEXT)


# Every ending that an SDK declares is either listed here, or is not kept.
KEPT = {
    *("stop", "stop_sequence", "end_turn", "complete", "completed", "compaction"),
    *("tool_calls", "tool_call", "tool_use", "function_call", "requires_action"),
    *("length", "model_length", "max_tokens", "max_output_tokens", "max_messages", "incomplete"),
    "model_context_window_exceeded",
}


def declared_endings(where):
    module, _, name = where.partition(":")
    if module == "botocore":
        service = botocore.session.get_session().get_service_model("bedrock-runtime")
        return service.shape_for(name).enum
    name, _, field = name.partition(".")
    declared = getattr(importlib.import_module(module), name)
    return literals(declared.model_fields[field].annotation if field else declared)


def literals(declared):
    if isinstance(declared, enum.EnumMeta):
        return [member.value for member in declared]
    if isinstance(declared, str):
        return [declared]
    return [value for part in typing.get_args(declared) for value in literals(part)]


@pytest.mark.parametrize("way", [way for way in SYNC_WAYS if way.row.endings], ids=str)
def test_every_ending_in_the_sdks_own_types_has_been_classed(way, ask, provider):
    for where in way.row.endings:
        endings = declared_endings(where)
        assert len(endings) > 2, where
        for ending in endings:
            ask(way, Reply(ending=ending))
            assert judge(provider.last).good == (ending.lower() in KEPT), ending


def split(data, rng):
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice([0, 1, 5, 50])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def is_good(info):
    return info is not None and info.good


@pytest.fixture(params=[Reply(TEXT), Reply(tool=TOOL, thinking="Hmm")], ids=["text", "tool"])
def exchange(request, way, ask, provider):
    ask(way, request.param)
    return provider.last


@every_way
def test_how_a_reply_is_split_makes_no_difference(exchange):
    rng, data, whole = random.Random(1), b"".join(exchange.pieces), judge(exchange)
    assert judge(exchange, [bytes([byte]) for byte in data]) == whole
    for _ in range(10):
        assert judge(exchange, split(data, rng)) == whole
    if exchange.reply_type == "text/event-stream":
        assert judge(exchange, [b": hello\n\n", data.replace(b"\n", b"\r\n")]) == whole


@every_way
def test_a_cut_reply_is_never_complete(exchange):
    rng, data = random.Random(2), b"".join(exchange.pieces)
    # Not every server sends `[DONE]`, or a newline after the last line of JSON.
    is_lines = exchange.reply_type == "application/x-ndjson"
    needed = data.removesuffix(b"\n" if is_lines else b"data: [DONE]\n\n")
    between_events = [sum(map(len, exchange.pieces[:n])) for n in range(len(exchange.pieces))]
    for length in {*between_events, *rng.sample(range(len(needed)), 40), len(needed) - 1}:
        if length < len(needed):
            assert not judge(exchange, split(data[:length], rng)).complete, length


@every_way
def test_a_corrupt_reply_is_never_good(exchange):
    rng, data = random.Random(3), b"".join(exchange.pieces)
    marks = [found.start() for found in re.finditer(rb'"(\\.|[^"\\])*"|[{}]', data)]
    for _ in range(30):
        mark, anywhere = rng.choice(marks), rng.randrange(len(data))
        dropped, not_utf8 = data[:mark] + data[mark + 1 :], data[:mark] + b"\xff" + data[mark:]
        for damaged in dropped, not_utf8:
            assert not is_good(judge(exchange, split(damaged, rng))), damaged
        # Damage inside a string cannot be seen without a checksum, but it must not raise.
        judge(exchange, split(data[:anywhere] + rng.randbytes(3) + data[anywhere + 3 :], rng))
    assert not is_good(judge(exchange, [rng.randbytes(300)]))
