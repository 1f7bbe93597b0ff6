"""A summary makes the fold write its job again, under today's policy. That must not change what a job was charged."""

from msgspec.structs import replace

from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_schemas.events import Event, Sample
from jobledger_schemas.terms import State


def sparing_settled_jobs(store: WritableStore, events: list[Event]) -> list[Event]:
    """The events, less the summaries of jobs that ended under another policy. Raises UnavailableError."""
    summed_up = {event.id for event in events if isinstance(event, Sample) and event.summary}
    stored = store.fetch(summed_up) if summed_up else {}
    settled = {job_id for job_id, job in stored.items() if _is_settled(job.state, store)}
    if not settled:
        return events
    return [replace(each, summary=None) if isinstance(each, Sample) and each.id in settled else each for each in events]


def _is_settled(state: JobState, store: WritableStore) -> bool:
    if state.description is None or state.policy_checksum == store.policy.checksum:
        return False
    # An alias passes what it learns on to its true job, which may have ended.
    return state.description.status.state is State.FINISHED or bool(state.alias_of)
