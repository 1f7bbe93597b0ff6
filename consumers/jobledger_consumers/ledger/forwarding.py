"""Decides which job is charged where one is handed to another scheduler, as by Condor-C, and makes a job there.

Both show the same usage. The remote job held the slot, so it is the one charged, if it is in the ledger. It makes that
known by adding itself to the state under the id by which it names the first job, whether that job has come yet or not.

Exactly one of the two is charged. While only the first is known to have ended, it has the fuller figures, and stays so.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_consumers.ledger.state import JobState, RemoteJob, new_state
from jobledger_schemas.ids import parse_job_id


def is_charged_elsewhere(state: JobState) -> bool:
    """Whether the job is one of such a pair, and the other one is charged."""
    if state.outlived_its_source and not _has_ended(state):
        return True
    has_ended_with_usage = _has_ended(state) and state.has_runs
    return any(remote.has_ended or not has_ended_with_usage for remote in _remote_jobs(state))


def states_passed_on(state: JobState) -> Iterator[JobState]:
    """What must be merged into the states of other ids, so that the other job of a pair learns of this one."""
    if state.description:
        job = state.description.job
        # Until the remote job has usage to show, or a routed copy that has, the first job's is all there is.
        if state.forwarded_from and (state.has_runs or not job.chargeable):
            remote = RemoteJob(job.id, job.submit_time or 0, has_ended=_has_ended(state))
            yield replace(new_state(state.forwarded_from), remote_jobs=[remote])
        # A site can give a schedd another name in the ledger than the one that other schedds see.
        if state.forwarding and state.forwarding.known_as != state.id:
            yield replace(new_state(state.forwarding.known_as), known_as_by=[state.id])
    if state.remote_jobs:
        yield from (replace(new_state(job_id), remote_jobs=state.remote_jobs) for job_id in state.known_as_by)
        unended = () if is_charged_elsewhere(state) else _remote_jobs(state)
        yield from (replace(new_state(remote.id), outlived_its_source=True) for remote in unended)


def _remote_jobs(state: JobState) -> list[RemoteJob]:
    """Any user can make a job name this one, so it counts only if this job was sent to where it is."""
    if (forwarding := state.forwarding) is None:
        return []
    named = ((remote, parse_job_id(remote.id)) for remote in state.remote_jobs)
    wanted = _short_name(forwarding.scheduler or "")
    return [each for each, own in named if own.job_id == forwarding.job_id or _short_name(own.scheduler) == wanted]


def _has_ended(state: JobState) -> bool:
    return state.ending is not None and state.ending.rank.progress.truly_ended


def _short_name(scheduler: str) -> str:
    """The name without its domain, which users may leave out."""
    name, at, host = scheduler.lower().rpartition("@")
    return name + at + host.partition(".")[0]
