"""A digest of one function's code, blind to comments, layout and position.

Invariant: it describes the code that is running, whatever its file says by now.

Trade-off: the syntax tree is the same on every Python, but costs a compilation of the whole file to
check that it gives the running code. Where there is no such source, the bytecode is used.
"""

import ast
import inspect
import os
import re
import sys
import warnings
from functools import lru_cache
from pathlib import Path
from types import CodeType

from cachedllm._bytecode.instructions import Op, and_nested, listing
from cachedllm._support.packing import digest, pack

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Definitions = dict[str, list[tuple[CodeType, _Definition]]]  # by qualified name
_OPPOSITES = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_KIND = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


@lru_cache(4096)
def fingerprint(code: CodeType, home: str | None = None) -> bytes:
    """`home` is its module's file, which code that cloudpickle has sent no longer names."""
    running = bytecode_digest(code)
    parameters = _parameters(code)
    rewritten = any("@pytest_ar" in each.co_names for each in and_nested(code))
    in_file = _definitions(code.co_filename, rewritten) or _definitions(home or "", rewritten)
    namesakes = in_file.get(code.co_qualname, [])
    for compiled, node in sorted(namesakes, key=lambda each: each[0] != code):
        if bytecode_digest(compiled) == running:
            return digest(pack(["source", parameters, _syntax(node.body)]))
    return digest(pack(["bytecode", running]))


def _parameters(code: CodeType) -> list[object]:
    counts = code.co_posonlyargcount, code.co_argcount, code.co_flags & _KIND
    arguments = inspect.getargs(code)
    return [*counts, *arguments.args, arguments.varargs, arguments.varkw]


def bytecode_digest(code: CodeType) -> bytes:
    """By where control goes, since the way that jumps are laid out depends on line breaks."""
    listed = listing(code)
    ops = listed.ops
    order, numbers, body = [0], {0: 0}, []
    for index in order:
        op, name = ops[index], re.sub("_FORWARD|_BACKWARD", "", ops[index].name)
        onward = listed.successors(index)
        if name in _OPPOSITES:
            name, onward = _OPPOSITES[name], onward[::-1]
        onward = [_past_jumps(ops, each) for each in onward + listed.on_error(index)]
        for each in onward:
            if each not in numbers:
                numbers[each] = len(order)
                order.append(each)
        is_line = any(each.arg == "__firstlineno__" for each in ops[index + 1 : index + 2])
        argument = None if op.jumps or is_line else _constant(op.arg)
        body.append([name, argument, *[numbers[each] for each in onward]])
    docstring = [text for text in code.co_consts[:1] if isinstance(text, str)]
    return digest(pack([_parameters(code), docstring, body]))


def _past_jumps(ops: list[Op], index: int) -> int:
    for _ in ops:  # `while True: pass` never gets past them
        if not (ops[index].ends and ops[index].jumps):
            break
        index = ops[index].arg
    return index


def _constant(value: object) -> object:
    match value:
        case None | str() | bytes() | int() | float():
            return value
        case CodeType():
            return ["code", bytecode_digest(value)]
        case tuple():
            return ["tuple", *map(_constant, value)]
        case frozenset():
            return ["set", *sorted(pack(_constant(item)) for item in value)]
    # Complex numbers, slices, `...` and the builtins that some instructions take.
    return ["literal", str(value)]


def _syntax(node: object) -> object:
    """Empty fields are left out, since each Python adds some."""
    if isinstance(node, list):
        return ["list", *map(_syntax, node)]
    if isinstance(node, ast.Constant):
        return ["constant", _constant(node.value)]
    if isinstance(node, ast.JoinedStr):
        parts = [part for part in node.values if getattr(part, "value", None) != ""]
        return ["f-string", *map(_syntax, parts)]
    if isinstance(node, ast.AST):
        fields = {name: _syntax(v) for name, v in ast.iter_fields(node) if v not in (None, [])}
        fields.pop("is_lazy", None)  # new in Python 3.15, and never set inside a function
        return [type(node).__name__, fields]
    return node


def _definitions(file: str, rewritten: bool) -> _Definitions:
    try:
        status = os.stat(file)
        return _compiled(file, rewritten, status.st_mtime_ns, status.st_size)
    except (OSError, SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
        return {}


@lru_cache(16)
def _compiled(file: str, rewritten: bool, *version: int) -> _Definitions:
    with warnings.catch_warnings(action="ignore"):  # the import has already shown them
        source = Path(file).read_bytes() if os.path.isfile(file) else b""
        tree = run = ast.parse(source)
        if rewritten and (pytest := sys.modules.get("_pytest.assertion.rewrite")):
            pytest.rewrite_asserts(run := ast.parse(source), source, file)
        module = compile(run, file, "exec", dont_inherit=True)
    nodes: dict[tuple[str, int], list[_Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Definition):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            nodes.setdefault((getattr(node, "name", "<lambda>"), first.lineno), []).append(node)
    found: _Definitions = {}
    for code in and_nested(module):
        there = nodes.get((code.co_name, code.co_firstlineno), [])
        if len(there) == 1:  # two lambdas on one line cannot be told apart
            found.setdefault(code.co_qualname, []).append((code, there[0]))
    return found
