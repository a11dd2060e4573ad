"""The files that a call reads: noticed as it opens them, and checked on a hit."""

import os
import re
import stat
import sys
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from blake3 import blake3

from cachedllm.context.state import CURRENT, Running
from cachedllm.origins import is_installed, is_users, package
from cachedllm.packing import digest, pack

_EVENTS = frozenset(("open", "os.rename", "os.listdir", "os.scandir"))
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_DEVICES = ("/proc/", "/sys/", "/dev/")
_NOT_DATA = re.compile(
    r"^/(etc|lib\w*|run|usr/(local/)?(lib\w*|share))/|\.(py[cd]?|so)$|data-gym-cache"
)
_CODE_READERS = {
    "importlib",
    "frozen_importlib",
    "frozen_importlib_external",
    "linecache",
    "zipimport",
}
_FILE_NAME = re.compile(r"(?!.*://)[^\n\0{}]{0,250}[\w-]\.[A-Za-z]\w{1,4}")
_SETTLED = 2.0  # seconds after which no further write could leave a file's timestamps unchanged

_digests: dict[str, tuple[tuple[int, ...], bytes]] = {}
# What was read by code that keeps it (a lazy variable, an `lru_cache`). Later calls depend on
# these files without opening them.
_kept: weakref.WeakKeyDictionary[CodeType, dict[str, Any]] = weakref.WeakKeyDictionary()


def content_digest(path: str) -> bytes | None:
    """Of a regular file's bytes or a folder's names. None for anything else."""
    try:
        status = os.stat(path)
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        known = _digests.get(path)
        if known and known[0] == version:
            return known[1]
        if stat.S_ISDIR(status.st_mode):
            return _names_digest(_names(path))
        if not stat.S_ISREG(status.st_mode):
            return None
        content = blake3()
        with open(path, "rb", buffering=0) as file:
            while block := file.read(2**18):
                content.update(block)
    except (OSError, ValueError):
        return None
    if time.time() - status.st_ctime > _SETTLED:
        if len(_digests) > 10_000:
            _digests.clear()
        _digests[path] = version, content.digest()
    return content.digest()


def _names(folder: str) -> frozenset[str]:
    return frozenset(n for n in os.listdir(folder) if not n.startswith((".", "__pycache__")))


def _names_digest(names: frozenset[str]) -> bytes:
    return digest(pack(sorted(names)))


@cache
def watch() -> None:
    """From the first miss on. Python cannot remove an audit hook, so this one leaves early."""
    sys.addaudithook(_audit)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS and (running := CURRENT.get().running) and running.open and running.records:
        with suppress(OSError, TypeError, ValueError):  # a descriptor, say, in place of a name
            _notice(running, event, args, sys._getframe(1))


def _notice(running: Running, event: str, args: tuple[Any, ...], frame: FrameType) -> None:
    path = os.fsdecode(args[event == "os.rename"] or ".")
    if event == "os.rename" or (event == "open" and args[2] & _WRITING):
        may_only_read = event == "open" and args[2] & _WRITING == os.O_RDWR  # as with "r+"
        for each in running.and_outer():
            (each.updated if may_only_read else each.written).add(os.path.abspath(path))
        if not may_only_read:
            return
    opener = _opener(frame)
    if opener is None or path.startswith(_DEVICES):
        return
    if not is_users(opener.f_globals):
        whole = os.path.abspath(path)
        if event != "open" or is_installed(whole) or _NOT_DATA.search(whole):
            return
    if _is_hidden(path, running.root) or (event == "open" and os.path.isdir(path)):
        return
    content = _names(path) if os.path.isdir(path) else content_digest(path)
    depend(running, [(path, content)])
    while opener is not None:
        for each in running.and_outer():
            for code, offsets in each.memoizers:
                if opener.f_lasti in offsets and code == opener.f_code:
                    _kept.setdefault(code, {})[path] = content
        opener = opener.f_back


def _opener(frame: FrameType | None) -> FrameType | None:
    """The nearest frame outside the standard library, unless this is an import or our own doing."""
    while frame is not None:
        top = package(frame.f_globals.get("__name__"))
        if top in _CODE_READERS and "resources" not in frame.f_globals["__name__"]:
            return None
        if top not in sys.stdlib_module_names or is_users(frame.f_globals):
            # A pool's work, such as `to_thread(path.read_text)`, is called from our own hook.
            ours = top == "cachedllm" and ".context." not in frame.f_globals["__name__"]
            return None if ours else frame
        if frame.f_back is None:
            return frame
        frame = frame.f_back
    return None


def _is_hidden(path: str, root: Path) -> bool:
    """The project itself may lie in a hidden folder, and so may the packages that it installed."""
    whole = Path(os.path.abspath(path).rpartition("site-packages")[2])
    inside = whole.relative_to(root) if whole.is_relative_to(root) else whole
    return any(part.startswith(".") for part in inside.parts)


def depend(running: Running, files: Iterable[tuple[str, Any]]) -> None:
    for path, content in files:
        for each in running.and_outer():
            each.files.setdefault(path, content)


def depend_on_absence(running: Running, values: Iterable[Any]) -> None:
    """`exists()` raises no audit event, so any missing file that the code can name has to count."""
    texts = [os.fspath(value) for value in values if isinstance(value, str | os.PathLike)]
    names = [text for text in texts if _FILE_NAME.fullmatch(text)]
    folders = ["", *[text for text in texts if len(text) < 256 and os.path.isdir(text)]]
    for path in {os.path.join(folder, name) for folder in folders for name in names}:
        if not (os.path.exists(path) or _is_hidden(path, running.root)):
            depend(running, [(path, None)])


def recorded(running: Running) -> list[list[Any]]:
    """For the entry. Names start with "./" if they were relative, else from the project's root."""
    for code, _ in running.memoizers:
        depend(running, list(_kept.get(code, {}).items()))
    return [
        [
            portable(path, running.root) if os.path.isabs(path) else f"./{path}",
            _final(path, content, running.written),
        ]
        for path, content in sorted(running.files.items())
        if os.path.abspath(path) not in running.written
        if os.path.abspath(path) not in running.updated or _is_unchanged(path, content)
    ]


def _final(path: str, content: Any, written: set[str]) -> Any:
    """A listing becomes its digest, paired with the names that the call wrote there, if any."""
    if type(content) is not frozenset:
        return content
    folder = os.path.abspath(path)
    own = sorted(name for parent, name in map(os.path.split, written) if parent == folder)
    others = _names_digest(content.difference(own))
    return [others, own] if own else others


def _is_unchanged(path: str, content: Any) -> bool:
    if not isinstance(content, list | tuple):
        return bool(content_digest(path) == content)
    try:
        return bool(_names_digest(_names(path).difference(content[1])) == content[0])
    except OSError:
        return False


def portable(path: str, root: Path) -> str:
    """The same after the project has moved."""
    return Path(path).relative_to(root).as_posix() if Path(path).is_relative_to(root) else path


def located(files: list[Any], root: Path) -> list[tuple[str, Any]]:
    return [
        (name[2:] if name.startswith("./") else os.path.join(root, name), content)
        for name, content in files
    ]


def changed(files: list[Any], root: Path) -> list[str]:
    return [
        name.removeprefix("./")
        for (name, _), (path, content) in zip(files, located(files, root), strict=True)
        if not _is_unchanged(path, content)
    ]
