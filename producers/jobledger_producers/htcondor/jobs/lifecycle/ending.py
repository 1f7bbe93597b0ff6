"""Decides when and how a job has ended, and gives the event that says so."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.classads.names import COMPLETED, TERMINAL
from jobledger_producers.htcondor.jobs import dags, holds, outcomes
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.observation import Observation
from jobledger_schemas.events import End, Finished, Position, Run, Status, Updated
from jobledger_schemas.terms import Flag, Outcome, State


def update_completion(tracked: TrackedJob, seen: Observation, *, run_started: bool) -> None:
    """A job that has reached JobStatus 4 stays completed, even if it is then removed. Only a new run undoes its end."""
    if run_started:
        tracked.completed = tracked.end_time_final = False
        tracked.completed_at = tracked.end = None
    if tracked.completed:
        return
    if seen.ad.status == COMPLETED:
        tracked.completed = True
        tracked.completed_at = seen.ad.time("enteredcurrentstatus")
    elif seen.follows_gap:
        tracked.completed = outcomes.has_completed(seen.ad)


def is_due(tracked: TrackedJob, seen: Observation) -> bool:
    """A job ends once it is completed, removed or gone, and its last run has ended too."""
    return tracked.end is None and tracked.runs.open is None and (seen.ad.status in TERMINAL or seen.is_leaving)


def update(tracked: TrackedJob, seen: Observation, hold_count: int, *, figures_changed: bool) -> None:
    """Works out the end of a job that is due. After that only its time can change, until CompletionDate is written."""
    end = tracked.end
    if end is None:
        tracked.end_observed = not seen.follows_gap
        end = _end_of(tracked, seen.ad, hold_count)
    elif not tracked.end_time_final:
        time, flags = outcomes.completion_time(seen.ad, *_evidence_of_end(tracked, seen.ad))
        end = replace(end, time=time, flags=flags)
    tracked.end_time_final |= end.outcome is Outcome.REMOVED or seen.ad.time("completiondate") is not None
    tracked.figures_unsent |= figures_changed or end != tracked.end
    tracked.end = end
    tracked.status = Status(State.FINISHED, end.time, tracked.runs.attempt, hold_count)


def final_event(tracked: TrackedJob, seen: Observation, labels: Sequence[str]) -> Finished | Updated | None:
    """The event of a job that has ended: `Finished` if its figures are new, and `Updated` if only its ad is."""
    ad, checksum = sendable_ad(seen.ad, finished=True, labels=labels)
    ad_changed = checksum != tracked.ad_checksum
    tracked.ad_checksum = checksum
    header, runs = seen.header(tracked.job, tracked.status), tracked.runs
    if tracked.figures_unsent and tracked.end:
        tracked.figures_unsent = False
        header["observed"] = tracked.end_observed
        return Finished(**header, end=tracked.end, runs=runs.recent, earlier=runs.earlier, ad=ad, holds=tracked.holds)
    return Updated(**header, ad=ad) if ad_changed else None


def vanished_event(tracked: TrackedJob, position: Position, read_time: float) -> Finished:
    """The event of a job that left the queue unseen. Its open run stays as it is, for the consumer to close."""
    runs = tracked.runs
    return Finished(
        job=tracked.job,
        status=replace(tracked.status, state=State.FINISHED),
        position=position,
        observed=False,
        read_time=read_time,
        end=End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,)),
        runs=(*runs.recent, runs.open.as_last_seen()) if runs.open else runs.recent,
        earlier=runs.earlier,
        holds=tracked.holds,
    )


def _end_of(tracked: TrackedJob, ad: JobAd, hold_count: int) -> End:
    last_run, completed_at = _evidence_of_end(tracked, ad)
    if tracked.completed:
        end = outcomes.completion(ad, last_run, completed_at)
    else:
        held_for = holds.class_of(tracked.holds, hold_count) if tracked.removed_on_hold else None
        end = outcomes.removal(ad, last_run, held_for)
    if (dag := tracked.job.dag) and dag.manager:
        return dags.with_result(end, dags.result_in(ad, dag, end, aborted_before=tracked.dag_aborted))
    return end


def _evidence_of_end(tracked: TrackedJob, ad: JobAd) -> tuple[Run | None, int | None]:
    """The run that ended the job, and the time at which the job was seen to complete."""
    last_run = tracked.runs.last
    if tracked.runs.mirrored and not (last_run and ad.time("jobcurrentstartdate") == last_run.start_time):
        # It ended with its copy, and a router does not keep the time of its source's status up to date.
        return None, ad.time("completiondate") or tracked.completed_at
    return last_run, tracked.completed_at
