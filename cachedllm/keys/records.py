"""Lists of messages or of tool schemas, which pack many times as fast as they can be walked."""

from itertools import accumulate
from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm.keys.refusals import MAX_DEPTH
from cachedllm.packing import pack_if_plain
from cachedllm.providers.libraries import may_hold_key

_MESSAGE_PARTS = frozenset(("content", "parts", "tool_calls", "function_call"))
_TOOL_PARTS = frozenset(("function", "parameters", "input_schema"))
# As MessagePack spells them: a message's role, any float, and sampling parameters that are floats.
_ROLE, _FLOAT, _SAMPLING = b"\xa4role", b"\xcb", (b"temperature\xcb", b"top_p\xcb")

# ormsgpack refuses more than 255 levels. Inside a nest of lists, that limit becomes ours.
_HOLE: Any = object()
_NESTS = list(accumulate(range(255), lambda inner, _: [inner], initial=_HOLE))[-MAX_DEPTH - 1 :]


def is_message(mapping: dict[Any, Any]) -> bool:
    """The order of a message's own fields does not count."""
    return isinstance(mapping.get("role"), str) and not _MESSAGE_PARTS.isdisjoint(mapping)


def pack_records(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    """None if these are something else, or hold something that only a walk gets right."""
    if not items or type(items[0]) is not dict:
        return None
    if "role" not in items[0]:
        return _pack_tools(items, depth, in_argument)
    # Before the loop, which is much slower at fetching a long history from memory.
    packed = pack_if_plain(items, option=OPT_SORT_KEYS)
    for item in items:
        if not (
            type(item) is dict
            and len(item) == 2
            and type(item.get("role")) is type(item.get("content")) is str
        ):
            return packed and _pack_messages(items, depth, in_argument)
    return packed


def _pack_tools(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    if _TOOL_PARTS.isdisjoint(items[0]):
        return None
    packed = _pack_nested(items, depth, in_argument)
    return None if packed is None or _ROLE in packed else packed


def _pack_messages(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    """Only their own fields are sorted, since the order within those counts."""
    ordered = [dict(sorted(it.items())) for it in items if type(it) is dict and is_message(it)]
    return _pack_nested(ordered, depth, in_argument) if len(ordered) == len(items) else None


def _pack_nested(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    """A walk has to refuse a temperature of NaN, and to leave an API key out of a read."""
    packed = pack_if_plain(_NESTS[depth], lambda other: {id(_HOLE): items}[id(other)])
    if packed is None or (_FLOAT in packed and any(map(packed.__contains__, _SAMPLING))):
        return None
    return packed if in_argument or not may_hold_key(packed) else None
