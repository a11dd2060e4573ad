"""Bytecode in one spelling, whichever Python compiled it and however its lines were broken.

A new Python's instructions are added here. The spelling is part of the key of code that has no
source file, so it must not change for a Python that is already supported.
"""

import dis
import sys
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
if sys.version_info >= (3, 15):  # which loads None, True and "" in this way
    _SPELLED["LOAD_COMMON_CONSTANT"] = ["LOAD_CONST"]

# Groups of instructions, for the scanner's table.
BRANCHES = """
    JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
"""
BUILDERS = """
    BINARY_OP BUILD_CONST_KEY_MAP BUILD_INTERPOLATION BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE
    BUILD_STRING BUILD_TEMPLATE BUILD_TUPLE CONVERT_VALUE FORMAT_SIMPLE FORMAT_VALUE
    FORMAT_WITH_SPEC LIST_TO_TUPLE UNARY_INVERT UNARY_NEGATIVE UNARY_POSITIVE
"""
# None of these reads or writes a global, an attribute or an item that it names itself.
NOT_MODELLED = """
    ASYNC_GEN_WRAP CALL_INTRINSIC_1 CALL_INTRINSIC_2 CHECK_EG_MATCH CHECK_EXC_MATCH CLEANUP_THROW
    DELETE_DEREF DELETE_FAST DELETE_NAME END_ASYNC_FOR END_FOR END_SEND FOR_ITER GET_AITER GET_ANEXT
    GET_AWAITABLE GET_ITER GET_LEN GET_YIELD_FROM_ITER JUMP_BACKWARD_NO_INTERRUPT
    LOAD_ASSERTION_ERROR LOAD_BUILD_CLASS LOAD_COMMON_CONSTANT LOAD_FAST_AND_CLEAR LOAD_LOCALS
    MAKE_FUNCTION MAP_ADD MATCH_CLASS MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE POP_EXCEPT POP_ITER
    PREP_RERAISE_STAR PUSH_EXC_INFO RERAISE RETURN_GENERATOR SEND SETUP_ANNOTATIONS SET_ADD
    SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_NAME UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START
    YIELD_VALUE
"""


class Op(NamedTuple):
    name: str
    arg: Any  # for a jump, the index of its target
    offset: int
    line: int | None
    opcode: int
    effect: int  # on the depth of the stack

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


class Listing(NamedTuple):
    """The ops of one code object, and where control can go from each, by index."""

    ops: list[Op]
    handlers: list[Handler]

    def successors(self, index: int) -> list[int]:
        """Where it goes if nothing is raised: to the next op, and then to the target of a jump."""
        op = self.ops[index]
        following = [] if op.ends or index + 1 == len(self.ops) else [index + 1]
        return [*following, op.arg] if op.jumps else following

    def on_error(self, index: int) -> list[int]:
        """Where it goes if the op raises. That is one place at most."""
        return [each.target for each in self.handlers if each.start <= index < each.end]

    def targets(self) -> set[int]:
        """Where a jump or an exception may arrive."""
        return {op.arg for op in self.ops if op.jumps} | {each.target for each in self.handlers}


@lru_cache(512)
def listing(code: CodeType) -> Listing:
    ops: list[Op] = []
    index_at = {}
    previous = ""
    for instruction in dis.get_instructions(code):
        index_at[instruction.offset] = len(ops)
        line = getattr(instruction.positions, "lineno", None)
        effect = dis.stack_effect(instruction.opcode, instruction.arg)
        for name, arg in _respell(instruction, code, previous):
            ops.append(Op(name, arg, instruction.offset, line, instruction.opcode, effect))
        previous = instruction.opname
    handlers = [
        Handler(index_at[e.start], index_at.get(e.end, len(ops)), index_at[e.target])
        for e in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    ops = [op._replace(arg=index_at[op.arg]) if op.jumps else op for op in ops]
    return Listing(ops, handlers)


def _respell(
    instruction: dis.Instruction, code: CodeType, previous: str
) -> Iterator[tuple[str, object]]:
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
