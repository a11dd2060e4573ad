"""Warnings about calls that get the right answer, but cost more than the user expects."""

import sys

from cachedllm._calls.call import Call
from cachedllm._calls.key import CallKey
from cachedllm._calls.restless import RESTLESS
from cachedllm._calls.settings import Bypass
from cachedllm._entries.entry import Entry
from cachedllm._support.clock import span
from cachedllm._support.packing import digest
from cachedllm._values.names import split_path

_LARGE = 16_000_000  # bytes
_HASHED_PER_MS = 5_000_000


def warn_of_lost_context(call: Call) -> None:
    call.function.warn(
        Bypass.LOST,
        "this call has lost its context, so it ran uncached: the block that it may belong "
        "to did not reach it. Wrap the work that makes it in carry(), or give it a "
        "cache_context of its own. If its answers are for everyone, say scope=None.",
    )


def warn_of_expiry(call: Call, entry: Entry) -> None:
    """In a notebook, a rerun the next morning would otherwise pay for every row without a word."""
    is_interactive = hasattr(sys, "ps1") or sys.flags.interactive  # IPython sets `ps1` too
    if is_interactive and call.settings.has_default_ttl:
        call.function.warn(
            "expired",
            f"its stored answer is {span(entry.age)} old and the default ttl is "
            f"{span(call.settings.access.ttl or 0)}, so it is about to be paid for again and "
            "replaced. To get the old answers back, interrupt now and run configure(ttl=None).",
        )


def warn_of_costly_key(call: Call, key: CallKey) -> None:
    """For a function that has only whole entries to save it from paying."""
    if (snapshot := key.snapshot) is None:
        return
    for name in snapshot.by_identity():
        call.function.warn(
            ("identity", name),
            f"{name} cannot be described, so it counts by identity and these answers will not "
            f"outlive it. To keep them across restarts, use {_replacing(name)}.",
        )
    for name, size in snapshot.large().items():
        if size > _LARGE:
            call.function.warn(
                ("large", name),
                f"{name} is {size // 1_000_000} MB, and hashing it takes {size // _HASHED_PER_MS} "
                f"ms or more on every call. To avoid that, use {_replacing(name)}.",
            )


def _replacing(name: str) -> str:
    return f'ignore=({name!r},) with revisions={{"{split_path(name)[-1]}": ...}}'


def warn_of_unknown_ignores(call: Call, key: CallKey) -> None:
    function = call.function
    if not (function.options.ignore and key.key and key.snapshot) or function.keys.binder.takes_any:
        return
    known = key.snapshot.known_names()
    for path in function.options.ignore:
        if path[0] not in known:
            function.warn(
                ("ignore", path),
                f"ignore names {path[0]!r}, which is neither a parameter nor something that it "
                "reads. explain() lists the names.",
            )


def warn_of_restless_reads(call: Call, key: CallKey) -> None:
    if (snapshot := key.snapshot) is None:
        return
    arguments = call.scope, key.sample, *snapshot.encoded_fields.values()
    for name in call.function.restless_reads.add_miss(arguments, snapshot.encoded_reads):
        call.function.warn(
            ("restless", name),
            f"the same arguments have missed {RESTLESS} times running because {name} keeps "
            f"changing. If it does not affect the answer, use ignore=({name!r},).",
        )


def warn_of_restless_argument(call: Call, key: CallKey, name: str, request: bytes) -> None:
    """For an argument that the call has changed, such as a tally, and that is in no request."""
    fields = key.snapshot.encoded_fields if key.snapshot else {}
    asked = call.scope, key.sample, digest(request)
    if name in call.function.restless_reads.add_miss(asked, fields):
        call.function.warn(
            ("restless", name),
            f"the same request has been paid for {RESTLESS} times running, because each call "
            f"changes the argument {name}. If that does not affect the answer, use "
            f"ignore=({name!r},).",
        )


def warn_of_unseen_requests(call: Call, reason: str, library: str | None) -> None:
    fix = (
        'Give dspy.LM the option engine="litellm", whose requests can be seen.'
        if library == "dspy"
        else "Decorate a function that sends the request and reads its answer, or use "
        'level="call" if the arguments, code and variables are all that the answer depends on.'
    )
    call.function.warn(
        "unseen",
        f"nothing was stored: it has to run every time, because {reason}, and no model request "
        f"could be seen inside it. {fix}",
    )
