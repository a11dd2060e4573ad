"""Values as bytes for a key. It never uses `repr`, `hash` or pickle.

A value becomes a tree of plain data, in which every list starts with a tag. Its encoding is that
tree packed or, if that is long, a digest of it. `rules` says what counts in each kind of object.

Invariant: two values have the same encoding only if all that counts in them is the same, and
encodings can be joined without ambiguity. The tags and the shape of the tree are part of the
stored format: `tests/golden` fails if they change.

Trade-off: an argument whose content cannot be known is refused, but such a read counts by
identity, because most functions refer to some connection or model that they were not given.
"""

import inspect
import os
from collections.abc import Collection
from operator import length_hint
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple, Self

from cachedllm._bytecode.fingerprint import fingerprint
from cachedllm._effects.files import portable
from cachedllm._providers.libraries import is_key
from cachedllm._support.origins import is_users, is_users_function, module_of, per_type, short_name
from cachedllm._support.packing import digest, pack
from cachedllm._values import media
from cachedllm._values.declarations import (
    annotation_parts,
    attached_metadata,
    class_declaration,
    function_declaration,
)
from cachedllm._values.identity import ByIdentity
from cachedllm._values.messages import is_message, pack_messages
from cachedllm._values.objects import Attributes, Content
from cachedllm._values.opaque import identity_parts
from cachedllm._values.refusals import (
    MAX_BYTES,
    MAX_DEPTH,
    SAMPLING,
    RefusedError,
    TooDeepError,
    TooLargeError,
    refusal_of,
    refuse_unusable_number,
    subscript,
)
from cachedllm._values.rules import Counts, Rule, argument_rule, read_rule
from cachedllm._values.sizes import ITEM_BYTES, MANY, bulk_size, estimate
from cachedllm._values.unchanged import copy_of

LONG = 512  # bytes, past which a digest stands for the packed tree
SCALARS = frozenset((int, bool, type(None)))
_ATOMS = SCALARS | {float, str}
_DIGEST_TAG = b"\xc1"  # MessagePack never starts with this
_WORTH_NOTING = 4096  # bytes hashed
# Looking a member up on its enum is slow on Python 3.11, and these are tested for each object.
_CLIENT, _CODE, _NOTHING = Counts.KEY_ATTRIBUTES, Counts.CODE, Counts.NOTHING


class Encoded(bytes):
    """Stands for a value that has been encoded already."""


class KeyEncoder:
    """Encodes the inputs of one call, and notes what it meets in them.

    With `with_code=False` an encoding outlasts edits and restarts: functions and classes go by
    their names, and whatever would count by identity goes by its class. `after` is the encoder
    that saw the same inputs before the call ran, and so knows where their open files stood.
    """

    def __init__(self, root: Path, *, with_code: bool = True, after: Self | None = None) -> None:
        self.root = root
        # The user's functions, classes and modules, by name. Their code has to go into the key.
        self.code: dict[str, list[object]] = {}
        # The rest is by the name of the input, or leads to that.
        self.opaque: dict[str, type] = {}  # the class of its first part that counts by identity
        self.functions: set[str] = set()  # it holds a function, other than a library's own
        self.classes: dict[type, str] = {}  # of the objects in it, and the libraries' classes
        self.modules: dict[str, str] = {}  # the libraries' modules and functions, by dotted name
        self.hashed: dict[str, int] = {}  # how many bytes, if many
        self._with_code = with_code
        self._labels: dict[type, object] = {}
        self._files: dict[int, tuple[int, object]] = after._files if after else {}

    def argument(self, name: str, value: object) -> bytes:
        """Raises RefusedError if any part of the value cannot be keyed."""
        if type(value) is not list:
            if argument_rule(type(value)).counts is _CLIENT:
                return self._client(name, value, True)
            refuse_unusable_number(value, name)
        return self._encode(name, value, True)

    def read(self, name: str, value: object) -> bytes:
        """For a value that the code refers to. Raises only TooLargeError."""
        if read_rule(type(value)).counts is _CLIENT:
            return self._client(name, value, False)
        return self._read(name, value)

    def _read(self, name: str, value: object) -> bytes:
        # A read may contain itself. Looking out for that is slow, so the first try does not.
        for may_be_cyclic in (False, True):
            try:
                return self._encode(name, value, False, may_be_cyclic)
            except TooDeepError:
                self._size = 0
        return self._to_bytes(self._opaque(object()))

    def _client(self, name: str, client: object, in_argument: bool) -> bytes:
        """A client's encoding is reused for as long as the client is unchanged."""
        clients = _encoded_clients(type(client))[in_argument]
        known: _EncodedClient | None = clients.get(client)
        if known is not None and known.copy == client:
            self.classes = dict.fromkeys(known.classes, name) | self.classes
            return known.encoded
        copy = copy_of(client)
        others, self.classes = self.classes, {}
        try:
            encoded = self._encode(name, client, True) if in_argument else self._read(name, client)
            clients.put(client, _EncodedClient(copy, encoded, tuple(self.classes)))
        finally:
            self.classes |= others
        return encoded

    def _encode(
        self, name: str, value: object, in_argument: bool, may_be_cyclic: bool = False
    ) -> bytes:
        self._name, self._size = name, 0
        if type(value) is list:
            self._charge(value)
            if packed := pack_messages(value, 0, in_argument):
                return self._shorten(packed)
            self._size = 0
        if type(value) is Encoded:
            return bytes(value)
        self._in_argument = in_argument
        self._may_be_cyclic = may_be_cyclic
        self._in_library = False  # inside a library's object
        self._seen: dict[int, tuple[object, object]] = {}  # keeps each object's address its own
        return self._to_bytes(self._tree(value, 0))

    def _tree(self, value: Any, depth: int) -> object:
        cls = type(value)
        if cls in _ATOMS:
            self._size += len(value) if cls is str else 0
            return value
        if cls is bytes:
            self._size += len(value)
            return value if len(value) < LONG else ["bytes", self._digest(value)]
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
        tree: list[object] = ["list" if type(items) is list else "tuple"]
        self._charge(items)
        if _ATOMS.issuperset(map(type, items)):
            self._size += estimate(items) if len(items) >= MANY else sum(map(length_hint, items))
            return [*tree, *items]
        if packed := pack_messages(list(items), depth - 1, self._in_argument):
            self._size += len(packed)
            return [*tree, ["records", self._shorten(packed)]]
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
        self.classes.setdefault(cls, self._name)
        if cls is BuiltinFunctionType:  # such as `datetime.now`, which has no module
            self.modules.setdefault(
                f"{value.__module__ or 'builtins'}.{value.__name__}", self._name
            )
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
        if rule.is_function and (rule.is_users or not self._in_library):
            self.functions.add(self._name)
        outer = self._in_library
        self._in_library = outer or rule.is_third_party
        if type(content) is Attributes:
            tree = ["instance", label, self._mapping(content, depth + 1)]
        else:
            tree = ["value", label, self._tree(content, depth + 1)]
        self._in_library = outer
        return tree

    def _label(self, cls: type) -> object:
        return self._labels.get(cls) or self._labels.setdefault(cls, self._class(cls))

    def _content(self, value: Any, rule: Rule) -> object:
        if rule.content is media.file_content or rule.content is media.file_unless_log:
            return self._file(value, rule.content)
        if rule.counts is Counts.IDENTITY and not self._with_code:
            return None
        self._expect(bulk_size(value))
        content = rule.content(value)
        return portable(str(content), self.root) if type(content) is media.PathText else content

    def _file(self, file: IO[Any], read: Content) -> object:
        """A call may well move a file's position, or close it. Neither is a change of content."""
        position, content = self._files.get(id(file), (None, None))
        if position is None or not file.closed:
            content = read(file)
        if content is not None:
            position = file.tell() if position is None else position
            self._files[id(file)] = position, content
        return [position, content]

    def _opaque(self, value: object) -> object:
        self.opaque.setdefault(self._name, type(value))
        return ["identity", self._with_code and self._tree(identity_parts(value), 0)]

    def _code(self, value: Any, depth: int) -> object:
        if issubclass(type(value), type):
            return self._class(value)
        if not issubclass(type(value), ModuleType):
            return self._function(value, depth)
        if is_users(vars(value)):
            return ["module", value.__name__, self._meet(value.__name__, value)]
        self.modules.setdefault(value.__name__, self._name)
        return ["module", value.__name__, False]

    def _function(self, value: Any, depth: int) -> object:
        inner = inspect.unwrap(value)
        inner = getattr(inner, "__func__", inner)
        name, is_own = str(getattr(inner, "__name__", "")), is_users_function(inner)
        if is_own or not self._in_library:
            self.functions.add(self._name)
        if not is_own:
            self.modules.setdefault(f"{module_of(inner)}.{name}", self._name)
            holds_more = inner is not value or getattr(inner, "__closure__", None)
            return ["function", name and short_name(inner), holds_more and self._meet(name, value)]
        if not self._with_code:
            return ["function", inner.__qualname__]
        attached = attached_metadata(inner)
        if type(value) is FunctionType:
            attached |= attached_metadata(value)
        declaration = function_declaration(inner, is_input=True)
        declared = [declaration, inner.__defaults__, inner.__kwdefaults__, attached]
        file = inner.__globals__.get("__file__")
        body = fingerprint(inner.__code__, file) if self._in_argument else None
        in_argument = self._in_argument
        self._in_argument = False  # its defaults are reads
        try:
            return ["function", self._meet(name, value), body, self._tree(declared, depth)]
        finally:
            self._in_argument = in_argument

    def _class(self, cls: type) -> object:
        rule = argument_rule(cls)
        if not rule.is_users:
            self.classes.setdefault(cls, self._name)
        if not (rule.is_users and self._with_code):
            return ["class", rule.name]
        schema = _schema_of(cls)
        for name, thing in schema.code:
            self._meet(name, thing)
        return ["class", rule.name, self._meet(rule.name, cls), schema.digest]

    def _meet(self, name: str, thing: object) -> int:
        """Note some code. Its number tells it from namesakes, such as one factory's closures."""
        namesakes = self.code.setdefault(name, [])
        for number, other in enumerate(namesakes):
            if other is thing:
                return number
        namesakes.append(thing)
        return len(namesakes) - 1

    def _charge(self, items: Collection[object]) -> None:
        """Count a container against the budget, and give up now if its items will not fit."""
        self._size += ITEM_BYTES * len(items)
        if len(items) >= MANY:
            self._expect(estimate(items) - ITEM_BYTES * len(items))

    def _expect(self, more: int) -> None:
        if self._size + more > MAX_BYTES:
            raise TooLargeError

    def _to_bytes(self, tree: object) -> bytes:
        if self._size > MAX_BYTES:
            raise TooLargeError
        return self._shorten(pack((tree, None)))  # the None sets it apart from packed messages

    def _shorten(self, packed: bytes) -> bytes:
        return packed if len(packed) <= LONG else _DIGEST_TAG + self._digest(packed)

    def _digest(self, data: bytes) -> bytes:
        if len(data) > _WORTH_NOTING:
            self._expect(max(len(data) - self._size, 0))
            self.hashed[self._name] = self.hashed.get(self._name, 0) + len(data)
        return digest(data)


class _EncodedClient(NamedTuple):
    copy: object
    encoded: bytes
    classes: tuple[type, ...]


@per_type
def _encoded_clients(cls: type) -> tuple[ByIdentity, ByIdentity]:
    """As reads, and as arguments."""
    return ByIdentity(), ByIdentity()


class _SchemaEncoder(KeyEncoder):
    """Encodes declarations, in which a class goes by its name and is declared in its turn."""

    def _class(self, cls: type) -> object:
        rule = argument_rule(cls)
        return ["class", rule.name, rule.is_users and self._meet(rule.name, cls)]

    def _object(self, value: object, depth: int) -> object:
        try:
            return super()._object(value, depth)
        except RefusedError:
            return self._opaque(value)

    def met(self) -> list[tuple[str, object]]:
        return [(name, thing) for name, things in self.code.items() for thing in things]

    def classes_met(self) -> list[type]:
        return [thing for _, thing in self.met() if isinstance(thing, type)]


class _Schema(NamedTuple):
    """What a class and those that it names declare, and the user's code that they hold."""

    digest: bytes
    code: list[tuple[str, object]]


def _schema_of(cls: Any) -> _Schema:
    if not vars(cls).get("__pydantic_complete__", True):  # or its first use would change it
        cls.model_rebuild(raise_errors=False)
    schemas = _schemas(cls)
    revision = cls.__doc__, id(vars(cls).get("__pydantic_validator__"))
    if revision not in schemas:
        schemas[revision] = _declared_schema(cls)
    return schemas[revision]


@per_type
def _schemas(cls: type) -> dict[object, _Schema]:
    return {}


def _declared_schema(cls: type) -> _Schema:
    encoder = _SchemaEncoder(Path(os.devnull))
    encoder._class(cls)
    encoded: dict[int, bytes] = {}
    while fresh := [each for each in encoder.classes_met() if id(each) not in encoded]:
        encoded |= {id(each): encoder.argument("", class_declaration(each)) for each in fresh}
    return _Schema(digest(b"".join(encoded.values())), encoder.met()[1:])


def encode_declaration(function: FunctionType) -> bytes:
    """A function's docstring and annotations, which a tool's schema is made from."""
    encoder = _SchemaEncoder(Path(os.devnull))
    encoded = encoder.argument("", function_declaration(function, is_input=False)[1:])
    return encoded + b"".join(_schema_of(cls).digest for cls in encoder.classes_met())
