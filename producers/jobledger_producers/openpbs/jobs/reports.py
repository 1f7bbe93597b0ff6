"""Defines a report: what the log or the hook says of one change in a job, in the same form for both."""

import re
from enum import IntEnum, StrEnum
from functools import lru_cache

from msgspec import Struct, field

from jobledger_producers.openpbs.jobs.allocation import Allocation, allocated, requested
from jobledger_producers.openpbs.jobs.gpu_types import gpu_type_of
from jobledger_producers.openpbs.jobs.outcomes import Termination
from jobledger_producers.openpbs.jobs.values import Fields, number
from jobledger_producers.openpbs.jobs.wall_time import charged_wall
from jobledger_schemas.events import Resources, Run
from jobledger_schemas.terms import Flag

# Older Torque writes a subjob as 8-1.
_JOB_ID = re.compile(r"([0-9]{1,20})(?:\[([0-9]{0,10})\]|-([0-9]{1,10}))?(?:\.([!-\"$-~]{1,170}))?")
_MAX_EARLIER_RUNS = 100


class JobChange(StrEnum):
    """What happened to the job."""

    QUEUED = "queued"
    CHANGED = "changed"
    STARTED = "started"
    REQUEUED = "requeued"
    ENDED = "ended"


class ReportRank(IntEnum):
    """Which of two reports of a run prevails: the higher. Stores keep these numbers, so they must not change."""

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
    # Of an open run. Each release has a number of its own from here up, so that the ledger keeps them all.
    RELEASE = 100


class PbsJobId(Struct, frozen=True):
    """An id such as `8[1].pbs1`, and its parts."""

    text: str
    number: str
    # Empty for an array's parent, None for a plain job.
    subscript: str | None
    server: str | None

    @property
    def is_array(self) -> bool:
        return self.subscript == ""

    def with_subscript(self, subscript: str) -> "PbsJobId":
        suffix = f".{self.server}" if self.server else ""
        return PbsJobId(f"{self.number}[{subscript}]{suffix}", self.number, subscript, self.server)


@lru_cache(maxsize=4096)
def parse_pbs_job_id(text: str) -> PbsJobId | None:
    """None for what is no job, such as a reservation."""
    parts = _JOB_ID.fullmatch(text)
    return PbsJobId(text, parts[1], parts[3] or parts[2], parts[4]) if parts else None


class JobReport(Struct, omit_defaults=True):
    """One change in a job, with the job's fields at that time. Checkpoints store it under the names given."""

    change: JobChange = field(name="step")
    id: str
    fields: Fields
    time: int
    rank: ReportRank = field(name="trust")
    termination: Termination | None = field(default=None, name="verdict")
    # The job's runs that had ended before.
    earlier: tuple[Run, ...] = ()
    ambiguous: bool = False
    # Its place among the job's records in the log, which orders those of one second.
    order: int = 0
    # What the run's earlier records show that it held.
    allocation: Allocation | None = None
    # None if a suspension may have been missed.
    suspended_seconds: int | None = None

    @property
    def key(self) -> str:
        """What identifies the job. Ids wrap, so the time of its creation is a part of that."""
        return f"{self.id}#{self.fields['ctime']}"

    def runs(self, request: Resources | None = None) -> tuple[Run, ...]:
        """The job's latest runs, which end with that of this report if it has one."""
        run = self._run(request or requested(self.fields))
        return (*self.earlier[-_MAX_EARLIER_RUNS:], run) if run else self.earlier

    def _run(self, request: Resources) -> Run | None:
        """None if the job did not get as far as starting."""
        fields, end = self.fields, self.termination
        # Usage is never dropped for want of a start time.
        start = number(fields, "stime") or (number(fields, "resources_used.walltime") and number(fields, "ctime"))
        if not start or self.rank is ReportRank.LEFT_WHILE_QUEUED:
            return None
        # An end lacks the size of exclusive nodes, and may lack nodes that were released.
        allocation = max(filter(None, (self.allocation, allocated(fields, request))), key=_size)
        wall, doubt = self._wall_seconds(allocation.total.cores)
        return Run(
            start,
            max(number(fields, "run_count") or 0, 0),
            hosts=allocation.hosts,
            cores=allocation.total.cores,
            gpus=allocation.total.gpus,
            memory_allocated_bytes=allocation.total.memory_bytes,
            ended=end.ended if end else None,
            end_time=self.time if end else None,
            wall_seconds=_as_float(wall),
            cpu_seconds=_as_float(number(fields, "resources_used.cput")),
            memory_peak_bytes=number(fields, "resources_used.mem"),
            exit_code=end.exit_code if end else None,
            exit_signal=end.exit_signal if end else None,
            flags=self._flags(allocation, doubt),
            trust=self.rank + _release_number(allocation) if self.rank is ReportRank.RELEASE else int(self.rank),
            shares=allocation.shares,
            gpu_type=gpu_type_of(fields) if allocation.total.gpus else None,
        )

    def _wall_seconds(self, cores: int | None) -> tuple[int | None, Flag | None]:
        # A repeat is dated long after its run, so its times cannot check the stated figure.
        if self.termination is None or self.rank is ReportRank.REPEAT:
            return number(self.fields, "resources_used.walltime"), None
        return charged_wall(self.fields, self.termination.ended, self.time, self.suspended_seconds, cores)

    def _flags(self, allocation: Allocation, doubt: Flag | None) -> tuple[str, ...]:
        flags = (
            allocation.is_understated and Flag.CORES_MISSING,
            self.rank is ReportRank.PRESUMED and Flag.END_NOT_SEEN,
            self.ambiguous and Flag.RECORD_AMBIGUOUS,
            doubt,
        )
        return tuple(flag.value for flag in flags if flag)


def _as_float(seconds: int | None) -> float | None:
    return None if seconds is None else float(seconds)


def _size(allocation: Allocation) -> tuple[int, int]:
    return allocation.total.cores or 0, allocation.total.gpus or 0


def _release_number(allocation: Allocation) -> int:
    """It differs for two releases of a run, even in one second."""
    released = [share for share in allocation.shares if share.seconds is not None]
    return int(max((share.seconds or 0 for share in released), default=0)) + sum(share.cores for share in released)
