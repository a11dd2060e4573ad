"""From a code object to the named paths that it uses, and what it does with each.

One pass keeps a model of the top of the stack. Whatever it does not understand, a jump or an
instruction of a newer Python, counts as passing on all that is there, which keys more.
"""

import dis
import inspect
from collections import Counter
from functools import lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple

from cachedllm.keys.instructions import Op, listing, nested

# "look": tested, measured or logged. "fill": assigned where it was found empty.
# "change": updated from its old value. "mutate": given to a method such as `append`, or to `next`.
Action = Literal["look", "pass", "return", "call", "assign", "fill", "change", "mutate"]
ANY = ...  # a key that is not a literal
Step = tuple[Literal["attr", "item", "get"], Any]

_MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "subtract"),
    *("remove", "discard", "clear", "sort", "reverse", "rotate", "write", "set", "reset"),
}
_TAKERS = {"pop", "popleft", "popitem"}
_LOOKERS = {"len", "print", "isinstance", "bool"}
_LOGGERS = {"debug", "info", "warning", "error", "exception", "critical"}
_PUSH_ONE = ("BUILD_", "FORMAT_", "CONVERT_VALUE", "UNARY_", "BINARY_SLICE", "LIST_TO_TUPLE")
_PUSH_NONE = {"LIST_APPEND", "LIST_EXTEND", "SET_ADD", "MAP_ADD", "DICT_MERGE", "DICT_UPDATE"}


class Path(NamedTuple):
    """`CONFIG["model"]` is `Path("global", "CONFIG", (("item", "model"),))`."""

    root: Literal["global", "closure", "parameter", "import", "super"]
    name: Any
    steps: tuple[Step, ...] = ()

    def then(self, kind: Literal["attr", "item", "get"], key: Any) -> "Path":
        return self._replace(steps=(*self.steps, (kind, key)))

    @property
    def parent(self) -> "Path":
        return self._replace(steps=self.steps[:-1])

    @property
    def last(self) -> Any:
        """The name that it ends in, if it ends in one."""
        kind, key = self.steps[-1] if self.steps else ("attr", self.name)
        return key if kind == "attr" else None

    @property
    def slot(self) -> tuple[Any, ...]:
        """The same for `memo[k]`, `memo.get(k)` and `memo.get(k).text`."""
        keys = [key for _, key in self.steps] + [ANY]
        return self.root, self.name, *keys[: keys.index(ANY)]


class Constant(NamedTuple):
    value: Any


class Uses(NamedTuple):
    paths: list[tuple[Path, Action]]
    fills: list[tuple[CodeType, range]]  # the bytecode offsets that run only to fill something


@lru_cache(4096)
def uses(code: CodeType) -> Uses:
    arguments = inspect.getargs(code)
    names = {name: Path("parameter", name) for name in arguments.args}
    names |= {name: Path("closure", name) for name in code.co_freevars if name != "__class__"}
    found = Uses([], [])
    _Scan(code, names, found, outermost=True).run()
    return Uses(sorted(set(found.paths), key=ascii), found.fills)


class _Scan:
    def __init__(self, code: CodeType, names: dict[str, Path], found: Uses, outermost: bool):
        self.code, self.names, self.found, self.outermost = code, names, found, outermost
        self.ops = listing(code).ops
        self.index = 0
        self.stack: list[Any] = []  # of Path, Constant and None
        self.stores = Counter(op.arg for op in self.ops if op.name in ("STORE_FAST", "STORE_DEREF"))
        self.loaded: set[str] = set()
        self.passed: set[Any] = set()  # the slots passed on so far
        self.own: set[Path] = set()  # just assigned, so that reading one back is no input
        self.tested: Path | None = None
        self.guards: dict[Any, range] = {}  # the ops that run only after a slot was tested

    def run(self) -> None:
        if {"locals", "vars", "eval", "exec"} & set(self.code.co_names):
            self.stores.update(list(self.stores))
            self.use(*self.names.values())
        while self.index < len(self.ops):
            op = self.ops[self.index]
            if op.landing:
                self.flush()
                self.own.clear()
            self.execute(op)
            self.index += 1
        for inner in nested(self.code):
            shared = {name: path for name, path in self.names.items() if name in inner.co_freevars}
            _Scan(inner, shared, self.found, outermost=False).run()

    def execute(self, op: Op) -> None:
        tested, self.tested = self.tested, None
        match op.name:
            case "LOAD_CONST":
                self.stack.append(Constant(op.arg))
            case "LOAD_GLOBAL" | "LOAD_NAME":
                self.push(Path("global", op.arg))
            case "LOAD_FAST" | "LOAD_DEREF":
                self.load_local(op.arg)
            case "LOAD_CLOSURE":
                self.stack.append(None)
            case "LOAD_ATTR":
                self.load_attribute(self.pop(), op.arg)
            case "LOAD_SUPER_ATTR":
                self.pop(), self.pop(), self.pop()
                self.push(Path("super", "super").then("attr", op.arg))
            case "BINARY_SUBSCR":
                self.push(self.pop_item())
            case "IMPORT_NAME":
                names, level = self.pop().value, self.pop().value
                self.push(Path("import", (op.arg, names or (), level)))
            case "IMPORT_FROM":
                module = self.pop()
                self.stack += [module, module and module.then("attr", op.arg)]
            case "STORE_FAST" | "STORE_DEREF":
                self.store_local(op.arg, self.pop())
            case "STORE_GLOBAL" | "STORE_ATTR" | "STORE_SUBSCR":
                self.write(self.pop_target(op))
                self.use(self.pop())
            case "DELETE_GLOBAL" | "DELETE_ATTR" | "DELETE_SUBSCR":
                self.use(self.pop_target(op), action="change")
            case "CALL" | "CALL_KW":
                arguments = [self.pop() for _ in range(op.arg + (op.name == "CALL_KW"))][::-1]
                self.call(self.pop(), arguments)
            case "COPY" | "SWAP":
                self.shuffle(op)
            case "BINARY_OP":
                self.use(self.pop())
                self.use(self.pop(), action="update" if op.arg.endswith("=") else "pass")
                self.stack.append(None)
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                right, left = self.pop(), self.pop()
                self.use(left, right, action="look")
                self.tested = {"CONTAINS_OP": right, "IS_OP": left}.get(op.name)
                self.stack.append(None)
            case "RETURN_VALUE":
                self.leave(self.pop())
            case "BEFORE_WITH" | "BEFORE_ASYNC_WITH" | "LOAD_SPECIAL":
                self.enter(op)
            case "RAISE_VARARGS":
                self.use(*[self.pop() for _ in range(op.arg)], action="look")
            case "POP_TOP":
                self.pop()
            case "KW_NAMES":
                pass
            case name if name.startswith("POP_JUMP"):
                self.branch(self.pop(), tested, op)
            case name if name.startswith(_PUSH_ONE) or name in _PUSH_NONE:
                pushes = name not in _PUSH_NONE
                argument = dis.stack_effect(op.opcode, self.raw_argument(op))
                self.use(*[self.pop() for _ in range(pushes - argument)])
                self.stack += [None] * pushes
            case _:
                self.unknown(op)

    def raw_argument(self, op: Op) -> int | None:
        if op.opcode < dis.HAVE_ARGUMENT:
            return None
        return op.arg if type(op.arg) is int else self.code.co_code[op.offset + 1]

    def pop(self) -> Any:
        return self.stack.pop() if self.stack else None

    def push(self, path: Path | None) -> None:
        self.stack.append(None if path in self.own else path)

    def use(self, *items: Any, action: Action | Literal["update"] = "pass") -> None:
        for item in items:
            if isinstance(item, Path):
                # The left of `+=` is not passed on, but the new value does come from it.
                self.found.paths.append((item, "look" if action == "update" else action))
                if action in ("pass", "update", "call"):
                    self.passed.add(item.slot)

    def flush(self) -> None:
        self.use(*self.stack)
        self.stack.clear()

    def unknown(self, op: Op) -> None:
        self.flush()
        if op.name.startswith(("STORE_NAME", "DELETE_", "LOAD_FAST_AND_CLEAR")):
            return
        for name in op.arg if isinstance(op.arg, tuple) else [op.arg]:
            if isinstance(name, str):
                self.use(Path("global", name) if op.opcode in dis.hasname else self.names.get(name))

    def load_local(self, name: str) -> None:
        self.loaded.add(name)
        path = self.names.get(name)
        if path and path.root == "parameter" and not path.steps and name not in ("self", "cls"):
            # What is worked out from an argument is no lazy default, though it may be a memo.
            self.guards = {slot: ops for slot, ops in self.guards.items() if ANY in slot}
        self.stack.append(None if path and path.root == "closure" and path in self.own else path)

    def store_local(self, name: str, value: Any) -> None:
        if name in self.code.co_freevars:
            self.write(self.names.get(name))
            self.use(value)
        elif isinstance(value, Path):
            if self.stores[name] > 1 or name in self.loaded or name in self.names:
                self.found.paths.append((value, "pass"))  # we may lose sight of it from here
            self.names.setdefault(name, value)

    def load_attribute(self, owner: Any, name: str) -> None:
        if not isinstance(owner, Path):
            self.stack.append(None)
        elif name in _MUTATORS:
            self.use(owner.then("attr", name), action="mutate")
            self.stack.append(None)
        else:
            self.push(owner.then("attr", name))

    def pop_item(self) -> Path | None:
        key, owner = self.pop(), self.pop()
        self.use(key)
        return owner.then("item", _key(key)) if isinstance(owner, Path) else None

    def pop_target(self, op: Op) -> Path | None:
        if op.name.endswith("GLOBAL"):
            return Path("global", op.arg)
        if op.name.endswith("SUBSCR"):
            return self.pop_item()
        owner = self.pop()
        return owner.then("attr", op.arg) if isinstance(owner, Path) else None

    def write(self, path: Path | None) -> None:
        if path is None:
            return
        keyed = ANY in (key for _, key in path.steps)
        guard = self.guards.get((*path.slot, ANY) if keyed else path.slot, range(0))
        # `self.text = self.text.strip()` is made from the old value, which is then an input.
        from_old = any(slot[: len(path.slot)] == path.slot for slot in self.passed)
        if self.index in guard and not from_old:
            self.use(path, action="fill")
            offsets = range(self.ops[guard.start].offset, self.ops[self.index].offset)
            self.found.fills.append((self.code, offsets))
        else:
            self.use(path, action="assign")
        if not (keyed or from_old):
            self.own.add(path)

    def call(self, callee: Any, arguments: list[Any]) -> None:
        first, literal = [*arguments, None][0], _key([*arguments, None, None][1])
        name = callee.last if isinstance(callee, Path) else None
        builtin = name if name and callee == Path("global", name) else None
        method = name if name and callee.steps else None
        result = None
        if builtin == "super":
            result, arguments = Path("super", "super"), []
        elif isinstance(first, Path) and builtin == "next":
            self.use(arguments.pop(0), action="mutate")
        elif isinstance(first, Path) and builtin == "type" and len(arguments) == 1:
            result = arguments.pop().then("attr", "__class__")
        elif isinstance(first, Path) and builtin in ("getattr", "hasattr") and type(literal) is str:
            result = arguments.pop(0).then("attr", literal)
        elif name == "getenv":
            result, callee = callee.then("get", _key(first)), None
        elif method == "get":
            result, callee = callee.parent.then("get", _key(first) if arguments else None), None
        elif method == "setdefault":
            result, callee = callee.parent.then("item", _key(first)), None
            self.use(result, action="fill")
        elif method in _TAKERS:
            self.use(callee, action="mutate")
            result, callee = callee.parent.then("item", ANY), None
        looks = builtin in _LOOKERS or method in _LOGGERS
        self.use(*arguments, action="look" if looks else "pass")
        self.use(callee, action="look" if method == "count" else "call")
        if result is not None and self.ops[self.index + 1].name == "POP_TOP":
            self.use(result, action="look")
        self.stack.append(result)

    def shuffle(self, op: Op) -> None:
        following = [each.name for each in self.ops[self.index + 1 : self.index + 3]]
        self.stack[:0] = [None] * (op.arg - len(self.stack))
        if op.name == "SWAP":
            self.stack[-1], self.stack[-op.arg] = self.stack[-op.arg], self.stack[-1]
        elif op.arg == 1 and following[0] == "LOAD_ATTR":  # `a.b += ...`
            self.index += 1
            self.use(self.pop_target(self.ops[self.index]), action="change")
            self.stack += [None, None]
        elif op.arg == 2 and following == ["COPY", "BINARY_SUBSCR"]:  # `a[b] += ...`
            self.index += 2
            self.use(self.pop_item(), action="change")
            self.stack += [None, None, None]
        else:
            self.stack.append(self.stack[-op.arg])

    def enter(self, op: Op) -> None:
        manager = self.pop()
        if isinstance(manager, Path):
            a = "a" * ("ASYNC" in op.name or str(op.arg).startswith("__a"))
            self.use(
                *[manager.then("attr", f"__{a}{m}__") for m in ("enter", "exit")], action="call"
            )
        self.stack += [None, None]

    def branch(self, condition: Any, tested: Any, op: Op) -> None:
        self.use(condition, action="look")
        subject = condition if isinstance(condition, Path) else tested
        if isinstance(subject, Path):
            returns_early = self.ops[op.arg - 1].name == "RETURN_VALUE"
            self.guard(subject, len(self.ops) if returns_early else op.arg)
        self.flush()

    def leave(self, value: Any) -> None:
        self.use(value, action="return" if self.outermost else "pass")
        if isinstance(value, Path):  # `try: return memo[key]`
            self.guard(value, len(self.ops))
        self.flush()

    def guard(self, subject: Path, end: int) -> None:
        for slot in (subject.slot, (*subject.slot, ANY)):
            self.guards.setdefault(slot, range(self.index, end))


def _key(item: Any) -> Any:
    return item.value if isinstance(item, Constant) and type(item.value) in (str, int) else ANY
