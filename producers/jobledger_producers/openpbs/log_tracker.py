"""From accounting records to reports. A delete names only an id, so each job is remembered while it is queued."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from msgspec import Struct, field

from jobledger_producers.openpbs import outcomes
from jobledger_producers.openpbs.accounting_log import OWN_TIME, ZONE_STEP_SECONDS, Record, split_records
from jobledger_producers.openpbs.outcomes import Verdict
from jobledger_producers.openpbs.record_text import read_changes
from jobledger_producers.openpbs.reports import JobName, Report, Step, Trust, job_name, verdict_of_end
from jobledger_producers.openpbs.values import Fields, number, words
from jobledger_producers.source import Tally
from jobledger_schemas.events import Run

MOST_REMEMBERED = 200_000
_MOST_SUBJOBS = 100_000
_HOUR = 3600
_MOST_CLOCK_STEP = 120
_HALF_STEP = ZONE_STEP_SECONDS // 2
_STEP_OF_KIND = {"Q": Step.QUEUED, "S": Step.STARTED, "R": Step.REQUEUED, "E": Step.ENDED}
_AT_THE_START = Trust.START
_NODE_DOWN = re.compile(r"Job deleted, execution node .* down")
_INDICES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_OF_ONE_RUN = ("stime", "end", "exec_", "session_id", "Exit_status", "resources_used.", "resource_assigned.", "run_c")
_FOLLOWED_KINDS = frozenset("QSERDAMa")
# Licences, reservations, suspensions, checkpoints, provisioning and released nodes change nothing that is charged.
_IGNORED_KINDS = frozenset("LUYBKkFzrCTPpsuce")


class Queued(Struct, omit_defaults=True):
    fields: Fields
    running: bool = False
    earlier: tuple[Run, ...] = ()
    ambiguous: bool = False
    # A delete that is waiting for the run to end.
    deleted: Verdict | None = None
    # Of an array: the subjobs that have ended, each with the start of its last run.
    ended: dict[str, int] = field(default_factory=dict)
    records: int = 0

    def report(self, step: Step, job_id: str, time: int, trust: Trust, verdict: Verdict | None = None) -> Report:
        self.records += 1
        return Report(step, job_id, self.fields, time, trust, verdict, self.earlier, self.ambiguous, self.records)


class LogMemory(Struct):
    jobs: dict[str, Queued] = field(default_factory=dict)
    # How far the stamps are ahead of UTC, as the latest record with a true time showed.
    zone_seconds: int = 0
    latest: int = 0
    long_accounts: dict[str, str] = field(default_factory=dict)


class LogTracker:
    def __init__(self, tally: Tally) -> None:
        self.memory = LogMemory()
        self._tally = tally

    def split(self, data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Record], int]:
        return split_records(self.memory.long_accounts, data, at_end=at_end, complete=complete)

    def observe(self, record: Record) -> list[Report]:
        kind = record.kind
        name = job_name(record.id) if kind in _FOLLOWED_KINDS else None
        if name and kind in OWN_TIME:
            return self._described(record, name)
        if not kind:
            self._tally.damaged_lines += not record.text.isspace()
        elif name is None:
            self._tally.unknown_records += kind not in _IGNORED_KINDS and kind not in _FOLLOWED_KINDS
            self._tally.damaged_lines += kind in "SE" and record.id[:1].isdigit()
        elif (job := self._find(record.id, name)) is None:
            self._tally.unmatched_deletes += kind in "DA"
        else:
            time = max(self._time_of(record), number(job.fields, "stime") or number(job.fields, "ctime") or 0)
            job.ambiguous |= record.ambiguous
            if kind == "a":
                return self._altered(record, name, job, time)
            return list(self._leaving(record, name, job, time))
        return []

    def _time_of(self, record: Record) -> int:
        time = record.stamp - self.memory.zone_seconds
        # Stamps go back when daylight saving ends.
        return time + _HOUR if _MOST_CLOCK_STEP < self.memory.latest - time <= _HOUR else time

    def _described(self, record: Record, name: JobName) -> list[Report]:
        kind, fields, ambiguous, memory = record.kind, record.fields, record.ambiguous, self.memory
        if not record.is_whole or type(created := fields["ctime"]) is not int or created <= 0:
            # Older servers write only the queue in a Q, and nothing in an R.
            self._tally.damaged_lines += kind in "SE" or "user=" in record.text
            return []
        time = number(fields, OWN_TIME[kind]) or self._time_of(record)
        if record.is_sound:
            memory.latest = time
            memory.zone_seconds = (record.stamp - time + _HALF_STEP) // ZONE_STEP_SECONDS * ZONE_STEP_SECONDS
        job = memory.jobs.get(record.id)
        is_new = job is None or job.fields["ctime"] != created
        if job is None or is_new:
            job = self._remember(record.id, Queued(fields))
        elif job.running and job.fields.get("euser") != fields.get("euser") and kind != "Q":
            # No run changes its owner.
            fields, ambiguous = fields | {"euser": job.fields.get("euser", "")}, True
        if name.subscript == "":
            return self._of_array(record, name, job, time)
        job.fields, job.ambiguous = fields, ambiguous
        report = job.report(_STEP_OF_KIND[kind], record.id, time, _AT_THE_START)
        if kind in "QS":
            job.running, job.deleted = kind == "S", None
            if kind == "Q" and not is_new:
                report.step = Step.CHANGED
        elif kind == "R":
            self._requeue(report, name, job)
        else:
            deleted = job.deleted if job.deleted and outcomes.yields_to_delete(number(fields, "Exit_status")) else None
            report.verdict = deleted or verdict_of_end(fields)
            report.trust = Trust.LOG_DELETE if deleted else Trust.LOG_END
            self._forget(record.id, name, fields)
        return [report]

    def _of_array(self, record: Record, name: JobName, array: Queued, time: int) -> list[Report]:
        if record.kind in "QS":
            array.fields, array.ambiguous = array.fields | record.fields, record.ambiguous
            array.running |= record.kind == "S"
        if record.kind != "E":
            return []
        # A range of subjobs can be deleted with no record at all.
        unrecorded = list(self._without_waiting_subjobs(name, array, outcomes.deleted("Deleted as it waited"), time))
        self.memory.jobs.pop(record.id, None)
        return unrecorded

    def _requeue(self, report: Report, name: JobName, job: Queued) -> None:
        fields, array = report.fields, self._array_of(name, report.fields)
        status = number(fields, "Exit_status")
        report.trust = Trust.LOG_INTERRUPTION
        if array and array.ended.pop(name.subscript or "", None) == fields.get("stime"):
            report.verdict, report.trust = verdict_of_end(fields), Trust.REPEAT
        else:
            report.verdict = outcomes.of_requeue(outcomes.NODE_LOST if status == 0 else status)
        job.fields, job.earlier, job.running, job.deleted = _between_runs(fields), report.runs(), False, None

    def _altered(self, record: Record, name: JobName, job: Queued, time: int) -> list[Report]:
        changes = read_changes(record.text)
        if job.running or not changes or record.id not in self.memory.jobs:
            return []
        job.fields = job.fields | changes
        if name.subscript == "":
            return []
        return [job.report(Step.CHANGED, record.id, time, Trust.START)]

    def _leaving(self, record: Record, name: JobName, job: Queued, time: int) -> Iterator[Report]:
        requestor = record.text.removeprefix("requestor=").strip()
        by_server = record.kind == "A" or not record.text.startswith("requestor=")
        verdict = outcomes.deleted(requestor if by_server else f"Deleted by {requestor}", by_server=by_server)
        if record.kind == "M":
            verdict = outcomes.moved(record.text)
        if name.subscript == "":
            if record.kind != "M":
                yield from self._without_waiting_subjobs(name, job, verdict, time)
            if not job.running:
                self.memory.jobs.pop(record.id, None)
        elif job.running and _NODE_DOWN.match(record.text):
            self._forget(record.id, name, job.fields)
            yield job.report(Step.ENDED, record.id, time, Trust.LOG_INTERRUPTION, outcomes.of_end(outcomes.NODE_LOST))
        elif job.running:
            job.deleted = verdict
            if record.kind == "A":
                # An abort may be the last word, or an E may follow, which then prevails.
                yield job.report(Step.ENDED, record.id, time, Trust.LOG_INTERRUPTION, verdict)
        else:
            yield self._left_while_queued(record.id, name, job, verdict, time)

    def _without_waiting_subjobs(self, name: JobName, array: Queued, verdict: Verdict, time: int) -> Iterator[Report]:
        """The server writes nothing for the subjobs that were waiting when their array was deleted."""
        ranges = _INDICES.findall((words(array.fields, "array_indices") or "").partition("%")[0])
        indices = (range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges)
        for index in islice(chain.from_iterable(indices), _MOST_SUBJOBS):
            subjob_id, subjob_name = name.with_subscript(index), JobName(name.number, str(index), name.server)
            if (subjob := self._find(subjob_id, subjob_name)) and not subjob.running:
                yield self._left_while_queued(subjob_id, subjob_name, subjob, verdict, time)

    def _left_while_queued(self, job_id: str, name: JobName, job: Queued, verdict: Verdict, time: int) -> Report:
        self._forget(job_id, name, job.fields)
        return job.report(Step.ENDED, job_id, time, Trust.LEFT_WHILE_QUEUED, verdict)

    def _find(self, job_id: str, name: JobName) -> Queued | None:
        job = self.memory.jobs.get(job_id)
        array = self.memory.jobs.get(name.with_subscript("")) if name.subscript else None
        # A subjob with another ctime is left from before the ids wrapped.
        if array is None or (job and job.fields["ctime"] == array.fields["ctime"]):
            return job
        if name.subscript in array.ended:
            return None
        fields = {key: value for key, value in _between_runs(array.fields).items() if key != "array_indices"}
        return Queued(fields, ambiguous=array.ambiguous)

    def _array_of(self, name: JobName, fields: Fields) -> Queued | None:
        array = self.memory.jobs.get(name.with_subscript("")) if name.subscript else None
        return array if array and array.fields["ctime"] == fields["ctime"] else None

    def _remember(self, job_id: str, job: Queued) -> Queued:
        jobs = self.memory.jobs
        jobs[job_id] = job
        if len(jobs) > MOST_REMEMBERED:
            for oldest in list(islice(jobs, MOST_REMEMBERED // 100)):
                del jobs[oldest]
        return job

    def _forget(self, job_id: str, name: JobName, fields: Fields) -> None:
        self.memory.jobs.pop(job_id, None)
        if name.subscript and (array := self._array_of(name, fields)):
            array.ended[name.subscript] = number(fields, "stime") or 0


def _between_runs(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if not name.startswith(_OF_ONE_RUN)}
