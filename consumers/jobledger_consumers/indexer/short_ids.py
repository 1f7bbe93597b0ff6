"""A job that is named with and without its server, as `6` and `6.pbs1`, keeps the id that was stored first."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.events import Event, Job, JobEvent
from jobledger_schemas.ids import parse_job_id

# Its ids end in the server's name. It is also the scheduler of those that do not.
_SYSTEM = "openpbs"


def under_stored_ids(store: Store, events: Sequence[Event]) -> Sequence[Event]:
    jobs = {each.job.id: each.job for each in events if isinstance(each, JobEvent) and each.job.system == _SYSTEM}
    submissions = {job_id: _submission(job.job_id, job_id) for job_id, job in jobs.items()}
    if not (asked := [each for each in set(submissions.values()) if possible_time(each[1])]):
        return events
    stored = defaultdict(list)
    for outline in store.jobs_submitted_as(asked):
        stored[_submission(outline.job_id, outline.id)].append(outline)
    twins = {job_id: twin for job_id, job in jobs.items() if (twin := _twin(job, stored[submissions[job_id]]))}
    return [
        _renamed(each, twins[each.job.id]) if isinstance(each, JobEvent) and each.job.id in twins else each
        for each in events
    ]


def _submission(own_id: str, job_id: str) -> tuple[str, int]:
    return own_id.partition(".")[0], parse_job_id(job_id).epoch


def _twin(job: Job, stored: list[JobOutline]) -> JobOutline | None:
    if any(other.id == job.id for other in stored):
        return None
    return next((other for other in stored if other.owner == job.owner and _are_alike(job.id, other.id)), None)


def _are_alike(*job_ids: str) -> bool:
    short, long = sorted(map(parse_job_id, job_ids), key=lambda each: len(each.job_id))
    # Servers that the site has given different names are different servers.
    are_unnamed = all(each.scheduler == (each.job_id.partition(".")[2] or _SYSTEM) for each in (short, long))
    return long.job_id.startswith(f"{short.job_id}.") and (are_unnamed or short.scheduler == long.scheduler)


def _renamed(event: JobEvent, twin: JobOutline) -> JobEvent:
    job, (_, dot, server) = event.job, twin.job_id.partition(".")
    array_id = job.array_id and job.array_id.partition(".")[0] + dot + server
    scheduler = parse_job_id(twin.id).scheduler
    return replace(event, job=replace(job, id=twin.id, scheduler=scheduler, job_id=twin.job_id, array_id=array_id))
