"""Condor-C: a grid job that makes a job on another schedd, and shows that job's usage as its own."""

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.names import GRID_UNIVERSE, MAX_TEXT_LENGTH
from jobledger_producers.htcondor.jobs.identity import parse_global_id
from jobledger_schemas.events import Forwarding
from jobledger_schemas.ids import JobId, parse_job_id

_DAY = 86_400
# An id's epoch decides where it is stored, so an owner must not be able to name any at all.
_MAX_WAIT_SECONDS = 366 * _DAY


def forwarding_of(ad: JobAd, before: Forwarding | None) -> Forwarding | None:
    """Where the job is forwarded to. What was known `before` stays, as GridJobId may be deleted at the end."""
    if ad.universe != GRID_UNIVERSE:
        return before
    # GridJobId is `condor <schedd> <collector> <C.P>`, and GridResource lacks the C.P.
    made, asked = (_words(ad, key) for key in ("gridjobid", "gridresource"))
    known_as = _ledger_id(ad.value("globaljobid"))
    if not (known_as and (words := made or asked)):
        return before
    job_id = made[3] if len(made) > 3 else before.job_id if before else None
    return Forwarding(str(known_as), words[1], job_id)


def forwarded_from(ad: JobAd, own_id: str) -> str | None:
    """The id of the grid job on another schedd that made this one."""
    if not (ad.get("submitterglobaljobid") and (source := _ledger_id(ad.value("submitterglobaljobid")))):
        return None
    epoch = parse_job_id(own_id).epoch
    is_possible = not source.epoch or epoch - _MAX_WAIT_SECONDS <= source.epoch <= epoch + _DAY
    return str(source) if is_possible else None


def _words(ad: JobAd, key: str) -> list[str]:
    words = (ad.text(key) or "")[:MAX_TEXT_LENGTH].split()
    return words if len(words) > 1 and words[0].lower() == "condor" else []


def _ledger_id(global_id: object) -> JobId | None:
    scheduler, job_id, epoch = parse_global_id(global_id)
    try:
        return parse_job_id(str(JobId(scheduler or "", job_id or "", epoch or 0)))
    except ValueError:
        return None
