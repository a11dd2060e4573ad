"""One call's inputs as they were before it ran: its fields, its code, and what that code reads.

A hit needs only `code`, `encoded_fields`, `encoded_reads` and `unkeyable`. All else is worked out
when it is asked for.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any

from cachedllm._analysis import doubts
from cachedllm._analysis.budget import Budget
from cachedllm._analysis.dependencies import Dependencies, Read
from cachedllm._analysis.doubts import TOO_MUCH_CODE, Obstacle
from cachedllm._analysis.fallbacks import is_fallback
from cachedllm._keys.arguments import is_default
from cachedllm._keys.inputs import describe_refusal, encode_fields, key_field_error
from cachedllm._keys.reads import LEFT_OUT, ReadEncoder, is_credential, spread
from cachedllm._providers.libraries import has_global_model
from cachedllm._support.origins import package
from cachedllm._support.packing import digest, pack, utf8
from cachedllm._values.encoder import Encoded, KeyEncoder
from cachedllm._values.names import split_path
from cachedllm._values.refusals import RefusedError, TooLargeError, UnusableNumberError
from cachedllm._values.rules import Counts, counts_as
from cachedllm.errors import KeyFieldError

if TYPE_CHECKING:
    from cachedllm._keys.builder import KeyBuilder

Found = tuple[Dependencies, list[object]]  # and the values at their places

_DATA = str, bytes, int, float, bool, type(None), list, tuple, dict, set, frozenset
_STRINGS_AND_NUMBERS = str, int, float, bool


class InputSnapshot:
    """Made by `KeyBuilder`. Defaults are on the class, so that a hit need not set them."""

    code = ""  # a digest, or the `version`
    unkeyable: Obstacle | None  # why the call has no whole key
    # The function's own dependencies, then those of the code among its inputs.
    _found: Sequence[Found] = ()
    _identity: object = None
    _made_state: str | None = None  # a lazy variable that this call filled with a stateful object
    _has_ended = False
    _fields_are_plain = True  # so that they are encoded the same without code
    _library_names: list[str] | None = None

    def __init__(
        self, builder: "KeyBuilder", instance: object, fields: dict[str, Any], reads: ReadEncoder
    ) -> None:
        self._builder, self._instance, self._fields, self._reads = builder, instance, fields, reads
        self.encoded_reads = reads.encoded
        self.encoded_fields: dict[str, object] = {}
        refused = None
        try:
            self.encoded_fields, refused = encode_fields(fields, reads.encoder)
            if reads.used:
                self._fields_are_plain = not (reads.used.code or reads.used.classes)
            own, values = found = builder.own_dependencies(instance)
            self._found = [found]
            reads.add(own, values)
            if reads.obstacle or (reads.used and reads.used.code):
                self._add_code_in_values(own)
            else:
                self.code = builder.version or own.digest
        except Exception as error:  # as when another thread is changing one of them
            reason = f"reading its inputs raised {type(error).__name__}"
            reads.obstacle = Obstacle(reason, "If that goes on, leave one out with ignore=(...)")
        self.unkeyable = self._refuse(refused) if refused else reads.obstacle or reads.skipped

    @property
    def _encoder(self) -> KeyEncoder:
        return self._reads.encoder()

    def _add_code_in_values(self, own: Dependencies) -> None:
        """A tool or a schema among the inputs has code and reads of its own, and so on."""
        reads, builder = self._reads, self._builder
        code, budget = reads.encoder().code, Budget(own.files)
        done: dict[str, int] = {}  # how many of each name
        self._found = found = [*self._found]
        while pending := [
            (name, it) for name in sorted(code) for it in code[name][done.get(name, 0) :]
        ]:
            done = dict(zip(code, map(len, code.values()), strict=True))
            for name, thing in pending:
                if reads.obstacle is not TOO_MUCH_CODE:
                    found.append(builder.dependencies_of(thing, name, done[name], budget))
                    reads.add(*found[-1])
        if builder.version or reads.obstacle:  # with no key to make, no file is compiled
            self.code = builder.version or own.running_code.hex()
        else:
            self.code = digest(utf8("".join([each.digest for each, _ in found]))).hex()

    def _refuse(self, refused: Mapping[str, RefusedError]) -> Obstacle:
        for name, refusal in refused.items():
            is_named = split_path(name) in (self._builder.keyed or ())
            is_large = isinstance(refusal, TooLargeError)
            if isinstance(refusal, UnusableNumberError) or (is_named and not is_large):
                raise key_field_error(self._builder.name, describe_refusal(name, refusal))
        return describe_refusal(*next(iter(refused.items())))

    # Whether the whole result may be stored

    def doubt(self) -> str | None:
        """The first reason to run the function every time. After `end` there may be more."""
        return self.unkeyable.reason if self.unkeyable else next(filter(None, self._doubts()), None)

    def _doubts(self) -> Iterator[str | None]:
        for encoder in self._encoders():
            for name, cls in encoder.opaque.items():
                yield doubts.identity_doubt(name, cls)
            if encoder.has_open_file:
                yield "it uses an open file, whose position a hit would not move"
        for name in filter(self._encoder.functions.__contains__, self._fields):
            yield f"it is given a function, in {name}"
        for dependencies in self._dependencies():
            yield from dependencies.doubts
        yield from map(doubts.library_doubt, self.libraries())
        yield self._made_state and f"it has just made {self._made_state}, and may have changed it"

    def uses_provider(self) -> bool:
        """Whether it refers to a provider's client or SDK, a chat model or an agent framework."""
        is_doubled = any(each.has_test_double for each in self._dependencies())
        return not is_doubled and any(map(doubts.asks_a_model, self.libraries()))

    def global_model_library(self) -> str | None:
        return next(map(package, filter(has_global_model, self.libraries())), None)

    def libraries(self) -> list[str]:
        """The dotted names of the libraries' things that it refers to, or has in its inputs."""
        if self._library_names is None:
            names = set().union(*[dependencies.libraries for dependencies, _ in self._found])
            for encoder in self._encoders():
                names.update(encoder.modules, *map(doubts.library_names, encoder.classes))
            self._library_names = sorted(names)
        return self._library_names

    # For the keys of its model requests

    def request_identity(self) -> object:
        """What tells this call's requests from the same ones of another call.

        Invariant: no code, no global and nothing that differs after a restart. The first use must
        come before the function runs, since that may change its arguments.
        """
        if self._identity is None:
            has_personal = self._found and self._found[0][0].personal_reads
            personal = self._personal_values() if has_personal else []
            self._identity = self._given_fields(), personal
        return self._identity

    def _given_fields(self) -> dict[str, object]:
        """Those that can be keyed and are not at their defaults, encoded without any code."""
        given = self.encoded_fields.copy()
        for name, default in self._builder.binder.defaults.items():
            if name in given and is_default(self._fields[name], default):
                del given[name]
        if self._fields_are_plain:
            return given
        values = {name: self._fields[name] for name in given}
        return encode_fields(values, partial(KeyEncoder, self._builder.root, with_code=False))[0]

    def _personal_values(self) -> list[bytes]:
        """The strings and numbers in `self` or a closure, without their names."""
        found: dict[str, object] = {}
        own, values = self._found[0]
        for read in own.personal_reads:
            if not is_credential(read, value := values[read.index]):
                found |= spread(read, value) if read.name == "self" else {read.name: value}
        names = [name for name in found if type(found[name]) in _STRINGS_AND_NUMBERS]
        return sorted(self.encoded_reads.get(name, b"") for name in names)

    def logic_digest(self) -> str:
        """The real code, and the inputs that outlast a restart and that the call leaves alone.

        It is two digests, one for each, with a colon between.
        """
        if self._has_ended:
            self._compare_with(self._fields)
        unstable = self._mortal().union(self._builder.changed, self._written())
        inputs = [*self.encoded_fields.items(), *self.encoded_reads.items()]
        stable = [pair for pair in inputs if pair[0] not in unstable]
        code = [each.running_code for each in self._dependencies()]
        return f"{digest(pack(code)).hex()[:16]}:{digest(pack(stable)).hex()[:16]}"

    def _mortal(self) -> set[str]:
        """The inputs whose encoding ends with the process."""
        classes = self._encoder.classes
        mocks = {name for cls, name in classes.items() if counts_as(cls) is Counts.IDENTITY}
        return mocks.union(self._encoder.opaque)

    def _written(self) -> set[str]:
        return {read.name for read, _ in self._values(self._found) if read.is_written}

    # Around the run

    def begin(self) -> None:
        """The function is about to run. Until `end`, what fills a lazy variable is its doing."""
        for first_use in self._reads.unset:
            first_use.begin()

    def end(self) -> None:
        unset, self._reads.unset, self._has_ended = self._reads.unset, (), True
        for first_use in unset:
            self._library_names = None
            with suppress(Exception):  # then it has no stamp, and counts as itself
                if first_use.end():
                    self._made_state = first_use.name

    def changed_input(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str | None:
        """After the run: the name of an input that is not what it was."""
        self.end()
        try:
            bound = self._builder.bind(args, kwargs)
        except Exception:  # a part that `key_fields` names is gone
            bound = None
        return self._compare_with(bound[1]) if bound else "an argument"

    def _compare_with(self, fields: dict[str, Any]) -> str | None:
        root = self._builder.root
        reads = ReadEncoder(root, self._reads.brief, KeyEncoder(root, after=self._encoder))
        try:
            after = InputSnapshot(self._builder, self._instance, fields, reads)
        except KeyFieldError:
            return "an argument"
        changed = _differences(self.encoded_fields, after.encoded_fields)
        changed += _differences(self.encoded_reads, after.encoded_reads)
        self._builder.changed.update(changed)
        return min(changed, key="self".__eq__, default=None)  # an attribute's name says more

    def is_fallback(self, result: object) -> bool:
        """Whether this is what an `except` block of the function's own code returns."""
        if not (self._found and self._found[0][0].has_fallbacks):
            return False
        values = self._values(self._found[:1])
        constants = {read.name: value for read, value in values if not read.is_written}
        with suppress(Exception):  # comparing may run the user's `__eq__`
            return is_fallback(result, self._builder.own_code(), constants)
        return False

    # For `explain`, warnings and entries

    def named_digests(self) -> dict[str, str]:
        """A short digest of each input, under `what it is:its name`."""
        parts = {f"argument:{name}": data for name, data in self.encoded_fields.items()}
        code: dict[str, bytes] = {}
        for dependencies in [] if self._reads.obstacle else self._dependencies():
            for name, data in dependencies.code.items():
                code[f"function:{name}"] = code.get(f"function:{name}", b"") + data
        parts |= code
        labels = {read.name: read.label for read, _ in reversed(self._values(self._found))}
        for name, data in self.encoded_reads.items():
            if data.strip(LEFT_OUT):
                parts[f"{labels.get(name, 'attribute')}:{name}"] = data
        return {name: digest(pack(data))[:6].hex() for name, data in parts.items()}

    def left_out(self) -> dict[str, str]:
        """Why each thing that the code reads is not in the key, by name."""
        reasons: dict[str, str] = {}
        for dependencies in self._dependencies():
            reasons |= dependencies.left_out
        for read, _ in self._values(self._found):
            if self.encoded_reads.get(read.name, LEFT_OUT) == LEFT_OUT:
                otherwise = "credential" if read.credential_names else "too large"
                reasons[read.name] = "own state" if read.is_written else otherwise
        return reasons

    def known_names(self) -> set[str]:
        """Every part of a name that `ignore` could mean."""
        names = [
            *self._builder.binder.names,
            *self.encoded_reads,
            *self.left_out(),
            *self.imports(),
        ]
        return set().union(*map(split_path, names))

    def read_values(self) -> dict[str, object]:
        """The reads that count."""
        values, encoded = self._values(self._found), self.encoded_reads
        return {
            it.name: value for it, value in values if encoded.get(it.name, LEFT_OUT) != LEFT_OUT
        }

    def reads(self) -> dict[str, Any]:
        """For `KeyInputs`: each value that would be encoded the same again, and else its bytes."""
        reads, values = {}, self.read_values()
        for name, data in self.encoded_reads.items():
            encoder, value = KeyEncoder(self._builder.root), values.get(name)
            is_same = type(value) in _DATA and encoder.read(name, value) == data
            reads[name] = value if is_same and not encoder.code else Encoded(data)
        return reads

    def by_identity(self) -> list[str]:
        return list(self._encoder.opaque)

    def large(self) -> dict[str, int]:
        """The bytes that were hashed, by the name of each large input."""
        return self._encoder.hashed

    def classes(self) -> list[type]:
        """The user's classes that were found among the inputs."""
        things = [thing for namesakes in self._encoder.code.values() for thing in namesakes]
        return [thing for thing in things if isinstance(thing, type)]

    def imports(self) -> list[str]:
        return [name for dependencies in self._dependencies() for name in dependencies.imports]

    def memoizers(self) -> list[tuple[CodeType, range]]:
        found: list[tuple[CodeType, range]] = []
        for dependencies, _ in self._found:
            found += dependencies.memoizers
        return found

    def _dependencies(self) -> list[Dependencies]:
        return [dependencies for dependencies, _ in self._found]

    def _encoders(self) -> Iterator[KeyEncoder]:
        return filter(None, (self._reads.used, self._reads.lazy_encoder))

    @staticmethod
    def _values(found: Sequence[Found]) -> list[tuple[Read, object]]:
        return [(read, values[read.index]) for each, values in found for read in each.reads]


def _differences(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    names = {**before, **after}
    return [name for name in names if before.get(name, LEFT_OUT) != after.get(name, LEFT_OUT)]
