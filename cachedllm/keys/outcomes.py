"""What a function's code says about how its result came about."""

import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from cachedllm.keys.instructions import Op, listing

_LITERAL = re.compile(r"LOAD_CONST|BUILD_(LIST|TUPLE|SET|MAP|CONST_KEY_MAP)|LIST_EXTEND|SET_UPDATE")
_CLEANUP = {
    "SWAP",
    "POP_TOP",
    "POP_EXCEPT",
    "STORE_FAST",
    "DELETE_FAST",
    "STORE_DEREF",
    "DELETE_DEREF",
}


class Fallbacks(NamedTuple):
    """What a function's `except` blocks return."""

    literals: list[frozenset[Any]]  # each as its leaves
    openings: tuple[str, ...]  # of text that goes on with something computed

    def include(self, result: Any) -> bool:
        if isinstance(result, str) and result.startswith(self.openings):
            return True
        return bool(self.literals) and frozenset(_leaves(result)) in self.literals


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield type(value), value if isinstance(value, str | bytes | int | float) else None


@lru_cache(1024)
def fallbacks(code: CodeType) -> Fallbacks:
    literals, openings = [], []
    for statement in _returns_from_except(listing(code).ops):
        first = statement[0].arg if statement[0].name == "LOAD_CONST" else None
        if all(_LITERAL.fullmatch(op.name) for op in statement):
            constants = [op.arg for op in statement if op.name == "LOAD_CONST"]
            literals.append(frozenset(_leaves(constants)))
        elif isinstance(first, str) and (opening := re.split("[%{]", first)[0]).strip():
            openings.append(opening)
    return Fallbacks(literals, tuple(openings))


def _returns_from_except(ops: list[Op]) -> Iterator[list[Op]]:
    """The ops of each `return` statement that leaves an `except` block, less the leaving."""
    for end, last in enumerate(ops):
        if last.name == "RETURN_VALUE":
            start = end
            while start and not ops[start].landing and ops[start - 1].line >= last.line:
                start -= 1
            statement = ops[start:end]
            kept = [op for op in statement if op.name not in _CLEANUP]
            if kept and any(op.name == "POP_EXCEPT" and op.line == last.line for op in statement):
                yield kept


@lru_cache(1024)
def yields_in_except(code: CodeType) -> frozenset[int]:
    """The lines on which a generator yields something of its own while handling an exception."""
    ops, handlers = listing(code)
    return frozenset(
        ops[index].line
        for start, end, target, reraises in handlers
        if reraises and ops[target].name in ("COPY", "LOAD_CONST")
        for index in range(start, end)
        if (ops[index].name == "YIELD_VALUE" and ops[index - 1].name != "SEND")
        or ops[index].name == "ASYNC_GEN_WRAP"
        or (ops[index].name == "CALL_INTRINSIC_1" and ops[index + 1].name == "YIELD_VALUE")
    )


@lru_cache(1024)
def only_forwards(code: CodeType, offset: int) -> bool:
    """Whether a generator paused here does no more than pass chunks on, and end.

    Such a one can be run ahead of its consumer, and no one can tell.
    """
    ops = listing(code).ops
    pending = [max(index for index, op in enumerate(ops) if op.offset <= offset)]
    seen = set()
    while pending:
        index = pending.pop()
        op = ops[index]
        if index in seen:
            continue
        seen.add(index)
        if re.search("GLOBAL|ATTR|DEREF|SUBSCR|GET_(A|YIELD_FROM_)?ITER|CALL_(KW|FUNC)", op.name):
            return False
        if op.name == "CALL" and [each.arg for each in ops[index - 3 : index]] != [None] * 3:
            return False  # the one call allowed is a `with` block's exit
        if op.name == "GET_ANEXT":  # an `async for` ends by way of an exception
            handlers = listing(code).handlers
            pending += [each.target for each in handlers if each.start <= index < each.end]
        if op.jumps:
            pending.append(op.arg)
        if not op.name.startswith(("RETURN_VALUE", "RERAISE", "RAISE", "JUMP_F", "JUMP_B")):
            pending.append(index + 1)
    return True
