"""Values as marks: bytes that are equal only if the values are. Never `repr`, `hash` or pickle.

A value is described as a tree of plain data, in which every list starts with a tag. The mark is the
packed tree or, if that is long, its digest. Marks join unambiguously.
"""

import inspect
import os
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from cachedllm.keys import contents
from cachedllm.keys.contents import Attributes, content_of
from cachedllm.keys.declarations import (
    annotation_parts,
    class_declaration,
    function_declaration,
    labels,
)
from cachedllm.keys.files import portable
from cachedllm.keys.fingerprint import fingerprint
from cachedllm.keys.records import is_message, pack_records
from cachedllm.keys.refusals import (
    MAX_DEPTH,
    SAMPLING,
    RefusedError,
    TooDeepError,
    refusal_of,
    refuse_unusable_number,
    subscript,
)
from cachedllm.origins import (
    is_users,
    is_users_class,
    is_users_function,
    module_of,
    per_type,
    short_name,
)
from cachedllm.packing import digest, pack
from cachedllm.providers.libraries import is_key
from cachedllm.results import kinds

LONG = 512
SCALARS = frozenset((int, bool, type(None)))
_ATOMS = SCALARS | {float, str}


class Mark(bytes):
    """Stands for a value that has been described already."""


class Describer:
    """Describes the inputs of one call, and notes what it meets on the way.

    Arguments come first, and one that cannot be described is refused. Reads never are.
    """

    __slots__ = ("_careful", "_name", "_seen", "files", "in_argument", "met", "notes", "root")

    def __init__(self, root: Path) -> None:
        self.root = root
        self.in_argument = True
        self.met: dict[str, list[Any]] = {}  # by name: code that also has to go into the key
        self.notes: dict[tuple[str, str], int] = {}  # ("opaque" or "bytes", name): how many
        self.files: dict[int, tuple[int, Any]] = {}  # where each open file stood, and its content
        self._careful = False

    def mark(self, name: str, value: Any) -> bytes:
        self._name = name
        if type(value) is list and (packed := pack_records(value, 0, self.in_argument)):
            return self._shorten(packed)
        if type(value) is Mark:
            return bytes(value)
        self._seen: dict[int, tuple[Any, Any]] = {}
        try:
            return self._seal(self._describe(value, 0))
        except TooDeepError:
            if self.in_argument:
                raise
        # A read may contain itself. Looking out for that is slow, so only now do we.
        self._seen, self._careful = {}, True
        try:
            return self._seal(self._describe(value, 0))
        except TooDeepError:
            return self._seal(self._opaque(object()))
        finally:
            self._careful = False

    def _describe(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls in _ATOMS:
            return value
        if cls is bytes:
            return value if len(value) < LONG else ["bytes", self._digest(value)]
        if depth >= MAX_DEPTH:
            raise TooDeepError
        if not self._careful:
            if cls is dict:
                return self._mapping(value, depth + 1)
            if cls is list or cls is tuple:
                return self._sequence(value, depth + 1)
        return self._object(value, depth)

    def _sequence(self, items: Any, depth: int) -> Any:
        tree: list[Any] = ["list" if type(items) is list else "tuple"]
        if _ATOMS.issuperset(map(type, items)):
            return [*tree, *items]
        if packed := pack_records(list(items), depth - 1, self.in_argument):
            return [*tree, ["records", self._shorten(packed)]]
        try:
            for item in items:
                tree.append(self._describe(item, depth))
        except RefusedError as refusal:
            refusal.path.append(f"[{len(tree) - 1}]")
            raise
        return tree

    def _mapping(self, mapping: dict[Any, Any], depth: int) -> Any:
        tree: dict[str, Any] = {}
        for name, item in mapping.items():
            if type(name) is not str:
                return ["pairs", self._sequence([list(pair) for pair in mapping.items()], depth)]
            if type(item) in SCALARS:
                tree[name] = item
            elif not self.in_argument and is_key(name, item):
                tree[name] = None
            elif type(item) is str:
                tree[name] = item
            else:
                try:
                    if name in SAMPLING and self.in_argument:
                        refuse_unusable_number(item, name)
                    tree[name] = self._describe(item, depth)
                except RefusedError as refusal:
                    attribute = type(mapping) is Attributes
                    refusal.path.append(f".{name}" if attribute else subscript(name))
                    raise
        return dict(sorted(tree.items())) if "role" in tree and is_message(mapping) else tree

    def _object(self, value: Any, depth: int) -> Any:
        """Each is described once, so that shared parts cost nothing more and cycles end."""
        address = id(value)
        if address not in self._seen:
            self._seen[address] = value, ["cycle", len(self._seen)]
            self._seen[address] = value, ["object", self._seal(self._parts(value, depth))]
        return self._seen[address][1]

    def _parts(self, value: Any, depth: int) -> Any:
        cls = type(value)
        if cls is dict or cls is Attributes:
            return self._mapping(value, depth + 1)
        if cls is list or cls is tuple:
            return self._sequence(value, depth + 1)
        if cls is set or cls is frozenset:
            members = [self._seal(self._describe(member, depth + 1)) for member in list(value)]
            return [cls.__name__, *sorted(members)]
        about = _about(cls, self.in_argument)
        if about.is_code:
            return self._code(value, depth)
        if about.content is contents.nothing:
            return ["plumbing", self.in_argument and self._describe(contents.spent(value), depth)]
        if about.content is annotation_parts:  # each Python has classes of its own for these
            return ["annotation", self._describe(annotation_parts(value), depth + 1)]
        label = self._class(cls) if about.users else about.name
        try:
            content = self._file(value, about.content) if about.is_file else about.content(value)
        except Exception as error:  # a registered function is the user's code
            if self.in_argument:
                raise refusal_of(value, error) from None
            return ["instance", label, self._opaque(value)]
        if about.is_path and isinstance(content, str):
            content = portable(content, self.root)
        if type(content) is Attributes:
            return ["instance", label, self._mapping(content, depth + 1)]
        return ["value", label, self._describe(content, depth + 1)]

    def _file(self, file: Any, read: contents.Content) -> Any:
        """A call may well move a file's position, or close it. Neither is a change of content."""
        position, content = self.files.get(id(file), (None, None))
        if position is None or not file.closed:
            content = read(file)
        if content is not None:
            position = file.tell() if position is None else position
            self.files[id(file)] = position, content
        return [position, content]

    def _opaque(self, value: Any) -> Any:
        self.notes["opaque", self._name] = 1
        return ["identity", self._describe(contents.stand_in(value), 0)]

    def _code(self, value: Any, depth: int) -> Any:
        if issubclass(type(value), type):
            return self._class(value)
        if issubclass(type(value), ModuleType):
            users = is_users(vars(value))
            return ["module", value.__name__, users and self._meet(value.__name__, value)]
        inner = inspect.unwrap(value)
        inner = getattr(inner, "__func__", inner)
        name = str(getattr(inner, "__name__", ""))
        if not is_users_function(inner):
            holds = inner is not value or getattr(inner, "__closure__", None)
            return ["function", name and short_name(inner), holds and self._meet(name, value)]
        declared = [function_declaration(inner), inner.__defaults__, inner.__kwdefaults__]
        declared.append(labels(inner) | (labels(value) if type(value) is FunctionType else {}))
        body = (
            fingerprint(inner.__code__, inner.__globals__.get("__file__"))
            if self.in_argument
            else None
        )
        in_argument, self.in_argument = self.in_argument, False
        try:
            return ["function", self._meet(name, value), body, self._describe(declared, depth)]
        finally:
            self.in_argument = in_argument

    def _class(self, cls: Any) -> Any:
        about = _about(cls, self.in_argument)
        if not about.users:
            return ["class", about.name]
        shape, reached = _shape_now(cls)
        for name, thing in reached:
            self._meet(name, thing)
        return ["class", about.name, self._meet(about.name, cls), shape]

    def _meet(self, name: str, thing: Any) -> int:
        """Its number among its namesakes, such as the closures from one factory."""
        namesakes = self.met.setdefault(name, [])
        for number, other in enumerate(namesakes):
            if other is thing:
                return number
        namesakes.append(thing)
        return len(namesakes) - 1

    def _seal(self, tree: Any) -> bytes:
        return self._shorten(pack((tree, None)))  # the None sets it apart from packed records

    def _shorten(self, packed: bytes) -> bytes:
        """MessagePack never starts with 0xc1."""
        return packed if len(packed) <= LONG else b"\xc1" + self._digest(packed)

    def _digest(self, data: bytes) -> bytes:
        if len(data) > 4096:
            self.notes["bytes", self._name] = self.notes.get(("bytes", self._name), 0) + len(data)
        return digest(data)


class _About(NamedTuple):
    name: str
    users: bool
    is_code: bool
    is_file: bool
    is_path: bool
    content: contents.Content


@per_type
def _about(cls: type, in_argument: bool) -> _About:
    users, content = is_users_class(cls), content_of(cls, in_argument)
    registered = content in kinds.KEY_FUNCTIONS.values()
    wrapper = hasattr(cls, "_self_wrapper") or cls.__name__ == "_lru_cache_wrapper"
    return _About(
        f"{module_of(cls)}.{cls.__qualname__}" if users else short_name(cls),
        users,
        not registered and (wrapper or issubclass(cls, type | ModuleType | FunctionType)),
        content in contents.FILES,
        not registered and issubclass(cls, PurePath),
        content,
    )


class _Schema(Describer):
    """Describes declarations, in which a class goes by its name and is declared in its turn."""

    def _class(self, cls: Any) -> Any:
        about = _about(cls, True)
        return ["class", about.name, about.users and self._meet(about.name, cls)]

    def _parts(self, value: Any, depth: int) -> Any:
        try:
            return super()._parts(value, depth)
        except RefusedError:
            return self._opaque(value)


def _shape_now(cls: Any) -> tuple[bytes, list[tuple[str, Any]]]:
    if not vars(cls).get("__pydantic_complete__", True):  # or its first use would change it
        cls.model_rebuild(raise_errors=False)
    return _shape(cls, cls.__doc__, vars(cls).get("__pydantic_validator__"))


@per_type
def _shape(cls: type, *revision: object) -> tuple[bytes, list[tuple[str, Any]]]:
    """A digest of what a class and those nested in it declare, and the code that they hold."""
    schema = _Schema(Path(os.devnull))
    schema._meet(_about(cls, True).name, cls)
    marks: dict[int, bytes] = {}
    while True:
        reached = [(name, thing) for name, things in schema.met.items() for thing in things]
        fresh = [
            thing for _, thing in reached if isinstance(thing, type) and id(thing) not in marks
        ]
        if not fresh:
            return digest(b"".join(marks.values())), reached[1:]
        marks |= {id(each): schema.mark("", class_declaration(each)) for each in fresh}


def declaration_mark(function: FunctionType) -> bytes:
    """Of a function's docstring and annotations, which a tool's schema is made from."""
    schema = _Schema(Path(os.devnull))
    mark = schema.mark("", function_declaration(function)[1:])
    classes = [
        thing for things in schema.met.values() for thing in things if isinstance(thing, type)
    ]
    return mark + b"".join(_shape_now(cls)[0] for cls in classes)
