"""What a call does with its callee and its arguments, as far as its name tells."""

from typing import Any

from cachedllm.keys.flow import Constant, Made, Result, is_fixed, literal, paths_in
from cachedllm.keys.paths import ANY, Action, Path

MUTATORS = {
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "subtract"),
    *("remove", "discard", "clear", "sort", "reverse", "rotate", "write", "set", "reset"),
    *("move_to_end", "writelines"),
}
_TAKERS = {"pop", "popleft", "popitem"}
_LOOKERS = {"len", "print", "isinstance", "bool"}
_LOGGERS = {"debug", "info", "warning", "error", "exception", "critical", "log", "set_postfix"}


def read_call(
    callee: Any, arguments: list[Any], keywords: tuple[str, ...], following: str
) -> tuple[Path | Result | Made | None, list[tuple[Any, Action]]]:
    """What it gives, and its uses. `following` is the next instruction."""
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
        out_of_order = len(keywords) == len(arguments) and keywords[:1] != ("key",)
        return callee.then("get", ANY if out_of_order else literal(first)), given
    if method == "get":
        return callee.parent.then("get", literal(first) if arguments else None), given
    if method == "setdefault":
        item = callee.parent.then("item", literal(first))
        return item, [(item, "fill"), *given]
    if method == "pop" and type(key := literal(first)) is str:
        popped = callee.then("only", (key, "set"))
        return callee.parent.then("item", key), [(popped, "mutate"), *given]
    if method == "update" and keywords and len(keywords) == len(arguments):
        writes = zip(keywords, ["set" if is_fixed(v) else "assign" for v in arguments], strict=True)
        return None, [*[(callee.then("only", write), "mutate") for write in writes], *given]
    if method in _TAKERS:
        return callee.parent.then("item", ANY), [(callee, "mutate"), *given]
    logs = (callee.how if type(callee) is Made else method) in _LOGGERS
    if builtin in _LOOKERS or logs or following == "RAISE_VARARGS":
        return None, [(callee, "call"), *[(each, "look") for each in arguments]]
    if name == "dumps":  # which may be only for a log
        return Made(paths_in(*arguments), name), [(callee, "call")]
    if method == "get_lock":  # of a counter in shared memory
        return None, given
    if method == "count":
        return None, [(callee, "look"), *given]
    action: Action = "relay" if following == "RETURN_VALUE" else "call"
    return _result(builtin, arguments), [(callee, action), *given]


def _result(builtin: str | None, arguments: list[Any]) -> Result | None:
    """None if it may take in something new with each call, such as the time or a running peak."""
    varying = [each for each in arguments if not is_fixed(each)]
    if not varying or (builtin == "max" and varying[1:]):
        return None
    given: frozenset[Path] = frozenset()
    for each in varying:
        if type(each) is Result:
            given |= each.given
        elif type(each) is Path or (type(each) is Made and each.how == "either"):
            given |= paths_in(each)
        else:
            return None
    fresh = any(path.root == "parameter" and path.name not in ("self", "cls") for path in given)
    return None if fresh else Result(given)
