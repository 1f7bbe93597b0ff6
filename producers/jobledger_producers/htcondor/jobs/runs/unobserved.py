"""What an ad alone tells of runs that we did not watch: the last run, and the totals of those before it."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import (
    COMPLETED,
    EARLIEST_TIME,
    ON_A_SLOT,
    PARALLEL_UNIVERSE,
    REMOVED,
    TERMINAL,
)
from jobledger_producers.htcondor.jobs import holds, outcomes, resources, routing
from jobledger_producers.htcondor.jobs.identity import epoch_of
from jobledger_producers.htcondor.jobs.outcomes import Exit
from jobledger_producers.htcondor.jobs.runs import transfers
from jobledger_producers.htcondor.jobs.runs.history import (
    OpenRun,
    RunHistory,
    RunNews,
    checkpointed_seconds,
    cpu_of_all_runs,
    cpu_of_last_run,
    ended_run,
    found_open,
    new_run,
    with_checkpoints,
    with_transfers,
)
from jobledger_schemas.events import EarlierRuns, Run
from jobledger_schemas.terms import Flag, RunEnding

_ROUNDING_SECONDS = 2
_STOPPING_SECONDS = 3600


def has_completed(ad: JobAd) -> bool:
    """`condor_rm` of a job that has completed turns its status to 3, but leaves its CompletionDate."""
    completed = ad.time("completiondate")
    last_began = ad.time("jobcurrentstartdate") or ad.time("qdate") or 0
    removed_at = ad.time("enteredcurrentstatus") or 0
    dated = completed is not None and last_began <= completed <= removed_at
    # A router does not keep the time of its source's status up to date.
    return ad.status == COMPLETED or (ad.status == REMOVED and (dated or ad.integer("lastjobstatus") == COMPLETED))


def catch_up(history: RunHistory, ad: JobAd, scheduler: str, usage_keys: frozenset[str]) -> Iterator[RunNews]:
    """Bring the history level with the ad. An open run that is not the ad's last is left for the fold to close."""
    count, start, shown_count = _shadows_started(ad), _last_start(ad), max(ad.integer("jobruncount") or 0, 0)
    last, missed_shadows = history.last, shown_count != history.shown_count
    history.shown_count, history.attempt = shown_count, max(history.attempt, count)
    if start and _hides_earlier_runs(ad, start, count):
        start = None
    if start is None and count and last is None and (guessed := _run_without_dates(history, ad, scheduler)):
        history.begin(OpenRun(guessed), None)
        yield history.end(guessed)
    inherited = routing.predates_copy(ad, start) and not routing.has_slot_here(ad)
    if start is None or ((count == 0 or inherited) and not ad.number("remotewallclocktime")):
        return
    birth = ad.time("shadowbday")
    going = birth is not None or ad.status in ON_A_SLOT
    if history.open and last and last.start_time == start:
        run = history.open
        run.run = replace(last, reconnects=history.attempt - last.attempt)
    elif last and last.start_time == start and not (birth and going and (missed_shadows or ad.status in ON_A_SLOT)):
        return
    else:
        same_run = last is not None and last.start_time == start
        earlier = history.earlier if same_run else earlier_runs(history, ad, start, count, birth)
        if earlier and not same_run:
            earlier = _with_slot_time(_with_checkpoints(earlier, ad, start), ad, is_credited=birth is None)
        history.attempt = max(history.attempt, 1 + (earlier.count if earlier else 0))
        found = new_run(ad, scheduler, start, history.attempt, resources.allocated(ad), ad.own, observed=False)
        run = found_open(found, ad, earlier, earlier if same_run else _all_that_ended(history))
        run.completions_before = (ad.integer("numjobcompletions") or 0) - ad.is_true("terminationpending")
        run.committed_before = (earlier.saved_seconds if earlier else None) or 0.0
        started = history.begin(run, earlier)
        if going:
            yield started
    # From here on the transactions tell; this is what they would have told so far.
    run.note_fresh({key for key in usage_keys if key in ad.own or key in ad.shared})
    run.shadow_birth, run.shadow_ended = birth, birth is None
    if run.interrupted is None and ad.status in outcomes.INTERRUPTIONS:
        run.interrupted, run.stopped_at = outcomes.INTERRUPTIONS[ad.status], ad.time("enteredcurrentstatus")
    if ad.is_true("terminationpending"):
        run.exit_pending_at = run.exit_pending_at or ad.time("lastjobleaserenewal")
    if birth is None:
        run.credited_until, doubt = _checked_end(ad, start, _end_of_last_run(ad, start, history.earlier is None))
        run.run = replace(run.run, flags=(doubt.value,) if doubt else ())
    if not going:
        history.credited = ad.number("remotewallclocktime") or 0.0
        how = _how_it_ended(ad, start, run.credited_until)
        ended = ended_run(run.run, how, run.credited_until, cpu_of_last_run(ad), resources.memory_peak_bytes(ad))
        yield history.end(with_transfers(run, with_checkpoints(ended, ad, run.committed_before), ad))


def _all_that_ended(history: RunHistory) -> EarlierRuns | None:
    return None if history.open else history.totals()


def _shadows_started(ad: JobAd) -> int:
    """`condor_history -attributes` prints only some attributes. A whole ad has NumJobStarts from its submit."""
    if ad.get("jobruncount"):
        return max(ad.integer("jobruncount") or 0, 0)
    counted = max(ad.integer("numshadowstarts") or 0, ad.integer("numjobstarts") or 0)
    has_usage = any(map(ad.number, ("remotewallclocktime", "committedtime"))) or cpu_of_last_run(ad)
    has_start = ad.get("remotewallclocktime") is None and _last_start(ad)
    return max(counted, 1 if ad.get("numjobstarts") is None and (has_usage or has_start) else 0)


def _last_start(ad: JobAd) -> int | None:
    current, first = ad.time("jobcurrentstartdate") or 0, ad.time("jobstartdate") or 0
    # The last start is before the first only if the owner has edited it. The first stands in only for a lone run.
    if current < first and ad.get("joblaststartdate") and ad.status in TERMINAL:
        return None
    return start if (start := max(current, first)) >= EARLIEST_TIME else None


def tells_its_runs(ad: JobAd) -> bool:
    """Whether it has their count, and sound dates of the first and the last."""
    start, is_whole = _last_start(ad), all(map(ad.get, ("jobruncount", "jobstartdate", "remotewallclocktime")))
    return is_whole and start is not None and start == ad.time("jobcurrentstartdate")


def _time_of_end(ad: JobAd) -> int | None:
    return ad.time("enteredcurrentstatus") or ad.time("completiondate")


def _hides_earlier_runs(ad: JobAd, start: int, count: int) -> bool:
    """Whether it has the wall time of several runs, and the date of only the last."""
    end, wall = _time_of_end(ad), ad.number("remotewallclocktime") or 0
    has_first = ad.get("jobstartdate") or ad.get("joblaststartdate")
    may_have_rerun = count > 1 or not any(map(ad.get, ("jobruncount", "numshadowstarts", "numjobstarts")))
    outlasts_job = ad.status in TERMINAL and start + wall > (end or inf) + _ROUNDING_SECONDS
    return may_have_rerun and not has_first and outlasts_job


def _run_without_dates(history: RunHistory, ad: JobAd, scheduler: str) -> Run | None:
    """The job ran, but no start date is usable. All its time is taken for one run that ended when the job did."""
    end, wall = _time_of_end(ad), ad.integer("remotewallclocktime") or ad.integer("committedtime")
    if ad.status not in TERMINAL or (wall is not None and wall <= 0 and not cpu_of_last_run(ad)):
        return None
    wall = wall if wall and 0 < wall < (end or EARLIEST_TIME) else None
    start = end - wall if end and wall else ad.time("qdate") or end or epoch_of(ad)
    run = new_run(ad, scheduler, start, history.attempt, resources.allocated(ad), ad.own, observed=False)
    run = with_transfers(OpenRun(run), run, ad)
    how = outcomes.own_exit(ad) if has_completed(ad) else Exit(RunEnding.UNKNOWN)
    cpu = cpu_of_all_runs(ad) or cpu_of_last_run(ad)
    run = ended_run(run, how, wall and start + wall, cpu, resources.memory_peak_bytes(ad))
    return replace(run, flags=(Flag.WALL_ESTIMATED.value,) if wall else ())


def _with_checkpoints(earlier: EarlierRuns, ad: JobAd, start: int) -> EarlierRuns:
    """What is committed beyond a last run that completed was saved by those before it."""
    if not (committed := checkpointed_seconds(ad)):
        return earlier
    end = _end_of_last_run(ad, start, only_run=False) if has_completed(ad) else None
    saved = min(committed - ((end or start) - start), earlier.wall_seconds or 0.0)
    return replace(earlier, saved_seconds=saved) if saved > 0 else earlier


def _with_slot_time(earlier: EarlierRuns, ad: JobAd, *, is_credited: bool) -> EarlierRuns:
    """CumulativeSlotTime is in core seconds where a slot's weight is its cores, as it is by default."""
    weight, total = ad.number("machineattrslotweight0"), ad.number("cumulativeslottime")
    last_wall = ad.number("lastremotewallclocktime") if is_credited else 0.0
    # A restart of the schedd leaves the counters short, and a copy's are not all its own.
    is_sound = not (ad.integer("numjobreconnects") or routing.source_of(ad) or ad.universe == PARALLEL_UNIVERSE)
    if not (is_sound and total and last_wall is not None and weight and weight == resources.allocated(ad).cores):
        return earlier
    return replace(earlier, core_seconds=max(total - weight * last_wall, 0.0))


def earlier_runs(history: RunHistory, ad: JobAd, start: int, count: int, birth: int | None) -> EarlierRuns | None:
    """`birth` is that of the last run's shadow, if the schedd has not credited it yet."""
    known, previous_start = history.totals(), ad.time("joblaststartdate")
    first_start = known.start_time if known else ad.time("jobstartdate")
    if previous_start is None and (first_start in (None, start) or (count == 1 and known is None)):
        return None
    wall, all_cpu = ad.number("remotewallclocktime"), cpu_of_all_runs(ad)
    if wall is not None:
        # What we have measured can be more than the schedd credited, which undercounts across its restarts.
        wall += known.wall_seconds - history.credited if known and known.wall_seconds else 0.0
        wall = max(_less_last_run(wall, ad, first_start, start, birth), 0.0)
    if known is None and not wall and routing.predates_copy(ad, previous_start):
        return None
    if routing.predates_copy(ad, first_start):
        first_start = ad.time("qdate")
    # A crash can hide a reconnect from the counters, but not move the start dates.
    only_one = previous_start is not None and previous_start == first_start != start
    estimate = 1 if only_one else count - 1 - max(ad.integer("numjobreconnects") or 0, 0)
    earlier = EarlierRuns(
        count=max(estimate, known.count if known else 1),
        start_time=first_start,
        wall_seconds=wall,
        cpu_seconds=None if all_cpu is None else max(all_cpu - (cpu_of_last_run(ad) or 0.0), 0.0),
    )
    return transfers.of_earlier(earlier, ad, _all_that_ended(history))


def _less_last_run(credited: float, ad: JobAd, first_start: int | None, start: int, birth: int | None) -> float:
    """How much of a reconnected run was credited is unknown; in doubt this charges less."""
    until = birth or _checked_end(ad, start, _end_of_last_run(ad, start, only_run=False))[0] or start
    at_least, vacated = credited - (until - start), ad.time("lastvacatetime")
    reconnected = (birth or start) > start
    if reconnected and first_start and vacated and (ad.time("joblaststartdate") or start) <= vacated <= start:
        return max(at_least, min(credited, float(vacated - first_start)))
    return at_least


def _end_of_last_run(ad: JobAd, start: int, only_run: bool) -> int | None:
    last_shadow = ad.number("lastremotewallclocktime")
    if last_shadow is None and only_run:
        last_shadow = ad.number("remotewallclocktime")
    reconnected = ad.integer("numjobreconnects") or (only_run and (ad.integer("jobruncount") or 0) > 1)
    if not reconnected:
        return None if last_shadow is None else start + round(last_shadow)
    # The last shadow's time is only a part of the run, and when that shadow began is gone from the ad.
    if has_completed(ad):
        committed = ad.number("committedtime")
        if committed and only_run and ad.get("checkpointnumber") is None:
            return start + round(committed)
        return ad.time("completiondate") or ad.time("enteredcurrentstatus")
    vacated = ad.time("lastvacatetime")
    if vacated and vacated >= start:
        return vacated
    return None if last_shadow is None else start + round(last_shadow)


def _checked_end(ad: JobAd, start: int, credited_end: int | None) -> tuple[int | None, Flag | None]:
    """No run outlasts its job's stay in the queue, whatever usage the owner has set."""
    entered = _time_of_end(ad)
    if ad.status not in TERMINAL or entered is None:
        return credited_end, None
    job_end = (has_completed(ad) and ad.status == REMOVED and ad.time("completiondate")) or entered
    if credited_end is None:
        # A removed job may have waited for days since its last run.
        ended_with_job = has_completed(ad) or ad.integer("lastjobstatus") in ON_A_SLOT
        return (job_end, Flag.WALL_ESTIMATED) if ended_with_job else (None, None)
    if credited_end > max(entered, ad.time("jobfinishedhookdone") or 0) + _STOPPING_SECONDS:
        return None, Flag.USAGE_IMPOSSIBLE
    return credited_end, None


def _how_it_ended(ad: JobAd, start: int, end: int | None) -> Exit:
    if has_completed(ad):
        return outcomes.own_exit(ad)
    entered = ad.time("enteredcurrentstatus")
    if ad.status in outcomes.INTERRUPTIONS and entered and end and entered <= end + _ROUNDING_SECONDS:
        return Exit(outcomes.INTERRUPTIONS[ad.status])
    if (ad.time("lastvacatetime") or 0) >= start:
        return outcomes.stopped_in(ad, was_held=holds.was_stopped_by_a_hold(ad))
    return Exit(RunEnding.UNKNOWN)
