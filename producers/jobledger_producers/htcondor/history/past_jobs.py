"""Makes the events of a job of which we have one ad, by the same rules as for a job first met in a snapshot."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import EARLIEST_TIME, TERMINAL
from jobledger_producers.htcondor.jobs.describe import with_flag
from jobledger_producers.htcondor.jobs.lifecycle import ending
from jobledger_producers.htcondor.jobs.lifecycle.advance import advance
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.observation import Observation, ObservationKind
from jobledger_producers.htcondor.jobs.runs import figures, last_run
from jobledger_schemas.events import Finished, Job, JobEvent, Position, RunStarted, Status
from jobledger_schemas.ids import JobId
from jobledger_schemas.terms import Flag, State

_DAY = 86_400


def last_change(ad: JobAd) -> int:
    """The latest time at which the schedd changed the job's status."""
    return max(ad.time("enteredcurrentstatus") or 0, ad.time("jobfinishedhookdone") or 0)


def events_of_job(
    ad: JobAd, job: Job, shown_id: JobId, labels: Sequence[str], read_time: float, *, in_history: bool
) -> list[JobEvent]:
    """Its events: only `Finished` if it has ended. `shown_id` is the id in its ad, which may have been edited."""
    # Not the byte: one job can be in several files. With no origin, any event of the queue log ranks higher.
    position = Position("history", origin=0, generation=1, offset=last_change(ad))
    has_left = in_history or ad.status in TERMINAL
    seen = Observation(ObservationKind.FOUND, ad, set(), position, read_time, is_leaving=has_left)
    tracked = TrackedJob(job, Status(State.IDLE), shown_epoch=shown_id.epoch)
    events = advance(tracked, seen, labels)
    if tracked.end is None:
        return [_with_last_seen_time(event, ad) if isinstance(event, RunStarted) else event for event in events]
    for flag in _flags_of_missing_figures(ad, tracked):
        tracked.job = with_flag(tracked.job, flag)
    finished = ending.final_event(tracked, seen, labels)
    assert isinstance(finished, Finished), "the end of a job that was just found has not been sent"
    if finished.runs and not (tracked.runs.remote or last_run.has_sound_dates(ad)):
        # Any other source of this job knows more.
        finished = replace(finished, runs_guessed=True, position=replace(position, generation=0, offset=0))
    # This machine's clock may be behind, so the job's own birth has a say too.
    return [_without_future(finished, max(read_time + _DAY, shown_id.epoch + 30 * _DAY))]


def _with_last_seen_time(started: RunStarted, ad: JobAd) -> RunStarted:
    """Nobody follows this run further, so it counts only up to the last time that it is known to have been going."""
    # `condor_q` says when it printed the ad.
    printed = min(ad.time("servertime") or 0, int(started.read_time))
    last_seen = max(figures.last_sign_of_life(ad, started.read_time) or 0, printed)
    return replace(started, run=replace(started.run, last_seen_time=last_seen or None))


def _flags_of_missing_figures(ad: JobAd, tracked: TrackedJob) -> Iterator[Flag]:
    """A whole ad has these attributes; one from `condor_history -attributes` may not."""
    if any((ad.time(key) or EARLIEST_TIME) < EARLIEST_TIME for key in ("jobstartdate", "jobcurrentstartdate")):
        yield Flag.TIME_IMPOSSIBLE
    if tracked.runs.last is None:
        if tracked.job.chargeable and not ad.get("remotewallclocktime"):
            yield Flag.WALL_MISSING
    elif not any(map(ad.get, ("requestcpus", "cpusprovisioned", "machineattrcpus0", "cmd"))):
        yield Flag.CORES_ESTIMATED


def _without_future(finished: Finished, latest_possible: float) -> Finished:
    """Drops future times. An owner can make all of an ad's times agree, but not with the present."""
    end, runs = finished.end, finished.runs
    if (end.time or 0) > latest_possible:
        end = replace(end, time=None, flags=(Flag.TIME_IMPOSSIBLE.value,))
        finished = replace(finished, end=end, status=replace(finished.status, since=None))
    if runs and (runs[-1].end_time or runs[-1].start_time) > latest_possible:
        run = replace(runs[-1], end_time=None, wall_seconds=None, flags=(Flag.USAGE_IMPOSSIBLE.value,))
        finished = replace(finished, runs=(run,))
        if finished.earlier and run.start_time > latest_possible:
            finished = replace(finished, earlier=replace(finished.earlier, wall_seconds=None))
    return finished
