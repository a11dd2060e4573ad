"""What a function gives when it has caught an exception."""

import inspect
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType

from cachedllm._bytecode.instructions import listing
from cachedllm._bytecode.paths import AccessPath
from cachedllm._bytecode.scanner import scan
from cachedllm._bytecode.symbols import Symbol, alternatives


@lru_cache(1024)
def fallbacks(code: CodeType) -> list[Symbol]:
    """The values that it returns only by way of an `except` block."""
    ops, handlers = listing(code)
    if not handlers:
        return []
    tops = scan(code).tops
    returns = [index for index in tops if ops[index].name == "RETURN_VALUE"]
    # A value that is computed in the block is swapped out of the way while the block is left, or
    # is put in a variable that is returned later.
    variables = {ops[index - 1].arg for index in returns if ops[index - 1].name == "LOAD_FAST"}
    found = [
        tops.get(index)
        for index in _in_except(code)
        if ops[index].name == "SWAP"
        or (ops[index].name == "STORE_FAST" and ops[index].arg in variables)
    ]
    # Any other is loaded afterwards, at a `return` that cannot be reached without an exception. The
    # compiler copies a last `return` into each block that leads to it, so those go by their line.
    usual = [(ops[index].line, tops[index]) for index in _reach(code, [0]).intersection(returns)]
    found += [tops[index] for index in returns if (ops[index].line, tops[index]) not in usual]
    options = [option for symbol in found for option in alternatives(symbol)]
    return [option for option in options if not isinstance(option, AccessPath) or option.sure]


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
def delegates(code: CodeType) -> bool:
    """Whether it is a plain generator that may `yield from` another."""
    is_plain = code.co_flags & inspect.CO_GENERATOR
    return bool(is_plain) and any(op.name == "SEND" for op in listing(code).ops)


def _in_except(code: CodeType) -> set[int]:
    entries = [index for index, op in enumerate(listing(code).ops) if op.name == "PUSH_EXC_INFO"]
    return _reach(code, entries, until="POP_EXCEPT")


def _reach(code: CodeType, starts: Iterable[int], until: str | None = None) -> set[int]:
    """The ops that can follow from these if nothing is raised, up to one with the name `until`."""
    listed = listing(code)
    pending, seen = list(starts), set()
    while pending:
        index = pending.pop()
        name = listed.ops[index].name
        if index in seen or name == until:
            continue
        seen.add(index)
        if name == "GET_ANEXT":  # an `async for` ends by way of an exception
            pending += listed.on_error(index)
        # From Python 3.14, END_ASYNC_FOR has a target, to which it never jumps.
        pending += [index + 1] if name == "END_ASYNC_FOR" else listed.successors(index)
    return seen
