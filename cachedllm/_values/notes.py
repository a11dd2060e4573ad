"""What the encoding of one call's inputs meets on its way, besides the bytes that it gives.

The key has to follow the user's code that is noted here. The rest is for doubts and warnings.
"""

from pathlib import Path
from typing import IO, Any, Self

from cachedllm._support.packing import digest
from cachedllm._values.objects import Content
from cachedllm._values.refusals import refuse_if_too_large

LONG = 512  # bytes, past which a digest stands for the packed tree
_DIGEST_TAG = b"\xc1"  # MessagePack never starts with this
_WORTH_NOTING = 4096  # bytes hashed


class Notes:
    """Shared by the walks over all of a call's inputs. `name` is always that of an input.

    With `with_code=False` the encoding of an argument outlasts edits and restarts. `after` saw the
    same inputs before the call ran, and so knows where their open files stood.
    """

    def __init__(self, root: Path, *, with_code: bool = True, after: Self | None = None) -> None:
        self.root = root
        self.with_code = with_code
        # The user's functions, classes and modules, by their own names.
        self.code: dict[str, list[object]] = {}
        self.labels: dict[type, object] = {}  # the tree for each class of the user's
        # The rest is by the name of the input, or leads to that.
        self.opaque: dict[str, type] = {}  # the class of its first part that counts by identity
        self.functions: set[str] = set()  # it holds a function, other than a library's own
        self.classes: dict[type, str] = {}  # of the objects in it, and the libraries' classes
        self.modules: dict[str, str] = {}  # the libraries' modules and functions, by dotted name
        self.hashed: dict[str, int] = {}  # how many bytes, if many
        self._files: dict[int, tuple[int, object]] = after._files if after else {}

    def meet(self, own_name: str, thing: object) -> int:
        """Note some code. Its number tells it from namesakes, such as one factory's closures."""
        namesakes = self.code.setdefault(own_name, [])
        for number, other in enumerate(namesakes):
            if other is thing:
                return number
        namesakes.append(thing)
        return len(namesakes) - 1

    @property
    def has_open_file(self) -> bool:
        return bool(self._files)

    def open_file(self, file: IO[Any], read: Content) -> object:
        """Its first position and its content. A call that moves or closes it changes neither."""
        position, content = self._files.get(id(file), (None, None))
        if position is None or not file.closed:
            content = read(file)
        if content is not None:
            position = file.tell() if position is None else position
            self._files[id(file)] = position, content
        return [position, content]

    def shorten(self, name: str, packed: bytes) -> bytes:
        """Packed data as it is or, if it is long, a digest of it."""
        return packed if len(packed) <= LONG else _DIGEST_TAG + self.digest(name, packed)

    def digest(self, name: str, data: bytes) -> bytes:
        if len(data) > _WORTH_NOTING:
            refuse_if_too_large(len(data))
            self.hashed[name] = self.hashed.get(name, 0) + len(data)
        return digest(data)
