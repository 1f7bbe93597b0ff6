"""From the lines that the hook writes to reports."""

import re
from itertools import islice

import msgspec
from msgspec import Struct

from jobledger_producers.openpbs.jobs import outcomes
from jobledger_producers.openpbs.jobs.reports import Report, Step, Trust, job_name, verdict_of_end
from jobledger_producers.openpbs.jobs.values import Fields, number, typing_of, words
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


class _Call(Struct):
    time: int
    id: str
    job: dict[str, str]


_decode = msgspec.json.Decoder(_Call).decode


def split_lines(data: bytes, *, at_end: bool, complete: bool) -> tuple[list[bytes], int]:
    length = data.rfind(b"\n") + 1
    return [line for line in data[:length].split(b"\n") if line.strip()], length


class SpoolTracker:
    def __init__(self, stats: SourceStats) -> None:
        self._tally = stats
        # The runs so far of each job that was requeued.
        self.requeued: dict[str, tuple[Run, ...]] = {}

    def observe(self, line: bytes) -> list[Report]:
        if (version := _VERSION.match(line)) and int(version[1]) > SPOOL_VERSION:
            raise InputError(
                f"The hook's spool has format {int(version[1])}, and this release reads up to {SPOOL_VERSION}",
                "Upgrade jobledger; the spool is kept.",
            )
        try:
            call = _decode(line)
        except (msgspec.DecodeError, UnicodeError):
            self._tally.damaged_lines += 1
            return []
        fields = {name: typing_of(name)(value) for name, value in call.job.items()}
        if (name := job_name(call.id)) is None or (number(fields, "ctime") or 0) <= 0:
            self._tally.damaged_lines += 1
            return []
        if name.subscript == "":
            return []
        key = f"{call.id}#{fields['ctime']}"
        step, trust, verdict = _meaning(fields)
        time = number(fields, "obittime") or call.time
        report = Report(step, call.id, fields, time, trust, verdict, self.requeued.pop(key, ()))
        if step is Step.REQUEUED:
            self.requeued[key] = report.runs()
            # The hook never learns that a requeued job was deleted.
            for oldest in list(islice(self.requeued, max(len(self.requeued) - _MAX_REQUEUED, 0))):
                del self.requeued[oldest]
        return [report]


def _meaning(fields: Fields) -> tuple[Step, Trust, outcomes.Verdict]:
    status = number(fields, "Exit_status")
    if fields.get("job_state") == _EXPIRED_STATE:
        return Step.REQUEUED, Trust.REPEAT, verdict_of_end(fields)
    if fields.get("substate") in _RERUN_SUBSTATES:
        return Step.REQUEUED, Trust.HOOK, outcomes.of_requeue(status)
    trust = Trust.HOOK if "resources_used.walltime" in fields else Trust.HOOK_WITHOUT_USAGE
    if outcomes.yields_to_delete(fields) and (by := _TERMINATED.search(words(fields, "comment") or "")):
        return Step.ENDED, trust, outcomes.deleted(f"Deleted by {by[1]}")
    return Step.ENDED, trust, outcomes.deleted("Deleted by force") if status is None else verdict_of_end(fields)
