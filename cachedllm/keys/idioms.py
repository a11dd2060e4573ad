"""What a call does with its callee and its arguments, as far as its name tells."""

from typing import Any

from cachedllm.keys.flow import Constant, Made, literal
from cachedllm.keys.paths import ANY, Action, Path

MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "subtract"),
    *("remove", "discard", "clear", "sort", "reverse", "rotate", "write", "set", "reset"),
    *("move_to_end", "writelines"),
}
_TAKERS = {"pop", "popleft", "popitem"}
_LOOKERS = {"len", "print", "isinstance", "bool"}
_LOGGERS = {"debug", "info", "warning", "error", "exception", "critical"}


def read_call(
    callee: Any, arguments: list[Any], following: str
) -> tuple[Path | None, list[tuple[Any, Action]]]:
    """The path that it gives, if any, and its uses. `following` is the next instruction."""
    first, second = [*arguments, None, None][:2]
    name = callee.last if type(callee) is Path else None
    builtin = name if name and callee == Path("global", name) else None
    method = name if name and callee.steps else None
    rest: list[tuple[Any, Action]] = [(each, "pass") for each in arguments[1:]]
    given = [(first, "pass"), *rest]
    if builtin == "super":
        return Path("super", "super"), []
    if type(first) is Path:
        if builtin == "next":
            return None, [(first.then("attr", "__next__"), "mutate"), *rest]
        if builtin == "type" and not rest:
            return first.then("attr", "__class__"), []
        if builtin in ("getattr", "hasattr") and type(literal(second)) is str:
            return first.then("attr", literal(second)), rest
        if builtin == "setattr" and type(literal(second)) is str:
            return None, [(first.then("attr", literal(second)), "assign"), *rest]
    if name == "import_module" and type(first) is Constant and not rest:
        return Path("import", (first.value, ("__name__",), 0)), []
    if name == "getenv":
        return callee.then("get", literal(first)), given
    if method == "get":
        return callee.parent.then("get", literal(first) if arguments else None), given
    if method == "setdefault":
        item = callee.parent.then("item", literal(first))
        return item, [(item, "fill"), *given]
    if method in _TAKERS:
        return callee.parent.then("item", ANY), [(callee, "mutate"), *given]
    logs = (callee.how if type(callee) is Made else method) in _LOGGERS
    if builtin in _LOOKERS or logs or following == "RAISE_VARARGS":
        return None, [(callee, "call"), *[(each, "look") for each in arguments]]
    if method == "get_lock":  # of a counter in shared memory
        return None, given
    if method == "count":
        return None, [(callee, "look"), *given]
    return None, [(callee, "relay" if following == "RETURN_VALUE" else "call"), *given]
