"""From one code object to the paths that it uses, and what it does with each.

The scanner runs the bytecode on symbols instead of values: `LOAD_GLOBAL CONFIG` pushes the path
`CONFIG`, a subscript makes that `CONFIG["model"]`, and a call records the path as passed on.

Invariant: every path that is pushed ends up recorded, at least as strongly as the code uses it.

Trade-off: only the top of the stack is modelled, and only for common instructions. Any other that
we know passes on all that is there, which keys more than it must. One that we do not know is
reported, and the function then has no whole key.
"""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import cast

from cachedllm._bytecode import instructions
from cachedllm._bytecode.findings import Scan
from cachedllm._bytecode.instructions import Op, listing, nested
from cachedllm._bytecode.known_calls import Call, effect_of
from cachedllm._bytecode.paths import COMPUTED, AccessPath, Action
from cachedllm._bytecode.symbols import (
    Built,
    Constant,
    Frame,
    Symbol,
    alternatives,
    as_key,
    build,
    paths_in,
)

_ADDITIONS = "+", "+=", "LIST_APPEND", "LIST_TO_TUPLE"  # the last two as in `(*calls, prompt)`


@lru_cache(1024)
def scan(code: CodeType) -> Scan:
    """The result is shared, and must not be changed."""
    arguments = inspect.getargs(code)
    parameters = filter(None, [*arguments.args, arguments.varargs])
    names = {name: AccessPath("parameter", name) for name in parameters}
    names |= {name: AccessPath("closure", name) for name in {*code.co_freevars} - {"__class__"}}
    found = _scan(code, names, outermost=True)
    found.finish()
    return found


def _scan(code: CodeType, names: dict[str, AccessPath], outermost: bool) -> Scan:
    """Pass over the code until its backward jumps bring nothing new."""
    landings: dict[int, Frame] = {}
    scanner = _Scanner(code, names, landings, outermost)
    while not scanner.run():
        scanner = _Scanner(code, names, landings, outermost)
    found = scanner.found
    for inner in nested(code):
        shared = {name: scanner.names[name] for name in scanner.names.keys() & inner.co_freevars}
        found.add(_scan(inner, shared, outermost=False))
    return found


class _Scanner:
    """One pass over a code object. `landings` is what holds at each target of a jump."""

    def __init__(
        self,
        code: CodeType,
        names: dict[str, AccessPath],
        landings: dict[int, Frame],
        outermost: bool,
    ) -> None:
        self.code, self.landings, self.outermost = code, landings, outermost
        self.names = names.copy()  # the path that each local variable stands for
        self.ops, self.handlers = listing(code)
        self.found, self.frame = Scan(), Frame()
        self.index = 0
        self.reached = -1  # the last op whose landing was read
        self.settled = True
        self.stores = Counter(op.arg for op in self.ops if op.name in ("STORE_FAST", "STORE_DEREF"))
        self.loaded: set[str] = set()  # the local variables that have been read so far
        self.passed: set[AccessPath] = set()  # the paths that have been passed on or called
        self.tested_at: dict[tuple[object, ...], int] = {}  # the last test of each path's `keys`
        self.keywords: tuple[str, ...] = ()  # of the next call

    def run(self) -> bool:
        """Whether this pass was the last that is needed."""
        if {"locals", "vars"}.intersection(self.code.co_names):  # any local may be read by name
            self.stores.update(list(self.stores))
            self.use(*self.names.values())
        handled = {handler.start: handler.target for handler in self.handlers}
        targets, live = listing(self.code).targets(), True
        while self.index < len(self.ops):
            op = self.ops[self.index]
            if self.index in targets:
                live = self.land(live)
            self.reached = self.index
            if live:
                if self.index in handled:
                    self.jump(handled[self.index], Frame([], self.frame.assigned))
                self.found.tops[self.index] = next(reversed(self.frame.stack), None)
                _HANDLERS.get(op.name, _Scanner.unknown)(self, op)
                live = not op.ends
            self.index += 1
        return self.settled

    def land(self, falls_through: bool) -> bool:
        if falls_through:
            self.jump(self.index, self.frame)
        self.frame = self.landings.get(self.index, Frame()).copy()
        return self.index in self.landings

    def jump(self, target: int, frame: Frame) -> None:
        before = self.landings.get(target)
        known = before or frame
        self.landings[target] = met = known.meet(frame)
        for stack in (frame.stack, known.stack):  # what the meeting cuts off is lost to sight
            self.use(*stack[: len(stack) - len(met.stack)])
        self.settled &= target > self.reached or met == before

    # The stack

    def push(self, *symbols: Symbol) -> None:
        self.frame.stack += symbols

    def push_path(self, path: AccessPath | None) -> None:
        self.push(None if path in self.frame.assigned else path)

    def pop(self, count: int) -> list[Symbol]:
        padded = [None] * count + self.frame.stack
        cut = len(padded) - count
        self.frame.stack = padded[count:cut]
        return padded[cut:]

    def pop_path(self) -> AccessPath | None:
        (symbol,) = self.pop(1)
        if isinstance(symbol, AccessPath):
            return symbol
        self.use(symbol)
        return None

    def pop_target(self, op: Op) -> AccessPath | None:
        """What an op on a global, an attribute, an item or a slice refers to."""
        kind = op.name.rpartition("_")[2]
        if kind == "GLOBAL":
            return AccessPath("global", op.arg)
        keys = self.pop({"ATTR": 0, "SUBSCR": 1, "SLICE": 2}[kind])
        self.use(*keys)
        owner = self.pop_path()
        if owner is None:
            return None
        if kind == "ATTR":
            return owner.then("attr", op.arg)
        return owner.then("item", COMPUTED if kind == "SLICE" else as_key(*keys))

    # What the code does with a path

    def use(self, *symbols: Symbol, action: Action = Action.PASS) -> None:
        for path in paths_in(*symbols):
            # A path that is not sure was passed on when it was stored, which covers any use.
            if path.sure or path.root == "import":
                self.found.uses.add((path._replace(sure=True), action))
            if action & (Action.PASS | Action.CALL):
                self.passed.add(path)
            if action is Action.TEST:
                self.tested_at[path.keys] = self.index

    def write(self, path: AccessPath | None, value: Symbol) -> None:
        # In `n += await f()`, the stack has been flushed by the time that `n` is stored.
        before = self.ops[self.index - 1]
        if (before.name, before.arg) == ("BINARY_OP", "+="):
            value = build("+=", value)
        if path is None:
            self.use(value)
            return
        old = {part for part in paths_in(value) if part.is_within(path)}
        self.use(*paths_in(value) - old)
        self.use(*old, action=Action.LOG)  # flowing into its own new value is not reading it
        action = self.kind_of_write(path, value, bool(old))
        self.use(path, action=action)
        if action is Action.SET and COMPUTED not in path.keys:
            self.note_assignment(path)
            if not old:
                self.frame.assigned |= {path}

    def note_assignment(self, path: AccessPath) -> None:
        """What runs between a variable's test and its assignment may run only on first use."""
        ops = self.ops[self.tested_at.get(path.keys, 0) : self.index + 1]
        if path.keys in self.tested_at:
            self.found.first_uses.append((self.code, range(ops[0].offset, ops[-1].offset)))
        loaded = {op.arg for op in ops if op.name in ("LOAD_FAST", "LOAD_DEREF")} - {path.name}
        if any(self.names[name].root == "parameter" for name in loaded & self.names.keys()):
            self.found.from_arguments.add(path)

    def kind_of_write(self, path: AccessPath, value: Symbol, from_old: bool) -> Action:
        how = getattr(value, "how", None)
        if how == "+=" or (from_old and how in _ADDITIONS):
            return Action.ADD
        if value == Constant(None) or path in alternatives(value):  # `x = x or make()`
            return Action.SET
        was_used = from_old or any(other.is_within(path) for other in self.passed)
        return Action.CHANGE if was_used else Action.SET

    # One method for each kind of op

    def flush(self, op: Op) -> None:
        """It is not modelled, and may do anything with what is on the stack."""
        self.use(*self.pop(len(self.frame.stack)))
        if op.jumps:
            self.go(op)

    def unknown(self, op: Op) -> None:
        self.found.unknown_ops.add(op.name)
        self.flush(op)

    def go(self, op: Op) -> None:
        self.jump(op.arg, self.frame)

    def branch(self, op: Op) -> None:
        (condition,) = self.pop(1)
        self.use(condition, action=Action.TEST)
        taken = self.frame.copy()
        if op.name.endswith("OR_POP"):
            taken.stack.append(condition)
        self.jump(op.arg, taken)

    def load_constant(self, op: Op) -> None:
        self.push(Constant(op.arg))

    def load_cell(self, op: Op) -> None:
        self.push(None)

    def load_global(self, op: Op) -> None:
        is_pytests = op.arg.startswith("@")  # from its rewriting of `assert`
        self.push_path(None if is_pytests else AccessPath("global", op.arg))

    def load_local(self, op: Op) -> None:
        self.loaded.add(op.arg)
        path = self.names.get(op.arg)
        if path == AccessPath("closure", op.arg):
            self.push_path(path)
        else:
            self.push(path)

    def load_attribute(self, op: Op) -> None:
        (owner,) = self.pop(1)
        if isinstance(owner, AccessPath):
            self.push_path(owner.then("attr", op.arg))
        else:
            self.use(owner)
            self.push(Built(op.arg, (owner,), frozenset()))

    def load_inherited(self, op: Op) -> None:
        self.pop(3)
        self.push(AccessPath("super", "super").then("attr", op.arg))

    def load_item(self, op: Op) -> None:
        self.push_path(self.pop_target(op))

    def import_module(self, op: Op) -> None:
        level, names = cast(list[Constant], self.pop(2))
        imported = cast(tuple[tuple[str, ...], int], (names.value or (), level.value))
        self.push(AccessPath("import", op.arg, imported))

    def import_name(self, op: Op) -> None:
        module = self.pop_path()
        self.push(module, module and module.then("attr", op.arg))

    def store_local(self, op: Op) -> None:
        """A local that is assigned once, before any use, is another name for its path."""
        name, (value,) = op.arg, self.pop(1)
        known = self.names.get(name)
        if known == AccessPath("closure", name):
            self.write(known, value)
            return
        if not isinstance(value, AccessPath) or name in self.code.co_freevars:
            self.use(value)
        elif self.stores[name] == 1 and name not in self.loaded and not known:
            self.names[name] = value
        else:
            self.names.setdefault(name, value._replace(sure=False))
            if value.sure:
                self.found.uses.add((value, Action.PASS))
        if known and known.sure:
            self.use(known)
            self.names[name] = known._replace(sure=False)

    def store(self, op: Op) -> None:
        target = self.pop_target(op)
        self.write(target, *self.pop(1))

    def delete(self, op: Op) -> None:
        self.use(self.pop_target(op), action=Action.CHANGE)

    def combine(self, op: Op) -> None:
        self.push(build(op.arg if op.name == "BINARY_OP" else op.name, *self.pop(1 - op.effect)))

    def extend(self, op: Op) -> None:
        if op.arg == 1:
            self.push(build(op.name, *self.pop(2)))
        else:  # in a comprehension
            self.flush(op)

    def compare(self, op: Op) -> None:
        left, right = self.pop(2)
        if op.name == "CONTAINS_OP" and isinstance(right, AccessPath):
            right = right.then("has", as_key(left))
        self.use(left, right, action=Action.TEST)
        self.push(None)

    def negate(self, op: Op) -> None:
        self.use(*self.pop(1), action=Action.TEST)
        self.push(None)

    def name_keywords(self, op: Op) -> None:
        self.keywords = op.arg

    def call_with_keywords(self, op: Op) -> None:
        self.pop(1)  # their names, which the op before has loaded
        self.keywords = self.ops[self.index - 1].arg
        self.call(op)

    def call_unpacked(self, op: Op) -> None:
        """`f(*args, **kwargs)` is taken for `f(args, kwargs)`. `arg` is 1 if there are `kwargs`."""
        self.call(op._replace(arg=1 + op.arg))

    def call(self, op: Op) -> None:
        callee, *arguments = self.pop(1 + op.arg)
        keywords, self.keywords = self.keywords, ()
        gets_a_logger = not {"getLogger", "get_logger"}.isdisjoint(self.code.co_names)
        following = self.ops[self.index + 1].name
        next_op = "" if following == "RETURN_VALUE" and not self.outermost else following
        effect = effect_of(Call(callee, arguments, keywords, next_op, gets_a_logger))
        self.found.methods.add(_unseen_method(callee))
        first = next((it for it in (callee, *arguments) if isinstance(it, AccessPath)), None)
        for symbol, action in effect.uses:
            for path in paths_in(symbol):
                if first and action is Action.PASS and _is_forwarded(path, first):
                    self.found.forwarded.add((path, first))
                else:
                    self.use(path, action=action)
        self.push(effect.result)

    def enter(self, op: Op) -> None:
        manager = self.pop_path()
        is_async = op.name == "BEFORE_ASYNC_WITH" or str(op.arg).startswith("__a")
        for method in ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__"):
            self.use(manager and manager.then("attr", method), action=Action.CALL)
        self.push(None, None)

    def swap(self, op: Op) -> None:
        symbols = self.pop(op.arg)
        symbols[0], symbols[-1] = symbols[-1], symbols[0]
        self.push(*symbols)

    def copy(self, op: Op) -> None:
        following = [each.name for each in self.ops[self.index + 1 : self.index + 1 + op.arg]]
        if (op.arg, *following) not in ((1, "LOAD_ATTR"), (2, "COPY", "BINARY_SUBSCR")):
            symbols = self.pop(op.arg)
            self.push(*symbols, symbols[0])
            return
        # `a.b += ...` or `a[b] += ...`. The next operator that works in place is this statement's.
        self.index += op.arg
        operators = (each.arg for each in self.ops[self.index :] if each.name == "BINARY_OP")
        adds = next((each for each in operators if each.endswith("=")), None) == "+="
        target = self.pop_target(self.ops[self.index])
        self.use(target, action=Action.ADD if adds else Action.CHANGE)
        self.push(*[None] * (op.arg + 1))

    def discard(self, op: Op) -> None:
        (symbol,) = self.pop(1)
        # `return x` in a loop or a `with` swaps `x` under things that are not modelled.
        swapped = self.ops[self.index - 1].name == "SWAP"
        if getattr(symbol, "root", None) != "import":
            self.use(symbol, action=Action.PASS if swapped else Action.LOG)

    def give_back(self, op: Op) -> None:
        (value,) = self.pop(1)
        is_bare = self.outermost and isinstance(value, AccessPath)
        self.use(value, action=Action.RETURN if is_bare else Action.PASS)
        self.flush(op)

    def throw(self, op: Op) -> None:
        self.use(*self.pop(op.arg), action=Action.LOG)
        self.flush(op)


def _unseen_method(callee: Symbol) -> object:
    """The name of a method that is called on an object that the analysis may never meet."""
    if isinstance(callee, AccessPath):
        return None if callee.sure or not callee.steps else callee.last_name
    return getattr(callee, "how", None)


def _is_forwarded(path: AccessPath, to: AccessPath) -> bool:
    return path == AccessPath("parameter", path.name) and (to.root, to.steps) == ("closure", ())


_TABLE: dict[Callable[[_Scanner, Op], None], str] = {
    _Scanner.flush: instructions.NOT_MODELLED,
    _Scanner.go: "JUMP_FORWARD JUMP_BACKWARD",
    _Scanner.branch: instructions.BRANCHES,
    _Scanner.load_constant: "LOAD_CONST",
    _Scanner.load_cell: "LOAD_CLOSURE",
    _Scanner.load_global: "LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS",
    _Scanner.load_local: "LOAD_FAST LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF",
    _Scanner.load_attribute: "LOAD_ATTR",
    _Scanner.load_inherited: "LOAD_SUPER_ATTR",
    _Scanner.load_item: "BINARY_SUBSCR BINARY_SLICE",
    _Scanner.import_module: "IMPORT_NAME",
    _Scanner.import_name: "IMPORT_FROM",
    _Scanner.store_local: "STORE_FAST STORE_DEREF",
    _Scanner.store: "STORE_GLOBAL STORE_ATTR STORE_SUBSCR STORE_SLICE",
    _Scanner.delete: "DELETE_GLOBAL DELETE_ATTR DELETE_SUBSCR",
    _Scanner.combine: instructions.BUILDERS,
    _Scanner.extend: "LIST_APPEND LIST_EXTEND DICT_MERGE DICT_UPDATE",
    _Scanner.compare: "COMPARE_OP IS_OP CONTAINS_OP",
    _Scanner.negate: "UNARY_NOT",
    _Scanner.name_keywords: "KW_NAMES",
    _Scanner.call: "CALL",
    _Scanner.call_with_keywords: "CALL_KW",
    _Scanner.call_unpacked: "CALL_FUNCTION_EX",
    _Scanner.enter: "BEFORE_WITH BEFORE_ASYNC_WITH LOAD_SPECIAL",
    _Scanner.swap: "SWAP",
    _Scanner.copy: "COPY",
    _Scanner.discard: "POP_TOP",
    _Scanner.give_back: "RETURN_VALUE",
    _Scanner.throw: "RAISE_VARARGS",
}
_HANDLERS = {name: handler for handler, names in _TABLE.items() for name in names.split()}
