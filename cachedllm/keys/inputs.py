"""The versioned tuple, and the key that is its SHA-256."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm.errors import KeyFieldError
from cachedllm.keys.describer import LONG, SCALARS, Describer
from cachedllm.keys.refusals import RefusedError, refuse_unusable_number
from cachedllm.origins import package, per_type, project_root
from cachedllm.packing import pack
from cachedllm.providers.libraries import is_sdk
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
    describer = Describer(project_root(os.getcwd()))
    fields = mark_fields(inputs.function, inputs.fields, describer)
    describer.in_argument = False
    reads = {name: describer.mark(name, value) for name, value in inputs.reads.items()}
    owner = owner_of(inputs.namespace, inputs.function, inputs.scope)
    parts = inputs.code, dict(inputs.revisions), fields, reads
    return DerivedKey(key_of(owner, parts, inputs.sample))


def key_of(owner: Owner, inputs: tuple[Any, ...], sample: int) -> str:
    """`inputs` are the code or version, the revisions, the fields and the reads."""
    return sha256(pack((VERSION, *owner, *inputs, sample), OPT_SORT_KEYS)).hexdigest()


def prompt_mark(fields: dict[str, Any]) -> bytes:
    """Of the field that best tells one request from the next: the prompt, or else the first."""
    for name in PROMPT_FIELDS:
        if name in fields:
            mark = fields[name]
            break
    else:
        mark = next(iter(fields.values()), None)
    return mark if type(mark) is bytes else pack(mark)


@per_type
def is_left_out(cls: type) -> bool:
    """An SDK's "not given" is as good as absent, so a release that adds a parameter keeps keys."""
    return cls.__name__ in ("NotGiven", "Omit") and is_sdk(package(cls.__module__))


def mark_fields(function: str, fields: Mapping[str, Any], describer: Describer) -> dict[str, Any]:
    """A short text, an integer, a flag or None is its own mark."""
    marks: dict[str, Any] = {}
    try:
        for name, value in fields.items():
            cls = type(value)
            if len(value) < LONG if cls is str else cls in SCALARS:
                marks[name] = value
            elif cls is list:
                marks[name] = describer.mark(name, value)
            elif not is_left_out(cls):
                refuse_unusable_number(value, name)
                marks[name] = describer.mark(name, value)
    except RefusedError as refusal:
        path = name + "".join(refusal.path[::-1][:8])
        raise KeyFieldError(
            f"{function}(): {path} {refusal.reason}, so it cannot go into the cache key. "
            f"{refusal.fix}, or add it to ignore=(...) if it does not affect the answer."
        ) from None
    return marks
