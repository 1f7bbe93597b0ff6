"""The events of a job of which we have one ad, by the same rules as for a job first met in a snapshot."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import EARLIEST_TIME, TERMINAL
from jobledger_producers.htcondor.jobs import lifecycle as transitions
from jobledger_producers.htcondor.jobs.describe import with_flag
from jobledger_producers.htcondor.jobs.lifecycle import Step
from jobledger_producers.htcondor.jobs.runs.history import last_sign_of_life
from jobledger_producers.htcondor.jobs.runs.unobserved import tells_its_runs
from jobledger_producers.htcondor.jobs.state import TrackedJob
from jobledger_schemas.events import Finished, Job, JobEvent, Position, RunStarted, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import Flag, State

_DAY = 86_400


def last_change(ad: JobAd) -> int:
    return max(ad.time("enteredcurrentstatus") or 0, ad.time("jobfinishedhookdone") or 0)


def events_of_job(
    ad: JobAd, job: Job, shown_id: JobId, labels: Sequence[str], read_time: float, *, in_history: bool
) -> list[JobEvent]:
    # Not the byte: one job can be in several files. With no origin, any word of the queue log ranks higher.
    position = Position("history", origin=0, generation=1, offset=last_change(ad))
    has_left = in_history or ad.status in TERMINAL
    step = Step(ad, set(), position, read_time, observed=False, first=True, after_gap=True, leaving=has_left)
    tracked = TrackedJob(job, Status(State.IDLE), shown_epoch=shown_id.epoch)
    events = transitions.advance(tracked, step, labels)
    if tracked.end is None:
        # `condor_q` says when it printed the ad.
        seen = max(last_sign_of_life(ad, read_time) or 0, min(ad.time("servertime") or 0, int(read_time))) or None
        return [
            replace(each, run=replace(each.run, last_seen_time=seen)) if isinstance(each, RunStarted) else each
            for each in events
        ]
    for flag in _what_is_left_out(ad, tracked):
        tracked.job = with_flag(tracked.job, flag)
    if (finished := transitions.final_event(tracked, step, labels)) is None:
        return events
    if isinstance(finished, Finished):
        if finished.runs and not (tracked.runs.remote or tells_its_runs(ad)):
            # Whatever else tells of this job knows more.
            finished = replace(finished, runs_guessed=True, position=replace(position, generation=0, offset=0))
        # This machine's clock may be behind, so the job's own birth has a say too.
        finished = _without_future(finished, max(read_time + _DAY, shown_id.epoch + 30 * _DAY))
    return [finished]


def _what_is_left_out(ad: JobAd, tracked: TrackedJob) -> Iterator[Flag]:
    """A whole ad has these attributes; one from `condor_history -attributes` may not."""
    if any((ad.time(key) or EARLIEST_TIME) < EARLIEST_TIME for key in ("jobstartdate", "jobcurrentstartdate")):
        yield Flag.TIME_IMPOSSIBLE
    if tracked.runs.last is None:
        if tracked.job.chargeable and not ad.get("remotewallclocktime"):
            yield Flag.WALL_MISSING
    elif not any(map(ad.get, ("requestcpus", "cpusprovisioned", "machineattrcpus0", "cmd"))):
        yield Flag.CORES_ESTIMATED


def _without_future(finished: Finished, horizon: float) -> Finished:
    """An owner can make all of an ad's times agree with each other; but not with the present."""
    end, runs = finished.end, finished.runs
    if (end.time or 0) > horizon:
        end = replace(end, time=None, flags=(Flag.TIME_IMPOSSIBLE.value,))
        finished = replace(finished, end=end, status=replace(finished.status, since=None))
    if runs and (runs[-1].end_time or runs[-1].start_time) > horizon:
        run = replace(runs[-1], end_time=None, wall_seconds=None, flags=(Flag.USAGE_IMPOSSIBLE.value,))
        earlier = finished.earlier and replace(finished.earlier, wall_seconds=None)
        finished = replace(finished, runs=(run,), earlier=earlier if run.start_time > horizon else finished.earlier)
    return finished
