"""Catches up with runs that we did not watch, from the ad alone: the last run, and the totals of those before it."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import EARLIEST_TIME, ON_A_SLOT, TERMINAL
from jobledger_producers.htcondor.jobs import outcomes, resources, routing
from jobledger_producers.htcondor.jobs.identity import epoch_of
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import earlier, figures, last_run, machines, transfers
from jobledger_producers.htcondor.jobs.runs.state import OpenRun, RunChange, TrackedRuns
from jobledger_schemas.events import EarlierRuns, Run
from jobledger_schemas.terms import Flag, RunEnding


def catch_up(runs: TrackedRuns, ad: JobAd, scheduler: str, usage_keys: frozenset[str]) -> Iterator[RunChange]:
    """Brings the runs level with the ad. An open run that is not the ad's last is left for the consumer to close."""
    shown_count = max(ad.integer("jobruncount") or 0, 0)
    missed_shadows = shown_count != runs.shown_count
    runs.shown_count = shown_count
    runs.attempt = max(runs.attempt, last_run.shadows_started(ad))
    start = last_run.start_time(ad)
    if start is None:
        yield from _add_run_without_dates(runs, ad, scheduler)
    elif not _is_start_of_no_run(ad, start):
        yield from _add_last_run(runs, ad, scheduler, start, usage_keys, missed_shadows=missed_shadows)


def found_open(run: Run, ad: JobAd, before: EarlierRuns | None, known: EarlierRuns | None) -> OpenRun:
    """A run whose start was not seen. `before` are the totals of all earlier runs, and `known` of those that were."""
    if before is None and not routing.predates_copy(ad, ad.time("jobstartdate")):
        return OpenRun(run)
    if before and known and transfers.cover(known, before):
        return OpenRun(run, transferred_before=transfers.totals_of(known))
    return OpenRun(run, transferred_before=transfers.counters(ad), transfers_partly_counted=True)


def _is_start_of_no_run(ad: JobAd, start: int) -> bool:
    """A date with no wall time proves nothing if no shadow started, or if a router copied it from an earlier job."""
    is_inherited = routing.predates_copy(ad, start) and not routing.has_slot_here(ad)
    return (is_inherited or last_run.shadows_started(ad) == 0) and not ad.number("remotewallclocktime")


def _add_last_run(
    runs: TrackedRuns, ad: JobAd, scheduler: str, start: int, usage_keys: frozenset[str], *, missed_shadows: bool
) -> Iterator[RunChange]:
    """The ad's last run is the one that is open, one that we have closed already, or a new one."""
    has_shadow, is_on_slot = ad.time("shadowbday") is not None, ad.status in ON_A_SLOT
    is_going = has_shadow or is_on_slot
    is_known = runs.last is not None and runs.last.start_time == start
    if is_known and (run := runs.open):
        run.run = replace(run.run, reconnects=runs.attempt - run.run.attempt)
    elif is_known and not (has_shadow and (missed_shadows or is_on_slot)):
        return
    else:
        run = _begin(runs, ad, scheduler, start, is_known=is_known)
        if is_going:
            yield RunChange(run.run, runs.earlier)
    _fill_in_evidence(run, ad, usage_keys, is_only_run=runs.earlier is None)
    if not is_going:
        yield _close(runs, run, ad)


def _begin(runs: TrackedRuns, ad: JobAd, scheduler: str, start: int, *, is_known: bool) -> OpenRun:
    if is_known:
        before = known = runs.earlier
    else:
        known = runs.totals_if_all_ended()
        before = earlier.earlier_runs(runs, ad, start, last_run.shadows_started(ad), ad.time("shadowbday"))
        before = before and earlier.with_core_seconds(earlier.with_checkpoints(before, ad, start), ad)
    runs.attempt = max(runs.attempt, before.count + 1 if before else 1)
    found = figures.new_run(ad, scheduler, start, runs.attempt, resources.allocated(ad), ad.own, observed=False)
    run = found_open(found, ad, before, known)
    run.slot_gpu_type = machines.gpu_type_of(ad, ad.own)
    run.completions_before = (ad.integer("numjobcompletions") or 0) - ad.is_true("terminationpending")
    if before and before.saved_seconds:
        run.committed_before = before.saved_seconds
    runs.begin(run, before)
    return run


def _fill_in_evidence(run: OpenRun, ad: JobAd, usage_keys: frozenset[str], *, is_only_run: bool) -> None:
    """Notes what the run's transactions would have told so far. From here on, they do tell."""
    run.fresh |= {key for key in usage_keys if key in ad.own or key in ad.shared}
    run.shadow_birth = ad.time("shadowbday")
    run.shadow_ended = run.shadow_birth is None
    if run.interrupted is None and ad.status in outcomes.INTERRUPTIONS:
        run.interrupted = outcomes.INTERRUPTIONS[ad.status]
        run.stopped_at = ad.time("enteredcurrentstatus")
    if ad.is_true("terminationpending"):
        run.exit_pending_at = run.exit_pending_at or ad.time("lastjobleaserenewal")
    if run.shadow_ended:
        run.credited_until, doubt = last_run.end_time(ad, run.run.start_time, is_only_run=is_only_run)
        run.run = replace(run.run, flags=(doubt.value,) if doubt else ())


def _close(runs: TrackedRuns, run: OpenRun, ad: JobAd) -> RunChange:
    runs.credited = ad.number("remotewallclocktime") or 0.0
    how = last_run.how_it_ended(ad, run.run.start_time, run.credited_until)
    cpu, peak = figures.cpu_of_last_run(ad), resources.memory_peak_bytes(ad)
    ended = figures.ended_run(run.run, how, run.credited_until, cpu, peak)
    return runs.end(run.with_transfers(figures.with_checkpoints(ended, ad, run.committed_before), ad))


def _add_run_without_dates(runs: TrackedRuns, ad: JobAd, scheduler: str) -> Iterator[RunChange]:
    """The job ran, but no start date is usable. All its time is taken for one run that ended when the job did."""
    if runs.last or not _has_ended_after_running(ad):
        return
    start, end = _guessed_span(ad)
    run = figures.new_run(ad, scheduler, start, runs.attempt, resources.allocated(ad), ad.own, observed=False)
    run = OpenRun(run).with_transfers(run, ad)
    how = outcomes.own_exit(ad) if outcomes.has_completed(ad) else Exit(RunEnding.UNKNOWN)
    cpu = figures.cpu_of_all_runs(ad) or figures.cpu_of_last_run(ad)
    run = figures.ended_run(run, how, end, cpu, resources.memory_peak_bytes(ad))
    run = replace(run, flags=(Flag.WALL_ESTIMATED.value,) if end else ())
    runs.begin(OpenRun(run), None)
    yield runs.end(run)


def _has_ended_after_running(ad: JobAd) -> bool:
    wall = _stated_wall_seconds(ad)
    shows_no_usage = wall is not None and wall <= 0 and not figures.cpu_of_last_run(ad)
    return ad.status in TERMINAL and last_run.shadows_started(ad) > 0 and not shows_no_usage


def _guessed_span(ad: JobAd) -> tuple[int, int | None]:
    """The start and the end of a run without dates. It has no end if its wall time is unknown too."""
    job_end, wall = last_run.end_of_job(ad), _stated_wall_seconds(ad) or 0
    has_wall = 0 < wall < (job_end or EARLIEST_TIME)
    if has_wall and job_end:
        return job_end - wall, job_end
    start = ad.time("qdate") or job_end or epoch_of(ad)
    return start, start + wall if has_wall else None


def _stated_wall_seconds(ad: JobAd) -> int | None:
    return ad.integer("remotewallclocktime") or ad.integer("committedtime")
