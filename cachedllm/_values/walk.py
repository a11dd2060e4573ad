"""One input as a tree of plain data, in which every list starts with a tag.

`rules` says what counts in each kind of object. Functions, classes and modules are left to the
subclasses in `definitions`. Nothing here uses `repr`, `hash` or pickle.

Invariant: two values have the same tree only if all that counts in them is the same. The tags and
the shape of the tree are part of the stored format: `tests/golden` fails if they change.

Trade-off: an argument whose content cannot be known is refused, but such a read counts by
identity, because most functions refer to some connection or model that they were not given.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from operator import length_hint
from types import BuiltinFunctionType
from typing import Any

from cachedllm._effects.files import portable
from cachedllm._providers.libraries import is_key
from cachedllm._support.packing import pack
from cachedllm._values import media
from cachedllm._values.declarations import annotation_parts
from cachedllm._values.messages import is_message, pack_messages
from cachedllm._values.notes import LONG, Notes
from cachedllm._values.objects import Attributes
from cachedllm._values.opaque import identity_parts
from cachedllm._values.refusals import (
    MAX_DEPTH,
    SAMPLING,
    RefusedError,
    TooDeepError,
    TooLargeError,
    refusal_of,
    refuse_if_too_large,
    refuse_unusable_number,
    subscript,
)
from cachedllm._values.rules import Counts, Rule, argument_rule, read_rule
from cachedllm._values.sizes import ITEM_BYTES, MANY, bulk_size, estimate

SCALARS = frozenset((int, bool, type(None)))
_ATOMS = SCALARS | {float, str}
# Looking a member up on its enum is slow on Python 3.11, and these are tested for each object.
_CODE, _NOTHING = Counts.CODE, Counts.NOTHING


class Walk(ABC):
    """Encodes one argument or read, and is then thrown away."""

    def __init__(
        self, notes: Notes, name: str, in_argument: bool, may_be_cyclic: bool = False
    ) -> None:
        self._notes = notes
        self._name = name
        self._in_argument = in_argument
        self._may_be_cyclic = may_be_cyclic  # so lists and dicts are tracked too, which is slow
        self._in_library = False  # inside a library's object
        self._size = 0  # bytes so far
        self._seen: dict[int, tuple[object, object]] = {}  # keeps each object's address its own

    def encode(self, value: object) -> bytes:
        """Raises RefusedError, which for a read means that it is too large or too deep."""
        return self._to_bytes(self._tree(value, 0))

    @abstractmethod
    def _code(self, value: object, depth: int) -> object:
        """The tree for a function, a class or a module."""

    @abstractmethod
    def _class(self, cls: type) -> object:
        """The tree for a class."""

    # Plain data

    def _tree(self, value: Any, depth: int) -> object:
        cls = type(value)
        if cls in _ATOMS:
            self._size += len(value) if cls is str else 0
            return value
        if cls is bytes:
            self._spend(len(value))
            return value if len(value) < LONG else ["bytes", self._notes.digest(self._name, value)]
        if depth >= MAX_DEPTH:
            raise TooDeepError
        if self._may_be_cyclic:
            return self._shared(value, depth)
        if cls is dict:
            return self._mapping(value, depth + 1)
        if cls is list or cls is tuple:
            return self._sequence(value, depth + 1)
        return self._shared(value, depth)

    def _sequence(self, items: list[object] | tuple[object, ...], depth: int) -> object:
        tree: list[object] = [type(items).__name__]
        self._charge(items)
        if _ATOMS.issuperset(map(type, items)):
            self._size += estimate(items) if len(items) >= MANY else sum(map(length_hint, items))
            return [*tree, *items]
        if packed := pack_messages(list(items), depth - 1, self._in_argument):
            self._spend(len(packed))
            return [*tree, ["records", self._notes.shorten(self._name, packed)]]
        try:
            for item in items:
                tree.append(self._tree(item, depth))
        except RefusedError as refusal:
            refusal.path.append(f"[{len(tree) - 1}]")
            raise
        return tree

    def _mapping(self, mapping: dict[Any, object], depth: int) -> object:
        tree: dict[str, object] = {}
        self._charge(mapping)
        for name, item in mapping.items():
            if type(name) is not str:
                return ["pairs", self._sequence(list(map(list, mapping.items())), depth)]
            if type(item) in SCALARS:
                tree[name] = item
            elif not self._in_argument and is_key(name, item):
                tree[name] = None
            elif type(item) is str:
                tree[name] = item
                self._size += len(item)
            else:
                tree[name] = self._item(mapping, name, item, depth)
        return dict(sorted(tree.items())) if "role" in tree and is_message(mapping) else tree

    def _item(self, mapping: object, name: str, item: object, depth: int) -> object:
        try:
            if name in SAMPLING and self._in_argument:
                refuse_unusable_number(item, name)
            return self._tree(item, depth)
        except RefusedError as refusal:
            refusal.path.append(f".{name}" if type(mapping) is Attributes else subscript(name))
            raise

    # Objects

    def _shared(self, value: object, depth: int) -> object:
        """Each object is encoded once, so that shared parts cost nothing more and cycles end."""
        address = id(value)
        if address not in self._seen:
            # The first entry is what the object's own parts find, if they lead back to it.
            self._seen[address] = value, ["cycle", len(self._seen)]
            self._seen[address] = value, ["object", self._to_bytes(self._object(value, depth))]
        return self._seen[address][1]

    def _object(self, value: Any, depth: int) -> object:
        cls = type(value)
        if cls is dict or cls is Attributes:
            return self._mapping(value, depth + 1)
        if cls is list or cls is tuple:
            return self._sequence(value, depth + 1)
        if cls is set or cls is frozenset:
            self._charge(value)
            members = [self._to_bytes(self._tree(member, depth + 1)) for member in list(value)]
            return [cls.__name__, *sorted(members)]
        rule = argument_rule(cls) if self._in_argument else read_rule(cls)
        if rule.counts is _CODE:
            return self._code(value, depth)
        self._notes.classes.setdefault(cls, self._name)
        if cls is BuiltinFunctionType:  # such as `datetime.now`, which has no module
            dotted_name = f"{value.__module__ or 'builtins'}.{value.__name__}"
            self._notes.modules.setdefault(dotted_name, self._name)
        if rule.counts is _NOTHING:
            return ["plumbing", self._tree(rule.content(value), depth)]
        if rule.content is annotation_parts:  # each Python has classes of its own for these
            return ["annotation", self._tree(annotation_parts(value), depth + 1)]
        return self._instance(value, rule, depth)

    def _instance(self, value: object, rule: Rule, depth: int) -> object:
        label = self._label(type(value)) if rule.is_users else rule.name
        try:
            content = rule.content(value) if rule.gives_attributes else self._content(value, rule)
        except TooLargeError:
            raise
        except Exception as error:  # a registered function is the user's code
            if self._in_argument:
                raise refusal_of(type(value), error) from None
            return ["instance", label, self._opaque(value)]
        if rule.is_function:
            self._note_function(rule.is_users)
        outer = self._in_library
        self._in_library = outer or rule.is_third_party
        if type(content) is Attributes:
            tree = ["instance", label, self._mapping(content, depth + 1)]
        else:
            tree = ["value", label, self._tree(content, depth + 1)]
        self._in_library = outer
        return tree

    def _label(self, cls: type) -> object:
        labels = self._notes.labels
        return labels.get(cls) or labels.setdefault(cls, self._class(cls))

    def _content(self, value: Any, rule: Rule) -> object:
        if rule.content in media.FILE_CONTENTS:
            return self._notes.open_file(value, rule.content)
        refuse_if_too_large(self._size + bulk_size(value))
        content = rule.content(value)
        if type(content) is media.PathText:
            return portable(str(content), self._notes.root)
        return content

    def _opaque(self, value: object) -> object:
        self._notes.opaque.setdefault(self._name, type(value))
        return ["identity", self._tree(identity_parts(value), 0)]

    def _note_function(self, is_users: bool) -> None:
        """A library's function inside a library's object is no callback, but a part of that."""
        if is_users or not self._in_library:
            self._notes.functions.add(self._name)

    # The limit on size

    def _spend(self, size: int) -> None:
        self._size += size
        refuse_if_too_large(self._size)

    def _charge(self, items: Collection[object]) -> None:
        """Count a container against the limit, and give up now if its items will not fit."""
        if len(items) >= MANY:
            refuse_if_too_large(self._size + estimate(items))
        self._size += ITEM_BYTES * len(items)

    def _to_bytes(self, tree: object) -> bytes:
        refuse_if_too_large(self._size)
        # The None sets it apart from packed messages.
        return self._notes.shorten(self._name, pack((tree, None)))
