"""The files of a stored entry: how each is named, and the check on it at a hit.

A record is `[name, content]`. A name has forward slashes. It starts with "./" if the call opened a
relative path, and otherwise leads from the project's root if it can, so that it outlasts a move.
"""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from cachedllm._effects.digests import content_digest, names_digest, names_in
from cachedllm._effects.libraries import LIBRARY, library_state

# A digest, which starts with `TEXT` if line endings did not count. Or None for a missing file. Or,
# for a folder in which the call wrote files, a digest of the other names and a list of those.
FileContent = bytes | list[Any] | None
Records = Sequence[Sequence[Any]]

TEXT = b"text:"


def read_content(path: str, as_text: bool) -> bytes | None:
    """What a record holds for this file now."""
    found = content_digest(path, as_text=as_text)
    return TEXT + found if as_text and found else found


def is_text(content: object) -> bool:
    return isinstance(content, bytes) and content.startswith(TEXT)


def is_unchanged(path: str, content: FileContent) -> bool:
    if not isinstance(content, list):
        return read_content(path, is_text(content)) == content
    others, own = content
    try:
        return bool(names_digest(names_in(path).difference(own)) == others)
    except OSError:
        return False


def changed_files(files: Records, root: Path) -> list[str]:
    """The names of an entry's files and libraries that are no longer what its call used."""
    changed = []
    for name, content in files:
        if name.startswith(LIBRARY):
            is_same = library_state(name.removeprefix(LIBRARY)) == content
        else:
            is_same = is_unchanged(locate(name, root), content)
        if not is_same:
            changed.append(name)
    return changed


def describe(name: str) -> list[str]:
    """A record's name as `explain` shows it, and what it is."""
    if name.startswith(LIBRARY):
        return [name.removeprefix(LIBRARY), "library's version or options"]
    return [name.removeprefix("./"), "file"]


def portable(path: str, root: Path) -> str:
    """A path from the project's root if it lies there, or else as it is."""
    whole = PurePath(path)
    return whole.relative_to(root).as_posix() if whole.is_relative_to(root) else path


def record_name(path: str, root: Path) -> str:
    name = portable(path, root) if os.path.isabs(path) else f"./{path}"
    return name.replace(os.sep, "/")


def locate(name: str, root: Path) -> str:
    """The path that a record's name stands for here."""
    return name.removeprefix("./") if name.startswith("./") else os.path.join(root, name)
