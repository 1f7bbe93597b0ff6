"""From what a transaction did to one job, to that job's events.

Every event is a function of the log up to its position, never of where a read happened to stop.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd, sendable_ad
from jobledger_producers.htcondor.classads.names import (
    BOOKKEEPING,
    COMPLETED,
    HELD,
    ON_A_SLOT,
    PARALLEL_UNIVERSE,
    REMOVED,
    TERMINAL,
    keys,
)
from jobledger_producers.htcondor.jobs import dags, holds, outcomes, resources, routing
from jobledger_producers.htcondor.jobs.describe import describe, with_flag
from jobledger_producers.htcondor.jobs.identity import epoch_of
from jobledger_producers.htcondor.jobs.runs import mirrored, remote, shadowed, unobserved
from jobledger_producers.htcondor.jobs.runs.history import RunNews
from jobledger_producers.htcondor.jobs.sharing import shared
from jobledger_producers.htcondor.jobs.state import TrackedJob
from jobledger_schemas.events import (
    Ad,
    Aliased,
    Attribution,
    End,
    Finished,
    Held,
    Job,
    JobEvent,
    Position,
    Released,
    RunEnded,
    RunStarted,
    Status,
    Submitted,
    Updated,
)
from jobledger_schemas.ids import JobId, parse_job_id
from jobledger_schemas.terms import Flag, Outcome, State

_IGNORED_KEYS = BOOKKEEPING - (
    keys("JobStatus NumHolds") | shadowed.WATCHED_KEYS | remote.WATCHED_KEYS | routing.WATCHED_KEYS | dags.PROGRESS_KEYS
)
_USAGE_REPORT_KEYS = _IGNORED_KEYS | shadowed.USAGE_KEYS
# These alone change nothing that is sent, unless they start or end a run.
_QUIET_KEYS = BOOKKEEPING - keys("JobStatus NumHolds JobRunCount") - dags.PROGRESS_KEYS

# An event's class and its own fields; those common to all are known only once the whole transaction is looked at.
_Draft = tuple[type[JobEvent], dict[str, Any]]


class Step(Struct, frozen=True):
    """One look at a job's ad."""

    ad: JobAd
    written: set[str]
    position: Position
    read_time: float
    # False for a look at a snapshot.
    observed: bool = True
    first: bool = False
    # Whether the ad may have changed unseen since the last look.
    after_gap: bool = False
    leaving: bool = False


def is_uneventful(tracked: TrackedJob, written: set[str]) -> bool:
    if tracked.end is not None:
        return False
    if written <= _IGNORED_KEYS:
        return True
    # A run's second report of usage, or a later one, only changes figures that are read when it ends.
    run = tracked.runs.open
    is_usage = run is not None and written <= _USAGE_REPORT_KEYS and written - _IGNORED_KEYS <= run.fresh
    return is_usage and tracked.job.chargeable and not tracked.runs.remote


def advance(tracked: TrackedJob, step: Step, labels: Sequence[str]) -> list[JobEvent]:
    """All events but the last word on a job that has ended, which `final_event` gives."""
    ad, before = step.ad, (tracked.job, tracked.status)
    edited = step.first or not step.observed or not step.written <= BOOKKEEPING
    drafts: list[_Draft] = _aliases(tracked, step) if edited else []
    is_quiet = not edited and _is_quiet(tracked, step)
    news = _follow_runs(tracked, step)
    if is_quiet and not (news or tracked.runs.mirrored or tracked.runs.remote):
        if tracked.end and not tracked.end_time_final:
            _settle_end(tracked, step, tracked.status.hold_count, changed=False)
        return []
    started = False
    for each in news:
        drafts.append(_run_draft(tracked, each, step))
        started |= each.run.ended is None
    if started:
        tracked.completed, tracked.completed_at, tracked.end, tracked.end_time_final = False, None, None, False
    hold_count = _follow_status(tracked, step, drafts)
    ends_now = tracked.end is None and tracked.runs.open is None and (ad.status in TERMINAL or step.leaving)
    if tracked.end is None and (tracked.runs.mirrored or not tracked.job.chargeable):
        _follow_routing(tracked, step)
    # Once a job has ended, no edit can move its charge to another group.
    if tracked.end is None and (edited or started or ends_now or not step.written.isdisjoint(dags.PROGRESS_KEYS)):
        # A request may depend on what the last run used, so it is read as it stands when a run starts.
        reread = step.first or started or (edited and tracked.runs.last is None) or _edits_request(tracked, step)
        request = resources.requested(ad) if reread else tracked.job.request
        _describe_anew(tracked, describe(tracked.job, ad, labels, request), step, started=started)
        tracked.dag_aborted |= dags.shows_abort(ad)
    tracked.status = _unfinished_status(tracked, step, hold_count) if tracked.end is None else tracked.status
    if drafts and any(cls is Released for cls, _ in drafts):
        tracked.holds = holds.with_release(tracked.holds, hold_count, tracked.status.since)
    if (step.first and not step.leaving) or (edited and tracked.end is None and not ends_now):
        _draft_ad(tracked, step, drafts, labels)
    if not drafts and tracked.end is None and not ends_now and before != (tracked.job, tracked.status):
        drafts.append((Updated, {}))
    events = _events(tracked, step, hold_count, drafts) if drafts else []
    if ends_now or tracked.end:
        _settle_end(tracked, step, hold_count, changed=bool(news) or tracked.job != before[0])
    return events


def final_event(tracked: TrackedJob, step: Step, labels: Sequence[str]) -> JobEvent | None:
    """`finished` if the figures are new, `updated` if only the ad is, else None."""
    ad, checksum = sendable_ad(step.ad, finished=True, labels=labels)
    ad_changed, tracked.ad_checksum = checksum != tracked.ad_checksum, checksum
    if tracked.figures_unsent and tracked.end:
        tracked.figures_unsent = False
        common = (tracked.job, tracked.status, step.position, tracked.end_observed, step.read_time)
        return Finished(*common, tracked.end, tracked.runs.recent, tracked.runs.earlier, ad, tracked.holds)
    return (
        Updated(tracked.job, tracked.status, step.position, step.observed, step.read_time, ad) if ad_changed else None
    )


def vanished_event(tracked: TrackedJob, position: Position, read_time: float) -> Finished:
    """For a job that left the queue unseen. Its open run stays as it is, for the fold to close."""
    runs = (*tracked.runs.recent, *([tracked.runs.open.as_last_seen()] if tracked.runs.open else []))
    status = replace(tracked.status, state=State.FINISHED)
    end = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
    return Finished(
        tracked.job, status, position, False, read_time, end, runs, tracked.runs.earlier, holds=tracked.holds
    )


def _events(tracked: TrackedJob, step: Step, hold_count: int, drafts: list[_Draft]) -> list[JobEvent]:
    status = replace(tracked.status, hold_count=hold_count)
    return [cls(tracked.job, status, step.position, step.observed, step.read_time, **own) for cls, own in drafts]


def _is_quiet(tracked: TrackedJob, step: Step) -> bool:
    """True for most of a job's transactions: reports of usage, and the paperwork of its end."""
    return (
        step.written <= _QUIET_KEYS
        and (tracked.end is not None or not step.leaving)
        and tracked.job.chargeable
        and not tracked.runs.mirrored
        and step.ad.status == tracked.shown_status
    )


def _describe_anew(tracked: TrackedJob, job: Job, step: Step, *, started: bool) -> None:
    # Over a gap, nothing says which runs came before the edit.
    if step.observed and tracked.runs.last and (before := Attribution.of(tracked.job)) != Attribution.of(job):
        tracked.runs.keep_attribution(before, of_open_run=not started)
    tracked.job = job


def _aliases(tracked: TrackedJob, step: Step) -> list[_Draft]:
    epoch = epoch_of(step.ad)
    if epoch == tracked.shown_epoch:
        return []
    tracked.shown_epoch = epoch
    job = tracked.job
    tracked.job = with_flag(job, Flag.ID_EDITED)
    if epoch == parse_job_id(job.id).epoch:
        return []
    return [(Aliased, {"alias": str(JobId(job.scheduler, job.job_id, epoch))}), (Updated, {})]


def _follow_runs(tracked: TrackedJob, step: Step) -> list[RunNews]:
    history, ad, scheduler = tracked.runs, step.ad, tracked.job.scheduler
    if step.first and step.observed:
        # Whatever a new job's ad says of runs, its owner put there.
        history.shown_count = ad.integer("jobruncount") or 0
        history.credited = ad.number("remotewallclocktime") or 0.0
        return []
    was_mirrored = history.mirrored
    if mirrored.shows_anothers_runs(history, ad, None if step.after_gap else step.written):
        return []
    if remote.runs_remotely(history, ad):
        watched = step.observed or not step.after_gap
        return list(remote.advance(history, ad, scheduler, step.written, leaving=step.leaving, observed=watched))
    missed = not step.observed and (step.after_gap or not shadowed.agrees_with(history, ad))
    # It has run here after all, and not from this transaction on.
    missed |= was_mirrored and not (step.observed and "jobruncount" in step.written) and routing.shows_run_here(ad)
    news = list(shadowed.catch_up(history, ad, scheduler)) if missed else []
    written = step.written | {"jobstatus"} if ad.status != tracked.shown_status else step.written
    return [*news, *shadowed.advance(history, ad, scheduler, written, leaving=step.leaving)]


def _follow_routing(tracked: TrackedJob, step: Step) -> None:
    job = tracked.job
    is_source = mirrored.only_stands_for_copy(tracked.runs, step.ad, after_gap=step.after_gap)
    tracked.job = replace(job, chargeable=not (is_source or (job.dag and job.dag.manager)))


def _run_draft(tracked: TrackedJob, news: RunNews, step: Step) -> _Draft:
    own = {"run": news.run, "earlier": news.earlier}
    if news.run.ended is None:
        starts_a_dag = tracked.job.dag and tracked.job.dag.manager
        return RunStarted, own | {"ad": _ad_for_notice(step) if starts_a_dag else None}
    requeued = step.ad.status not in TERMINAL and not step.leaving
    return RunEnded, own | {"requeued": requeued, "ad": _ad_for_notice(step)}


def _ad_for_notice(step: Step) -> Ad | None:
    """Of a job that comes and goes in one step, as from history, only `finished` is sent."""
    return None if step.first and step.leaving else sendable_ad(step.ad, finished=True)[0]


def _edits_request(tracked: TrackedJob, step: Step) -> bool:
    return tracked.runs.open is None and any(key.startswith("request") for key in step.written)


def _follow_status(tracked: TrackedJob, step: Step, drafts: list[_Draft]) -> int:
    """Note completion, holds and releases, and return the number of holds."""
    ad, hold_count = step.ad, tracked.status.hold_count
    status, previous = ad.status, tracked.shown_status
    counted = holds.counted_in(ad)
    unseen_holds = max(counted.total - tracked.shown_holds, 0) if step.after_gap else 0
    if unseen_holds and counted.is_estimate:
        tracked.job = with_flag(tracked.job, Flag.HOLD_COUNT_ESTIMATED)
    if step.first and step.after_gap and holds.was_spooled(ad):
        unseen_holds += 1
    hold_count += max(unseen_holds, status == HELD and previous != HELD)
    if unseen_holds:
        tracked.holds = holds.with_unseen(tracked.holds, ad, tracked.status.hold_count, hold_count - (status == HELD))
    # Over a gap, only the ad's latest change of status has a time.
    was_held = ad.integer("lastjobstatus") == HELD if step.after_gap else previous == HELD
    if status == REMOVED and previous != REMOVED:
        tracked.removed_on_hold = was_held
    if status == HELD and hold_count > tracked.status.hold_count:
        hold = holds.current(ad, hold_count)
        tracked.holds = holds.with_hold(tracked.holds, hold)
        drafts.append((Held, {"hold": hold, "ad": _ad_for_notice(step)}))
    elif previous == HELD and was_held and status != HELD and status not in TERMINAL:
        drafts.append((Released, {}))
    if status == COMPLETED and not tracked.completed:
        tracked.completed, tracked.completed_at = True, ad.time("enteredcurrentstatus")
    elif step.after_gap and not tracked.completed:
        tracked.completed = unobserved.has_completed(ad)
    tracked.shown_status, tracked.shown_holds = status, counted.total
    return hold_count


def _unfinished_status(tracked: TrackedJob, step: Step, hold_count: int) -> Status:
    ad, status, known, run = step.ad, step.ad.status, tracked.status, tracked.runs.open
    # The other procs of a parallel job have no run of their own, nor has the source of a routed one.
    runs_by_proxy = tracked.runs.mirrored or (ad.proc_id > 0 and ad.universe == PARALLEL_UNIVERSE)
    running = run is not None or (status in ON_A_SLOT and runs_by_proxy)
    if status == HELD:
        state = State.HELD
    elif status in TERMINAL and not running and not step.first:
        # It is about to be finished, which only `finished` says.
        state = known.state
    else:
        state = State.RUNNING if running else State.IDLE
    since = known.since
    if run is not None and state is State.RUNNING:
        since = run.run.start_time if known.state is not State.HELD else ad.time("enteredcurrentstatus")
        since = max(since or 0, known.since or 0) if known.state is State.RUNNING else since
    elif state is not known.state or step.first:
        since = ad.time("enteredcurrentstatus")
    return shared(Status(state, since, tracked.runs.attempt, hold_count))


def _draft_ad(tracked: TrackedJob, step: Step, drafts: list[_Draft], labels: Sequence[str]) -> None:
    ad, checksum = sendable_ad(step.ad, finished=False, labels=labels)
    if step.first:
        drafts.insert(0, (Submitted, {"ad": ad}))
    elif checksum != tracked.ad_checksum:
        drafts.append((Updated, {"ad": ad}))
    tracked.ad_checksum = checksum


def _settle_end(tracked: TrackedJob, step: Step, hold_count: int, *, changed: bool) -> None:
    ad, last_run, end = step.ad, tracked.runs.last, tracked.end
    completed_at = tracked.completed_at
    if tracked.runs.mirrored and not (last_run and ad.time("jobcurrentstartdate") == last_run.start_time):
        # It ended with its copy, and a router does not keep the time of its source's status up to date.
        last_run, completed_at = None, ad.time("completiondate") or completed_at
    if end is None:
        tracked.end_observed = not step.after_gap
        held_for = holds.class_of(tracked.holds, hold_count) if tracked.removed_on_hold else None
        end = (
            outcomes.completion(ad, last_run, completed_at)
            if tracked.completed
            else outcomes.removal(ad, last_run, held_for)
        )
        if tracked.job.dag and tracked.job.dag.manager:
            end = dags.with_result(end, dags.result_in(ad, tracked.job.dag, end, aborted_before=tracked.dag_aborted))
    elif not tracked.end_time_final:
        time, flags = outcomes.completion_time(ad, last_run, completed_at)
        end = replace(end, time=time, flags=flags)
    tracked.end_time_final |= end.outcome is Outcome.REMOVED or ad.time("completiondate") is not None
    tracked.figures_unsent |= changed or end != tracked.end
    tracked.end, tracked.status = end, Status(State.FINISHED, end.time, tracked.runs.attempt, hold_count)
