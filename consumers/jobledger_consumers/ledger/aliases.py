"""An id that an owner's edit made up. It is never charged; what is learnt under it belongs to the job's first id."""

from collections.abc import Iterator

from msgspec.structs import astuple, replace

from jobledger_consumers.ledger.state import AliasClaim, JobState, Stamp
from jobledger_schemas.events import Ad, Finished, Held, Job, JobEvent, Position, Run, RunEnded, Status, Updated
from jobledger_schemas.terms import Flag, State


def true_identity(state: JobState) -> AliasClaim | None:
    # An edit must not erase a job that really had this id: one seen submitted under it, or another user's.
    if state.description is None or state.submission_seen:
        return None
    return next((claim for claim in state.alias_of if claim.owner == (state.description.job.owner or "")), None)


def events_for_true_job(state: JobState) -> Iterator[JobEvent]:
    """All that an alias's state knows, said again of the true job. Nothing, for a state that is no alias."""
    claim, description = true_identity(state), state.description
    if claim is None or description is None:
        return
    flags = tuple(sorted({*description.job.flags, Flag.ID_EDITED.value} - {Flag.TIME_IMPOSSIBLE.value}))
    job = replace(description.job, id=claim.id, submit_time=claim.submit_time or None, flags=flags)

    def as_of(stamp: Stamp) -> tuple[Job, Status, Position, bool, float]:
        place = stamp.progress
        # With no read time, it yields to anything read at the same place under the true id.
        return job, description.status, Position("alias", place.origin, place.generation, place.offset), False, 0.0

    status, ending, credit = description.status, state.ending, state.credit
    ad = _ad_of(state)
    if ending and status.state is State.FINISHED and ending.stamp.progress.attempt == status.attempt:
        yield Finished(*as_of(ending.stamp), end=ending.end, ad=ad)
    else:
        yield Updated(*as_of(description.stamp), ad=ad)
    # These only bring runs and holds, so they must not outrank the above.
    common = (job, Status(State.IDLE), Position("alias"), False, 0.0)
    for run in state.sightings:
        is_credited = credit is not None and (credit.start_time, credit.attempt) == (run.start_time, run.attempt)
        yield RunEnded(*common, run=Run(*astuple(run)), earlier=credit.earlier if credit and is_credited else None)
    yield from (Held(*common, hold=hold) for hold in state.holds)


def _ad_of(state: JobState) -> Ad | None:
    if state.ad_source is None:
        return None
    items, split = list(state.ad.items()), state.ad_source.descriptive
    return Ad(dict(items[:split]), dict(items[split:]), state.ad_source.truncated)
