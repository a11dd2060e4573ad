"""Bytecode in one spelling, whichever Python compiled it and however its lines were broken."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_NOISE = {
    *("NOP", "EXTENDED_ARG", "CACHE", "RESUME", "NOT_TAKEN", "TO_BOOL"),
    *("PRECALL", "PUSH_NULL", "COPY_FREE_VARS", "MAKE_CELL"),
}
_ENDS = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_SPELLED = {
    "LOAD_METHOD": ["LOAD_ATTR"],
    "LOAD_SMALL_INT": ["LOAD_CONST"],
    "LOAD_FAST_CHECK": ["LOAD_FAST"],
    "LOAD_FAST_BORROW": ["LOAD_FAST"],
    "LOAD_FAST_LOAD_FAST": ["LOAD_FAST", "LOAD_FAST"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["LOAD_FAST", "LOAD_FAST"],
    "STORE_FAST_LOAD_FAST": ["STORE_FAST", "LOAD_FAST"],
    "STORE_FAST_STORE_FAST": ["STORE_FAST", "STORE_FAST"],
}


class Op(NamedTuple):
    name: str
    arg: Any  # for a jump, the index of its target
    offset: int
    line: int
    opcode: int
    effect: int  # on the depth of the stack
    landing: bool = False  # a jump or an exception may arrive here

    @property
    def jumps(self) -> bool:
        return self.opcode in dis.hasjrel

    @property
    def ends(self) -> bool:
        """Whether control never goes on to the next one."""
        return self.name.startswith(_ENDS)


class Handler(NamedTuple):
    """An exception in the ops from `start` up to `end` goes to `target`."""

    start: int
    end: int
    target: int
    reraises: bool


class Listing(NamedTuple):
    ops: list[Op]
    handlers: list[Handler]


@lru_cache(512)
def listing(code: CodeType) -> Listing:
    ops: list[Op] = []
    index_at = {}
    previous = ""
    for instruction in dis.get_instructions(code):
        index_at[instruction.offset] = len(ops)
        line = (instruction.positions and instruction.positions.lineno) or 0
        effect = dis.stack_effect(instruction.opcode, instruction.arg)
        for name, arg in _respell(instruction, code, previous):
            ops.append(Op(name, arg, instruction.offset, line, instruction.opcode, effect))
        previous = instruction.opname
    handlers = [
        Handler(index_at[e.start], index_at.get(e.end, len(ops)), index_at[e.target], e.lasti)
        for e in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    ops = [op._replace(arg=index_at[op.arg]) if op.jumps else op for op in ops]
    for index in {op.arg for op in ops if op.jumps} | {handler.target for handler in handlers}:
        ops[index] = ops[index]._replace(landing=True)
    return Listing(ops, handlers)


def _respell(
    instruction: dis.Instruction, code: CodeType, previous: str
) -> Iterator[tuple[str, Any]]:
    name, arg = instruction.opname, instruction.argval
    if name == "RETURN_CONST":
        yield from (("LOAD_CONST", arg), ("RETURN_VALUE", None))
    elif name == "KW_NAMES":
        yield name, code.co_consts[instruction.arg or 0]
    elif name == "BINARY_OP":
        yield (
            ("BINARY_SUBSCR", None) if instruction.argrepr == "[]" else (name, instruction.argrepr)
        )
    elif name == "CALL_FUNCTION_EX":  # its argument says whether there are keywords
        yield name, int(previous != "PUSH_NULL") if arg is None else arg
    elif instruction.argrepr == "INTRINSIC_LIST_TO_TUPLE" and name == "CALL_INTRINSIC_1":
        yield "LIST_TO_TUPLE", None
    elif name == "LOAD_SPECIAL":
        yield name, instruction.argrepr
    elif name not in _NOISE:
        names = _SPELLED.get(name, [name])
        for each, its in zip(names, arg if len(names) > 1 else [arg], strict=True):
            is_cell = each == "LOAD_FAST" and its in code.co_cellvars + code.co_freevars
            yield "LOAD_CLOSURE" if is_cell else each, its


def nested(code: CodeType) -> list[CodeType]:
    """The functions, lambdas, classes and comprehensions directly inside."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def and_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in nested(code):
        yield from and_nested(inner)
