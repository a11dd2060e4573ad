"""The audit hook, which tells the current call what it reads and what it does to the outside.

Invariant: the hook never raises, and outside a cached call it only looks up the event's name.

Trade-off: Python cannot remove an audit hook, and any hook at all slows `id` and `sys._getframe`,
and with them `copy.deepcopy` and logging. Patching `open` would not, but it would miss every
module that already holds the original, and each file that is missed is a stale answer. So the hook
is installed late: when a call first runs whose entry will list its files.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from cachedllm._context.hooks import unless_unrelated
from cachedllm._context.state import current_call
from cachedllm._effects.callers import Caller, caller_of, opens_as_text
from cachedllm._effects.digests import names_in
from cachedllm._effects.files import read_content
from cachedllm._providers.libraries import is_known
from cachedllm._support.origins import is_installed
from cachedllm._support.patches import Patch, PatchSet
from cachedllm._support.wrapper import Arguments, Function, Keywords

if TYPE_CHECKING:
    from cachedllm._effects.tracker import Effects

_Details = tuple[Any, ...]  # the arguments of an event

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_DEVICES = re.compile(r"/(proc|sys|dev(?!/shm/))/|nul$", re.IGNORECASE)  # /dev/shm has real files
# What a library opens for its own sake: the system's files on Linux, macOS and Windows, code, and
# tiktoken's cache.
_SYSTEM_FILES = re.compile(
    r"^/((private/)?etc|lib\w*|run|usr/(local/)?(lib\w*|share)|System|Library|opt/homebrew)/"
    r"|^\w:/(?i:Windows)/|\.(py[cd]?|so)$|data-gym-cache"
)


def install() -> None:
    """Start to listen. Cheap to call again."""
    _add_hook()
    _PATCHES.install()


@cache
def _add_hook() -> None:
    """The hook runs even at exit, when this module's globals may be gone."""
    events, is_exiting = frozenset(_HANDLERS), sys.is_finalizing

    def hook(event: str, args: _Details) -> None:
        if event in events and not is_exiting():
            _dispatch(event, args)

    sys.addaudithook(hook)


def _on_thread_start(start: Function, thread: object, args: Arguments, kwargs: Keywords) -> object:
    """Not every Python has an audit event for this."""
    _dispatch("Thread.start", ())
    return start(*args, **kwargs)


_PATCHES = PatchSet([Patch("threading", "Thread.start", _on_thread_start, unless_unrelated)])


def _dispatch(event: str, args: _Details) -> None:
    call = current_call()
    if call is not None:
        with suppress(Exception):  # a descriptor, say, in place of a path
            if caller := caller_of(sys._getframe(2)):
                _HANDLERS[event](call.effects, caller, args)


def _on_open(effects: Effects, caller: Caller, args: _Details) -> None:
    path, writing = os.fsdecode(args[0]), args[2] & _WRITING
    may_only_read = writing in (0, os.O_RDWR)  # as with "r" and "r+"
    if writing:
        effects.note_write(path, may_only_read=may_only_read)
        _on_change("writes", effects, caller, args)
    if not may_only_read or not _is_data(path, caller) or os.path.isdir(path):
        return
    if _is_hidden(path, effects.root):
        _on_hidden_read(effects, caller, path)
    elif effects.records_files:
        effects.note_read(path, read_content(path, opens_as_text(caller.stack[0])), caller.stack)


def _on_hidden_read(effects: Effects, caller: Caller, path: str) -> None:
    """A hidden file often holds secrets, so no digest of it is stored. Reading it is a doubt."""
    if not _is_libraries_own(path, caller, effects.root):
        effects.note_outside(f"it reads {os.path.basename(path)}, which is hidden")


def _on_listing(effects: Effects, caller: Caller, args: _Details) -> None:
    path = os.fsdecode(args[0] or ".")
    if caller.library or not _is_data(path, caller):
        return
    if _is_hidden(path, effects.root):
        _on_hidden_read(effects, caller, path)
    else:
        effects.note_read(path, names_in(path) if os.path.isdir(path) else None, caller.stack)


def _on_rename(effects: Effects, caller: Caller, args: _Details) -> None:
    effects.note_write(os.fsdecode(args[1]), may_only_read=False)
    _on_change("writes", effects, caller, args[1:])


def _on_change(verb: str, effects: Effects, caller: Caller, args: _Details) -> None:
    path = os.fsdecode(args[0])
    is_exempt = caller.is_housekeeping or _is_libraries_own(path, caller, effects.root)
    if not is_exempt and _is_data(path, caller):
        effects.note_outside(f"it {verb} {os.path.basename(path)}")


def _on_socket(effects: Effects, caller: Caller, args: _Details) -> None:
    """A request that a hook has seen connects outside any call, so this is some other traffic."""
    if not caller.is_housekeeping:
        effects.note_outside("it opens a socket", is_socket=True)


def _on_database(effects: Effects, caller: Caller, args: _Details) -> None:
    if not caller.is_housekeeping:
        effects.note_outside("it opens a SQLite database")


def _on_start(what: str, effects: Effects, caller: Caller, args: _Details) -> None:
    """A known library, such as an SDK or a tracer, may have workers and helpers of its own."""
    if not (caller.is_housekeeping or is_known(caller.library or "")):
        effects.note_outside(f"it starts {what}")


def _is_data(path: str, caller: Caller) -> bool:
    """Whether the file is the function's business. Any that the user's own code opens is."""
    if caller.is_machinery or _DEVICES.match(path):
        return False
    whole = os.path.abspath(path)
    is_system = is_installed(whole) or _SYSTEM_FILES.search(whole.replace(os.sep, "/"))
    return not (caller.library and is_system)


def _is_libraries_own(path: str, caller: Caller, root: Path) -> bool:
    """A library keeps its settings and caches under hidden names at home, such as `~/.aws`."""
    at_home = os.path.abspath(path).startswith(os.path.join(os.path.expanduser("~"), "."))
    return bool(caller.library) and at_home and _is_hidden(path, root)


def _is_hidden(path: str, root: Path) -> bool:
    """The project itself may lie in a hidden folder, and so may the packages that it installed."""
    whole = PurePath(os.path.abspath(path).rpartition("site-packages")[2])
    inside = whole.relative_to(root) if whole.is_relative_to(root) else whole
    return any(part.startswith(".") for part in inside.parts)


_on_process = partial(_on_start, "a subprocess")

_HANDLERS: dict[str, Callable[[Effects, Caller, _Details], None]] = {
    "open": _on_open,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.rename": _on_rename,
    "os.mkdir": partial(_on_change, "makes"),
    "os.remove": partial(_on_change, "deletes"),
    "os.rmdir": partial(_on_change, "deletes"),
    "socket.connect": _on_socket,
    "socket.sendto": _on_socket,
    "sqlite3.connect": _on_database,
    "Thread.start": partial(_on_start, "a thread"),
    "subprocess.Popen": _on_process,
    "os.fork": _on_process,
    "os.posix_spawn": _on_process,
    "os.spawn": _on_process,
    "os.system": _on_process,
    "_posixsubprocess.fork_exec": _on_process,
    "_winapi.CreateProcess": _on_process,
}
