"""Fetch the jobs that a batch of events concerns, fold, and write them back."""

from collections import defaultdict
from collections.abc import Iterable

from jobledger_consumers.ledger.aliases import events_for_true_job
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.merge import merge, progress_of
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.stores.protocols import JobWrite, StoredJob, WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import Aliased, JobEvent, key_of

_MOST_ROUNDS = 50


def index_events(store: WritableStore, events: Iterable[JobEvent]) -> None:
    """On return the events are durably in the store. After an error, give them again."""
    states = _fold_into(store, events)
    # One step only: two ids can each be called the other's alias.
    _fold_into(store, [event for state in states for event in events_for_true_job(state)])


def _fold_into(store: WritableStore, events: Iterable[JobEvent]) -> Iterable[JobState]:
    waiting: dict[str, list[JobEvent]] = defaultdict(list)
    for event in events:
        waiting[key_of(event)].append(event)
    states: dict[str, JobState] = {}
    for _ in range(_MOST_ROUNDS):
        if not waiting:
            return states.values()
        stored = store.fetch(waiting)
        writes = [_fold(job_id, stored.get(job_id), batch) for job_id, batch in waiting.items()]
        states |= {write.state.id: write.state for write in writes}
        waiting = {job_id: waiting[job_id] for job_id in store.write(writes)}
    raise UnavailableError(
        f"Another writer keeps changing {next(iter(waiting), 'a job')}", "Try again when it is done."
    )


def _fold(job_id: str, stored: StoredJob | None, events: list[JobEvent]) -> JobWrite:
    state = stored.state if stored else new_state(job_id)
    # If the state may hold one of these events already, a crash may have come before its runs were written.
    distrust_runs = stored is not None and not all(_is_news(state, event) for event in events)
    before = None if distrust_runs else derive(state)
    for event in events:
        merge(state, event)
    after = derive(state)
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


def _is_news(state: JobState, event: JobEvent) -> bool:
    if isinstance(event, Aliased):
        return False
    return state.description is None or progress_of(event) > state.description.stamp.progress
