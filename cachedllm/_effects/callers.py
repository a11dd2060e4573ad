"""Whose doing an audit event is, going by the stack: the function's, a library's, or nobody's.

Invariant: only the frames between the event and the cached call are looked at, and none is kept.
Trade-off: an event counts unless it is known to be housekeeping, since one too many only makes the
function run again, with its requests cached.
"""

import ast
import linecache
import sys
from itertools import islice, takewhile
from types import FrameType
from typing import NamedTuple

from cachedllm._support.origins import is_users

# Each name here is a module with its submodules, or one function of a module.
_RUNS_THE_FUNCTION = "cachedllm._calls.", "cachedllm._streams."
_BELOW_THE_CALL = "cachedllm.", "asyncio.events._run."
_PASSES_THROUGH = (
    "cachedllm._context.",
    "cachedllm._support.drivers.",
    "cachedllm._support.patches.",
    "ddtrace.contrib.",
    "opentelemetry.instrumentation.",
    "sentry_sdk.integrations.",
    "wrapt.",
)
_HOUSEKEEPING = (
    # Loading code.
    "_frozen_importlib.",
    "importlib._bootstrap.",
    "importlib._bootstrap_external.find_spec.",
    "importlib._bootstrap_external.get_code.",
    "importlib.metadata.",
    "linecache.",
    "zipimport.",
    # Logging.
    "logging.handle.",
    "logging.handlers.",
    "logging._open.",
    "loguru.",
    "structlog.",
    # Asking about this machine.
    "ctypes.util.",
    "distro.",
    "mimetypes.",
    "platform.",
    "tempfile._get_default_tempdir.",
    "uuid.",
    "zoneinfo.",
    # Starting a pool's workers, or an event loop.
    "asyncio.base_events.shutdown_default_executor.",
    "concurrent.futures.process.",
    "concurrent.futures.thread.submit.",
    "multiprocessing.pool.__init__.",
    "socket.socketpair.",
    "socket._fallback_socketpair.",
)


class Caller(NamedTuple):
    """The frames from an event outward, as far as the cached call."""

    stack: list[FrameType]
    library: str | None  # the nearest module outside the standard library, unless it is the user's
    is_housekeeping: bool  # an import, a logging handler or the like is anywhere on the stack
    is_machinery: bool  # and it is that code's own doing, not that of the user's code inside it


def caller_of(frame: FrameType | None) -> Caller | None:
    """None if the event is this library's own doing, such as an inner call's use of its store."""
    stack = []
    while frame is not None:
        place = _place(frame)
        if not place.startswith(_PASSES_THROUGH):
            if place.startswith(_BELOW_THE_CALL):
                break
            stack.append(frame)
        frame = frame.f_back
    is_ours = frame is not None and place.startswith("cachedllm.")
    if is_ours and not (stack and place.startswith(_RUNS_THE_FUNCTION)):
        return None
    libraries = list(takewhile(lambda each: not is_users(each.f_globals), stack))
    installed = [_module(each) for each in libraries if not _is_standard(each)]
    return Caller(
        stack,
        library=next(iter(installed), None),
        is_housekeeping=any(map(_is_housekeeping, stack)),
        is_machinery=any(map(_is_housekeeping, libraries)),
    )


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _place(frame: FrameType) -> str:
    return f"{_module(frame)}.{frame.f_code.co_name}."


def _is_standard(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] in sys.stdlib_module_names


def _is_housekeeping(frame: FrameType) -> bool:
    return _place(frame).startswith(_HOUSEKEEPING) and not is_users(frame.f_globals)


def opens_as_text(frame: FrameType) -> bool:
    """Whether the `open` that this frame is making surely turns each line ending into a newline.

    The audit event does not say, so this reads pathlib's arguments, or else the call's source.
    """
    if _place(frame).startswith("pathlib.") and frame.f_code.co_name == "open":
        given = frame.f_locals
        return "b" not in given.get("mode", "b") and given.get("newline", "") is None
    if frame.f_code.co_name == "_modified_open" and frame.f_back:  # IPython's `open`
        frame = frame.f_back
    match _current_expression(frame):
        case ast.Call(ast.Name("open"), [file, *rest], keywords):
            modes = [*rest, *(each.value for each in keywords if each.arg == "mode")]
            return (
                {each.arg for each in keywords} <= {"mode", "encoding", "errors"}
                and {ast.unparse(mode) for mode in modes} <= {"'r'", "'rt'"}
                and not isinstance(file, ast.Starred)
            )
    return False


def _current_expression(frame: FrameType) -> ast.expr | None:
    code = frame.f_code
    first, last, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    lines = linecache.getlines(code.co_filename)[(first or 1) - 1 : last]
    try:
        source = "".join(lines[:-1]).encode() + lines[-1].encode()[:end]
        return ast.parse(source[start:], mode="eval").body
    except (IndexError, SyntaxError):  # there is no source, or it has been edited since
        return None
