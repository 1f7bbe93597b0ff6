"""Works out which runs a job had, from what sources have observed and from the scheduler's totals.

1. Observations of the same run become one. Two are the same run if they start in the same second, unless both starts
   were seen, or the first was over within that second.
2. A figure that cannot be true is dropped, and the run is flagged.
3. What the scheduler's totals hold beyond the known runs goes to one reconstructed run, if runs were missed. Otherwise
   it goes to the runs whose end nobody saw.
4. Runs that were guessed from an incomplete ad count only for what no other source has shown.
5. A run that still has no wall time is charged until it was last seen running.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from math import ceil
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_consumers.ledger import limits, precedence
from jobledger_consumers.ledger.state import EarlierRunTotals, GuessedRuns, JobState, RunGpuType, RunObservation
from jobledger_schemas.events import EarlierRuns
from jobledger_schemas.terms import Flag, RunEnding

Amount = TypeVar("Amount", int, float)

# These end the ids of the two kinds of run that have no start time of their own.
_RECONSTRUCTED = "reconstructed"
_REST_OF_GUESS = "rest"
_ENDED_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)


class ReconciledRun(Struct):
    """A run as it is charged, or all of a job's runs that nobody observed."""

    id: str
    run: RunObservation
    flags: set[Flag] = field(default_factory=set)
    # How many runs it counts as.
    count: int = 1

    @property
    def reconstructed(self) -> bool:
        return Flag.RUNS_RECONSTRUCTED in self.flags


def reconcile_runs(state: JobState, submit_time: int | None, *, running: bool) -> list[ReconciledRun]:
    """The job's runs in order of start, each once, with those that nobody observed as one."""
    observations = [run for run in state.run_observations if not _is_disproved(state, run)]
    # The guess from the fullest ad wins.
    guess = max(state.guessed_runs, key=attrgetter("rank"), default=None)
    totals = state.earlier_totals
    if guess and not observations:
        # The guess is all that there is, so it counts whole.
        observations, totals = [guess.last], EarlierRunTotals.before(guess.last, guess.earlier)
        guess = None
    runs = _possible_runs(state.id, observations, submit_time, running=running)
    if totals and totals.earlier.count:
        _account_for_totals(state.id, runs, totals, submit_time)
        _share_checkpoint_savings(runs, totals)
    if guess and state.last_start_at_end is None and not running:
        _add_rest_of_guess(state.id, runs, guess)
    _charge_until_last_seen(runs)
    _add_gpu_types(runs, state.gpu_types)
    return runs


def possible_run_ids(state: JobState) -> list[str]:
    """Every id that a run of this job has had at any stage of the fold."""
    ids = list(_run_ids(state.id, state.run_observations))
    if state.guessed_runs:
        ids += [*(f"{state.id}#{each.start_time}" for each in state.guessed_runs), f"{state.id}#{_REST_OF_GUESS}"]
    if state.guessed_runs or any(run.attempt > 1 for run in state.run_observations):
        ids.append(f"{state.id}#{_RECONSTRUCTED}")
    return ids


def _run_ids(job_id: str, runs: list[RunObservation]) -> Iterator[str]:
    # Not the attempt: sources disagree on that after a reconnect, and an id must not change as more is learnt.
    for start_time, in_that_second in groupby(runs, attrgetter("start_time")):
        for index, _ in enumerate(in_that_second):
            yield f"{job_id}#{start_time}.{index}" if index else f"{job_id}#{start_time}"


def _is_disproved(state: JobState, run: RunObservation) -> bool:
    """Whether format 1 took the run from an ad, and the job's end has since shown that it was not the job's own."""
    is_after_the_last = state.last_start_at_end is not None and run.start_time > state.last_start_at_end
    return is_after_the_last and run.start_time in state.doubted_starts


def _possible_runs(
    job_id: str, observations: list[RunObservation], submit_time: int | None, *, running: bool
) -> list[ReconciledRun]:
    distinct = _distinct(_without_misdated(_with_parts_combined(observations)))
    runs = [ReconciledRun(id_, run) for id_, run in zip(_run_ids(job_id, distinct), distinct, strict=True)]
    for each in runs:
        if each.run.ended is None and not (running and each is runs[-1]):
            each.run = replace(each.run, ended=RunEnding.UNKNOWN)
        if not limits.possible_start(each.run.start_time, submit_time):
            each.run = replace(each.run, wall_seconds=None)
            each.flags.add(Flag.USAGE_IMPOSSIBLE)
        _drop_impossible_figures(each)
    return runs


def _with_parts_combined(observations: list[RunObservation]) -> list[RunObservation]:
    """Makes one observation of those that each know a part of the same run."""
    runs = [each for each in observations if not each.trust]
    for _, in_that_second in groupby((each for each in observations if each.trust), attrgetter("start_time")):
        by_attempt = [list(parts) for _, parts in groupby(in_that_second, attrgetter("attempt"))]
        if len(by_attempt) > 1 and not by_attempt[0][0].attempt:
            # A source that does not know the attempt speaks of the last run to start in its second.
            uncounted = by_attempt.pop(0)
            by_attempt[-1] += uncounted
        runs += map(precedence.combined_run, by_attempt)
    return sorted(runs, key=attrgetter("start_time", "attempt"))


def _without_misdated(runs: list[RunObservation]) -> list[RunObservation]:
    """An ad's last run, under a start date that its owner has edited, is a run that was watched under its true one."""
    watched = {attempt: run for run in runs if run.observed for attempt in (run.attempt, _last_attempt(run))}
    return [run for run in runs if run.observed or not _is_misdated(run, watched.get(run.attempt))]


def _is_misdated(run: RunObservation, watched: RunObservation | None) -> bool:
    # Of a run whose end was not seen, the ad is all that there is to charge by.
    return watched is not None and watched.start_time != run.start_time and watched.wall_seconds is not None


def _distinct(observations: list[RunObservation]) -> list[RunObservation]:
    runs: list[RunObservation] = []
    for later in observations:
        if runs and _is_same_run(known := runs[-1], later):
            reconnects = max(_last_attempt(known), _last_attempt(later)) - known.attempt
            runs[-1] = replace(precedence.winner(known, later), attempt=known.attempt, reconnects=reconnects)
        else:
            runs.append(later)
    return runs


def _is_same_run(known: RunObservation, later: RunObservation) -> bool:
    """A run that is first seen after a reconnect has its own start, but a later attempt."""
    if known.start_time != later.start_time or (known.observed and later.observed):
        return False
    # Two runs share a second only if the first was over at once; wall time is rounded, so allow one.
    was_over = known.end_time is not None and known.end_time <= later.start_time + 1
    return not (was_over and _last_attempt(known) < later.attempt)


def _last_attempt(run: RunObservation) -> int:
    return run.attempt + run.reconnects


def _drop_impossible_figures(reconciled: ReconciledRun) -> None:
    run = reconciled.run
    impossible = [] if limits.possible_wall(run.wall_seconds) else ["wall_seconds", "end_time"]
    if not limits.possible_cpu(run.cpu_seconds, None if impossible else run.wall_seconds, run.cores):
        impossible.append("cpu_seconds")
    impossible += [name for name in ("cores", "gpus") if not limits.possible_count(getattr(run, name))]
    sizes = ("input_bytes", "output_bytes", "memory_peak_bytes", "memory_allocated_bytes")
    impossible += [name for name in sizes if not limits.possible_bytes(getattr(run, name))]
    if impossible:
        reconciled.run = replace(run, **dict.fromkeys(impossible))
        reconciled.flags.add(Flag.USAGE_IMPOSSIBLE)


def _account_for_totals(
    job_id: str, runs: list[ReconciledRun], totals: EarlierRunTotals, submit_time: int | None
) -> None:
    """Places what the scheduler counted beyond the known runs: in a reconstructed run, or in runs left unclosed."""
    covered = _runs_up_to(runs, totals)
    if not covered:
        return
    known = [each.run for each in covered]
    rest = _unexplained(totals.earlier, known)
    if rest.count <= 0:
        _share_among_unclosed(covered, rest.wall_seconds, rest.cpu_seconds)
        _give_rest_of_transfers(covered[-1], rest)
        return
    first_start = rest.start_time if limits.possible_start(rest.start_time, submit_time) else submit_time
    run = _reconstructed_run(known, rest, first_start)
    missed = ReconciledRun(f"{job_id}#{_RECONSTRUCTED}", run, {Flag.RUNS_RECONSTRUCTED}, rest.count)
    _drop_impossible_figures(missed)
    runs.append(missed)
    runs.sort(key=lambda each: (each.run.start_time, not each.reconstructed))


def _runs_up_to(runs: list[ReconciledRun], totals: EarlierRunTotals) -> list[ReconciledRun]:
    """The known runs that are in the totals, and last the run that the totals came with."""
    found = [each for each in runs if (each.run.start_time, each.run.attempt) <= (totals.start_time, totals.attempt)]
    if found and found[-1].run.start_time == totals.start_time:
        return found
    # The totals came with a misdated observation.
    return [each for each in runs if each.run.attempt <= totals.attempt]


def _unexplained(earlier: EarlierRuns, known: list[RunObservation]) -> EarlierRuns:
    """The totals of the runs before the last known one, less the known runs among them."""
    *before, last = known
    # The count is an estimate that a reconnect can inflate, so there must also be attempts left for the missed runs.
    attempts_left = last.attempt - 1 - sum(1 + run.reconnects for run in before)
    core_seconds = [(run.cores or 0) * (run.wall_seconds or 0) for run in before]
    return EarlierRuns(
        count=min(earlier.count - len(before), attempts_left),
        start_time=earlier.start_time,
        wall_seconds=_left(earlier.wall_seconds, [run.wall_seconds for run in before]),
        cpu_seconds=_left(earlier.cpu_seconds, [run.cpu_seconds for run in before]),
        core_seconds=_left(earlier.core_seconds, core_seconds),
        input_bytes=_left(earlier.input_bytes, [run.input_bytes for run in before]),
        output_bytes=_left(earlier.output_bytes, [run.output_bytes for run in before]),
    )


def _reconstructed_run(known: list[RunObservation], missed: EarlierRuns, first_start: int | None) -> RunObservation:
    """One run for all missed ones. It has the next run's hardware, and at most the time between the known runs."""
    gaps = list(_gaps(known, first_start))
    room = float(sum(end - start for start, end in gaps))
    following = next(run for run in known if run.start_time >= gaps[0][1])
    run = RunObservation(
        start_time=gaps[0][0],
        attempt=0,
        observed=False,
        cores=following.cores,
        gpus=following.gpus,
        ended=RunEnding.UNKNOWN,
        end_time=gaps[-1][1],
        wall_seconds=None if missed.wall_seconds is None else min(missed.wall_seconds, room),
        cpu_seconds=missed.cpu_seconds,
        input_bytes=missed.input_bytes,
        output_bytes=missed.output_bytes,
    )
    return _with_core_seconds(run, missed.core_seconds)


def _gaps(runs: list[RunObservation], first_start: int | None) -> Iterator[tuple[int, int]]:
    """The start and end of each span in which missed runs can have run."""
    first = runs[0]
    if first.attempt > 1:
        yield min(first_start or first.start_time, first.start_time), first.start_time
    for run, following in pairwise(runs):
        if _is_unclosed(run) or following.attempt > _last_attempt(run) + 1:
            yield min(run.end_time or run.start_time, following.start_time), following.start_time


def _with_core_seconds(run: RunObservation, core_seconds: float | None) -> RunObservation:
    """Missed runs need not have had the cores of the next. If theirs differed, the wall time gives way."""
    if not (run.wall_seconds and core_seconds) or core_seconds < run.wall_seconds:
        return run
    assumed = (run.cores or 0) * run.wall_seconds
    if abs(core_seconds - assumed) <= limits.ROUNDING_SECONDS * (run.cores or 1):
        return run
    cores = ceil(core_seconds / run.wall_seconds - 1e-9)
    return replace(run, cores=cores, wall_seconds=core_seconds / cores)


def _share_among_unclosed(runs: list[ReconciledRun], wall: float | None, cpu: float | None) -> None:
    """Each unclosed run in turn gets as much of the wall time as fits before the next run, and CPU in proportion."""
    for each, following in pairwise(runs):
        run = each.run
        if wall and _is_unclosed(run) and not each.flags:
            its_wall = min(wall, float(following.run.start_time - run.start_time))
            its_cpu = None if cpu is None else cpu * its_wall / wall
            each.run = replace(run, wall_seconds=its_wall, cpu_seconds=its_cpu, end_time=run.start_time + int(its_wall))
            each.flags.add(Flag.WALL_ESTIMATED)
            _drop_impossible_figures(each)
            wall -= its_wall
            cpu = _left(cpu, [its_cpu])


def _give_rest_of_transfers(last: ReconciledRun, rest: EarlierRuns) -> None:
    """An ad alone cannot tell its last run's transfers from the others', and counts all as the earlier runs'."""
    for name in ("input_bytes", "output_bytes"):
        amount = getattr(rest, name)
        if amount and getattr(last.run, name) is None and limits.possible_bytes(amount):
            last.run = replace(last.run, **{name: amount})


def _share_checkpoint_savings(runs: list[ReconciledRun], totals: EarlierRunTotals) -> None:
    """Gives what checkpoints saved beyond the known savings to the earlier runs that may have had them."""
    earlier = [each for each in runs if each.run.start_time < totals.start_time]
    left = _left(totals.earlier.saved_seconds, [_committed_seconds(each.run) for each in earlier])
    for each in earlier:
        if left and each.run.wall_seconds and _may_have_saved_unseen(each.run):
            saved = min(left, each.run.wall_seconds)
            each.run = replace(each.run, saved_seconds=saved)
            left -= saved


def _committed_seconds(run: RunObservation) -> float | None:
    """A run that ends by itself is committed whole."""
    return run.wall_seconds if run.ended in _ENDED_BY_ITSELF else run.saved_seconds


def _may_have_saved_unseen(run: RunObservation) -> bool:
    was_watched_to_its_end = run.observed and run.ended is not RunEnding.UNKNOWN
    return run.saved_seconds is None and not was_watched_to_its_end and run.ended not in _ENDED_BY_ITSELF


def _add_rest_of_guess(job_id: str, runs: list[ReconciledRun], guess: GuessedRuns) -> None:
    """No other source saw the job end, so the guess may hold time that the known runs lack.

    That time goes to the last run if it is unclosed, and otherwise to a further run.
    """
    earlier_wall = guess.earlier.wall_seconds if guess.earlier else None
    guessed_wall = (guess.last.wall_seconds or 0) + (earlier_wall or 0)
    rest = _left(guessed_wall, [each.run.wall_seconds for each in runs]) or 0.0
    if rest <= limits.ROUNDING_SECONDS or not limits.possible_wall(rest):
        return
    last = runs[-1].run
    if not _is_unclosed(last):
        start = max(round((guess.last.end_time or 0) - rest), last.end_time or last.start_time)
        last = replace(guess.last, start_time=start, cpu_seconds=None)
        runs.append(ReconciledRun(id=f"{job_id}#{_REST_OF_GUESS}", run=last))
    runs[-1].run = replace(last, wall_seconds=rest, end_time=last.start_time + round(rest))
    runs[-1].flags.add(Flag.WALL_ESTIMATED)


def _charge_until_last_seen(runs: list[ReconciledRun]) -> None:
    """An unclosed run that got nothing from the totals lasted at least as long as it was seen to."""
    for each in runs:
        wall = float((each.run.last_seen_time or 0) - each.run.start_time)
        if _is_unclosed(each.run) and wall > 0 and limits.possible_wall(wall) and not each.flags:
            each.run = replace(each.run, end_time=each.run.last_seen_time, wall_seconds=wall)
            each.flags.add(Flag.WALL_ESTIMATED)


def _add_gpu_types(runs: list[ReconciledRun], types: list[RunGpuType]) -> None:
    """A guessed run has its own. Missed runs have none, since they may have been on any machine."""
    names = {each.start_time: each.name for each in types}
    for each in runs:
        name = names.get(each.run.start_time, each.run.gpu_type) if each.run.gpus and not each.reconstructed else None
        if name != each.run.gpu_type:
            each.run = replace(each.run, gpu_type=name)


def _is_unclosed(run: RunObservation) -> bool:
    """Whether the run is over, but nobody saw it end and it has no wall time."""
    return run.ended is RunEnding.UNKNOWN and run.wall_seconds is None


def _left(total: Amount | None, known: Iterable[Amount | None]) -> Amount | None:
    """The total less the known parts of it, and never below 0."""
    return None if total is None else total - min(sum(value or 0 for value in known), total)
