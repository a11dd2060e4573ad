"""The few calls that the scanner sees through. Any other call passes on all its arguments."""

from typing import NamedTuple

from cachedllm._bytecode.paths import COMPUTED, AccessPath, Action
from cachedllm._bytecode.symbols import CALLED, Built, Constant, Symbol, as_key, build, paths_in

LOGGER_METHODS = frozenset(
    ("debug", "info", "warning", "error", "exception", "critical", "log", "set_postfix")
)
INSPECTING_BUILTINS = {
    "print": Action.LOG,
    "bool": Action.TEST,
    "isinstance": Action.TEST,
}


class Call(NamedTuple):
    callee: Symbol
    arguments: list[Symbol]
    keywords: tuple[str, ...]  # the names of the last arguments
    next_op: str
    gets_a_logger: bool  # the function calls `getLogger`, so `info` on an unknown value is a log


class Effect(NamedTuple):
    """What a call gives, and what it does with its callee and with its arguments."""

    result: Symbol
    uses: list[tuple[Symbol, Action]]


def effect_of(call: Call) -> Effect:
    callee, arguments = call.callee, call.arguments
    if isinstance(callee, AccessPath) and (known := _lookup(callee, call)):
        return known
    if action := _inspects(call):
        return Effect(None, [(callee, Action.CALL), *_each(arguments, action)])
    action = Action.CALL | Action.RETURN if call.next_op == "RETURN_VALUE" else Action.CALL
    is_template = isinstance(callee, Built) and callee.how == "format"
    made = Built(CALLED, (callee, Constant(call.keywords), *arguments), frozenset())
    return Effect(callee if is_template else made, [(callee, action), *_each(arguments)])


def _each(symbols: list[Symbol], action: Action = Action.PASS) -> list[tuple[Symbol, Action]]:
    return [(symbol, action) for symbol in symbols]


def _inspects(call: Call) -> Action | None:
    """LOG or TEST, if the arguments go no further than this call."""
    callee = call.callee
    if call.next_op == "RAISE_VARARGS":
        return Action.LOG
    logs = Action.LOG if call.next_op == "POP_TOP" else Action.TEST  # `math.log` gives a result
    if isinstance(callee, Built) and callee.how in LOGGER_METHODS:
        return logs if call.gets_a_logger else Action.TEST
    if not isinstance(callee, AccessPath):
        return None
    if callee.steps:
        return logs if callee.last_name in LOGGER_METHODS else None
    return INSPECTING_BUILTINS.get(callee.name) if callee.root == "global" else None


def _is_console(symbol: Symbol) -> bool:
    return isinstance(symbol, AccessPath) and symbol.last_name in ("stdout", "stderr")


def _length_of(*symbols: Symbol) -> Built:
    return build("len", *[path.length for path in paths_in(*symbols)])


def _builtin(callee: AccessPath, call: Call) -> Effect | None:
    """The builtins that are another way to spell a path, and those that only glimpse a value."""
    first, second, *_ = *call.arguments, None, None
    rest = [(callee, Action.CALL), *_each(call.arguments[1:])]  # the name may be the user's
    match callee.name, first:
        case "super", _:
            return Effect(AccessPath("super", "super"), [])
        case "len", _:
            return Effect(_length_of(first), [(callee, Action.CALL), (first, Action.LOG)])
        case "print", _ if "file" in call.keywords and not any(map(_is_console, call.arguments)):
            logged = _each(call.arguments, Action.LOG)
            glimpse = _length_of(*call.arguments), Action.PASS  # the file may be a buffer
            return Effect(None, [(callee, Action.CALL), *logged, glimpse])
        case "type", AccessPath() as owner:
            return Effect(owner.then("attr", "__class__"), rest)
        case "getattr" | "hasattr", AccessPath() as owner if type(as_key(second)) is str:
            return Effect(owner.then("attr", as_key(second)), rest)
    return None


def _lookup(callee: AccessPath, call: Call) -> Effect | None:
    """The functions and methods that are another way to spell a path."""
    first, given = next(iter(call.arguments), None), _each(call.arguments)
    match callee.last_name, bool(callee.steps), first:
        case "import_module", _, Constant(str(module)) if not given[1:]:
            return Effect(AccessPath("import", module, (("__name__",), 0)), [])
        case "getenv", _, _:
            swapped = call.keywords == ("default", "key")
            return Effect(callee.then("get", COMPUTED if swapped else as_key(first)), given)
        case "get", True, _:
            return Effect(callee.parent.then("get", as_key(first)), given)
        case "setdefault", True, _:
            item = callee.parent.then("item", as_key(first))
            return Effect(item, [(item, Action.SET), *given])
        case "dumps", _, _:  # the text may be only for a log
            return Effect(build("dumps", *call.arguments), [(callee, Action.CALL)])
        case "get_lock", True, _:  # of a counter in shared memory
            return Effect(None, given)
    return _builtin(callee, call) if callee == AccessPath("global", callee.name) else None
