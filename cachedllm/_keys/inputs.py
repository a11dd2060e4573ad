"""The versioned tuple, and the key that is its SHA-256."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm._analysis.doubts import Obstacle
from cachedllm._providers.libraries import is_sdk
from cachedllm._support.origins import package, per_type, project_root
from cachedllm._support.packing import pack
from cachedllm._values.encoder import KeyEncoder
from cachedllm._values.notes import LONG
from cachedllm._values.refusals import RefusedError
from cachedllm._values.walk import SCALARS
from cachedllm.errors import KeyFieldError
from cachedllm.scope import Owner, Scope, owner_of

VERSION = "cachedllm-key-v1"
PROMPT_FIELDS = ("messages", "prompt", "input", "contents")


@dataclass(frozen=True, repr=False)
class KeyInputs:
    """All that the derived key is made from, as given to a `key` or `cacheable` function.

    >>> def ignoring_case(inputs):
    ...     return build_key(replace(inputs, fields={"prompt": inputs.prompt.lower()}))
    """

    namespace: str
    function: str
    scope: Scope | None
    code: str  # a digest, or the `version`
    revisions: Mapping[str, str]
    fields: Mapping[str, Any]
    reads: Mapping[str, Any]  # plain data as it is, and anything else as a digest
    sample: int

    @property
    def model(self) -> Any:
        return self.fields.get("model")

    @property
    def prompt(self) -> Any:
        return next((self.fields[name] for name in PROMPT_FIELDS if name in self.fields), None)

    def __repr__(self) -> str:
        return f"KeyInputs({self.function}, fields={list(self.fields)}, reads={list(self.reads)})"


class DerivedKey(str):
    """A key that `build_key` made. Such a key keeps the checks on files and on changed inputs."""


def build_key(inputs: KeyInputs) -> str:
    """The derived key for these inputs."""
    encoder = KeyEncoder(project_root(os.getcwd()))
    fields, refused = encode_fields(inputs.fields, lambda: encoder)
    if refused:
        raise key_field_error(inputs.function, describe_refusal(*next(iter(refused.items()))))
    reads = {name: encoder.read(name, value) for name, value in inputs.reads.items()}
    owner = owner_of(inputs.namespace, inputs.function, inputs.scope)
    parts = inputs.code, dict(inputs.revisions), fields, reads
    return DerivedKey(key_of(owner, parts, inputs.sample))


def key_of(owner: Owner, inputs: tuple[object, ...], sample: int) -> str:
    """`inputs` are the code or version, the revisions, the fields and the reads."""
    return sha256(pack((VERSION, *owner, *inputs, sample), OPT_SORT_KEYS)).hexdigest()


def prompt_mark(fields: Mapping[str, object]) -> bytes:
    """The encoded field that best tells one call from the next: the prompt, or else the first."""
    for name in PROMPT_FIELDS:
        if name in fields:
            encoded = fields[name]
            break
    else:
        encoded = next(iter(fields.values()), None)
    return encoded if type(encoded) is bytes else pack(encoded)


@per_type
def is_left_out(cls: type) -> bool:
    """An SDK's "not given" is as good as absent, so a release that adds a parameter keeps keys."""
    return cls.__name__ in ("NotGiven", "Omit") and is_sdk(package(cls.__module__))


def encode_fields(
    fields: Mapping[str, Any], encoder: Callable[[], KeyEncoder]
) -> tuple[dict[str, object], dict[str, RefusedError]]:
    """The fields that can be keyed, and why the others cannot.

    A short text, an integer, a flag or None stands for itself, and needs no encoder.
    """
    encoded: dict[str, object] = {}
    refused: dict[str, RefusedError] = {}
    for name, value in fields.items():
        cls = type(value)
        if len(value) < LONG if cls is str else cls in SCALARS:
            encoded[name] = value
        elif cls is list or not is_left_out(cls):
            try:
                encoded[name] = encoder().argument(name, value)
            except RefusedError as refusal:
                refused[name] = refusal
    return encoded, refused


def describe_refusal(name: str, refusal: RefusedError) -> Obstacle:
    path = name + "".join(refusal.path[::-1][:8])
    return Obstacle(
        f"{path} {refusal.reason}, so it cannot go into the cache key",
        f"{refusal.fix}, or add it to ignore=(...) if it does not affect the answer",
    )


def key_field_error(function: str, obstacle: Obstacle) -> KeyFieldError:
    return KeyFieldError(f"{function}(): {obstacle.reason}. {obstacle.fix}.")
