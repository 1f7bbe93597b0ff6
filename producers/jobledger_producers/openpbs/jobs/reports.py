"""What the log or the hook says of one step in a job's life, in the same words for both."""

import re
from enum import IntEnum, StrEnum
from functools import lru_cache

from msgspec import Struct

from jobledger_producers.openpbs.jobs import outcomes
from jobledger_producers.openpbs.jobs.allocation import Allocation, allocated, requested
from jobledger_producers.openpbs.jobs.outcomes import Verdict
from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_producers.openpbs.jobs.wall_time import charged_wall
from jobledger_schemas.events import Resources, Run
from jobledger_schemas.terms import Flag

# Older Torque writes a subjob as 8-1.
_JOB_ID = re.compile(r"([0-9]{1,20})(?:\[([0-9]{0,10})\]|-([0-9]{1,10}))?(?:\.([!-\"$-~]{1,170}))?")
_RUNS_KEPT = 100
AMBIGUOUS = (Flag.RECORD_AMBIGUOUS.value,)


class Step(StrEnum):
    QUEUED = "queued"
    CHANGED = "changed"
    STARTED = "started"
    REQUEUED = "requeued"
    ENDED = "ended"


class Trust(IntEnum):
    """Whose word prevails where two reports of a run differ. Stores keep these numbers, so they must not change."""

    START = 10
    # Only this record tells the size of exclusive nodes.
    EXCLUSIVE_START = 11
    # Rerunning an array reports its finished subjobs again.
    REPEAT = 20
    # A running job was deleted, and no record of its end has followed.
    PRESUMED = 25
    # The log gives a lost node's run a false Exit_status, or none.
    LOG_INTERRUPTION = 30
    LOG_END = 40
    # As after a crash of the server, when the call before knew more.
    HOOK_WITHOUT_USAGE = 50
    HOOK = 60
    # The hook can tell a delete only from the job's comment.
    LOG_DELETE = 70
    BOTH = 80
    # No run ends with this, so it can only have come after the last.
    LEFT_WHILE_QUEUED = 90
    # Of an open run. Each release has a number of its own from here up, so that the fold keeps them all.
    RELEASE = 100


class JobName(Struct, frozen=True, gc=False):
    number: str
    # Empty for an array's parent, None for a plain job.
    subscript: str | None
    server: str | None

    def with_subscript(self, subscript: int | str) -> str:
        return f"{self.number}[{subscript}]{f'.{self.server}' if self.server else ''}"


@lru_cache(maxsize=4096)
def job_name(job_id: str) -> JobName | None:
    """None for what is no job, such as a reservation."""
    parts = _JOB_ID.fullmatch(job_id)
    return JobName(parts[1], parts[3] or parts[2], parts[4]) if parts else None


class Report(Struct, omit_defaults=True):
    step: Step
    id: str
    fields: Fields
    time: int
    trust: Trust
    verdict: Verdict | None = None
    # The job's runs that had ended before.
    earlier: tuple[Run, ...] = ()
    ambiguous: bool = False
    # Its place among the job's records in the log, which orders those of one second.
    order: int = 0
    # What the run's earlier records show that it held.
    allocation: Allocation | None = None
    # None if a suspension may have been missed.
    suspended_seconds: int | None = None

    def run(self, request: Resources) -> Run | None:
        """None if the job did not get as far as starting."""
        fields, verdict = self.fields, self.verdict
        wall, cpu = number(fields, "resources_used.walltime"), number(fields, "resources_used.cput")
        # Usage is never dropped for want of a start time.
        start = number(fields, "stime") or (wall and number(fields, "ctime"))
        if not start or self.trust is Trust.LEFT_WHILE_QUEUED:
            return None
        allocation = allocated(fields, request)
        if self.allocation and _size(self.allocation) >= _size(allocation):
            allocation = self.allocation
        given, doubt = allocation.total, None
        if verdict and self.trust is not Trust.REPEAT:
            wall, doubt = charged_wall(fields, verdict.ended, self.time, self.suspended_seconds, given.cores)
        return Run(
            start,
            max(number(fields, "run_count") or 0, 0),
            hosts=allocation.hosts,
            cores=given.cores,
            gpus=given.gpus,
            memory_allocated_bytes=given.memory_bytes,
            ended=verdict.ended if verdict else None,
            end_time=self.time if verdict else None,
            wall_seconds=None if wall is None else float(wall),
            cpu_seconds=None if cpu is None else float(cpu),
            memory_peak_bytes=number(fields, "resources_used.mem"),
            exit_code=verdict.exit_code if verdict else None,
            exit_signal=verdict.exit_signal if verdict else None,
            flags=self._flags(allocation, doubt),
            trust=self.trust + _progress(allocation) if self.trust is Trust.RELEASE else int(self.trust),
            shares=allocation.shares,
        )

    def runs(self, request: Resources | None = None) -> tuple[Run, ...]:
        run = self.run(request or requested(self.fields))
        return (*self.earlier[-_RUNS_KEPT:], run) if run else self.earlier

    def _flags(self, allocation: Allocation, doubt: Flag | None) -> tuple[str, ...]:
        flags = (
            allocation.is_understated and Flag.CORES_MISSING,
            self.trust is Trust.PRESUMED and Flag.END_NOT_SEEN,
            self.ambiguous and Flag.RECORD_AMBIGUOUS,
            doubt,
        )
        return tuple(flag.value for flag in flags if flag)


def _size(allocation: Allocation) -> tuple[int, int]:
    return allocation.total.cores or 0, allocation.total.gpus or 0


def _progress(allocation: Allocation) -> int:
    """It differs for two releases of a run, even in one second."""
    released = [share for share in allocation.shares if share.seconds is not None]
    return int(max((share.seconds or 0 for share in released), default=0)) + sum(share.cores for share in released)


def verdict_of_end(fields: Fields) -> Verdict:
    limit = number(fields, "Resource_List.cput")
    used = number(fields, "resources_used.cput") if limit else None
    return outcomes.of_end(number(fields, "Exit_status"), used, limit, in_torque=outcomes.is_torque(fields))
