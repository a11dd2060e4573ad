"""A call whose result is a stream: its run ends only when the caller has read to the end."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from cachedllm._calls.call import Call
from cachedllm._calls.execution import Execution
from cachedllm._calls.key import class_finder
from cachedllm._calls.policy import DRIVEN, StreamJudge, unjudged
from cachedllm._context.flows import End, Flow, Source
from cachedllm._streams.objects import StreamForm, is_in_except_block, may_yield_in_except, present
from cachedllm._streams.replay import Replay
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import AWAITING, BLOCKING, Blocking
from cachedllm.errors import CachedLLMError, ReplayMissError


async def record(
    execution: Execution, stream: object, form: StreamForm, awaited: bool, driver: Blocking
) -> object:
    """What the caller gets at a miss."""
    if form.name and execution.key.bypass:  # an SDK's own object is better than one of ours
        await execution.finish(execution.judge(stream), driver)
        return stream
    execution.hand_over_stream(is_sent=form.is_sdks and execution.traffic.has_requests)
    return _present(execution.call, Recording(execution, stream, form, awaited), form, stream)


def replay(call: Call, values: list[object], stored_form: Sequence[Any]) -> object:
    """What the caller gets at a hit."""
    form = StreamForm(*stored_form)
    return _present(call, Replay(values, partial(_run_after_all, call, form)), form)


def _present(call: Call, flow: Flow, form: StreamForm, original: object = None) -> object:
    return flow if call.function.is_generator else present(flow, form, original)


class Recording:
    """Passes each chunk on as it arrives, and ends the execution when the stream ends."""

    def __init__(self, execution: Execution, stream: object, form: StreamForm, awaited: bool):
        self._execution, self._awaited = execution, awaited
        self._source = Source(stream, form.is_async, execution.runner)
        self._driver = AWAITING if form.is_async else BLOCKING
        finder = partial(class_finder, execution.call, execution.key)
        self._judge = StreamJudge(form, finder) if execution.may_be_whole else None
        self._may_fall_back = may_yield_in_except(stream)
        self._fell_back = False
        self._is_over = False

    async def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        if self._is_over:
            return End()
        judge, began = self._judge, ticks()
        if judge and not (sent is None and thrown is None):
            judge.add_veto(DRIVEN)
        try:
            chunk = await self._source.step(sent, thrown)
        except BaseException as error:
            await self._break_off(error)
            raise
        self._execution.seconds += ticks() - began
        if isinstance(chunk, End):
            await self._finish(chunk.value)
            return chunk
        stream = self._source.stream  # to look at a frame takes longer than all the rest of a step
        if self._may_fall_back or getattr(stream, "gi_yieldfrom", None) is not None:
            self._fell_back |= is_in_except_block(stream)
        if judge:
            judge.add(chunk)
        return chunk

    async def close(self) -> None:
        await self._break_off(GeneratorExit())

    async def _finish(self, returned: object) -> None:
        self._is_over = True
        execution = self._execution
        await self._source.close()
        candidate = unjudged(self._fell_back)
        if self._judge:
            candidate = self._judge.conclude(
                returned, self._fell_back, execution.traffic.asked_model
            )
        await execution.finish(candidate, self._driver, awaited=self._awaited)

    async def _break_off(self, error: BaseException) -> None:
        if self._is_over:
            return
        self._is_over = True
        try:
            await self._source.close()
            await self._execution.active.requests.hang_up(can_await=not self._driver.blocks)
        finally:
            await self._execution.fail(error, self._driver)


async def _run_after_all(call: Call, form: StreamForm) -> Source:
    """The real stream, for a caller that sends something into a replayed one."""
    label = call.function.label
    problem = "a value or an exception was sent into its replayed stream"
    fix = "A generator that is driven this way should be cacheable=False."
    if call.settings.access.replay:
        raise ReplayMissError(f"{label}: {problem}, and replay never runs it. {fix}")
    stream = call.run()
    if inspect.iscoroutine(stream) and not form.is_async:
        stream.close()
        raise CachedLLMError(f"{label}: {problem}, which cannot take it. {fix}")
    call.function.warn("sent", f"{problem}, so it was run again from its start. {fix}")
    stream = await stream if inspect.isawaitable(stream) else stream
    runner = call.state.runner_for(None, call.settings.scope, call.state.overrides.sample)
    return Source(stream, form.is_async, runner)
