"""From the sightings of a job's runs to the runs that it is charged for."""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil
from operator import attrgetter

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_consumers.ledger.limits import (
    possible_bytes,
    possible_count,
    possible_cpu,
    possible_start,
    possible_wall,
)
from jobledger_consumers.ledger.merge import better_sighting
from jobledger_consumers.ledger.state import Credit, GuessedRuns, JobState, Sighting
from jobledger_consumers.ledger.views import completed_runs
from jobledger_schemas.events import EarlierRuns
from jobledger_schemas.terms import Flag, RunEnding

_RECONSTRUCTED = "reconstructed"
_REST = "rest"
_ROUNDING_SECONDS = 2
_BY_ITSELF = (RunEnding.EXITED, RunEnding.SIGNALLED)
_SIZES = ("input_bytes", "output_bytes", "memory_peak_bytes", "memory_allocated_bytes")


class SettledRun(Struct):
    id: str
    run: Sighting
    flags: set[Flag] = field(default_factory=set)
    reconstructed: bool = False
    count: int = 1


def settle_runs(state: JobState, submit_time: int | None, *, running: bool) -> list[SettledRun]:
    """The job's runs in order of start, each once, with those that nobody observed as one."""
    sightings, credit = [run for run in state.sightings if not _is_disproved(state, run)], state.credit
    guessed = max(state.guessed_runs, key=attrgetter("rank"), default=None)
    if guessed and not sightings:
        last = guessed.last
        credit = Credit(last.start_time, last.observed, last.attempt, guessed.earlier) if guessed.earlier else None
        sightings, guessed = [last], None
    runs = _settled(state.id, sightings, credit, submit_time, running=running)
    if guessed and state.last_start_at_end is None and not running:
        _add_rest_of_guess(state.id, runs, guessed)
    for settled in runs:
        _keep_time_seen(settled)
    return runs


def _is_disproved(state: JobState, run: Sighting) -> bool:
    is_after_the_last = state.last_start_at_end is not None and run.start_time > state.last_start_at_end
    return is_after_the_last and run.start_time in state.doubted_starts


def _settled(
    job_id: str, sightings: list[Sighting], credit: Credit | None, submit_time: int | None, *, running: bool
) -> list[SettledRun]:
    distinct = _distinct(_without_misdated(completed_runs(sightings))) if len(sightings) > 1 else sightings
    runs = list(map(SettledRun, _ids(job_id, distinct), distinct))
    for settled in runs:
        if settled.run.ended is None and not (running and settled is runs[-1]):
            settled.run = replace(settled.run, ended=RunEnding.UNKNOWN)
        if not possible_start(settled.run.start_time, submit_time):
            settled.run = replace(settled.run, wall_seconds=None)
            settled.flags.add(Flag.USAGE_IMPOSSIBLE)
        _set_aside_impossible(settled)
    if credit and credit.earlier.count:
        if not possible_start(credit.earlier.start_time, submit_time):
            credit = replace(credit, earlier=replace(credit.earlier, start_time=submit_time))
        if missed := _account_for_credit(job_id, runs, credit):
            _set_aside_impossible(missed)
            runs.append(missed)
            runs.sort(key=lambda settled: (settled.run.start_time, not settled.reconstructed))
        _share_savings(runs, credit)
    return runs


def _share_savings(runs: list[SettledRun], credit: Credit) -> None:
    """Give what checkpoints saved beyond the known savings to the earlier runs that may have had them."""
    earlier = [each for each in runs if each.run.start_time < credit.start_time]
    # A run that ends by itself is committed whole.
    known = [each.run.wall_seconds if each.run.ended in _BY_ITSELF else each.run.saved_seconds for each in earlier]
    left = _remainder(credit.earlier.saved_seconds, known) or 0.0
    for settled in earlier:
        run = settled.run
        is_unknown = run.saved_seconds is None and not (run.observed and run.ended is not RunEnding.UNKNOWN)
        if left and is_unknown and run.wall_seconds and run.ended not in _BY_ITSELF:
            settled.run = replace(run, saved_seconds=min(left, run.wall_seconds))
            left -= min(left, run.wall_seconds)


def _add_rest_of_guess(job_id: str, runs: list[SettledRun], guessed: GuessedRuns) -> None:
    """No other source saw the job end, so the guess may tell of time that the known runs lack."""
    total = (guessed.last.wall_seconds or 0) + ((guessed.earlier and guessed.earlier.wall_seconds) or 0)
    rest, last = _remainder(total, [each.run.wall_seconds for each in runs]) or 0.0, runs[-1].run
    if rest <= _ROUNDING_SECONDS or not possible_wall(rest):
        return
    if not _is_unclosed(last):
        start = max(round((guessed.last.end_time or 0) - rest), last.end_time or last.start_time)
        runs.append(SettledRun(f"{job_id}#{_REST}", replace(guessed.last, start_time=start, cpu_seconds=None)))
    run = runs[-1].run
    runs[-1].run = replace(run, wall_seconds=rest, end_time=run.start_time + round(rest))
    runs[-1].flags.add(Flag.WALL_ESTIMATED)


def _keep_time_seen(settled: SettledRun) -> None:
    """A run whose end nobody saw, and for which nothing was credited, lasted at least as long as it was seen to."""
    run = settled.run
    wall = float((run.last_seen_time or 0) - run.start_time)
    if _is_unclosed(run) and wall > 0 and possible_wall(wall) and not settled.flags:
        settled.run = replace(run, end_time=run.last_seen_time, wall_seconds=wall)
        settled.flags.add(Flag.WALL_ESTIMATED)


def possible_run_ids(state: JobState) -> list[str]:
    """Every id that a run of this job has had at any stage of the fold."""
    ids = _ids(state.id, state.sightings)
    if state.guessed_runs:
        ids += [*(f"{state.id}#{each.start_time}" for each in state.guessed_runs), f"{state.id}#{_REST}"]
    if state.guessed_runs or any(sighting.attempt > 1 for sighting in state.sightings):
        ids.append(f"{state.id}#{_RECONSTRUCTED}")
    return ids


def _ids(job_id: str, in_order: list[Sighting]) -> list[str]:
    # Not the attempt: sources disagree on that after a reconnect, and an id must not change as more is learnt.
    ids, second, before = [], None, 0
    for run in in_order:
        second, before = run.start_time, before + 1 if run.start_time == second else 0
        ids.append(f"{job_id}#{second}.{before}" if before else f"{job_id}#{second}")
    return ids


def _without_misdated(sightings: list[Sighting]) -> list[Sighting]:
    """An ad's last run, under a start date that its owner has edited, is a run that we watched under its true one."""
    if all(run.observed for run in sightings):
        return sightings
    watched = {attempt: run for run in sightings if run.observed for attempt in (run.attempt, _last_attempt(run))}
    return [run for run in sightings if run.observed or not _is_misdated(run, watched.get(run.attempt))]


def _is_misdated(run: Sighting, watched: Sighting | None) -> bool:
    # Of a run that we did not see end, the ad is all that there is to charge by.
    return watched is not None and watched.start_time != run.start_time and watched.wall_seconds is not None


def _distinct(sightings: list[Sighting]) -> list[Sighting]:
    runs: list[Sighting] = []
    for sighting in sightings:
        if runs and _same_run(known := runs[-1], sighting):
            reconnects = max(_last_attempt(known), _last_attempt(sighting)) - known.attempt
            runs[-1] = replace(better_sighting(known, sighting), attempt=known.attempt, reconnects=reconnects)
        else:
            runs.append(sighting)
    return runs


def _same_run(known: Sighting, later: Sighting) -> bool:
    """A run first seen after a reconnect has its own start, but a later attempt."""
    if known.start_time != later.start_time or (known.observed and later.observed):
        return False
    # Two runs share a second only if the first was over at once; wall time is rounded, so allow one.
    was_over = known.end_time is not None and known.end_time <= later.start_time + 1
    return not (was_over and _last_attempt(known) < later.attempt)


def _last_attempt(run: Sighting) -> int:
    return run.attempt + run.reconnects


def _set_aside_impossible(settled: SettledRun) -> None:
    run = settled.run
    changes: dict[str, None] = {}
    if not possible_wall(run.wall_seconds):
        changes["wall_seconds"] = changes["end_time"] = None
    if not possible_cpu(run.cpu_seconds, None if changes else run.wall_seconds, run.cores):
        changes["cpu_seconds"] = None
    if not possible_count(run.cores):
        changes["cores"] = None
    if not possible_count(run.gpus):
        changes["gpus"] = None
    for name in _SIZES:
        if (amount := getattr(run, name)) and not possible_bytes(amount):
            changes[name] = None
    if changes:
        settled.run = replace(run, **changes)
        settled.flags.add(Flag.USAGE_IMPOSSIBLE)


def _account_for_credit(job_id: str, runs: list[SettledRun], credit: Credit) -> SettledRun | None:
    """Place what the scheduler credited beyond the known runs: in a reconstructed run, or in runs left unclosed."""
    upto = [each for each in runs if (each.run.start_time, each.run.attempt) <= (credit.start_time, credit.attempt)]
    if not upto or upto[-1].run.start_time != credit.start_time:
        # It came with a misdated sighting.
        upto = [each for each in runs if each.run.attempt <= credit.attempt]
    if not upto:
        return None
    before = [each.run for each in upto[:-1]]
    earlier = credit.earlier
    wall = _remainder(earlier.wall_seconds, [run.wall_seconds for run in before])
    cpu = _remainder(earlier.cpu_seconds, [run.cpu_seconds for run in before])
    # The count is an estimate that a reconnect can inflate, so there must also be attempts left for the missed runs.
    attempts_left = upto[-1].run.attempt - 1 - sum(1 + run.reconnects for run in before)
    missed = min(earlier.count - len(before), attempts_left)
    if missed <= 0:
        _share_among_unclosed(upto, wall, cpu)
        _give_rest_of_transfers(upto[-1], earlier, before)
        return None
    holes = list(_holes([each.run for each in upto], earlier.start_time))
    room = float(sum(end - start for start, end in holes))
    nearest = next(each.run for each in upto if each.run.start_time >= holes[0][1])
    run = Sighting(
        start_time=holes[0][0],
        attempt=0,
        observed=False,
        cores=nearest.cores,
        gpus=nearest.gpus,
        ended=RunEnding.UNKNOWN,
        end_time=holes[-1][1],
        wall_seconds=None if wall is None else min(wall, room),
        cpu_seconds=cpu,
        input_bytes=_bytes_left(earlier.input_bytes, [run.input_bytes for run in before]),
        output_bytes=_bytes_left(earlier.output_bytes, [run.output_bytes for run in before]),
    )
    known = [(each.cores or 0) * (each.wall_seconds or 0) for each in before]
    run = _with_core_seconds(run, _remainder(earlier.core_seconds, list(known)))
    return SettledRun(f"{job_id}#{_RECONSTRUCTED}", run, {Flag.RUNS_RECONSTRUCTED}, reconstructed=True, count=missed)


def _with_core_seconds(run: Sighting, core_seconds: float | None) -> Sighting:
    """Missed runs need not have had the cores of the next. If theirs differed, the wall time gives way."""
    wall, assumed = run.wall_seconds, (run.cores or 0) * (run.wall_seconds or 0)
    if (
        not (wall and core_seconds)
        or core_seconds < wall
        or abs(core_seconds - assumed) <= _ROUNDING_SECONDS * (run.cores or 1)
    ):
        return run
    cores = ceil(core_seconds / wall - 1e-9)
    return replace(run, cores=cores, wall_seconds=core_seconds / cores)


def _remainder(credited: float | None, known: list[float | None]) -> float | None:
    return None if credited is None else max(credited - sum(value or 0 for value in known), 0.0)


def _bytes_left(credited: int | None, known: list[int | None]) -> int | None:
    return None if credited is None else max(credited - sum(value or 0 for value in known), 0)


def _give_rest_of_transfers(last: SettledRun, earlier: EarlierRuns, before: list[Sighting]) -> None:
    """An ad alone cannot tell its last run's transfers from the others', and credits all to those."""
    for name in ("input_bytes", "output_bytes"):
        rest = _bytes_left(getattr(earlier, name), [getattr(run, name) for run in before])
        if rest and getattr(last.run, name) is None and possible_bytes(rest):
            last.run = replace(last.run, **{name: rest})


def _is_unclosed(run: Sighting) -> bool:
    return run.ended is RunEnding.UNKNOWN and run.wall_seconds is None


def _holes(runs: list[Sighting], first_start: int | None) -> Iterator[tuple[int, int]]:
    """The spans in which missed runs can have run."""
    first = runs[0]
    if first.attempt > 1:
        yield min(first_start or first.start_time, first.start_time), first.start_time
    for run, following in pairwise(runs):
        if _is_unclosed(run) or following.attempt > _last_attempt(run) + 1:
            yield min(run.end_time or run.start_time, following.start_time), following.start_time


def _share_among_unclosed(runs: list[SettledRun], wall: float | None, cpu: float | None) -> None:
    for settled, following in pairwise(runs):
        run = settled.run
        if wall and _is_unclosed(run) and not settled.flags:
            share = min(wall, float(following.run.start_time - run.start_time))
            cpu_share = None if cpu is None else cpu * share / wall
            settled.run = replace(run, wall_seconds=share, cpu_seconds=cpu_share, end_time=run.start_time + int(share))
            settled.flags.add(Flag.WALL_ESTIMATED)
            _set_aside_impossible(settled)
            wall, cpu = wall - share, _remainder(cpu, [cpu_share])
