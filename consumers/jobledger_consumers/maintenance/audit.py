"""Compares what a schedd's history says of finished jobs with what the store has, and repairs the store from it."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.erasing import guarded
from jobledger_consumers.indexer.fold import index_jobs, merge_facts
from jobledger_consumers.ledger.aliases import id_with_the_record
from jobledger_consumers.ledger.derive import Records, derive
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.samples import SAMPLE_FLAGS
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.policies import policy_for_reading
from jobledger_consumers.stores.protocols import Store
from jobledger_consumers.stores.prune_marks import pruned_before
from jobledger_schemas.events import Finished, JobEvent
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord
from jobledger_schemas.terms import Flag

_EXACT = ("owner", "group", "project", "state", "outcome", "exit_code", "exit_signal")
_FIGURES = ("hold_count", "run_count", "wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds")
# Wall time is rounded once for each shadow.
_ROUNDING_SECONDS = 2
HARMLESS_FLAGS = SAMPLE_FLAGS | {Flag.SCORE_MISSING, Flag.COST_INCOMPLETE}


class Difference(NamedTuple):
    """A job's end in history, and in words how the store differs from it."""

    event: Finished
    problem: str


class HistoryAudit:
    """Checks the jobs that ended from `start` up to `end`, batch by batch, and keeps count."""

    def __init__(self, store: Store, start: int | None, end: int | None, *, repair: bool) -> None:
        self._store = store
        self._guard = DuplicateSourceGuard(store)
        self._start = start
        self._end = end
        self._repair = repair
        self.checked = 0
        self.different = 0
        self.unrepaired = 0
        # The earliest end of any job in history, also outside the period.
        self.oldest_end: int | None = None

    @property
    def covers_period(self) -> bool:
        """Whether history reaches back to the start of the period."""
        return self.oldest_end is not None and (self._start is None or self.oldest_end <= self._start)

    @property
    def has_passed(self) -> bool:
        """Whether no difference is left. Checking nothing passes only if history covers the period."""
        return not self.unrepaired and (self.checked > 0 or self.covers_period)

    def check(self, events: Sequence[JobEvent]) -> list[Difference]:
        """Returns the differences in one batch of history's events, after repairing them if that was asked for."""
        self._guard.require_one_source(event.job for event in events)
        ends = [event for event in events if isinstance(event, Finished) and event.position.source == "history"]
        self.oldest_end = min(filter(None, [self.oldest_end, *(event.end.time for event in ends)]), default=None)
        ends = list(filter(self._is_in_period, ends))
        found = list(differences(self._store, ends)) if ends else []
        left = found
        if self._repair and found:
            job_ids = {event.job.id for event, _ in found}
            index_jobs(self._store, [event for event in events if event.job.id in job_ids])
            left = list(differences(self._store, [event for event, _ in found]))
        self.checked += len(ends)
        self.different += len(found)
        self.unrepaired += len(left)
        left_ids = {event.job.id for event, _ in left}
        return [
            Difference(event, problem if event.job.id in left_ids else f"{problem} (repaired)")
            for event, problem in found
        ]

    def _is_in_period(self, event: Finished) -> bool:
        """A job with no end time is checked in any period."""
        return not event.end.time or (self._start or -inf) <= event.end.time < (self._end or inf)


def differences(store: Store, events: Sequence[Finished]) -> Iterator[Difference]:
    """Yields a difference for each of those jobs whose stored records are missing or disagree with its event."""
    found = list(_differences(store, events))
    cutoff = max(pruned_before(store.records(GapRecord)).values(), default=0) if found else 0
    for event, problem in found:
        is_pruned = (event.end.time or cutoff) < cutoff
        yield Difference(event, f"{problem} (it ended in a period that is pruned)" if is_pruned else problem)


def _differences(store: Store, events: Sequence[Finished]) -> Iterator[Difference]:
    states = states_behind(store, [event.job.id for event in events])
    policy = policy_for_reading(store)
    erasures = erasures_in(store)
    derived = {job_id: records for job_id, state in states.items() if (records := derive(state, policy))}
    jobs = store.look_up(JobRecord, {records.job.id: records.job.id for records in derived.values()})
    runs = store.look_up(RunRecord, {run.id: run.job for records in derived.values() for run in records.runs})
    for event in events:
        records = derived.get(event.job.id)
        if records is None or records.job.id not in jobs:
            yield Difference(event, "missing")
            continue
        stored = Records(jobs[records.job.id], [runs[run.id] for run in records.runs if run.id in runs])
        if problems := list(_problems(event, states[event.job.id], records, stored, policy, erasures)):
            yield Difference(event, "; ".join(dict.fromkeys(problems)))


def states_behind(store: Store, job_ids: list[str]) -> dict[str, JobState]:
    """Returns the states by the given ids, each of which may be an alias of the job that has the record."""
    states = {job_id: stored.state for job_id, stored in store.fetch(job_ids).items()}
    true_ids = {job_id: true_id for job_id, state in states.items() if (true_id := id_with_the_record(state)) != job_id}
    true_jobs = store.fetch(true_ids.values()) if true_ids else {}
    return states | {alias: true_jobs[job_id].state for alias, job_id in true_ids.items() if job_id in true_jobs}


def _problems(
    event: Finished, state: JobState, derived: Records, stored: Records, policy: Policy, erasures: Erasures
) -> Iterator[str]:
    # The store often knows more than history, so the test is whether history would add anything.
    yield from _unequal(stored.job, _job_after(deepcopy(state), event, policy, erasures), (*_EXACT, *_FIGURES))
    if stored.runs != derived.runs:
        yield f"{sum(run not in stored.runs for run in derived.runs)} of its runs are missing or stale"
    # A crash can leave an earlier end of the same job in history.
    if state.description and event.status.attempt >= state.description.status.attempt:
        alone = _job_after(replace(new_state(event.job.id), erased=state.erased), event, policy, erasures)
        yield from _unequal(stored.job, alone, _EXACT)
        # One schedd's history cannot show that another has been charged for this job.
        if not is_charged_elsewhere(state):
            yield from _usage_problems(stored.job, alone, state)


def _usage_problems(stored: JobRecord, alone: JobRecord, state: JobState) -> Iterator[str]:
    """Compares the figures that history can be trusted for. `alone` is the record that history gives by itself."""
    if alone.run_count and Flag.CORES_MISSING not in alone.flags:
        yield from _unequal(stored, alone, [name for name in ("cores", "gpus") if getattr(alone, name) is not None])
    # History's own totals are right unless the schedd was restarted under the job.
    if not any(run.reconnects for run in state.run_observations) and HARMLESS_FLAGS.issuperset(stored.flags):
        totals = ("wall_seconds",) if Flag.CPU_MISSING in alone.flags else ("wall_seconds", "cpu_seconds")
        for name in totals:
            wanted = getattr(alone, name)
            if wanted is not None and abs((getattr(stored, name) or 0) - wanted) > _ROUNDING_SECONDS:
                yield from _unequal(stored, alone, [name])


def _job_after(state: JobState, event: Finished, policy: Policy, erasures: Erasures) -> JobRecord:
    state, facts = guarded(state, [event], policy, erasures)
    merge_facts(state, facts, policy)
    state.alias_of = []
    records = derive(state, policy)
    assert records is not None
    return records.job


def _unequal(stored: JobRecord, expected: JobRecord, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        found, wanted = getattr(stored, name), getattr(expected, name)
        if found != wanted:
            yield f"{name} is {'null' if found is None else found}, not {'null' if wanted is None else wanted}"
