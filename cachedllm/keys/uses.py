"""From a code object to the named paths that it uses, and what it does with each.

A scan keeps a model of the top of the stack. Whatever it does not understand, such as an
instruction of a newer Python, counts as passing on all that is there, which keys more.
"""

import dis
import inspect
from collections import Counter
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from cachedllm.keys.flow import (
    Constant,
    Guard,
    Made,
    Result,
    State,
    Test,
    is_fixed,
    literal,
    paths_in,
)
from cachedllm.keys.idioms import MUTATORS, read_call
from cachedllm.keys.instructions import Op, listing, nested
from cachedllm.keys.paths import ANY, WRITES, Action, Path

_BUILDERS = ("BINARY_OP", "BUILD_", "FORMAT_", "CONVERT_VALUE", "UNARY_", "LIST_TO_TUPLE")
_ADDERS = {"LIST_APPEND", "LIST_EXTEND", "DICT_MERGE", "DICT_UPDATE"}
_ABSENCE = {Path("global", name) for name in ("KeyError", "AttributeError", "NameError")}


class Uses(NamedTuple):
    paths: list[tuple[Path, Action]]
    fills: list[tuple[CodeType, range]]  # the bytecode offsets that run only to fill something
    handed: list[tuple[Path, Path]]  # a parameter, and the closure variable that is called with it


@lru_cache(4096)
def uses(code: CodeType) -> Uses:
    arguments = inspect.getargs(code)
    names = {name: Path("parameter", name) for name in [*arguments.args, arguments.varargs] if name}
    names |= {name: Path("closure", name) for name in code.co_freevars if name != "__class__"}
    paths, fills, handed = _scan(code, names, outermost=True)
    return Uses(sorted(set(paths), key=ascii), fills, sorted(set(handed), key=ascii))


def _scan(code: CodeType, names: dict[str, Path], outermost: bool) -> Uses:
    """Again and again, until the jumps backward bring nothing new."""
    landings: dict[int, State] = {}
    while not (scan := _Scan(code, names.copy(), landings, outermost)).run():
        pass
    for inner in nested(code):
        shared = {name: path for name, path in scan.names.items() if name in inner.co_freevars}
        for ours, theirs in zip(scan.found, _scan(inner, shared, False), strict=True):
            ours.extend(theirs)  # type: ignore[attr-defined]
    return scan.found


class _Scan:
    def __init__(
        self, code: CodeType, names: dict[str, Path], landings: dict[int, State], outermost: bool
    ):
        self.code, self.names, self.landings, self.outermost = code, names, landings, outermost
        self.ops, self.handlers = listing(code)
        self.found, self.state = Uses([], [], []), State()
        self.index, self.done, self.settled = 0, -1, True
        self.stores = Counter(op.arg for op in self.ops if op.name in ("STORE_FAST", "STORE_DEREF"))
        self.loaded: set[str] = set()
        self.fetched: set[Any] = set()  # the slots loaded so far
        self.passed: set[Any] = set()  # and those passed on
        self.tested: dict[Any, Guard] = {}  # the latest test of each

    def run(self) -> bool:
        if {"locals", "vars", "eval", "exec"} & set(self.code.co_names):
            self.stores.update(list(self.stores))
            self.use(*self.names.values())
        handled = {handler.start: handler.target for handler in self.handlers}
        live = True
        while self.index < len(self.ops):
            op = self.ops[self.index]
            if op.landing:
                if live:
                    self.jump(self.index, self.state)
                live = self.index in self.landings
                self.state = self.landings.get(self.index, State()).copy()
            self.done = self.index
            if live:
                if self.index in handled:
                    self.jump(handled[self.index], State([], self.state.own, self.state.guards))
                self.execute(op)
                live = not op.ends
            self.index += 1
        return self.settled

    def jump(self, target: int, state: State) -> None:
        known = self.landings.get(target)
        self.landings[target] = met = state.meet(known or state)
        for stack in (state.stack, known.stack if known else []):
            self.use(*stack[: max(len(stack) - len(met.stack), 0)])
        self.settled &= target > self.done or met == known

    def execute(self, op: Op) -> None:
        stack = self.state.stack
        match op.name:
            case "LOAD_CONST":
                stack.append(Constant(op.arg))
            case "LOAD_GLOBAL" | "LOAD_NAME":
                self.push(None if op.arg[0] == "@" else Path("global", op.arg))  # pytest's own
            case "LOAD_FAST" | "LOAD_DEREF":
                self.load_local(op.arg)
            case "LOAD_ATTR":
                self.load_attribute(self.pop_path(), op.arg)
            case "LOAD_SUPER_ATTR":
                self.pop(3)
                self.push(Path("super", "super").then("attr", op.arg))
            case "BINARY_SUBSCR" | "BINARY_SLICE":
                self.push(self.pop_target(op))
            case "IMPORT_NAME":
                level, names = self.pop(2)
                self.push(Path("import", (op.arg, names.value or (), level.value)))
            case "IMPORT_FROM":
                module = self.pop_path()
                stack += [module, module and module.then("attr", op.arg)]
            case "STORE_FAST" | "STORE_DEREF":
                self.store_local(op.arg, *self.pop(1))
            case "STORE_GLOBAL" | "STORE_ATTR" | "STORE_SUBSCR" | "STORE_SLICE":
                self.write(self.pop_target(op), *self.pop(1))
            case "DELETE_GLOBAL" | "DELETE_ATTR" | "DELETE_SUBSCR":
                path = self.pop_target(op)
                if path and path.steps[-1:] == (("item", ANY),):
                    self.use(path.parent.then("attr", "pop"), action="mutate")
                else:
                    self.use(path, action="change")
            case "CALL" | "CALL_KW" | "CALL_FUNCTION_EX":
                callee, *arguments = self.pop(op.arg + 1 + (op.name != "CALL"))
                self.call(callee, arguments, self.keywords(op, arguments))
            case "COPY" | "SWAP":
                self.shuffle(op)
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                self.compare(op, *self.pop(2))
            case "CHECK_EXC_MATCH":  # `try: return memo[key]`, and fill it where that fails
                if paths_in(*stack[-1:]) & _ABSENCE:
                    self.state.guards |= dict.fromkeys(self.fetched, Guard(op.offset))
                self.flush()
            case "RETURN_VALUE":
                (value,) = self.pop(1)
                bare = self.outermost and type(value) is Path
                self.use(value, action="return" if bare else "pass")
                self.flush()
            case "BEFORE_WITH" | "BEFORE_ASYNC_WITH" | "LOAD_SPECIAL":
                self.enter(op, self.pop_path())
            case "RAISE_VARARGS":
                self.use(*self.pop(op.arg), action="look")
                self.flush()
            case "UNARY_NOT":
                self.use(*self.pop(1), action="look")
                stack.append(None)
            case "POP_TOP":
                self.drop(*self.pop(1))
            case "LOAD_CLOSURE":
                stack.append(None)
            case "KW_NAMES":
                pass
            case "JUMP_FORWARD" | "JUMP_BACKWARD":
                self.jump(op.arg, self.state)
            case name if name.startswith(("POP_JUMP", "JUMP_IF")):
                self.branch(op, *self.pop(1))
            case name if name.startswith(_BUILDERS):
                stack.append(Made(paths_in(*self.pop(1 - op.effect)), name))
            case name if name in _ADDERS and op.arg == 1:
                stack.append(Made(paths_in(*self.pop(2)), name))
            case _:
                self.unknown(op)

    def pop(self, count: int) -> list[Any]:
        stack = self.state.stack
        return [stack.pop() if stack else None for _ in range(count)][::-1]

    def pop_path(self) -> Path | None:
        (item,) = self.pop(1)
        if type(item) is Path:
            return item
        self.use(item)
        return None

    def pop_target(self, op: Op) -> Path | None:
        if op.name.endswith("GLOBAL"):
            return Path("global", op.arg)
        if op.name.endswith("ATTR"):
            return (owner := self.pop_path()) and owner.then("attr", op.arg)
        keys = self.pop(1 + op.name.endswith("SLICE"))
        self.use(*keys)
        return (owner := self.pop_path()) and owner.then(
            "item", ANY if keys[1:] else literal(*keys)
        )

    def push(self, path: Path | None) -> None:
        self.state.stack.append(None if path in self.state.own else path)
        if path:
            self.fetched.add(path.slot)

    def use(self, *items: Any, action: Action = "pass") -> None:
        for path in paths_in(*items):
            updates = path.steps[-1:] == (("attr", "update"),) and action not in WRITES
            done = "mutate" if updates else action
            # One that we are not sure of was passed on when it was stored, which covers any use.
            if path.sure or path.root == "import":
                self.found.paths.append((path._replace(sure=True), done))
            if done in ("pass", "call", "relay"):
                self.passed.add(path.slot)

    def flush(self) -> None:
        self.use(*self.pop(len(self.state.stack)))

    def drop(self, item: Any) -> None:
        # `return x` in a loop or a `with` swaps it under things that the model does not hold.
        if type(item) is not Path or item.root != "import":
            self.use(item, action="pass" if self.ops[self.index - 1].name == "SWAP" else "look")

    def unknown(self, op: Op) -> None:
        self.flush()
        if op.jumps:
            self.jump(op.arg, self.state)
        elif not op.name.startswith(("STORE_NAME", "DELETE_", "LOAD_FAST_AND_CLEAR")):
            for name in op.arg if isinstance(op.arg, tuple) else [op.arg]:
                if isinstance(name, str):
                    is_global = op.opcode in dis.hasname
                    self.use(Path("global", name) if is_global else self.names.get(name))

    def load_local(self, name: str) -> None:
        self.loaded.add(name)
        path = self.names.get(name)
        if path and path.root == "parameter" and path.name not in ("self", "cls"):
            for guards in (self.state.guards, self.tested):
                guards.update({slot: guard._replace(pure=False) for slot, guard in guards.items()})
        if path == Path("closure", name):
            self.push(path)
        else:
            self.state.stack.append(path)

    def store_local(self, name: str, value: Any) -> None:
        known = self.names.get(name)
        if known == Path("closure", name):
            return self.write(known, value)
        sure = self.stores[name] == 1 and name not in self.loaded and not known
        if type(value) is not Path or name in self.code.co_freevars:
            self.use(value)
        else:
            self.names.setdefault(name, value if sure else value._replace(sure=False))
            if not sure and value.sure:  # we may lose sight of it from here
                self.found.paths.append((value, "pass"))
        if known and known.sure:
            self.use(known)
            self.names[name] = known._replace(sure=False)
        return None

    def load_attribute(self, owner: Path | None, name: str) -> None:
        if owner and name in MUTATORS and name != "update":  # whose keywords say what it writes
            self.use(owner.then("attr", name), action="mutate")
            self.state.stack.append(None)
        elif owner:
            self.push(owner.then("attr", name))
        else:
            self.state.stack.append(Made(frozenset(), name))

    def write(self, path: Path | None, value: Any) -> None:
        if path is None:
            return self.use(value)
        slot, how = path.slot, getattr(value, "how", "")
        keyed, guard = slot[-1] is ANY, self.state.guards.pop(slot, None)
        kept = value == path or (how == "either" and path in value.paths)  # `x = x or make()`
        if kept:
            guard, value = self.tested.get(slot), Made(paths_in(value) - {path}, how)
        # In `calls = [*calls, x]` the old value is not passed on, but the new one comes from it.
        old = slot[: len(slot) - keyed]
        for part in paths_in(value):
            self.use(part, action="look" if part.slot[: len(old)] == old else "pass")
            self.passed.add(part.slot)
        action: Action = "assign"
        if type(value) is Result and path in value.given and not keyed:
            action = "adjust"
        elif not is_fixed(value) and any(passed[: len(old)] == old for passed in self.passed):
            action = "change"
        elif guard:
            action = "fill" if keyed or (guard.pure and "LIST" not in how) else "start"
            self.found.fills.append((self.code, range(guard.offset, self.ops[self.index].offset)))
        elif is_fixed(value) or (type(value) is Path and value.root == "parameter"):
            action = "set"
        self.use(path, action=action)
        if not (keyed or kept or action in ("change", "adjust")):
            self.state.own |= {path}
        return None

    def keywords(self, op: Op, arguments: list[Any]) -> tuple[str, ...]:
        """Their names. Since 3.13 they come after the arguments, and are taken off."""
        if op.name == "CALL_KW":
            return tuple(getattr(arguments.pop(), "value", ()))
        before = self.ops[self.index - 1]
        return tuple(before.arg) if before.name == "KW_NAMES" else ()

    def call(self, callee: Any, arguments: list[Any], keywords: tuple[str, ...]) -> None:
        following = self.ops[self.index + 1].name
        result, found = read_call(callee, arguments, keywords, following)
        # A decorator's wrapper hands its instance to the method: `function(self, *args)`.
        to = next((each for each in (callee, *arguments) if type(each) is Path), None)
        forwards = to is not None and to.root == "closure" and not to.steps
        for item, action in found:
            for path in paths_in(item):
                if to and forwards and action == "pass" and path == Path("parameter", path.name):
                    self.found.handed.append((path, to))
                else:
                    self.use(path, action=action if self.outermost or action != "relay" else "call")
        self.state.stack.append(result)

    def shuffle(self, op: Op) -> None:
        stack = self.state.stack
        following = [each.name for each in self.ops[self.index + 1 : self.index + 3]]
        stack[:0] = [None] * (op.arg - len(stack))
        if op.name == "SWAP":
            stack[-1], stack[-op.arg] = stack[-op.arg], stack[-1]
        elif (op.arg, *following[: op.arg]) in ((1, "LOAD_ATTR"), (2, "COPY", "BINARY_SUBSCR")):
            self.index += op.arg  # `a.b += ...` or `a[b] += ...`
            self.use(self.pop_target(self.ops[self.index]), action="change")
            stack += [None] * (op.arg + 1)
        else:
            stack.append(stack[-op.arg])

    def enter(self, op: Op, manager: Path | None) -> None:
        a = "a" * ("ASYNC" in op.name or str(op.arg).startswith("__a"))
        for method in ("enter", "exit"):
            self.use(manager and manager.then("attr", f"__{a}{method}__"), action="call")
        self.state.stack += [None, None]

    def compare(self, op: Op, left: Any, right: Any) -> None:
        test = None
        if op.name == "CONTAINS_OP" and type(right) is Path:
            right = right.then("has", literal(left))
            test = Test(right, empty_if=bool(op.arg))
        elif type(left) is Path and (op.name == "IS_OP" or right == Constant(None)):
            test = Test(left, empty_if=op.arg in (0, "=="))
        self.use(left, right, action="look")
        self.state.stack.append(test)

    def branch(self, op: Op, condition: Any) -> None:
        self.use(condition, action="look")
        taken = self.state.copy()
        if op.name.endswith("OR_POP"):
            taken.stack.append(condition)
        test = Test(condition, False) if type(condition) is Path else condition
        if type(test) is Test:
            jumps_if = "IF_TRUE" in op.name or "NOT_NONE" in op.name
            empty = taken if jumps_if == test.empty_if else self.state
            slot = test.subject.slot
            self.tested[slot] = empty.guards.setdefault(slot, Guard(op.offset))
        self.jump(op.arg, taken)
