"""Decides which source or event wins where two disagree. No rule depends on which of them came first.

Events (`rank_of`). The job's description, status and ad come from the event with:

1. the highest attempt, so that a later run reopens a job;
2. then a true end, which an end with the outcome `unknown` is not;
3. then the better source: in HTCondor the queue log, then history, then epoch history; in OpenPBS the most trusted;
4. then the later place in that source;
5. then the later reading, so that reading a file again, perhaps with other settings, wins.

The other parts of a state each have a rule in `_rank`. Who is charged for a run is what the job showed nearest to that
run's start (`attribution_rank`), and so is the type of its GPUs (`gpu_type_rank`).

Sources that each know a part, as OpenPBS's log and hook do, give their run or end a `trust` above 0. The state keeps
all such observations as they came, and the whole is made anew from them (`combined_run`, `merge_ends`):

- Each field comes from the most trusted observation that has it.
- But the earliest end time wins, since a source that repeats itself gives the time of the repeat.
- The largest allocation wins, and every early release of a host counts.
- A measured wall time beats an estimate. Of two estimates the smaller wins, since it knows of a suspension.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from jobledger_consumers.ledger.limits import ROUNDING_SECONDS
from jobledger_consumers.ledger.shares import shares_after_releases
from jobledger_consumers.ledger.state import (
    DagLink,
    EarlierRunTotals,
    EventRank,
    JobDescription,
    JobEnding,
    JobProgress,
    JobState,
    RunAttribution,
    RunObservation,
    SampleSummary,
)
from jobledger_schemas.events import Ad, End, Finished, Forwarding, Hold, Job, JobEvent, Run, RunEnded, RunStarted
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

Value = TypeVar("Value")
_Partial = TypeVar("_Partial", Job, End, RunObservation)

# When, in the life of a run, the job's attributes were seen. Stores keep these numbers.
_AFTER_THE_END, _AT_THE_END, _WHILE_RUNNING, _AT_THE_START = range(4)
# Two sources date one end this far apart at most, unless one of them heard of it late.
_SAME_END_SECONDS = 120
_WALL_DOUBTS = frozenset({Flag.WALL_ESTIMATED.value, Flag.WALL_INCONSISTENT.value})


def rank_of(event: JobEvent) -> EventRank:
    end = event.end if isinstance(event, Finished) else None
    is_unknown_end = end is not None and end.outcome is Outcome.UNKNOWN
    progress = JobProgress(
        attempt=event.status.attempt,
        truly_ended=event.status.state is State.FINISHED and not is_unknown_end,
        # Only a queue log has an origin above 0. History then beats epoch history by its generation, 1 against 0.
        source_rank=end.trust if end and end.trust else event.position.origin,
        generation=event.position.generation,
        offset=event.position.offset,
    )
    return EventRank(progress, event.read_time)


def attribution_rank(event: JobEvent, run: Run, *, is_remembered: bool = False) -> tuple[int, ...]:
    """How well the event's job and ad show what the run ran under. Stores keep the members in this order.

    With `is_remembered` it ranks `run.attribution`, which the producer has kept since it first saw the run.
    """
    if is_remembered:
        seen = _AT_THE_START if run.observed else _WHILE_RUNNING
    elif isinstance(event, RunStarted):
        seen = _AT_THE_START if event.observed else _WHILE_RUNNING
    elif isinstance(event, RunEnded):
        seen = _AT_THE_END if event.observed else _AFTER_THE_END
    else:
        ended_with_the_run = (event.status.since or 0) <= (run.end_time or 0) + ROUNDING_SECONDS
        seen = _AT_THE_END if ended_with_the_run else _AFTER_THE_END
    return seen, run.trust, event.position.offset, int(event.read_time)


def gpu_type_rank(run: Run) -> tuple[int, ...]:
    """How well the run shows the type that its GPUs had at its start. Stores keep the members in this order.

    An owner can edit the type afterwards. So a source that saw the start wins even if it saw no type there.
    """
    return int(run.observed), int(bool(run.gpu_type)), int(run.ended is None), run.attempt, run.trust


def _rank(part: Any) -> Any:
    """What a part of a state is ranked by. The greater wins, and in a tuple the first member that differs decides."""
    match part:
        case JobDescription() | RunAttribution():
            return part.rank
        case JobEnding():
            # Whoever watched the job end knows its first end time; the queue may show a later one afterwards.
            return part.rank.progress.attempt, part.rank.progress.truly_ended, part.observed, part.rank
        case RunObservation():
            return _run_rank(part)
        case EarlierRunTotals():
            return _totals_rank(part)
        case DagLink():
            # A source that has read only a sub-DAG does not know the top-level one.
            return part.root is not None, part.rank
        case Forwarding():
            return part.job_id is not None
        case SampleSummary():
            return part.summary.samples, part.summary.final, part.time
        case Hold():
            return 0
        case int() | str():
            return part
    return part.rank


def _run_rank(run: RunObservation) -> tuple[Any, ...]:
    """The observation that knows the most of how the run ended wins."""
    return (
        run.ended is not None,
        run.wall_seconds is not None,
        run.attempt + run.reconnects,
        run.observed,
        not run.flags,
        run.ended is not RunEnding.UNKNOWN,
        run.wall_seconds or 0,
        run.cpu_seconds or 0,
        run.saved_seconds or 0,
        run.last_seen_time or 0,
        len(run.shares),
        run.cores is not None,
    )


def _totals_rank(totals: EarlierRunTotals) -> tuple[Any, ...]:
    """The totals that came with the latest run win."""
    transferred = (totals.earlier.input_bytes or 0) + (totals.earlier.output_bytes or 0)
    return totals.start_time, totals.observed, totals.attempt, transferred, totals.earlier.saved_seconds or 0


def rescue_rank(dag_id: str) -> str:
    """If sources disagree on which DAG job a rescue run continues, one has missed a run, so the later epoch wins."""
    return dag_id.rpartition("#")[2].zfill(20)


def winner(known: Value | None, offered: Value, rank: Callable[[Any], Any] = _rank) -> Value:
    """The one to keep, of two versions of the same part of a state. None loses to anything."""
    if known is None:
        return offered
    if offered is None or known == offered:
        return known
    known_rank, offered_rank = rank(known), rank(offered)
    if known_rank != offered_rank:
        return known if known_rank > offered_rank else offered
    # Any rule would do for a tie, so long as it does not depend on which came first.
    return max(known, offered, key=lambda value: msgspec.json.encode(value, order="deterministic"))


def merge_ends(state: JobState, other: JobState) -> None:
    """Keeps the winning end, and one observation of the latest attempt's end for each degree of trust."""
    state.ending = winner(state.ending, other.ending)
    for offered in other.end_observations:
        by_trust = {each.end.trust: each for each in state.end_observations}
        by_trust[offered.end.trust] = winner(by_trust.get(offered.end.trust), offered)
        ranked = sorted(by_trust.values(), key=_rank, reverse=True)
        state.end_observations = [
            each for each in ranked if each.rank.progress.attempt == ranked[0].rank.progress.attempt
        ]
    if len(state.end_observations) > 1:
        _complete_end(state)


def _complete_end(state: JobState) -> None:
    """Where the state's job, end and ad are the most trusted source's, fills in what only the other sources know."""
    best_rank = state.end_observations[0].rank
    if state.description and state.description.rank == best_rank:
        state.description = replace(state.description, job=_combined_job([each.job for each in state.end_observations]))
    if state.ending and state.ending.rank == best_rank:
        state.ending = replace(state.ending, end=_combined_end([each.end for each in state.end_observations]))
    ads = [each.ad for each in state.end_observations if each.ad]
    if ads and state.ad_source and state.ad_source.rank == best_rank:
        state.replace_ad(_combined_ad(ads))


def _combined_job(jobs: list[Job]) -> Job:
    labels = dict(ChainMap(*(job.labels for job in jobs)))
    flags = {flag for job in jobs for flag in job.flags}
    return replace(_filled_in(jobs), labels=labels, flags=tuple(sorted(flags)))


def _combined_end(ends: list[End]) -> End:
    agreeing = [end for end in ends if end.outcome is ends[0].outcome]
    seen = [end for end in ends if Flag.END_NOT_SEEN not in end.flags] or ends
    return replace(_filled_in(agreeing), time=_earliest(end.time for end in seen))


def _combined_ad(ads: list[Ad]) -> Ad:
    attributes = dict(ChainMap(*(ad.attributes for ad in ads)))
    bookkeeping = dict(ChainMap(*(ad.bookkeeping for ad in ads)))
    return Ad(attributes, bookkeeping, truncated=any(ad.truncated for ad in ads))


def combined_run(observations: list[RunObservation]) -> RunObservation:
    """The whole run, from sources that each know a part of it."""
    if len(observations) == 1:
        return observations[0]
    ranked = sorted(observations, key=lambda each: (each.ended is not None, each.trust, each.attempt), reverse=True)
    believed = _without_presumed_ends(ranked)
    wall_seconds, wall_doubts = _wall_time(believed)
    flags = {flag for each in believed for flag in each.flags} - _WALL_DOUBTS | wall_doubts
    # The size of its nodes is in doubt only if no source knows it.
    if any(each.cores is not None for each in _unflagged(ranked, Flag.CORES_MISSING)):
        flags.discard(Flag.CORES_MISSING)
    run = replace(
        _filled_in(believed),
        # These three say one thing together: a run that was removed has no exit code, whatever another source shows.
        ended=believed[0].ended,
        exit_code=believed[0].exit_code,
        exit_signal=believed[0].exit_signal,
        attempt=max(each.attempt for each in believed),
        end_time=_earliest(each.end_time for each in believed),
        wall_seconds=wall_seconds,
        flags=tuple(sorted(flags)),
    )
    return _with_largest_allocation(run, ranked)


def _without_presumed_ends(observations: list[RunObservation]) -> list[RunObservation]:
    """An end that a source only presumes counts for nothing once another has seen the end."""
    not_presumed = _unflagged(observations, Flag.END_NOT_SEEN)
    return not_presumed if any(each.ended is not None for each in not_presumed) else observations


def _wall_time(observations: list[RunObservation]) -> tuple[float | None, set[str]]:
    """The wall time that wins, and the flags that cast doubt on it."""
    candidates = _wall_time_candidates(observations)
    if not candidates:
        return None, set()
    undoubted = _unflagged(candidates, *_WALL_DOUBTS)
    best = undoubted[0] if undoubted else min(candidates, key=attrgetter("wall_seconds"))
    flags = {flag for each in candidates if each.wall_seconds == best.wall_seconds for flag in each.flags}
    return best.wall_seconds, flags & _WALL_DOUBTS


def _wall_time_candidates(observations: list[RunObservation]) -> list[RunObservation]:
    """Those that measured a wall time, or else estimated one, and did not hear of the end late."""
    timed = [each for each in observations if each.wall_seconds is not None]
    measured = _unflagged(timed, Flag.WALL_ESTIMATED) or timed
    first_end = _earliest(each.end_time for each in measured) or 0
    return [each for each in measured if (each.end_time or 0) <= first_end + _SAME_END_SECONDS]


def _with_largest_allocation(run: RunObservation, observations: list[RunObservation]) -> RunObservation:
    """Trust does not count here: a source may show only what was asked for, or what was left at the end."""
    largest = max(observations, key=_allocation_size)
    amounts = _filled_in([largest, run])
    return replace(
        run,
        cores=amounts.cores,
        gpus=amounts.gpus,
        memory_allocated_bytes=amounts.memory_allocated_bytes,
        hosts=largest.hosts or next((each.hosts for each in observations if each.hosts), ()),
        shares=shares_after_releases(largest, observations),
    )


def _allocation_size(run: Run) -> tuple[int, ...]:
    return run.cores or 0, run.gpus or 0, len(run.hosts), run.memory_allocated_bytes or 0, len(run.shares)


def _unflagged(observations: list[RunObservation], *flags: str) -> list[RunObservation]:
    return [each for each in observations if set(flags).isdisjoint(each.flags)]


def _filled_in(ranked: Sequence[_Partial]) -> _Partial:
    """The first, with each field that it lacks from the next that has it."""
    whole = ranked[0]
    for other in ranked[1:]:
        lacking = (name for name in whole.__struct_fields__ if getattr(whole, name) is None)
        whole = replace(whole, **{name: getattr(other, name) for name in lacking})
    return whole


def _earliest(times: Iterable[int | None]) -> int | None:
    return min(filter(None, times), default=None)
