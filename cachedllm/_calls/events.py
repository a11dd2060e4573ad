"""Telling those who count how a call went: its function, its blocks, `on_call`, an outer call."""

from cachedllm._calls.call import Call
from cachedllm._calls.key import CallKey
from cachedllm._calls.settings import Bypass
from cachedllm._context.active_call import ActiveCall
from cachedllm._entries.entry import Entry
from cachedllm._requests.traffic import Traffic
from cachedllm._support import clock
from cachedllm.stats import CallInfo, Status


def report_start(call: Call, key: CallKey, outer: ActiveCall) -> None:
    """A hit on an outer call would hand this one's answer to others, or skip its side effect."""
    label, scope = call.function.label, call.scope
    for each in outer.and_outer():
        if key.bypass is Bypass.UNCACHEABLE:
            each.forbid_storing(f"it calls {label}, which is not cacheable")
        elif scope and not (each.scope and scope.covers(each.scope)):
            each.forbid_storing(
                f"it calls {label} in a private scope that is not its own. "
                "Open that scope around the outer call"
            )


def report_hit(call: Call, key: CallKey, entry: Entry) -> None:
    function, state = call.function, call.state
    function.stats.count("hit", entry.seconds, entry.usage)
    if function.restless_reads.misses:
        function.restless_reads.clear()
    if state.call is not None and state.call.open:
        _pass_outward(call, entry, state.call)
    if state.blocks or call.settings.configured.on_call:
        for block in state.blocks:
            block.stats.count("hit", entry.seconds, entry.usage)
        _announce(call, key, "hit", entry.age, None)


def _pass_outward(call: Call, entry: Entry, outer: ActiveCall) -> None:
    """The outer call's result will be made of this entry."""
    traffic = outer.requests.traffic
    outer.inner.count(is_hit=True)
    outer.effects.depend_on(entry.files, call.function.keys.root)
    over_http = traffic.asked_model or (entry.is_sound() and entry.about.over_http)
    traffic.add_usage(entry.usage, over_http)
    traffic.age_to(entry.created, call.settings.access.ttl)


def report_run(call: Call, key: CallKey, status: Status, traffic: Traffic) -> None:
    state = call.state
    call.function.stats.count(status, traffic.saved_seconds, traffic.saved_usage)
    if state.call is not None and state.call.open:
        state.call.inner.count(status == "hit")
    if state.blocks or call.settings.configured.on_call:
        for block in state.blocks:
            block.stats.count(status, traffic.saved_seconds, traffic.saved_usage)
        age = (clock.now() - traffic.oldest) / clock.MICROSECONDS if traffic.oldest else None
        _announce(call, key, status, age if status == "hit" else None, traffic)


def count_error(call: Call) -> None:
    call.function.stats.count_error()
    for block in call.state.blocks:
        block.stats.count_error()


def _announce(
    call: Call, key: CallKey, status: Status, age: float | None, traffic: Traffic | None
) -> None:
    function, on_call = call.function, call.settings.configured.on_call
    info = CallInfo(
        status,
        key.key,
        age,
        clock.ticks() - call.began,
        function.name,
        function.namespace,
        call.scope,
        ran=traffic is not None,
        requests=traffic.sent if traffic else 0,
        replayed=traffic.replayed if traffic else 0,
    )
    for block in call.state.blocks:
        block.last = info
    if on_call:
        function.ask("on_call", on_call, info)
