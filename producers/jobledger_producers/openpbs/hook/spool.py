"""Turns the lines that the hook writes into reports."""

import re

import msgspec
from msgspec import Struct

from jobledger_producers.openpbs.jobs import outcomes
from jobledger_producers.openpbs.jobs.reports import JobChange, JobReport, ReportRank, parse_pbs_job_id
from jobledger_producers.openpbs.jobs.values import Fields, number, text_of, typed_value
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Run

SPOOL_VERSION = 1
SPOOL_MARK = b'{"jobledger_jobobit":'
SPOOL_FILE = re.compile(r"([0-9]{8})\.jobobit(?:\.gz|\.bz2|\.xz)?")
_VERSION = re.compile(re.escape(SPOOL_MARK) + rb"([0-9]{1,9}),")
_RERUN_SUBSTATES = range(60, 64)
_EXPIRED_STATE = 6
_TERMINATED = re.compile(r" and terminated by (\S+)")
_MAX_REQUEUED = 20_000


class _SpoolLine(Struct):
    """What the hook writes each time that the server calls it."""

    time: int
    id: str
    job: dict[str, str]


def split_lines(data: bytes, *, at_end: bool, complete: bool) -> tuple[list[bytes], int]:
    """The Splitter of a spool."""
    length = data.rfind(b"\n") + 1
    return [line for line in data[:length].split(b"\n") if line.strip()], length


class SpoolTracker:
    """Follows the jobs of one spool, line by line."""

    def __init__(self, stats: SourceStats) -> None:
        self._stats = stats
        # The runs so far of each job that was requeued.
        self.requeued: dict[str, tuple[Run, ...]] = {}

    def observe(self, line: bytes) -> list[JobReport]:
        if (version := _VERSION.match(line)) and int(version[1]) > SPOOL_VERSION:
            cause = f"The hook's spool has format {int(version[1])}, and this release reads up to {SPOOL_VERSION}"
            raise InputError(cause, "Upgrade jobledger; the spool is kept.")
        try:
            call = msgspec.json.decode(line, type=_SpoolLine)
        except (msgspec.DecodeError, UnicodeError):
            self._stats.damaged_lines += 1
            return []
        fields = {name: typed_value(name, value) for name, value in call.job.items()}
        if (name := parse_pbs_job_id(call.id)) is None or (number(fields, "ctime") or 0) <= 0:
            self._stats.damaged_lines += 1
            return []
        if name.is_array:
            return []
        change, rank, termination = _interpret(fields)
        report = JobReport(change, call.id, fields, number(fields, "obittime") or call.time, rank, termination)
        report.earlier = self.requeued.pop(report.key, ())
        if change is JobChange.REQUEUED:
            self.requeued[report.key] = report.runs()
            # The hook never learns that a requeued job was deleted.
            while len(self.requeued) > _MAX_REQUEUED:
                del self.requeued[next(iter(self.requeued))]
        return [report]


def _interpret(fields: Fields) -> tuple[JobChange, ReportRank, outcomes.Termination]:
    """What a call of the hook means. Only the state and the substate tell a rerun from a final end."""
    status = number(fields, "Exit_status")
    if fields.get("job_state") == _EXPIRED_STATE:
        return JobChange.REQUEUED, ReportRank.REPEAT, outcomes.of_end_record(fields)
    if fields.get("substate") in _RERUN_SUBSTATES:
        return JobChange.REQUEUED, ReportRank.HOOK, outcomes.of_requeue(status)
    rank = ReportRank.HOOK if "resources_used.walltime" in fields else ReportRank.HOOK_WITHOUT_USAGE
    if outcomes.yields_to_delete(fields) and (by := _TERMINATED.search(text_of(fields, "comment"))):
        return JobChange.ENDED, rank, outcomes.deleted(f"Deleted by {by[1]}")
    if status is None:
        return JobChange.ENDED, rank, outcomes.deleted("Deleted by force")
    return JobChange.ENDED, rank, outcomes.of_end_record(fields)
