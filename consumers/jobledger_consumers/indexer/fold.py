"""Fetch the jobs that a batch of events concerns, fold, and write them back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from jobledger_consumers.ledger.aliases import state_for_true_job
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge, merge_state, progress_of, watch_of
from jobledger_consumers.ledger.notes import note_of
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.samples import sample_record
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.stores.protocols import JobWrite, StoredJob, WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Aliased, Event, Gap, Heartbeat, JobEvent, Sample, key_of

_MOST_ROUNDS = 50

Fact = JobEvent | Sample | JobState


def index_events(store: WritableStore, events: Sequence[Event]) -> None:
    """On return the events are durably in the store. After an error, give them again."""
    samples = [event for event in events if isinstance(event, Sample)]
    summaries = (sample for sample in samples if sample.summary)
    # Before their summary, so that whoever sees that finds them.
    if samples:
        store.add_samples([sample_record(sample) for sample in samples])
    index_jobs(store, [*(event for event in events if isinstance(event, JobEvent)), *summaries])
    if notes := [note_of(event) for event in events if isinstance(event, Gap | Heartbeat)]:
        store.note(notes)


def index_jobs(store: WritableStore, facts: Iterable[Fact]) -> None:
    states = _fold_into(store, facts)
    # One step only: two ids can each be called the other's alias.
    _fold_into(store, [passed_on for state in states if (passed_on := state_for_true_job(state))])


def _fold_into(store: WritableStore, facts: Iterable[Fact]) -> Iterable[JobState]:
    waiting: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        waiting[fact.id if isinstance(fact, JobState) else key_of(fact)].append(fact)
    states: dict[str, JobState] = {}
    for _ in range(_MOST_ROUNDS):
        if not waiting:
            return states.values()
        stored = store.fetch(waiting)
        writes = [_fold(job_id, stored.get(job_id), batch, store.policy) for job_id, batch in waiting.items()]
        states |= {write.state.id: write.state for write in writes}
        waiting = {job_id: waiting[job_id] for job_id in store.write(writes)}
    raise UnavailableError(
        f"Another writer keeps changing {next(iter(waiting), 'a job')}", "Try again when it is done."
    )


def _fold(job_id: str, stored: StoredJob | None, facts: list[Fact], policy: Policy) -> JobWrite:
    state = stored.state if stored else new_state(job_id)
    # If the state may hold one of these events already, a crash may have come before its runs were written.
    is_known = not all(_is_news(state, fact) for fact in facts)
    distrust_runs = stored is not None and (is_known or state.policy_checksum != policy.checksum)
    before = None if distrust_runs else derive(state, policy)
    state.policy_checksum = policy.checksum
    for fact in facts:
        if isinstance(fact, JobState):
            merge_state(state, fact)
        else:
            merge(state, fact)
    after = derive(state, policy)
    stored_runs = {run.id: run for run in before.runs} if before else {}
    runs = {run.id: run for run in after.runs} if after else {}
    return JobWrite(
        state,
        stored.revision if stored else None,
        after.job if after else None,
        changed_runs=[run for run in runs.values() if stored_runs.get(run.id) != run],
        dropped_run_ids=[
            run_id for run_id in (possible_run_ids(state) if distrust_runs else stored_runs) if run_id not in runs
        ],
    )


def _is_news(state: JobState, fact: Fact) -> bool:
    if isinstance(fact, Aliased | JobState):
        return False
    if isinstance(fact, Sample):
        # A later summary may have replaced it since; but that one is then given again too.
        return watch_of(fact) not in state.watches
    return state.description is None or progress_of(fact) > state.description.stamp.progress
