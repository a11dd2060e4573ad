"""A call whose result is a stream: its run ends only when the caller has read to the end."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from cachedllm._calls.call import Call
from cachedllm._calls.execution import Execution
from cachedllm._calls.key import class_finder
from cachedllm._calls.policy import DRIVEN, UNJUDGED, UNJUDGED_FALLBACK, Candidate, StreamJudge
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
    kind = Recording if execution.may_be_whole or may_yield_in_except(stream) else LiveStream
    return _present(execution.call, kind(execution, stream, form, awaited), form, stream)


def replay(call: Call, values: list[object], stored_form: Sequence[Any]) -> object:
    """What the caller gets at a hit."""
    form = StreamForm(*stored_form)
    return _present(call, Replay(values, partial(_run_after_all, call, form)), form)


def _present(call: Call, flow: Flow, form: StreamForm, original: object = None) -> object:
    return flow if call.function.is_generator else present(flow, form, original)


class LiveStream(Source):
    """Passes each chunk on as it arrives, and ends the execution when the stream ends."""

    def __init__(self, execution: Execution, stream: object, form: StreamForm, awaited: bool):
        super().__init__(stream, form.is_async, execution.runner)
        self._execution, self._awaited = execution, awaited
        self._driver = AWAITING if form.is_async else BLOCKING
        self._resumed = ticks()

    async def end(self, returned: object) -> None:
        if self.stream is not None:
            self._count_time()
            await super().close()
            candidate = self._candidate(returned)
            await self._execution.finish(candidate, self._driver, awaited=self._awaited)

    async def close(self, error: BaseException | None = None) -> None:
        if self.stream is None:
            return
        try:
            await super().close()
            await self._execution.active.requests.hang_up(can_await=self.is_async)
        finally:
            await self._execution.fail(GeneratorExit() if error is None else error, self._driver)

    def _candidate(self, returned: object) -> Candidate:
        return UNJUDGED

    def _count_time(self) -> None:
        began, self._resumed = self._resumed, ticks()
        self._execution.seconds += self._resumed - began


class Recording(LiveStream):
    """Also looks at each chunk, and leaves the reader's pauses out of the time that it took."""

    def __init__(self, execution: Execution, stream: object, form: StreamForm, awaited: bool):
        super().__init__(execution, stream, form, awaited)
        finder = partial(class_finder, execution.call, execution.key)
        self._judge = StreamJudge(form, finder) if execution.may_be_whole else None
        self._may_fall_back = may_yield_in_except(stream)
        self._fell_back = False

    def step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        self._resumed = ticks()
        return self._record(super().step(sent, thrown))

    async def async_step(self, sent: object = None, thrown: BaseException | None = None) -> object:
        self._resumed = ticks()
        return self._record(await super().async_step(sent, thrown))

    def _record(self, chunk: object) -> object:
        if type(chunk) is not End:
            self._count_time()
            if self._may_fall_back:
                self._fell_back |= is_in_except_block(self.stream)
            if self._judge:
                self._judge.add(chunk)
        return chunk

    async def driven(self) -> Flow:
        if self._judge:
            self._judge.add_veto(DRIVEN)
        return self

    def _candidate(self, returned: object) -> Candidate:
        if self._judge is None:
            return UNJUDGED_FALLBACK if self._fell_back else UNJUDGED
        return self._judge.conclude(returned, self._fell_back, self._execution.traffic.asked_model)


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
