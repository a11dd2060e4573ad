"""The versioned tuple, and the key that is its SHA-256."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm.errors import KeyFieldError
from cachedllm.keys.describer import Describer
from cachedllm.keys.refusals import RefusedError, refuse_unusable_number
from cachedllm.origins import package, per_type, project_root
from cachedllm.packing import pack
from cachedllm.providers.libraries import is_sdk
from cachedllm.scope import Scope

VERSION = "cachedllm-key-v1"
SHARED = (None, None, None)
PROMPT_FIELDS = ("messages", "prompt", "input", "contents")
_PLAIN = frozenset((str, int, bool, list, dict, type(None)))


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
    scope = inputs.scope.parts if inputs.scope else SHARED
    owner = inputs.namespace, inputs.function, scope
    parts = inputs.code, dict(inputs.revisions), fields, reads
    return DerivedKey(key_of(owner, parts, inputs.sample))


def key_of(owner: tuple[Any, ...], inputs: tuple[Any, ...], sample: int) -> str:
    namespace, function, (tenant, principal, access_revision) = owner
    code, revisions, fields, reads = inputs
    versioned = (
        VERSION,
        namespace,
        function,
        tenant,
        principal,
        access_revision,
        code,
        revisions,
        fields,
        reads,
        sample,
    )
    return sha256(pack(versioned, OPT_SORT_KEYS)).hexdigest()


def prompt_mark(fields: dict[str, bytes]) -> bytes:
    """Of the field that best tells one request from the next: the prompt, or else the first."""
    for name in PROMPT_FIELDS:
        if name in fields:
            return fields[name]
    return next(iter(fields.values()), b"")


@per_type
def is_left_out(cls: type) -> bool:
    """An SDK's "not given" is as good as absent, so a release that adds a parameter keeps keys."""
    return cls.__name__ in ("NotGiven", "Omit") and is_sdk(package(cls.__module__))


def mark_fields(function: str, fields: Mapping[str, Any], describer: Describer) -> dict[str, bytes]:
    marks = {}
    try:
        for name, value in fields.items():
            if type(value) not in _PLAIN:
                if is_left_out(type(value)):
                    continue
                refuse_unusable_number(value, name)
            marks[name] = describer.mark(name, value)
    except RefusedError as refusal:
        path = name + "".join(refusal.path[::-1][:8])
        raise KeyFieldError(
            f"{function}(): {path} {refusal.reason}, so it cannot go into the cache key. "
            f"{refusal.fix}, or add it to ignore=(...) if it does not affect the answer."
        ) from None
    return marks
