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
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import transfers
from jobledger_producers.htcondor.jobs.runs.history import (
    OpenRun,
    RunHistory,
    RunNews,
    cpu_of_last_run,
    ended_run,
    new_run,
)
from jobledger_producers.htcondor.jobs.runs.transfers import Counters
from jobledger_producers.htcondor.jobs.runs.unobserved import earlier_runs, has_completed
from jobledger_schemas.events import Run
from jobledger_schemas.terms import RunEnding

WATCHED_KEYS = keys("Managed JobCurrentStartDate ShadowBday RemoteWallClockTime RemoteUserCpu RemoteSysCpu")


def runs_remotely(history: RunHistory, ad: JobAd) -> bool:
    if not history.remote and history.open is None:
        history.remote = ad.universe == GRID_UNIVERSE or routing.is_claimed(ad)
    if history.remote and ad.universe != GRID_UNIVERSE:
        # A manager can hand a job back. And an owner can say that it has one, which the schedd may ignore.
        runs_here = ad.universe in ON_THE_ACCESS_POINT or routing.shows_run_here(ad)
        history.remote = not (runs_here or ad.value("managed") == "Schedd")
    return history.remote


def advance(
    history: RunHistory, ad: JobAd, scheduler: str, written: set[str], *, leaving: bool, observed: bool
) -> Iterator[RunNews]:
    status, last = ad.status, history.last
    history.shown_count = ad.integer("jobruncount") or 0
    start = ad.time("jobcurrentstartdate") or ad.time("shadowbday")
    if routing.predates_copy(ad, start) and not ad.number("remotewallclocktime"):
        start = None
    if start is None and last is None and status in TERMINAL:
        start = _start_of_unseen_run(ad)
    if start and (last is None or start > last.start_time):
        if history.open:
            yield _close(history, history.open.run, ad, Exit(RunEnding.EVICTED), start)
        history.attempt = max(history.attempt + 1, history.shown_count)
        earlier = history.totals()
        if last is None and not observed:
            earlier = earlier_runs(history, ad, start, history.shown_count, start if status in ON_A_SLOT else None)
            history.credited = (earlier.wall_seconds if earlier else None) or 0.0
            history.attempt = max(history.attempt, 1 + (earlier.count if earlier else 0))
        run = new_run(ad, scheduler, start, history.attempt, resources.allocated(ad), (), observed=observed)
        yield history.begin(OpenRun(run), earlier)
    # The start can be copied in while the status is still idle; only a return to idle ends a run.
    still_idle = status == IDLE and observed and "jobstatus" not in written
    if history.open and (leaving or not (status in ON_A_SLOT or still_idle)):
        how = (
            outcomes.own_exit(ad) if has_completed(ad) else Exit(outcomes.INTERRUPTIONS.get(status, RunEnding.EVICTED))
        )
        yield _close(history, history.open.run, ad, how, None)
    elif history.open is None and last is not None and (revised := _with_late_usage(history, last, ad)) != last:
        yield history.end(revised)


def _start_of_unseen_run(ad: JobAd) -> int | None:
    """Of a job that started and ended between two polls."""
    wall, end = ad.integer("remotewallclocktime"), ad.time("completiondate") or ad.time("enteredcurrentstatus")
    return end - wall if wall and end and 0 < wall < end else None


def _uncredited(history: RunHistory, ad: JobAd) -> int:
    return max(round((ad.number("remotewallclocktime") or 0) - history.credited), 0)


def _close(history: RunHistory, run: Run, ad: JobAd, how: Exit, next_start: int | None) -> RunNews:
    run, reported = _with_transfers(history, run, ad), _uncredited(history, ad)
    if reported:
        end: int | None = min(run.start_time + reported, next_start or run.start_time + reported)
    else:
        # Removed jobs often get no usage; until some comes, the run lasted as long as it was seen to.
        seen_until = next_start or ad.time("enteredcurrentstatus")
        end = None if seen_until is None else max(seen_until, run.start_time)
    history.credited += 0 if end is None else end - run.start_time
    given = resources.allocated(ad)
    run = replace(run, hosts=run.hosts or resources.hosts_of(ad), cores=given.cores, gpus=given.gpus)
    cpu = None if next_start else cpu_of_last_run(ad)
    return history.end(ended_run(run, how, end, cpu, resources.memory_peak_bytes(ad)))


def _with_transfers(history: RunHistory, run: Run, ad: JobAd) -> Run:
    """Whatever has been reported beyond the earlier runs."""
    earlier = history.earlier
    before = Counters(earlier.input_bytes or 0, earlier.output_bytes or 0) if earlier else transfers.NOTHING
    return transfers.of_run(run, ad, before, complete=earlier is None)


def _with_late_usage(history: RunHistory, run: Run, ad: JobAd) -> Run:
    more, cpu = _uncredited(history, ad), cpu_of_last_run(ad)
    history.credited += more
    run = _with_transfers(history, run, ad)
    if more:
        wall = (run.wall_seconds or 0.0) + more
        run = replace(run, wall_seconds=wall, end_time=run.start_time + round(wall))
    return replace(run, cpu_seconds=cpu) if cpu is not None and cpu > (run.cpu_seconds or 0.0) else run
