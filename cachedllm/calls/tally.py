"""Telling those who count how a call went: its function, its blocks, `on_call`, an outer call."""

from cachedllm.calls.call import Call
from cachedllm.calls.terms import UNCACHEABLE
from cachedllm.clock import ticks
from cachedllm.errors import StoreError
from cachedllm.keys import files
from cachedllm.results.entry import Entry
from cachedllm.stats import CallInfo, Stats, Status


def inner_call(call: Call) -> None:
    """A hit on an outer call would hand this one's answer to others, or skip its side effect."""
    assert call.state.running
    for outer in call.state.running.and_outer():
        if call.bypass == UNCACHEABLE:
            outer.spoiled = f"it calls {call.function.label}, which is not cacheable"
        elif call.terms.scope and not (outer.scope and call.terms.scope.covers(outer.scope)):
            outer.spoiled = (
                f"it calls {call.function.label} in a private scope that is not its own. "
                "Open that scope around the outer call"
            )


def hit(call: Call, entry: Entry) -> None:
    function, state = call.function, call.state
    call.was_hit = True
    function.stats.count_hit(entry.seconds, entry.usage)
    if function.recent_misses:
        function.recent_misses = {}
    if state.running:
        files.depend(state.running, files.located(entry.files, function.keyer.root))
        state.running.usage += entry.usage
    if state.blocks or call.terms.settings.on_call:
        for block in state.blocks:
            block.stats.count_hit(entry.seconds, entry.usage)
        _announce(call, "hit", entry.age)


def ran(call: Call) -> None:
    for stats in _stats(call):
        if call.bypass:
            stats.bypassed += 1
        else:
            stats.misses += 1
    _announce(call, "bypass" if call.bypass else "bust" if call.terms.bust else "miss", None)


def fault(call: Call, error: StoreError, consequence: str = "") -> None:
    if call.terms.replay:
        raise StoreError(f"{call.function.label}: replay needs the store, but {error}.")
    if not call.faulted:
        call.faulted = True
        for stats in _stats(call):
            stats.errors += 1
    cause = str(error).partition(": ")[0], consequence
    call.function.warn(cause, f"{error}. Calls go on uncached until it is back.{consequence}")


def _stats(call: Call) -> list[Stats]:
    return [call.function.stats, *[block.stats for block in call.state.blocks]]


def _announce(call: Call, status: Status, age: float | None) -> None:
    function, seconds, scope = call.function, ticks() - call.began, call.terms.scope or None
    info = CallInfo(status, call.key, age, seconds, function.name, function.namespace, scope)
    for block in call.state.blocks:
        block.last = info
    if call.terms.settings.on_call:
        function.ask("on_call", call.terms.settings.on_call, info)
