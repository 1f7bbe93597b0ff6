"""Runs that another system makes, as in the grid universe. There is no shadow: a manager copies figures in, late."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import (
    GRID_UNIVERSE,
    IDLE,
    ON_A_SLOT,
    ON_THE_ACCESS_POINT,
    TERMINAL,
    keys,
)
from jobledger_producers.htcondor.jobs import outcomes, resources, routing
from jobledger_producers.htcondor.jobs.observation import Observation
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import figures, transfers
from jobledger_producers.htcondor.jobs.runs.earlier import earlier_runs
from jobledger_producers.htcondor.jobs.runs.state import OpenRun, RunChange, TrackedRuns
from jobledger_schemas.events import Run
from jobledger_schemas.terms import RunEnding

WATCHED_KEYS = keys("Managed JobCurrentStartDate ShadowBday RemoteWallClockTime RemoteUserCpu RemoteSysCpu")


def runs_remotely(runs: TrackedRuns, ad: JobAd) -> bool:
    """Whether another system runs the job. That cannot begin while it has a run here."""
    if not runs.remote and runs.open:
        return False
    if ad.universe == GRID_UNIVERSE:
        return True
    return (runs.remote or routing.is_claimed(ad)) and not _runs_here(ad)


def update(runs: TrackedRuns, seen: Observation, scheduler: str) -> Iterator[RunChange]:
    """A run starts with each later start date, and ends when the job leaves its slot. Its usage may come after that."""
    ad, last = seen.ad, runs.last
    runs.shown_count = ad.integer("jobruncount") or 0
    start = _start_time(ad, has_run=last is not None)
    if start and (last is None or start > last.start_time):
        if runs.open:
            yield _close(runs, runs.open.run, ad, Exit(RunEnding.EVICTED), start)
        yield _begin(runs, seen, scheduler, start)
    if runs.open:
        if _has_left_slot(seen):
            yield _close(runs, runs.open.run, ad, _how_it_ended(ad), None)
    elif last and (revised := _with_late_usage(runs, last, ad)) != last:
        yield runs.end(revised)


def _runs_here(ad: JobAd) -> bool:
    """A manager can hand a job back. And an owner can say that it has one, which the schedd may ignore."""
    return ad.universe in ON_THE_ACCESS_POINT or routing.shows_run_here(ad) or ad.value("managed") == "Schedd"


def _start_time(ad: JobAd, *, has_run: bool) -> int | None:
    start = ad.time("jobcurrentstartdate") or ad.time("shadowbday")
    if routing.predates_copy(ad, start) and not ad.number("remotewallclocktime"):
        start = None
    if start is None and not has_run and ad.status in TERMINAL:
        return _start_of_unseen_run(ad)
    return start


def _begin(runs: TrackedRuns, seen: Observation, scheduler: str, start: int) -> RunChange:
    ad, earlier = seen.ad, runs.totals()
    runs.attempt = max(runs.attempt + 1, runs.shown_count)
    if runs.last is None and seen.follows_gap:
        earlier = earlier_runs(runs, ad, start, runs.shown_count, start if ad.status in ON_A_SLOT else None)
        runs.credited = 0.0
        if earlier:
            runs.credited = earlier.wall_seconds or 0.0
            runs.attempt = max(runs.attempt, earlier.count + 1)
    given = resources.allocated(ad)
    run = figures.new_run(ad, scheduler, start, runs.attempt, given, (), observed=not seen.follows_gap)
    return runs.begin(OpenRun(run), earlier)


def _has_left_slot(seen: Observation) -> bool:
    # The start can be copied in while the status is still idle; only a return to idle ends a run.
    is_still_idle = seen.ad.status == IDLE and not seen.follows_gap and "jobstatus" not in seen.written
    return seen.is_leaving or not (seen.ad.status in ON_A_SLOT or is_still_idle)


def _how_it_ended(ad: JobAd) -> Exit:
    if outcomes.has_completed(ad):
        return outcomes.own_exit(ad)
    return Exit(outcomes.INTERRUPTIONS.get(ad.status, RunEnding.EVICTED))


def _start_of_unseen_run(ad: JobAd) -> int | None:
    """The start of a job that started and ended between two of its manager's polls."""
    wall, end = ad.integer("remotewallclocktime"), ad.time("completiondate") or ad.time("enteredcurrentstatus")
    return end - wall if wall and end and 0 < wall < end else None


def _uncredited(runs: TrackedRuns, ad: JobAd) -> int:
    """The wall time that the ad has beyond that of the runs that we have closed."""
    return max(round((ad.number("remotewallclocktime") or 0) - runs.credited), 0)


def _close(runs: TrackedRuns, run: Run, ad: JobAd, how: Exit, next_start: int | None) -> RunChange:
    run, reported = _with_transfers(runs, run, ad), _uncredited(runs, ad)
    if reported:
        end: int | None = min(run.start_time + reported, next_start or run.start_time + reported)
    else:
        # Removed jobs often get no usage; until some comes, the run lasted as long as it was seen to.
        seen_until = next_start or ad.time("enteredcurrentstatus")
        end = None if seen_until is None else max(seen_until, run.start_time)
    runs.credited += 0 if end is None else end - run.start_time
    given = resources.allocated(ad)
    run = replace(run, hosts=run.hosts or resources.hosts_of(ad), cores=given.cores, gpus=given.gpus)
    cpu = None if next_start else figures.cpu_of_last_run(ad)
    return runs.end(figures.ended_run(run, how, end, cpu, resources.memory_peak_bytes(ad)))


def _with_transfers(runs: TrackedRuns, run: Run, ad: JobAd) -> Run:
    """The run with whatever bytes have been reported beyond those of the earlier runs."""
    earlier = runs.earlier
    before = transfers.totals_of(earlier) if earlier else transfers.NOTHING
    return transfers.of_run(run, ad, before, complete=earlier is None)


def _with_late_usage(runs: TrackedRuns, run: Run, ad: JobAd) -> Run:
    more, cpu = _uncredited(runs, ad), figures.cpu_of_last_run(ad)
    runs.credited += more
    run = _with_transfers(runs, run, ad)
    if more:
        wall = (run.wall_seconds or 0.0) + more
        run = replace(run, wall_seconds=wall, end_time=run.start_time + round(wall))
    return replace(run, cpu_seconds=cpu) if cpu is not None and cpu > (run.cpu_seconds or 0.0) else run
