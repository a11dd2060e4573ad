"""Warnings about keys that are right, but will miss or cost more than the user expects."""

from cachedllm.calls.call import Call
from cachedllm.keys.names import split_path

_LARGE = 16_000_000  # bytes
_RESTLESS = 3  # misses running


def advise(call: Call) -> None:
    """At a miss."""
    function, request = call.function, call.request
    for (note, name), size in request.describer.notes.items():
        fix = f'ignore=({name!r},) with revisions={{"{split_path(name)[-1]}": ...}}'
        if note == "opaque":
            function.warn(
                (note, name),
                f"{name} cannot be described, so it counts by identity and these answers will not "
                f"outlive it. To keep them across restarts, use {fix}.",
            )
        elif size > _LARGE:
            function.warn(
                (note, name),
                f"{name} is {size // 1_000_000} MB, and hashing it takes {size // 5_000_000} ms or "
                f"more on every call. To avoid that, use {fix}.",
            )
    _unknown_ignores(call)
    if not call.terms.bust:
        _restless_reads(call)


def _unknown_ignores(call: Call) -> None:
    function, plans = call.function, [plan for plan, _ in call.request.plans]
    binder = function.keyer.binder
    if function.options.ignore and not binder.takes_any:
        names = [
            *binder.names,
            *[name for plan in plans for name in (*plan.labels, *plan.untracked)],
        ]
        known = {part for name in names for part in split_path(name)}
        for path in function.options.ignore:
            if path[0] not in known:
                function.warn(
                    ("ignore", path),
                    f"ignore names {path[0]!r}, which is neither a parameter nor something that it "
                    "reads. explain() lists the names.",
                )


def _restless_reads(call: Call) -> None:
    function, reads = call.function, call.request.read_marks
    asked = call.terms.scope or None, call.sample, *call.request.field_marks.values()
    last, changes = function.recent_misses.get(asked, (reads, {}))
    changes = {
        name: changes.get(name, 1) + 1
        for name in reads
        if reads[name] != last.get(name, reads[name])
    }
    if len(function.recent_misses) > 256:
        function.recent_misses = {}
    function.recent_misses[asked] = reads, changes
    for name, misses in changes.items():
        if misses >= _RESTLESS and name not in function.keyer.changes_itself:
            function.warn(
                ("restless", name),
                f"the same arguments have missed {misses} times running because {name} keeps "
                f"changing. If it does not affect the answer, use ignore=({name!r},).",
            )
