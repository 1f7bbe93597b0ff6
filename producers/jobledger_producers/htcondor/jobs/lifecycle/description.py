"""Keeps a job's description up to date: its id, who is charged for it, and what it asks for."""

from collections.abc import Sequence

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import sendable_ad
from jobledger_producers.htcondor.classads.names import BOOKKEEPING
from jobledger_producers.htcondor.jobs import dags, resources
from jobledger_producers.htcondor.jobs.describe import describe, with_flag
from jobledger_producers.htcondor.jobs.identity import epoch_of
from jobledger_producers.htcondor.jobs.lifecycle.state import TrackedJob
from jobledger_producers.htcondor.jobs.observation import CHANGED, Observation
from jobledger_producers.htcondor.jobs.runs import routed
from jobledger_schemas.events import Ad, Attribution, Resources
from jobledger_schemas.ids import JobId, parse_job_id
from jobledger_schemas.terms import Flag


def update_id(tracked: TrackedJob, seen: Observation) -> str | None:
    """A job keeps its first id. If its owner has edited GlobalJobId, this gives the id that history will show."""
    if not _may_be_edited(seen) or (epoch := epoch_of(seen.ad)) == tracked.shown_epoch:
        return None
    tracked.shown_epoch = epoch
    job = tracked.job = with_flag(tracked.job, Flag.ID_EDITED)
    return None if epoch == parse_job_id(job.id).epoch else str(JobId(job.scheduler, job.job_id, epoch))


def update(
    tracked: TrackedJob, seen: Observation, labels: Sequence[str], *, run_started: bool, is_ending: bool
) -> None:
    """Reads the description again if it may have changed. Runs from before an edit keep the group that they had."""
    if tracked.end:
        # Once a job has ended, no edit can move its charge to another group.
        return
    if tracked.runs.mirrored or not tracked.job.chargeable:
        stands_for_others = dags.manages_dag(tracked.job) or routed.only_stands_for_copy(tracked.runs, seen)
        tracked.job = replace(tracked.job, chargeable=not stands_for_others)
    if not (_may_be_edited(seen) or run_started or is_ending or seen.written & dags.PROGRESS_KEYS):
        return
    before = tracked.job
    tracked.job = describe(before, seen.ad, labels, _request(tracked, seen, run_started=run_started))
    # Over a gap, nothing says which runs came before the edit.
    if seen.is_live and tracked.runs.last and Attribution.of(before) != Attribution.of(tracked.job):
        tracked.runs.keep_attribution(Attribution.of(before), of_open_run=not run_started)
    tracked.dag_aborted |= dags.shows_abort(seen.ad)


def ad_to_send(tracked: TrackedJob, seen: Observation, labels: Sequence[str], *, is_ending: bool) -> Ad | None:
    """The ad of a job that is new or has been edited. That of a job that ends goes with `Finished`."""
    has_arrived = seen.is_first and not seen.is_leaving
    if not has_arrived and (is_ending or tracked.end or not _may_be_edited(seen)):
        return None
    ad, checksum = sendable_ad(seen.ad, finished=False, labels=labels)
    is_new = seen.is_first or checksum != tracked.ad_checksum
    tracked.ad_checksum = checksum
    return ad if is_new else None


def _may_be_edited(seen: Observation) -> bool:
    """False for a transaction that has only HTCondor's own bookkeeping."""
    return seen.kind is not CHANGED or not seen.written <= BOOKKEEPING


def _request(tracked: TrackedJob, seen: Observation, *, run_started: bool) -> Resources | None:
    """A request may depend on what the last run used, so it stays as it was when that run started, until an edit."""
    may_be_edited_before_any_run = tracked.runs.last is None and _may_be_edited(seen)
    if seen.is_first or run_started or may_be_edited_before_any_run:
        return resources.requested(seen.ad)
    is_edited_between_runs = tracked.runs.open is None and any(key.startswith("request") for key in seen.written)
    return resources.requested(seen.ad) if is_edited_between_runs else tracked.job.request
