"""One call, top to bottom: key, look up, wait, run, store.

Logic that may wait is written once, as a coroutine. A plain function runs it under the blocking
driver, which never suspends; an async function, under the awaiting one.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from cachedllm._calls import events, notes, streams
from cachedllm._calls.call import Args, Call, Kwargs, open_call
from cachedllm._calls.execution import CachedExecution, Execution, uncached_execution
from cachedllm._calls.explain import replay_miss
from cachedllm._calls.function import Function
from cachedllm._calls.key import CallKey, PendingKey, derive_key, give_back_sample
from cachedllm._calls.lookup import Hit, Miss, look_up
from cachedllm._calls.owner import RequestOwner
from cachedllm._calls.settings import Bypass
from cachedllm._context.flows import as_lazy_generator
from cachedllm._context.numbering import Numbering
from cachedllm._flight import SingleFlight
from cachedllm._streams.objects import stream_form
from cachedllm._support.drivers import AWAITING, BLOCKING, Blocking, finish, ready
from cachedllm.errors import StoreError

_NOT_READ = Miss()
_FINISHED = frozenset((str, list, dict, tuple))  # results that are neither awaitables nor streams


class Answer(NamedTuple):
    value: Any
    is_hit: bool
    miss: Miss = _NOT_READ  # of its whole entry


class CachingBehaviour(Function):
    """What the wrapper calls in place of the function."""

    def __call__(
        self, wrapped: Callable[..., object], instance: object, args: Args, kwargs: Kwargs
    ) -> object:
        call = open_call(self, wrapped, instance, args, kwargs)
        if self.kind != "plain":
            return _start_later(call)
        key, found = find(call)
        if isinstance(found, Hit):
            return serve(call, key, found, BLOCKING)
        return finish(resolve_miss(call, key, found, BLOCKING)).value


def find(call: Call) -> tuple[CallKey, Hit | Miss]:
    """Key a plain function's call, and look it up. A hit takes no lock."""
    key = derive_key(call)
    assert isinstance(key, CallKey)
    if call.state.call is not None:
        events.report_start(call, key, call.state.call)
    return key, look_up(call, key) if key.key and call.settings.reads_whole else _NOT_READ


def serve(call: Call, key: CallKey, hit: Hit, driver: Blocking) -> object:
    """What the function would have returned."""
    entry, values, access = hit.entry, hit.values, call.settings.access
    events.report_hit(call, key, entry)
    if entry.ttl != access.ttl and access.outlives(entry):
        driver.soon(partial(access.extend_life, entry, hit.data))
    value = streams.replay(call, values, entry.stream) if entry.stream else values[0]
    return ready(value) if entry.awaited and driver.blocks else value


async def resolve_miss(call: Call, key: CallKey, miss: Miss, driver: Blocking) -> Answer:
    """Take the answer of an identical call that is in flight, or else run the function."""
    if key.bypass:
        if call.settings.access.replay and key.bypass is not Bypass.UNCACHEABLE:
            raise replay_miss(call, key, of_request=False)
        return Answer(await _execute(uncached_execution(call, key), call.run, None, driver), False)
    owner = RequestOwner(call, key)
    if miss is not _NOT_READ:
        owner.learn_of_miss(miss)
    if owner.access.replay and not await driver.io(partial(notes.has_requests, owner)):
        raise replay_miss(call, key, of_request=False)
    flight = _join(call, key, driver)
    try:
        found = await _wait(owner, miss, flight, driver) if flight else miss
        if isinstance(found, Hit):
            return Answer(serve(call, key, found, driver), is_hit=True)
        wait_left = flight.time_left if flight else call.settings.max_wait
        execution = CachedExecution(owner, found, wait_left)
        value = await _execute(execution, call.run, flight, driver)
        return Answer(value, execution.status == "hit", miss)
    finally:
        if flight:
            flight.release()


def _join(call: Call, key: CallKey, driver: Blocking) -> SingleFlight | None:
    """None where no whole entry will come of an identical call in time to be of use."""
    function, settings = call.function, call.settings
    if function.runs_by_request or key.key is None or settings.access.replay:
        return None
    is_lazy = function.is_generator or (driver.blocks and function.gives_awaitables)
    if is_lazy or not settings.reads_whole:
        return None
    store, inside = settings.access.store, call.state.inside
    return SingleFlight(store, key.address, driver, max_wait=settings.max_wait, inside=inside)


async def _wait(
    owner: RequestOwner, miss: Miss, flight: SingleFlight, driver: Blocking
) -> Hit | Miss:
    found: Hit | Miss = miss
    while isinstance(found, Miss) and await flight.wait():
        found = await _look_up(owner.call, owner.key, driver, flight.entry)
        if fault := flight.fault or (isinstance(found, Miss) and found.fault):
            owner.report_fault(fault)
        if owner.call.function.runs_by_request:  # so its requests are stored by now
            break
    return found


async def _execute(
    execution: Execution,
    start: Callable[[], object],
    flight: SingleFlight | None,
    driver: Blocking,
    awaited: bool = False,
) -> object:
    result = await execution.run(start, driver)
    if type(result) not in _FINISHED:
        if driver.blocks and inspect.isawaitable(result):
            execution.call.function.learn_of_awaitable()
            return _resume(execution, result)
        if form := stream_form(result, awaited=not driver.blocks):
            return await streams.record(execution, result, form, awaited, driver)
    await execution.finish(execution.judge(result), driver, flight, awaited)
    return result


# The kinds of function that start later than they are called


def _start_later(call: Call) -> object:
    is_numbered = isinstance(call.state.overrides.sample, Numbering)
    key = derive_key(call) if is_numbered else None  # calls are numbered as they are made
    function = call.function
    started: Any
    if function.is_generator:
        is_async = function.kind == "async generator"
        start = partial(_value_later, call, key, AWAITING if is_async else BLOCKING)
        started = as_lazy_generator(start, is_async)
    else:
        started = _value_later(call, key, AWAITING)
    started.__qualname__ = function.name
    return started


async def _value_later(call: Call, key: CallKey | PendingKey | None, driver: Blocking) -> Any:
    return (await answer_later(call, key, driver)).value


async def answer_later(call: Call, key: CallKey | PendingKey | None, driver: Blocking) -> Answer:
    await driver.pace()
    key = key or derive_key(call)
    if not isinstance(key, CallKey):
        key = await key
    if call.state.call is not None:
        events.report_start(call, key, call.state.call)
    try:
        is_read = key.key and call.settings.reads_whole
        found = await _look_up(call, key, driver) if is_read else _NOT_READ
        if isinstance(found, Hit):
            return Answer(serve(call, key, found, driver), is_hit=True)
        return await resolve_miss(call, key, found, driver)
    except BaseException:  # it may be cancelled before its function starts
        give_back_sample(call, key)
        raise


async def _look_up(
    call: Call, key: CallKey, driver: Blocking, data: bytes | None = None
) -> Hit | Miss:
    """Only the reading leaves the event loop. `cache_if` is the user's code, and stays on it."""
    store = call.settings.access.store
    if data or driver.blocks or store.instant:
        return look_up(call, key, data)
    try:
        data = await driver.io(partial(store.get, key.address))
    except StoreError as fault:
        return Miss(fault=fault)
    return look_up(call, key, data) if data else Miss()


# A plain function that returns an awaitable


async def _resume(execution: Execution, awaitable: Awaitable[object]) -> object:
    """The rest of the run, once the caller awaits it. Only now can it wait for another."""
    call, key = execution.call, execution.key
    flight = _join(call, key, AWAITING)
    try:
        if flight and isinstance(execution, CachedExecution):
            found = await _wait(execution.owner, _NOT_READ, flight, AWAITING)
            if isinstance(found, Hit):
                execution.abandon()
                return serve(call, key, found, AWAITING)
        return await _execute(execution, lambda: awaitable, flight, AWAITING, awaited=True)
    finally:
        if flight:
            flight.release()
        if inspect.iscoroutine(awaitable):
            awaitable.close()
