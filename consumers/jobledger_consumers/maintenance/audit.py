"""Comparing what a second source says of finished jobs with what the store has."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from jobledger_consumers.ledger.aliases import id_with_the_record
from jobledger_consumers.ledger.derive import Records, derive
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.merge import merge
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.samples import SAMPLE_FLAGS
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.maintenance.retention.marks import pruned_before
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import Finished
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord
from jobledger_schemas.terms import Flag

_EXACT = ("owner", "group", "project", "state", "outcome", "exit_code", "exit_signal")
_FIGURES = ("hold_count", "run_count", "wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds")
# Wall time is rounded once for each shadow.
_ROUNDING_SECONDS = 2
_HARMLESS_FLAGS = SAMPLE_FLAGS | {Flag.SCORE_MISSING, Flag.COST_INCOMPLETE}


class Difference(NamedTuple):
    event: Finished
    problem: str


def differences(store: Store, events: Sequence[Finished]) -> Iterator[Difference]:
    found = list(_differences(store, events))
    cutoff = max(pruned_before(store.records(GapRecord)).values(), default=0) if found else 0
    for event, problem in found:
        was_due = (event.end.time or cutoff) < cutoff
        yield Difference(event, f"{problem} (it ended in a period that is pruned)" if was_due else problem)


def _differences(store: Store, events: Sequence[Finished]) -> Iterator[Difference]:
    states = _states(store, [event.job.id for event in events])
    derived = {job_id: records for job_id, state in states.items() if (records := derive(state, store.policy))}
    jobs = store.look_up(JobRecord, {records.job.id: records.job.id for records in derived.values()})
    runs = store.look_up(RunRecord, {run.id: run.job for records in derived.values() for run in records.runs})
    for event in events:
        records = derived.get(event.job.id)
        if records is None or records.job.id not in jobs:
            yield Difference(event, "missing")
            continue
        stored_runs = [runs[run.id] for run in records.runs if run.id in runs]
        if problems := list(
            _problems(event, states[event.job.id], records, Records(jobs[records.job.id], stored_runs), store.policy)
        ):
            yield Difference(event, "; ".join(dict.fromkeys(problems)))


def _states(store: Store, job_ids: list[str]) -> dict[str, JobState]:
    """By the ids asked for, each of which may be an alias of the job that has the record."""
    states = {job_id: stored.state for job_id, stored in store.fetch(job_ids).items()}
    true_ids = {job_id: true_id for job_id, state in states.items() if (true_id := id_with_the_record(state)) != job_id}
    true_jobs = store.fetch(true_ids.values()) if true_ids else {}
    return states | {alias: true_jobs[job_id].state for alias, job_id in true_ids.items() if job_id in true_jobs}


def _problems(event: Finished, state: JobState, derived: Records, stored: Records, policy: Policy) -> Iterator[str]:
    # The store often knows more than history, so the test is whether history would add anything.
    yield from _unequal(stored.job, _job_after(deepcopy(state), event, policy), (*_EXACT, *_FIGURES))
    if stored.runs != derived.runs:
        yield f"{sum(run not in stored.runs for run in derived.runs)} of its runs are missing or stale"
    # A crash can leave an earlier end of the same job in history.
    if state.description and event.status.attempt >= state.description.status.attempt:
        alone = _job_after(new_state(event.job.id), event, policy)
        yield from _unequal(stored.job, alone, _EXACT)
        # One schedd's history cannot tell that another has been charged for this job.
        if is_charged_elsewhere(state):
            return
        if alone.run_count and Flag.CORES_MISSING not in alone.flags:
            yield from _unequal(
                stored.job, alone, [name for name in ("cores", "gpus") if getattr(alone, name) is not None]
            )
        # History's own totals are right unless the schedd was restarted under the job.
        if not any(run.reconnects for run in state.sightings) and _HARMLESS_FLAGS.issuperset(stored.job.flags):
            totals = ("wall_seconds",) if Flag.CPU_MISSING in alone.flags else ("wall_seconds", "cpu_seconds")
            yield from _unequal(stored.job, alone, [name for name in totals if _are_apart(stored.job, alone, name)])


def _are_apart(stored: JobRecord, expected: JobRecord, name: str) -> bool:
    wanted = getattr(expected, name)
    return wanted is not None and abs((getattr(stored, name) or 0) - wanted) > _ROUNDING_SECONDS


def _job_after(state: JobState, event: Finished, policy: Policy) -> JobRecord:
    merge(state, event, policy.ruled_attributes)
    state.alias_of = []
    records = derive(state, policy)
    assert records is not None
    return records.job


def _unequal(stored: JobRecord, expected: JobRecord, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        found, wanted = getattr(stored, name), getattr(expected, name)
        if found != wanted:
            yield f"{name} is {'null' if found is None else found}, not {'null' if wanted is None else wanted}"
