"""Turns an observation of one job into that job's events.

Every event is a function of the log up to its position, never of where a read happened to stop.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import sendable_ad
from jobledger_producers.htcondor.classads.names import BOOKKEEPING, TERMINAL, keys
from jobledger_producers.htcondor.jobs import dags, routing
from jobledger_producers.htcondor.jobs.lifecycle import description, ending, status
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.lifecycle.status import HoldChange
from jobledger_producers.htcondor.jobs.observation import CHANGED, EventHeader, Observation
from jobledger_producers.htcondor.jobs.runs import grid, shadow, tracking
from jobledger_producers.htcondor.jobs.runs.state import RunChange
from jobledger_schemas.events import Ad, Aliased, Held, JobEvent, Released, RunEnded, RunStarted, Submitted, Updated

_WATCHED_KEYS = (
    keys("JobStatus NumHolds") | shadow.WATCHED_KEYS | grid.WATCHED_KEYS | routing.WATCHED_KEYS | dags.PROGRESS_KEYS
)
_IGNORED_KEYS = BOOKKEEPING - _WATCHED_KEYS
_USAGE_REPORT_KEYS = _IGNORED_KEYS | shadow.USAGE_KEYS
_RUN_EVIDENCE_KEYS = BOOKKEEPING - keys("JobStatus NumHolds JobRunCount") - dags.PROGRESS_KEYS


def advance(tracked: TrackedJob, seen: Observation, labels: Sequence[str]) -> list[JobEvent]:
    """Brings the job's state up to date, and gives its events. The event of its end comes from `ending.final_event`."""
    job_before, status_before = tracked.job, tracked.status
    alias = description.update_id(tracked, seen)
    runs = tracking.update(tracked.runs, seen, tracked.job.scheduler, tracked.shown_status)
    if not runs and _concerns_only_runs(tracked, seen):
        if tracked.end and not tracked.end_time_final:
            ending.update(tracked, seen, tracked.status.hold_count, figures_changed=False)
        return []
    run_started = any(change.is_start for change in runs)
    ending.update_completion(tracked, seen, run_started=run_started)
    holds = status.update_holds(tracked, seen)
    is_ending = ending.is_due(tracked, seen)
    description.update(tracked, seen, labels, run_started=run_started, is_ending=is_ending)
    status.update(tracked, seen, holds)
    ad = description.ad_to_send(tracked, seen, labels, is_ending=is_ending)

    events: list[JobEvent] = []
    if any((alias, runs, holds.new_hold, holds.was_released, ad)):
        header = seen.header(tracked.job, replace(tracked.status, hold_count=holds.count))
        events += _events(seen, header, alias, runs, holds, ad)
    if is_ending or tracked.end:
        ending.update(tracked, seen, holds.count, figures_changed=bool(runs) or tracked.job != job_before)
    elif not events and (tracked.job, tracked.status) != (job_before, status_before):
        events.append(Updated(**seen.header(tracked.job, tracked.status)))
    return events


def is_uneventful(tracked: TrackedJob, written: set[str]) -> bool:
    """Whether a transaction that wrote these keys can be passed over. Most can, which saves 15% of a producer's CPU."""
    if tracked.end is not None:
        return False
    if written <= _IGNORED_KEYS:
        return True
    # A run's second report of usage, or a later one, only changes figures that are read when it ends.
    run = tracked.runs.open
    is_usage = run is not None and written <= _USAGE_REPORT_KEYS and written - _IGNORED_KEYS <= run.fresh
    return is_usage and tracked.job.chargeable and not tracked.runs.remote


def _concerns_only_runs(tracked: TrackedJob, seen: Observation) -> bool:
    """Whether an ordinary job's holds, description and status cannot have changed. That saves 4% of the CPU."""
    if seen.kind is not CHANGED or not seen.written <= _RUN_EVIDENCE_KEYS:
        return False
    is_ordinary = tracked.job.chargeable and not (tracked.runs.mirrored or tracked.runs.remote)
    return is_ordinary and seen.ad.status == tracked.shown_status and (tracked.end is not None or not seen.is_leaving)


def _events(
    seen: Observation, header: EventHeader, alias: str | None, runs: list[RunChange], holds: HoldChange, ad: Ad | None
) -> Iterator[JobEvent]:
    if ad and seen.is_first:
        yield Submitted(**header, ad=ad)
    if alias:
        yield Aliased(**header, alias=alias)
        # That event goes to the alias; this one brings the job its flag.
        yield Updated(**header)
    for change in runs:
        yield _run_event(change, seen, header)
    if holds.new_hold:
        yield Held(**header, hold=holds.new_hold, ad=_ad_for_webhooks(seen))
    if holds.was_released:
        yield Released(**header)
    if ad and not seen.is_first:
        yield Updated(**header, ad=ad)


def _run_event(change: RunChange, seen: Observation, header: EventHeader) -> RunStarted | RunEnded:
    if change.is_start:
        ad = _ad_for_webhooks(seen) if dags.manages_dag(header["job"]) else None
        return RunStarted(**header, run=change.run, earlier=change.earlier, ad=ad)
    requeued = seen.ad.status not in TERMINAL and not seen.is_leaving
    return RunEnded(**header, run=change.run, earlier=change.earlier, requeued=requeued, ad=_ad_for_webhooks(seen))


def _ad_for_webhooks(seen: Observation) -> Ad | None:
    """Of a job that comes and goes in one observation, as from history, only `Finished` is sent, with its own ad."""
    return None if seen.is_first and seen.is_leaving else sendable_ad(seen.ad, finished=True)[0]
