"""One call, top to bottom: key, read, wait, run, write. Each kind of function is a shell on it."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from cachedllm.calls import tally
from cachedllm.calls.call import Call
from cachedllm.calls.explain import explain
from cachedllm.calls.function import Function
from cachedllm.calls.lookup import examine, fetch
from cachedllm.calls.run import Run, extend_life
from cachedllm.calls.streams.objects import is_lazy_manager, present, stream_form
from cachedllm.calls.streams.recording import Recording
from cachedllm.calls.streams.replay import Replay
from cachedllm.calls.terms import UNCACHEABLE
from cachedllm.calls.turn import Turn
from cachedllm.clock import ticks
from cachedllm.context.flows import Flow, Source, as_generator
from cachedllm.context.state import Numbering
from cachedllm.drivers import AWAITING, BLOCKING, Blocking, finish
from cachedllm.errors import ReplayMissError

MISS: Any = object()


class Caching(Function):
    """What the wrapper calls."""

    def __call__(self, wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        call = Call(self, wrapped, instance, args, kwargs)
        if self.kind == "plain":
            answer = look_up(call)
            return complete(call) if answer is MISS else answer
        if type(call.state.sample) is Numbering:
            call.pending = call.prepare()  # calls are numbered as they are made
        started: Any
        if self.kind == "coroutine":
            started = answer_later(call, AWAITING)
        else:
            started = as_generator(_Unstarted(call), self.kind == "async generator")
        started.__qualname__ = self.name
        return started


def look_up(call: Call) -> Any:
    """The first half of a plain call: its answer, or MISS."""
    call.prepare()
    if call.state.running:
        tally.inner_call(call)
    return MISS if call.bypass or call.terms.bust else _serve(call, fetch(call), BLOCKING)


def complete(call: Call) -> Any:
    """The second half."""
    return finish(_miss(call, BLOCKING))


async def answer_later(call: Call, driver: Blocking) -> Any:
    """Both halves, for the kinds that start later than they are called."""
    call.began = ticks()
    if pending := call.pending or (call.key is None and call.prepare()):
        await pending
    if call.state.running:
        tally.inner_call(call)
    try:
        skips_read = call.bypass or call.terms.bust
        answer = MISS if skips_read else _serve(call, await _fetch(call, driver), driver)
        return await _miss(call, driver) if answer is MISS else answer
    except BaseException:  # it may be cancelled before its function starts
        call.give_back_number()
        raise


async def _fetch(call: Call, driver: Blocking) -> bytes | None:
    if getattr(call.terms.store.store, "instant", False):
        return fetch(call)
    return await driver.io(partial(fetch, call))


def _serve(call: Call, data: bytes | None, driver: Blocking) -> Any:
    """The answer in what was read, or MISS."""
    found = examine(call, data)
    if found is None:
        return MISS
    entry, values = found
    tally.hit(call, entry)
    ttl = call.terms.ttl
    if entry.ttl is not None and (ttl is None or ttl > entry.ttl) and not call.terms.replay:
        driver.soon(partial(extend_life, call, entry))
    answer = values[0]
    if entry.stream:
        answer = _present(call, Replay(call, values, entry.stream[0]), entry.stream)
    return _ready(answer) if entry.awaited and driver.blocks else answer


async def _miss(call: Call, driver: Blocking, begun: tuple[Run, Any] | None = None) -> Any:
    """Take an identical call's answer, or else run the function, or the rest of a `begun` run."""
    if call.terms.replay and call.bypass != UNCACHEABLE:
        raise _replay_miss(call)
    with Turn(call, driver) as turn:
        while await turn.wait():
            answer = _serve(call, turn.entry or await _fetch(call, driver), driver)
            if answer is not MISS:
                return answer
        run, start = begun or (Run(call), call.run)
        result = await _run(run, start, driver)
        if driver.blocks and inspect.isawaitable(result):
            run.awaited = call.function.gives_awaitables = True
            return _miss_when_awaited(run, result)
        try:
            if form := stream_form(result, awaited=not driver.blocks):
                return _pass_stream(run, result, form)
            if entry := _seal(run, result):
                await turn.share(entry, run.write)
            return result
        finally:
            tally.ran(call)


async def _run(run: Run, start: Callable[[], Any], driver: Blocking) -> Any:
    began = ticks()
    if run.call.function.kind == "async generator":
        driver = BLOCKING  # calling it gives nothing to await
    try:
        with run.passage:
            result = await driver.run(start)
    except BaseException:
        run.fail()
        tally.ran(run.call)
        raise
    run.timed(began)
    return result


def _seal(run: Run, result: Any) -> bytes | None:
    """End the run. Gives its entry, if it is to be stored."""
    try:
        if run.call.bypass:
            return None
        if not is_lazy_manager(result):
            return run.seal_result(result)
        run.refuse(
            "manager",
            "it is a context manager that has not sent its request yet. Decorate a generator "
            "instead:\n    with client.messages.stream(...) as stream:\n"
            "        yield from stream.text_stream\nThat is cached",
        )
        return None
    except Exception as error:  # a result may do anything when it is looked at
        run.refuse("unreadable", f"looking at it raised {type(error).__name__}")
        return None
    finally:
        run.end()


def _replay_miss(call: Call) -> ReplayMissError:
    if call.key is None:
        call.prepare(peek=True)
    return ReplayMissError(
        f"Replay found no answer. {explain(call, with_values=False)}\n"
        'Run it once with the mode "on", or with pytest --llm-cache=record.'
    )


# A plain function that returns an awaitable


async def _ready(answer: Any) -> Any:
    return answer


async def _miss_when_awaited(run: Run, awaitable: Awaitable[Any]) -> Any:
    try:
        return await _miss(run.call, AWAITING, (run, lambda: awaitable))
    finally:
        if inspect.iscoroutine(awaitable):
            awaitable.close()  # if another caller's answer made it needless


# Streams


class _Unstarted:
    """A generator function's flow. Like the generator, it does nothing until it is asked."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._flow: Flow | None = None

    async def step(self, sent: Any = None, thrown: BaseException | None = None) -> Any:
        if self._flow is None:
            driver = BLOCKING if self._call.function.kind == "generator" else AWAITING
            self._flow = await answer_later(self._call, driver)
        assert self._flow is not None
        return await self._flow.step(sent, thrown)

    async def close(self) -> None:
        if self._flow is not None:
            await self._flow.close()


def _pass_stream(run: Run, stream: Any, form: list[Any]) -> Any:
    call = run.call
    if not call.bypass:
        return _present(call, Recording(run, stream, form[0], form), form, stream)
    if form[1]:
        run.end()
        return stream
    return _present(call, Source(stream, form[0], run.passage), form)


def _present(call: Call, flow: Flow, form: list[Any], original: Any = None) -> Any:
    return flow if call.function.kind.endswith("generator") else present(flow, form, original)
