"""Acting on the decision about a run: writing its whole entry, or else tidying its replies."""

from functools import partial

from cachedllm._calls import diagnostics, notes
from cachedllm._calls.decision import FinishedRun, decide, encode
from cachedllm._calls.policy import BAD_ANSWER, CUT, Skip, Withhold
from cachedllm._effects import library_records
from cachedllm._entries.entry import Entry
from cachedllm._flight import SingleFlight, release_waiters
from cachedllm._requests import adapters
from cachedllm._support import clock
from cachedllm._support.drivers import Blocking


async def conclude(run: FinishedRun, driver: Blocking, flight: SingleFlight | None) -> None:
    """Store the whole result and hand it to those who wait, or else store a note on why not."""
    call, key, traffic = run.owner.call, run.owner.key, run.traffic
    decision = decide(run)
    has_doubt = isinstance(decision, Skip) and decision.is_doubt
    call.function.learn_of_run(traffic.asked_model, has_doubt)
    diagnostics.warn_of_unknown_ignores(call, key)
    if not traffic.usage:  # no request was seen, but the result may hold a provider's response
        traffic.add_usage(run.candidate.usage, over_http=False)
    if isinstance(decision, Skip):
        await _store_note(run, decision, driver)
    else:
        await _store_whole(run, decision, driver, flight)


async def _store_whole(
    run: FinishedRun, values: list[bytes], driver: Blocking, flight: SingleFlight | None
) -> None:
    call, key = run.owner.call, run.owner.key
    if not run.by_request:
        diagnostics.warn_of_costly_key(call, key)
    if not (run.traffic.replayed or run.owner.refreshes):
        diagnostics.warn_of_restless_reads(call, key)
    if run.active.outer:
        run.active.outer.inner.stored_whole(call.function.label)
        run.active.outer.requests.traffic.add_inner_payments(run.traffic)
    data = _build_entry(run, values).to_bytes()
    if flight:
        await flight.publish(data, partial(_write_whole, run))
    else:
        await driver.io(partial(_write_whole, run, data))


def _build_entry(run: FinishedRun, values: list[bytes]) -> Entry:
    owner, traffic = run.owner, run.traffic
    code = owner.call.function.keys.code_digest()
    about = owner.about_with_inputs()._replace(code=code, over_http=traffic.asked_model)
    return Entry(
        address=owner.key.address,
        created=traffic.oldest or clock.now(),
        ttl=owner.access.ttl,
        seconds=run.seconds,
        usage=traffic.usage,
        files=_files_and_libraries(run),
        worthy=traffic.is_good and not run.candidate.flaw,
        awaited=run.awaited,
        stream=run.candidate.form,
        values=values,
        details=about.to_bytes(),
    )


def _files_and_libraries(run: FinishedRun) -> list[list[object]]:
    if not run.owner.key.is_derived:
        return []
    is_free_to_rerun = run.by_request and run.traffic.asked_model
    libraries = run.owner.snapshot.libraries() if is_free_to_rerun else []
    return run.active.effects.files() + library_records(libraries)


def _write_whole(run: FinishedRun, data: bytes) -> bool:
    """False if a newer answer was there."""
    owner, access = run.owner, run.owner.access
    is_newest = True
    with owner.reporting_write_faults():
        is_newest = access.write(owner.key.address, data, run.miss.data, owner.started)
        if access.store.get(owner.note_address) is not None:
            access.store.delete(owner.note_address)
    _after_writing(run)
    return is_newest


def _after_writing(run: FinishedRun) -> None:
    owner = run.owner
    if owner.access.bust:
        release_waiters(owner.access.store, owner.key.address)
    if run.by_request and run.traffic.asked_model and not owner.snapshot.uses_provider():
        notes.remember_that_it_asks(owner)


async def _store_note(run: FinishedRun, skip: Skip, driver: Blocking) -> None:
    owner, traffic = run.owner, run.traffic
    _warn(run, skip)
    if run.by_request and traffic.paid_bodies and (name := run.changed_input()):
        diagnostics.warn_of_restless_argument(owner.call, owner.key, name, traffic.paid_bodies[0])
    if traffic.outers and skip in (CUT, BAD_ANSWER):  # the outer call may see only text
        traffic.outers[0].add_failure(f"a call inside it was not stored, as {skip.reason}")
    if skip.withhold is not Withhold.NONE or traffic.paid_bodies or owner.access.bust:
        await driver.io(partial(_tidy_replies, run, skip))
    await notes.update(run, skip, driver)


def _tidy_replies(run: FinishedRun, skip: Skip) -> None:
    """Withhold the answers that may be to blame, or remove a whole entry that a bust replaced."""
    owner, replies = run.owner, run.active.requests.replies
    if replies is None:
        return
    if run.candidate.veto:
        replies.remove_unaccepted()
    if skip.withhold is Withhold.ALL:
        replies.withhold_all()
    elif skip.withhold is Withhold.LAST:
        if not run.traffic.ends_in_failure:  # or that, and no answer, is the likely cause
            replies.withhold_last()
    elif owner.access.bust and owner.key.key and (skip.is_doubt or replies.size):
        with owner.reporting_write_faults():
            owner.access.store.delete(owner.key.address)
    _after_writing(run)


def _warn(run: FinishedRun, skip: Skip) -> None:
    """Only if the next call will pay again."""
    function, asked_model = run.owner.call.function, run.traffic.asked_model
    if skip.fix is not None and not (run.by_request and asked_model):
        advice = f" {skip.fix}." if skip.fix else ""
        function.warn(skip.reason, f"the result was not stored, because {skip.reason}.{advice}")
    elif skip.is_doubt and not function.asks_over_http and _hides_requests(run):
        library = run.owner.snapshot.global_model_library()
        diagnostics.warn_of_unseen_requests(run.owner.call, skip.reason, library)


def _hides_requests(run: FinishedRun) -> bool:
    """Whether a model was probably asked out of sight, as opposed to not at all this time."""
    if run.active.inner.hits or run.active.inner.not_whole:
        return False
    return bool(
        run.owner.call.settings.level == "request"
        or run.owner.snapshot.global_model_library()
        or run.active.effects.opened_socket
        or adapters.unfit()
        or isinstance(encode(run), Skip)  # perhaps an object that asks only when it is read
    )
