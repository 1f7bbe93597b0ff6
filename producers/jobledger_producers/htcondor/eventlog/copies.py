"""Recognises jobs whose work another job does: the source of a routed pair, and a Condor-C job.

The router or the grid manager logs the copy's runs as the source's own. Only the source's events show the link.
"""

import re

from msgspec import Struct

from jobledger_producers.htcondor.eventlog.parsing import LogEvent
from jobledger_schemas.events import Job

_JOB_ID = re.compile(r"[0-9]{1,10}\.[0-9]{1,10}")
_CONDOR_C = "condor"
# How long before the grid manager's event the far schedd can have logged the job that it made.
_STAGE_IN_SECONDS = 60


class GridCopy(Struct, frozen=True):
    """The job that a Condor-C job has made."""

    schedd: str
    job_id: str
    time: int

    def may_be(self, job: Job) -> bool:
        """Whether a job with its number may be the copy. A log need not name the schedd, so the time may tell."""
        is_named = self.schedd.rpartition("@")[2] == job.scheduler.rpartition("@")[2]
        return is_named or 0 <= self.time - (job.submit_time or 0) <= _STAGE_IN_SECONDS


def routed_to(execute: LogEvent) -> str | None:
    """The id of the copy that a router made, which it logs in place of a host."""
    host = execute.text("executehost") or ""
    return host if _JOB_ID.fullmatch(host) else None


def is_mirrored(execute: LogEvent) -> bool:
    """Whether the event repeats the start of a copy."""
    return bool(routed_to(execute)) or (execute.text("executehost") or "").startswith(f"{_CONDOR_C} ")


def grid_copy(grid_submit: LogEvent) -> GridCopy | None:
    match (grid_submit.text("gridjobid") or "").split():
        case [kind, schedd, _, job_id] if kind == _CONDOR_C and _JOB_ID.fullmatch(job_id):
            return GridCopy(schedd[:255], job_id, grid_submit.time)
    return None


def is_from_shadow(termination: LogEvent) -> bool:
    """Whether a shadow wrote it. A router or a grid manager counts no bytes, and does not say who ended the job."""
    moved = termination.integer("totalsentbytes") or termination.integer("totalreceivedbytes")
    return bool(moved) or "\n\tJob terminated " in termination.raw.text
