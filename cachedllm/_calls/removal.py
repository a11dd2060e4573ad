"""`forget` and `cache_clear`. A call's requests go with it, or the next call would replay them."""

from cachedllm._calls.call import Call
from cachedllm._calls.function import Function
from cachedllm._calls.key import CallKey
from cachedllm._calls.notes import read_note
from cachedllm._calls.owner import RequestOwner
from cachedllm._context.state import current_state
from cachedllm._entries.entry import RESULTS, Entry
from cachedllm._entries.selection import Selection
from cachedllm._flight import release_waiters
from cachedllm.errors import ScopeError
from cachedllm.scope import UNSET


def forget(call: Call, key: CallKey) -> bool:
    owner, store = RequestOwner(call, key), call.settings.access.store
    with call.function.store_job():
        has_note = read_note(owner)[0] is not None  # which is no answer
        removed = store.erase([*filter(None, [key.address]), *owner.addresses()])
        release_waiters(store, None if call.function.runs_by_request else key.address)
    return removed > has_note


def clear(function: Function) -> int:
    state = current_state()
    settings = function.settings(state)
    if settings.scope is UNSET and state.left_its_block:
        raise ScopeError(
            f"{function.label}: cache_clear() has lost its context, and would clear every "
            "scope. Wrap the work that calls it in carry()."
        )
    current_code, version = function.keys.code_digest(), function.options.version or ""

    def is_ours(entry: Entry) -> bool:
        about = entry.about
        code = current_code if entry.address.startswith(RESULTS) else version
        is_in_scope = settings.scope in (UNSET, about.owner)
        return is_in_scope and (about.function, about.code) == (function.name, code)

    with function.store_job():
        return Selection(settings.access.store, function.namespace, settings.scope).erase(is_ours)
