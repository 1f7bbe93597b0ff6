"""Adds an event to a job's state.

An event first becomes a small state of its own, which is then merged like any other. Each part of the merged state is
a union, a maximum, or the winner by `precedence`, which is why order and repetition cannot matter.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from jobledger_consumers.ledger import precedence
from jobledger_consumers.ledger.attribution import EventWithRun, attributes_in, attributions_in
from jobledger_consumers.ledger.holds import MAX_FULL_HOLDS
from jobledger_consumers.ledger.precedence import winner
from jobledger_consumers.ledger.samples import merge_summary, summary_of
from jobledger_consumers.ledger.state import (
    AliasClaim,
    DagLink,
    EarlierRunTotals,
    EndObservation,
    Erased,
    GuessedRuns,
    JobDescription,
    JobEnding,
    JobState,
    RunGpuType,
    RunObservation,
    joined_ad,
    new_state,
)
from jobledger_schemas import events
from jobledger_schemas.events import MAX_GPU_TYPE_LENGTH, Finished, Hold, JobEvent, Run, Sample
from jobledger_schemas.terms import FailureClass, Outcome

Value = TypeVar("Value")

_MAX_HOLD_TIMES = 20_000
_MAX_REMOTE_JOBS = 100
_start_time = attrgetter("start_time")
_observation_key = attrgetter("start_time", "attempt", "trust")


def merge(state: JobState, event: JobEvent | Sample, rule_attributes: Collection[str] = ()) -> None:
    """Adds what the event says to the state, in place. Each run keeps its own values of the ad's `rule_attributes`."""
    if isinstance(event, Sample):
        if summary := summary_of(event):
            state.sample_summaries = merge_summary(state.sample_summaries, summary, state.owner)
    elif isinstance(event, events.Aliased):
        _add_sorted(state.alias_of, [AliasClaim(event.job.id, event.job.owner or "", event.job.submit_time or 0)])
    else:
        merge_state(state, _state_of(event, rule_attributes))


def merge_state(state: JobState, other: JobState) -> None:
    """Adds all that another state of the job holds to the state, in place, as if its events had come."""
    state.description = winner(state.description, other.description)
    state.submission_seen |= other.submission_seen
    state.dag_link = winner(state.dag_link, other.dag_link)
    state.rescue_of = winner(state.rescue_of, other.rescue_of, precedence.rescue_rank)
    if other.ad_source:
        known = (state.ad_source, state.ad) if state.ad_source else None
        state.ad_source, state.ad = winner(known, (other.ad_source, other.ad), lambda pair: pair[0].rank)
    _merge_runs(state, other)
    _merge_holds(state, other)
    _merge_related_jobs(state, other)
    if other.erased:
        state.erased = _merged_payers(state.erased or other.erased, other.erased)
    for summary in other.sample_summaries:
        state.sample_summaries = merge_summary(state.sample_summaries, summary, state.owner)
    precedence.merge_ends(state, other)
    # Samples that came before their job may be in another's name.
    if state.sample_summaries and state.owner:
        state.sample_summaries = [each for each in state.sample_summaries if each.owner == state.owner]


def is_news(state: JobState, event: JobEvent | Sample) -> bool:
    """Whether it is certain that the event has not been merged into the state before."""
    if isinstance(event, events.Aliased):
        return False
    if isinstance(event, Sample):
        # A later summary may have replaced it since; but that one is then given again too.
        return summary_of(event) not in state.sample_summaries
    return state.description is None or precedence.rank_of(event).progress > state.description.rank.progress


def is_ad_superseded(event: JobEvent, end: Finished) -> bool:
    """Whether it is certain that the event's ad adds nothing to a state into which that end is merged too."""
    if end.ad is None or end.job.id != event.job.id:
        return False
    match event:
        case events.Submitted() | events.Updated():
            return precedence.rank_of(event) < precedence.rank_of(end)
        case events.RunStarted(run=run) | events.RunEnded(run=run) if run.ended is not None:
            last = end.runs[-1] if end.runs and not end.runs_guessed else None
            if last is None or last.ended is None or last.start_time != run.start_time:
                return False
            return precedence.attribution_rank(event, run) < precedence.attribution_rank(end, last)
    return not isinstance(event, Finished)


def _state_of(event: JobEvent, rule_attributes: Collection[str]) -> JobState:
    """What the event alone says. It is only fit to be merged: its lists are neither sorted nor limited."""
    job, rank = event.job, precedence.rank_of(event)
    state = new_state(job.id)
    state.description = JobDescription(rank, job, event.status)
    state.forwarding = job.forwarding
    state.forwarded_from = job.forwarded_from or None
    state.hold_count = event.status.hold_count if event.observed else 0
    if job.dag:
        state.rescue_of = job.dag.rescue_of or None
        state.dag_link = DagLink(rank, job.dag.parent, job.dag.root) if job.dag.parent else None
    if isinstance(event, (events.Submitted, events.Updated, Finished)) and event.ad:
        state.set_ad(event.ad, rank)
    _record_change(state, event, rule_attributes)
    return state


def _record_change(state: JobState, event: JobEvent, rule_attributes: Collection[str]) -> None:
    match event:
        case events.Submitted():
            state.submission_seen = event.observed
        case events.RunStarted() | events.RunEnded():
            _record_runs(state, event, (event.run,), rule_attributes)
            if event.run.ended is None and event.run.last_seen_time is None:
                state.followed_start = event.run.start_time
        case events.Held():
            state.holds = [event.hold]
        case events.Released() if event.status.since is not None:
            state.releases = [(event.status.hold_count, event.status.since)]
        case Finished():
            _record_end(state, event, rule_attributes)


def _record_end(state: JobState, event: Finished, rule_attributes: Collection[str]) -> None:
    rank = precedence.rank_of(event)
    state.ending = JobEnding(rank=rank, observed=event.observed, end=event.end)
    state.holds = list(event.holds)
    if event.end.trust:
        state.end_observations = [EndObservation(rank, event.job, event.end, event.ad)]
    if not event.runs_guessed:
        _record_runs(state, event, event.runs, rule_attributes)
        if event.end.outcome is not Outcome.UNKNOWN:
            state.last_start_at_end = event.runs[-1].start_time if event.runs else 0
    elif event.runs:
        last = replace(_observation_of(event.runs[-1]), gpu_type=_gpu_type_of(event.runs[-1]))
        state.guessed_runs = [GuessedRuns(last.start_time, (len(joined_ad(event.ad)),), last, event.earlier)]


def _record_runs(state: JobState, event: EventWithRun, runs: tuple[Run, ...], rule_attributes: Collection[str]) -> None:
    if not runs:
        return
    state.run_observations = [_observation_of(run) for run in runs]
    state.earlier_totals = EarlierRunTotals.before(runs[-1], event.earlier)
    state.attributions = list(attributions_in(event, runs))
    state.gpu_types = [
        RunGpuType(run.start_time, precedence.gpu_type_rank(run), _gpu_type_of(run)) for run in runs if run.gpus
    ]
    if attributes := attributes_in(event, runs[-1], rule_attributes):
        state.run_attributes = [attributes]


def _observation_of(run: Run) -> RunObservation:
    """The run without its attribution and its GPU type, which the state keeps apart."""
    return RunObservation(*astuple(replace(run, attribution=None, gpu_type=None)))


def _gpu_type_of(run: Run) -> str | None:
    return run.gpu_type[:MAX_GPU_TYPE_LENGTH] if run.gpus and run.gpu_type else None


def _merge_runs(state: JobState, other: JobState) -> None:
    _add_sorted(state.run_observations, other.run_observations, key=_observation_key)
    _add_sorted(state.guessed_runs, other.guessed_runs, key=_start_time)
    _add_sorted(state.attributions, other.attributions, key=_start_time)
    _add_sorted(state.run_attributes, other.run_attributes, key=_start_time)
    _add_sorted(state.gpu_types, other.gpu_types, key=_start_time)
    _add_sorted(state.doubted_starts, other.doubted_starts)
    state.earlier_totals = winner(state.earlier_totals, other.earlier_totals)
    state.last_start_at_end = winner(state.last_start_at_end, other.last_start_at_end)
    state.followed_start = winner(state.followed_start, other.followed_start)


def _merge_holds(state: JobState, other: JobState) -> None:
    state.hold_count = max(state.hold_count, other.hold_count)
    _add_sorted(state.hold_starts, other.hold_starts)
    _add_sorted(state.releases, other.releases)
    for hold in other.holds:
        _merge_hold(state, hold)
    del state.hold_starts[_MAX_HOLD_TIMES:]
    del state.releases[_MAX_HOLD_TIMES:]


def _merge_hold(state: JobState, hold: Hold) -> None:
    _add_sorted(state.hold_starts, [(hold.number, hold.time or 0, (hold.failure_class or FailureClass.UNKNOWN).value)])
    if hold.release_time is not None:
        _add_sorted(state.releases, [(hold.number, hold.release_time)])
    # Holds without a time are kept apart, so that those which only a counter shows push out none that was watched.
    _add_sorted(state.holds, [replace(hold, release_time=None)], key=lambda each: (each.number, each.time is not None))
    alike = [each for each in state.holds if (each.time is None) == (hold.time is None)]
    for oldest in alike[:-MAX_FULL_HOLDS]:
        state.holds.remove(oldest)


def _merge_related_jobs(state: JobState, other: JobState) -> None:
    _add_sorted(state.alias_of, other.alias_of)
    state.forwarding = winner(state.forwarding, other.forwarding)
    state.forwarded_from = winner(state.forwarded_from, other.forwarded_from)
    state.outlived_its_source |= other.outlived_its_source
    _add_sorted(state.remote_jobs, other.remote_jobs)
    _add_sorted(state.known_as_by, other.known_as_by)
    del state.remote_jobs[_MAX_REMOTE_JOBS:]
    del state.known_as_by[_MAX_REMOTE_JOBS:]


def _merged_payers(known: Erased, offered: Erased) -> Erased:
    """Here alone order matters: a run keeps the payer that it has, as a replay may know less or meet other rules."""
    runs = {each.start_time: each for each in (*offered.runs, *known.runs)}
    job = max(filter(None, (known.job, offered.job)), key=_start_time, default=None)
    provisional = () if job or runs else known.provisional or offered.provisional
    return Erased(known.pseudonym, job, sorted(runs.values(), key=_start_time), provisional)


def _add_sorted(known: list[Value], offered: Iterable[Value], key: Callable[[Value], Any] = lambda each: each) -> None:
    """Adds values to a list that is sorted by `key`. Of two with the same key, the winner stays."""
    for value in offered:
        place = key(value)
        index = bisect_left(known, place, key=key)
        if index < len(known) and key(known[index]) == place:
            known[index] = winner(known[index], value)
        else:
            known.insert(index, value)
