"""This module says how long a job has waited, run or been held, and whether that is still known to go on."""

from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

from msgspec import Struct

from jobledger_consumers.amounts import duration, local_time
from jobledger_consumers.reports.open_runs import IS_RUNNING, OpenRuns
from jobledger_consumers.reports.queues import SILENT_SECONDS, Queues
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.queries import In
from jobledger_schemas.records import JobRecord, RunRecord
from jobledger_schemas.terms import State

_JOBS_AT_ONCE = 500


class Activity(Struct, frozen=True):
    """What a job that has not finished is doing."""

    state: State
    # When it entered that state, and how long it is known to have been in it.
    start_time: datetime | None
    seconds: int | None
    # Set only if nothing has confirmed the state lately.
    last_seen_time: datetime | None


def activities_of(
    store: Store, jobs: Iterable[JobRecord], now: int, runs: Iterable[RunRecord] | None = None
) -> dict[str, Activity]:
    """Returns the activity of each unfinished job, by id. It fetches their open runs, unless it is given `runs`."""
    queued = [job for job in jobs if job.state is not State.FINISHED]
    if not queued:
        return {}
    if runs is None:
        batches = batched((job.id for job in queued if job.state is State.RUNNING), _JOBS_AT_ONCE)
        runs = (run for ids in batches for run in store.runs_where([IS_RUNNING, In("job", ids)], 0))
    open_runs, queues = OpenRuns(store, now), Queues(store, now)
    run_of = {run.job: run for run in runs if run.ended is None}
    activities = {}
    for job in queued:
        run = run_of.get(job.id) if job.state is State.RUNNING else None
        start = run.start_time if run else job.timestamp
        seen = (run and open_runs.counted_until(run)) or queues.seen_until(job.scheduler)
        activities[job.id] = _activity(job.state, start, seen, now)
    return activities


def activity_in_words(activity: Activity, zone: tzinfo) -> str:
    """Returns text such as `idle 14 h`, or `last seen running at 2026-03-02 10:00`."""
    lasted = f"{activity.state} {duration(activity.seconds)}" if activity.seconds else str(activity.state)
    if activity.last_seen_time is None:
        return lasted
    time = local_time(activity.last_seen_time.timestamp() // 60 * 60, zone)
    if activity.state is State.RUNNING or not activity.seconds:
        return f"last seen {activity.state} at {time}"
    return f"{lasted} when last seen at {time}"


def _activity(state: State, start: datetime | None, seen: int, now: int) -> Activity:
    began = int(start.timestamp()) if start else None
    seen = max(seen, began or 0)
    last_seen_time = datetime.fromtimestamp(seen, UTC) if seen < now - SILENT_SECONDS else None
    return Activity(state, start, None if began is None else seen - began, last_seen_time)
