"""Handles aliases, the second ids that jobs get when their owners edit what the id is made from.

An alias is never charged. What is learnt under it belongs to the job's first id.
"""

from msgspec.structs import replace

from jobledger_consumers.ledger.state import AliasClaim, JobState
from jobledger_schemas.terms import Flag


def true_identity(state: JobState) -> AliasClaim | None:
    """The job of which this state's id is an alias, if it is one."""
    # An edit must not erase a job that really had this id: one seen submitted under it, or another user's.
    if not state.alias_of or state.description is None or state.submission_seen:
        return None
    return next((claim for claim in state.alias_of if claim.owner == (state.owner or "")), None)


def id_with_the_record(state: JobState) -> str:
    """The id that has the job's record. People may look a job up by its alias, since HTCondor shows that."""
    claim = true_identity(state) if state.description else next(iter(state.alias_of), None)
    return claim.id if claim else state.id


def state_for_true_job(state: JobState) -> JobState | None:
    """All that an alias's state knows, said of the true job. None for a state that is no alias."""
    claim = true_identity(state)
    description = state.description
    if claim is None or description is None:
        return None
    # The submit time only looked impossible beside the edited epoch.
    flags = tuple(sorted({*description.job.flags, Flag.ID_EDITED.value} - {Flag.TIME_IMPOSSIBLE.value}))
    job = replace(description.job, id=claim.id, submit_time=claim.submit_time or None, flags=flags)
    return replace(state, id=claim.id, description=replace(description, job=job), alias_of=[], known_as_by=[])
