"""The versioned tuple, and the key that is its SHA-256."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ormsgpack import OPT_SORT_KEYS

from cachedllm.errors import KeyFieldError
from cachedllm.keys.describer import Describer, RefusedError, refuse_unusable_number
from cachedllm.origins import project_root
from cachedllm.packing import pack
from cachedllm.scope import Scope

VERSION = "cachedllm-key-v1"
SHARED = (None, None, None)
PROMPT_FIELDS = ("messages", "prompt", "input", "contents")
_NEVER_NAN = frozenset((str, int, bool, list, dict, type(None)))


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
    parts = inputs.code, dict(inputs.revisions), fields, reads, inputs.sample
    return DerivedKey(key_of(inputs.namespace, inputs.function, *scope, *parts))


def key_of(*parts: Any) -> str:
    """namespace, function, tenant, principal, revision, code, revisions, fields, reads, sample."""
    return sha256(pack((VERSION, *parts), OPT_SORT_KEYS)).hexdigest()


def mark_fields(function: str, fields: Mapping[str, Any], describer: Describer) -> dict[str, bytes]:
    marks = {}
    try:
        for name, value in fields.items():
            if type(value) not in _NEVER_NAN:
                refuse_unusable_number(value, name)
            marks[name] = describer.mark(name, value)
    except RefusedError as refusal:
        path = name + "".join(refusal.path[::-1][:8])
        raise KeyFieldError(
            f"{function}(): {path} {refusal.reason}, so it cannot go into the cache key. "
            f"{refusal.fix}, or add it to ignore=(...) if it does not affect the answer."
        ) from None
    return marks
