"""Lists of messages or of tool schemas, which pack many times as fast as they can be walked."""

from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm._providers.libraries import may_hold_api_key
from cachedllm._support.packing import pack_if_plain

_ROLES = "user", "assistant", "system", "tool", "developer", "model", "function", "human", "ai"
_MESSAGE_PARTS = frozenset(("content", "parts", "tool_calls", "function_call"))
_TOOL_PARTS = frozenset(("function", "parameters", "input_schema"))
# As MessagePack spells them: a message's role, any float, and sampling parameters that are floats.
_ROLE, _FLOAT, _SAMPLING = b"\xa4role", b"\xcb", (b"temperature\xcb", b"top_p\xcb")

# In format 1, messages with nested parts lie inside this many lists of one item, and one more for
# each level of their own depth. The padding means nothing, but stored keys depend on it.
_FORMAT_1_PADDING = 155
_LIST_OF_ONE = b"\x91"


def is_message(mapping: dict[Any, object]) -> bool:
    """Whether it is a chat message, in which the order of the fields does not count.

    It has to have a real role. `{"role": "a job title", "content": "..."}` is a schema.
    """
    role = mapping.get("role")
    return issubclass(type(role), str) and role in _ROLES and not _MESSAGE_PARTS.isdisjoint(mapping)


def pack_messages(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    """None if these are something else, or hold something that only a walk gets right."""
    if not items or type(items[0]) is not dict:
        return None
    if "role" not in items[0]:
        return _pack_tools(items, depth, in_argument)
    # Before the loop, which is much slower at fetching a long history from memory.
    packed = pack_if_plain(items, OPT_SORT_KEYS)
    if packed is None:
        return None
    for item in items:
        if not (
            type(item) is dict
            and len(item) == 2
            and item.get("role") in _ROLES
            and type(item.get("content")) is str
        ):
            return _pack_rich_messages(items, depth, in_argument)
    return packed


def _pack_tools(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    if _TOOL_PARTS.isdisjoint(items[0]):
        return None
    packed = _pack_nested(items, depth, in_argument)
    return None if packed is None or _ROLE in packed else packed


def _pack_rich_messages(items: list[Any], depth: int, in_argument: bool) -> bytes | None:
    """Only their own fields are sorted, since the order within those counts."""
    ordered = [dict(sorted(it.items())) for it in items if type(it) is dict and is_message(it)]
    return _pack_nested(ordered, depth, in_argument) if len(ordered) == len(items) else None


def _pack_nested(items: object, depth: int, in_argument: bool) -> bytes | None:
    """A walk has to refuse a temperature of NaN, and to leave an API key out of a read."""
    packed = pack_if_plain(items)
    if packed is None or (_FLOAT in packed and any(map(packed.__contains__, _SAMPLING))):
        return None
    if not in_argument and may_hold_api_key(packed):
        return None
    return _LIST_OF_ONE * (_FORMAT_1_PADDING + depth) + packed
