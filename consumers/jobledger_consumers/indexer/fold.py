"""Fetch the jobs that a batch of events concerns, fold, and write them back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from jobledger_consumers.indexer.short_ids import under_stored_ids
from jobledger_consumers.ledger.aliases import state_for_true_job
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.forwarding import states_passed_on
from jobledger_consumers.ledger.merge import merge, merge_state, progress_of, watch_of
from jobledger_consumers.ledger.notes import note_of
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.samples import sample_record
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.stores.protocols import JobWrite, Revision, Store, StoredJob
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Aliased, Event, JobEvent, Sample, key_of
from jobledger_schemas.records import RunRecord
from jobledger_schemas.terms import State

_MAX_ROUNDS = 50
_NO_RECORDS: tuple[None, list[RunRecord]] = None, []

Fact = JobEvent | Sample | JobState


class _Merged(Struct, gc=False):
    state: JobState
    revision: Revision | None
    # By their ids. None if it is not certain what the store has.
    stored_runs: dict[str, RunRecord] | None


def index_events(store: Store, events: Sequence[Event]) -> None:
    """On return the events are durably in the store. After an error, give them again."""
    facts: list[Fact] = []
    samples, notes = [], []
    for event in under_stored_ids(store, events):
        if isinstance(event, JobEvent):
            facts.append(event)
        elif isinstance(event, Sample):
            samples.append(sample_record(event))
            facts += [event] if event.summary else []
        else:
            notes.append(note_of(event))
    # Before their summary, so that whoever sees that finds them.
    if samples:
        store.add_samples(samples)
    index_jobs(store, facts)
    if notes:
        store.add_notes(notes)


def index_jobs(store: Store, facts: Iterable[Fact]) -> None:
    states = list(_fold_into(store, facts))
    # One step only: two ids can each be called the other's alias.
    states += _fold_into(store, [true for state in states if state.alias_of and (true := state_for_true_job(state))])
    # From a remote job to the id by which it knows the job that made it, from there to that job's own, and back.
    for _ in range(3):
        states = list(_fold_into(store, [passed_on for state in states for passed_on in states_passed_on(state)]))


def _fold_into(store: Store, facts: Iterable[Fact]) -> Iterable[JobState]:
    waiting: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        waiting[fact.id if isinstance(fact, JobState) else key_of(fact)].append(fact)
    states: dict[str, JobState] = {}
    for _ in range(_MAX_ROUNDS):
        if not waiting:
            return states.values()
        stored = store.fetch(waiting)
        for job_id, job in stored.items():
            if _would_only_reprice(job.state, waiting[job_id], store.policy):
                del waiting[job_id]
        # Two short loops are faster than one long one.
        merged = [_merged(job_id, stored.get(job_id), batch, store.policy) for job_id, batch in waiting.items()]
        writes = [_write_of(each, store.policy) for each in merged]
        states |= {write.state.id: write.state for write in writes}
        waiting = {job_id: waiting[job_id] for job_id in store.write(writes)}
    raise UnavailableError(
        f"Another writer keeps changing {next(iter(waiting), 'a job')}", "Try again when it is done."
    )


def _would_only_reprice(state: JobState, facts: list[Fact], policy: Policy) -> bool:
    """A summary has its job written again, under today's policy. That must not change what a job was charged."""
    if state.policy_checksum == policy.checksum or state.description is None:
        return False
    # An alias passes what it learns on to its true job, which may have ended.
    is_settled = state.description.status.state is State.FINISHED or bool(state.alias_of)
    return is_settled and all(isinstance(fact, Sample) for fact in facts)


def _merged(job_id: str, stored: StoredJob | None, facts: list[Fact], policy: Policy) -> _Merged:
    state = stored.state if stored else new_state(job_id)
    stored_runs: dict[str, RunRecord] | None = {}
    if stored:
        # If the state may hold one of these events already, a crash may have come before its runs were written.
        if state.policy_checksum != policy.checksum or not all(_is_news(state, fact) for fact in facts):
            stored_runs = None
        elif (state.sightings or state.guessed_runs) and (before := derive(state, policy)):
            stored_runs = {run.id: run for run in before.runs}
    state.policy_checksum = policy.checksum
    for fact in facts:
        if isinstance(fact, JobState):
            merge_state(state, fact)
        else:
            merge(state, fact, policy.ruled_attributes)
    return _Merged(state, stored.revision if stored else None, stored_runs)


def _write_of(merged: _Merged, policy: Policy) -> JobWrite:
    state, stored_runs = merged.state, merged.stored_runs
    job, runs = derive(state, policy) or _NO_RECORDS
    if merged.revision is None:
        return JobWrite(state, None, job, runs, [])
    changed = runs if stored_runs is None else [run for run in runs if stored_runs.get(run.id) != run]
    may_be_stored = possible_run_ids(state) if stored_runs is None else stored_runs
    kept = {run.id for run in runs}
    return JobWrite(state, merged.revision, job, changed, [each for each in may_be_stored if each not in kept])


def _is_news(state: JobState, fact: Fact) -> bool:
    if isinstance(fact, Aliased | JobState):
        return False
    if isinstance(fact, Sample):
        # A later summary may have replaced it since; but that one is then given again too.
        return watch_of(fact) not in state.watches
    return state.description is None or progress_of(fact) > state.description.stamp.progress
