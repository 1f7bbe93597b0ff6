"""Gives one id to an OpenPBS job that is named with and without its server, as `6` and `6.pbs1`."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.stores.erasures import erasures_in
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.events import Event, Job, JobEvent
from jobledger_schemas.ids import parse_job_id

# Its ids end in the server's name. It is also the scheduler of those that do not.
_SYSTEM = "openpbs"


def under_stored_ids(store: Store, events: Sequence[Event]) -> Sequence[Event]:
    """Returns the events, each with the id under which its job was stored first."""
    jobs = {each.job.id: each.job for each in events if isinstance(each, JobEvent) and each.job.system == _SYSTEM}
    submissions = {job_id: _submission(job.job_id, job_id) for job_id, job in jobs.items()}
    dated = [(number, time) for number, time in set(submissions.values()) if possible_time(time)]
    if not dated:
        return events
    stored = defaultdict(list)
    for outline in store.jobs_submitted_as(dated):
        stored[_submission(outline.job_id, outline.id)].append(outline)
    stored_as = {}
    erasures = erasures_in(store) if stored else Erasures()
    for job_id, job in jobs.items():
        if stored_job := _stored_under_other_id(job, stored[submissions[job_id]], erasures):
            stored_as[job_id] = stored_job
    return [
        _renamed(each, stored_as[each.job.id]) if isinstance(each, JobEvent) and each.job.id in stored_as else each
        for each in events
    ]


def _submission(own_id: str, job_id: str) -> tuple[str, int]:
    """Returns the job's number without its server, and its submit time."""
    return own_id.partition(".")[0], parse_job_id(job_id).epoch


def _stored_under_other_id(job: Job, stored: list[JobOutline], erasures: Erasures) -> JobOutline | None:
    if any(other.id == job.id for other in stored):
        return None
    erasure = erasures.of_job(job) if stored else None
    owners = (job.owner, erasure.pseudonym) if erasure else (job.owner,)
    return next((other for other in stored if other.owner in owners and _name_one_job(job.id, other.id)), None)


def _name_one_job(*job_ids: str) -> bool:
    short, long = sorted(map(parse_job_id, job_ids), key=lambda each: len(each.job_id))
    # Servers that the site has given different names are different servers.
    are_unnamed = all(each.scheduler == (each.job_id.partition(".")[2] or _SYSTEM) for each in (short, long))
    return long.job_id.startswith(f"{short.job_id}.") and (are_unnamed or short.scheduler == long.scheduler)


def _renamed(event: JobEvent, stored_job: JobOutline) -> JobEvent:
    job = event.job
    _, dot, server = stored_job.job_id.partition(".")
    array_id = job.array_id and job.array_id.partition(".")[0] + dot + server
    scheduler = parse_job_id(stored_job.id).scheduler
    job = replace(job, id=stored_job.id, scheduler=scheduler, job_id=stored_job.job_id, array_id=array_id)
    return replace(event, job=job)
