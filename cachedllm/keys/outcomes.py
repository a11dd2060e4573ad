"""What a function's code says about how its result came about."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from cachedllm.keys.instructions import Op, listing

_LITERAL = re.compile(
    r"LOAD_CONST|BUILD_(LIST|TUPLE|SET|MAP|CONST_KEY_MAP)|(LIST|SET|MAP|DICT)_[A-Z]+"
)
_ENDS_A_VALUE = re.compile(r"SWAP|POP_|STORE_|DELETE_|JUMP|RETURN|RERAISE|RAISE|PUSH_EXC")
_GOES_NO_FURTHER = ("RETURN_VALUE", "RERAISE", "RAISE", "JUMP_F", "JUMP_B")
_HAS_EFFECTS = re.compile(
    r"GLOBAL|DEREF|(STORE|DELETE)_(ATTR|SUBSCR|SLICE)|GET_(A|YIELD_FROM_)?ITER|CALL_(KW|FUNC)"
)
_HARMLESS_METHODS = "close", "aclose", "model_dump", "to_dict"
_DEEPEST_LITERAL = 8


def _reach(code: CodeType, starts: Iterable[int], until: str | None = None) -> set[int]:
    """The ops that can follow from these if nothing is raised, up to one with the name `until`."""
    ops, handlers = listing(code)
    pending, seen = list(starts), set()
    while pending:
        index = pending.pop()
        op = ops[index]
        if index in seen or op.name == until:
            continue
        seen.add(index)
        if op.name == "GET_ANEXT":  # an `async for` ends by way of an exception
            pending += [each.target for each in handlers if each.start <= index < each.end]
        if op.jumps and op.name != "END_ASYNC_FOR":
            pending.append(op.arg)
        if not op.name.startswith(_GOES_NO_FURTHER):
            pending.append(index + 1)
    return seen


def _in_except(code: CodeType) -> set[int]:
    entries = [index for index, op in enumerate(listing(code).ops) if op.name == "PUSH_EXC_INFO"]
    return _reach(code, entries, until="POP_EXCEPT")


class Fallbacks(NamedTuple):
    """What a function's `except` blocks return."""

    literals: list[frozenset[Any]]  # each as its leaves
    openings: tuple[str, ...]  # of text that goes on with something computed

    def include(self, result: Any) -> bool:
        if isinstance(result, str) and result.startswith(self.openings):
            return True
        return any(
            all(leaf in literal for leaf in _leaves(result)) and literal <= set(_leaves(result))
            for literal in self.literals
        )


def _leaves(value: Any, depth: int = _DEEPEST_LITERAL) -> Iterator[Any]:
    if depth and isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _leaves(item, depth - 1)
    else:
        yield type(value), value if type(value) in (str, bytes, int, float, bool) else None


@lru_cache(1024)
def fallbacks(code: CodeType) -> Fallbacks:
    literals, openings = [], []
    for value in (*_computed_in_except(code), *_constants_after_except(code)):
        first = value[0].arg if value[0].name == "LOAD_CONST" else None
        if all(_LITERAL.fullmatch(op.name) for op in value):
            constants = [op.arg for op in value if op.name == "LOAD_CONST"]
            literals.append(frozenset(_leaves(constants)))
        elif isinstance(first, str) and not _LITERAL.fullmatch(value[-1].name):
            blank = "{" if value[1].arg == "format" else "%" if value[-1].arg == "%" else None
            openings.append(first.partition(blank)[0] if blank else first)
    return Fallbacks(literals, tuple(filter(str.strip, openings)))


def _computed_in_except(code: CodeType) -> Iterator[list[Op]]:
    """The ops of each value that an `except` block returns, or puts in a returned variable."""
    ops = listing(code).ops
    returned = {
        ops[index - 1].arg
        for index, op in enumerate(ops)
        if op.name == "RETURN_VALUE" and ops[index - 1].name == "LOAD_FAST"
    }
    value: list[Op] = []
    for index in sorted(_in_except(code)):
        op = ops[index]
        if not _ENDS_A_VALUE.match(op.name):
            value.append(op)
            continue
        use = ops[op.arg] if op.name == "JUMP_FORWARD" else op  # the first arm of `a if b else c`
        # A `return` swaps its value out of the way while it leaves the block.
        if value and (use.name == "SWAP" or (use.name == "STORE_FAST" and use.arg in returned)):
            yield value
        value = []


def _constants_after_except(code: CodeType) -> Iterator[list[Op]]:
    """A returned constant is loaded after its block is left, so only its path tells of it."""
    ops, usual = listing(code).ops, _reach(code, [0])
    returned = {
        index: (op.line, op.arg)
        for index, op in enumerate(ops)
        if op.name == "LOAD_CONST" and ops[index + 1].name == "RETURN_VALUE"
    }
    # By line and value, since the compiler copies a last `return` into each block that leads to it.
    usually = [returned[index] for index in usual & returned.keys()]
    return ([ops[index]] for index in returned if returned[index] not in usually)


@lru_cache(1024)
def yields_in_except(code: CodeType) -> frozenset[int]:
    """The offsets at which a generator is paused while it handles an exception."""
    ops = listing(code).ops
    return frozenset(
        offset
        for index in _in_except(code)
        if ops[index].name == "YIELD_VALUE"
        for offset in range(ops[index].offset, ops[index + 1].offset)
    )


@lru_cache(1024)
def only_forwards(code: CodeType, offset: int) -> bool:
    """Whether a generator paused here does no more than pass chunks on, and end.

    Such a one can be run ahead of its consumer, and no one can tell.
    """
    ops = listing(code).ops
    paused = max(index for index, op in enumerate(ops) if op.offset <= offset)
    return all(_is_harmless(ops, index) for index in _reach(code, [paused]))


def _is_harmless(ops: list[Op], index: int) -> bool:
    name = ops[index].name
    if name == "YIELD_VALUE":  # so long as it has no use for a value that is sent to it
        return ops[index + 1].name.startswith(("POP_TOP", "JUMP_BACKWARD"))
    if name == "CALL":
        leaves_with = [op.arg for op in ops[index - 3 : index]] == [None] * 3
        return leaves_with or ops[index - 1].arg in _HARMLESS_METHODS
    return not _HAS_EFFECTS.search(name)
