"""A job that is handed to another scheduler, as by Condor-C, shows the usage of the job that it makes there.

That remote job held the slot, so it is the one charged. Only the store can tell whether it is in the ledger: it leaves
word under the id by which it names the first job, whether that job has come yet or not.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from jobledger_consumers.ledger.state import JobState, RemoteJob, new_state
from jobledger_schemas.events import Forwarding


def is_charged_remotely(state: JobState) -> bool:
    """Any user can make a job name another, so that one must also have been sent to where this job is."""
    forwarding = state.forwarding
    return forwarding is not None and any(_is_made_by(forwarding, remote) for remote in state.remote_jobs)


def states_passed_on(state: JobState) -> Iterator[JobState]:
    """What this state has to tell those with other ids."""
    if description := state.description:
        job = description.job
        # Until the remote job has usage to show, or a routed copy that has, the first job's is all there is.
        if state.forwarded_from and (state.sightings or not job.chargeable):
            remote = RemoteJob(job.scheduler, job.job_id, job.submit_time or 0)
            yield replace(new_state(state.forwarded_from), remote_jobs=[remote])
        # A site can give a schedd another name in the ledger than the one that other schedds see.
        if state.forwarding and state.forwarding.known_as != state.id:
            yield replace(new_state(state.forwarding.known_as), known_as_by=[state.id])
    if state.remote_jobs:
        yield from (replace(new_state(job_id), remote_jobs=state.remote_jobs) for job_id in state.known_as_by)


def _is_made_by(forwarding: Forwarding, remote: RemoteJob) -> bool:
    return remote.job_id == forwarding.job_id or _short_name(remote.scheduler) == _short_name(
        forwarding.scheduler or ""
    )


def _short_name(scheduler: str) -> str:
    """Users may leave the domain out."""
    name, at, host = scheduler.lower().rpartition("@")
    return name + at + host.partition(".")[0]
