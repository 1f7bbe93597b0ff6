"""From accounting records to reports. A delete names only an id, so each job is remembered while it is queued."""

import re
import time as clock
from collections.abc import Iterator
from itertools import chain, islice, takewhile

from msgspec import Struct, field

from jobledger_producers.openpbs.accounting.record_text import read_changes
from jobledger_producers.openpbs.accounting.records import (
    CLOSES_PHASE,
    OF_PHASES,
    OWN_TIME,
    ZONE_STEP_SECONDS,
    Record,
    split_records,
)
from jobledger_producers.openpbs.jobs import outcomes
from jobledger_producers.openpbs.jobs.allocation import holds_more_than_placed, placed, sum_of
from jobledger_producers.openpbs.jobs.outcomes import Verdict
from jobledger_producers.openpbs.jobs.phases import Phases
from jobledger_producers.openpbs.jobs.reports import JobName, Report, Step, Trust, job_name, verdict_of_end
from jobledger_producers.openpbs.jobs.spellings import Spellings
from jobledger_producers.openpbs.jobs.values import Fields, number, words
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Run

MAX_REMEMBERED = 200_000
_MAX_SUBJOBS = 100_000
_HOUR = 3600
_MAX_CLOCK_STEP = 120
_HALF_STEP = ZONE_STEP_SECONDS // 2
_STEP_OF_KIND = {"Q": Step.QUEUED, "S": Step.STARTED, "R": Step.REQUEUED, "E": Step.ENDED}
_AT_THE_START = Trust.START
_FURTHEST_ZONE = 14 * _HOUR
# A running job that is deleted has its E record within this time, unless it was purged.
_MAX_SECONDS_TO_END = 600
_NODE_DOWN = re.compile(r"Job deleted, execution node .* down")
_INDICES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_OF_ONE_RUN = ("stime", "end", "exec_", "session_id", "Exit_status", "resources_used.", "resource_assigned.", "run_c")
_FOLLOWED_KINDS = frozenset("QSERDAMazrsuce")
# Licences, reservations, checkpoints and provisioning change nothing that is charged.
_IGNORED_KINDS = frozenset("LUYBKkFCTPp")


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
    # Of its present run.
    phases: Phases | None = None

    def report(self, step: Step, job_id: str, time: int, trust: Trust, verdict: Verdict | None = None) -> Report:
        self.records += 1
        return Report(step, job_id, self.fields, time, trust, verdict, self.earlier, self.ambiguous, self.records)

    def report_of_run(self, step: Step, job_id: str, time: int, trust: Trust, verdict: Verdict | None) -> Report:
        """Of a run that ends with a record that has no fields."""
        report = self.report(step, job_id, time, trust, verdict)
        _add_what_was_held(report, self.phases or Phases(), self.fields)
        return report

    def is_in_run(self, fields: Fields) -> bool:
        return self.running and all(self.fields.get(name) == fields.get(name) for name in ("ctime", "stime"))


class LogMemory(Struct):
    jobs: dict[str, Queued] = field(default_factory=dict)
    # How far the stamps are ahead of UTC, as the latest record with a true time showed.
    zone_seconds: int = 0
    latest: int = 0
    long_accounts: dict[str, str] = field(default_factory=dict)
    # The running jobs that were deleted, and when; the earliest first.
    deletes: dict[str, int] = field(default_factory=dict)


class LogTracker:
    def __init__(self, stats: SourceStats) -> None:
        self.memory = LogMemory()
        self.spellings = Spellings()
        # The latest time that the log has shown, in any record.
        self.latest_time: int | None = None
        self._is_zone_known = False
        self._tally = stats

    def restore(self, memory: LogMemory) -> None:
        self.memory, self._is_zone_known = memory, bool(memory.latest or memory.zone_seconds)
        for job_id, job in memory.jobs.items():
            self.spellings.id_of(job_id, job.fields)

    def split(self, data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Record], int]:
        records, length = split_records(self.memory.long_accounts, data, at_end=at_end, complete=complete)
        if len({record.id.partition(".")[2] for record in records if record.is_whole}) > 1:
            self.spellings.foresee(records)
        # A record with only a local time may come before any that shows the zone.
        if not self._is_zone_known:
            any(map(self._learn_zone, records))
        return records, length

    def observe(self, record: Record) -> list[Report]:
        reports = self._reports(record)
        if record.kind and self._is_zone_known:
            time = record.stamp - self.memory.zone_seconds
            if (self.latest_time or 0) < time <= clock.time():
                self.latest_time = time
            if self.memory.deletes:
                reports += self._without_end_record(time - _MAX_SECONDS_TO_END)
        return reports

    def _reports(self, record: Record) -> list[Report]:
        kind = record.kind
        if kind in _FOLLOWED_KINDS:
            record.id = self.spellings.id_of(record.id, record.fields if record.is_whole else {})
        name = job_name(record.id) if kind in _FOLLOWED_KINDS else None
        if name and kind in OF_PHASES:
            return self._of_phase(record, name)
        if name and kind in OWN_TIME and (kind != "R" or "user=" in record.text):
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
            return self._undescribed(record, name, job, time)
        return []

    def _undescribed(self, record: Record, name: JobName, job: Queued, time: int) -> list[Report]:
        if record.kind == "a":
            return self._altered(record, name, job, time)
        if record.kind in "DAM":
            return list(self._leaving(record, name, job, time))
        if not job.running or name.subscript == "":
            return []
        if record.kind == "R":
            # Torque and older servers write nothing in it.
            report = job.report_of_run(Step.REQUEUED, record.id, time, Trust.LOG_INTERRUPTION, None)
            self._requeue(report, name, job)
            return [report]
        job.phases = job.phases or Phases()
        (job.phases.suspend if record.kind == "z" else job.phases.resume)(time)
        return []

    def _learn_zone(self, record: Record) -> bool:
        if record.is_sound and (time := number(record.fields, OWN_TIME.get(record.kind, ""))):
            zone = (record.stamp - time + _HALF_STEP) // ZONE_STEP_SECONDS * ZONE_STEP_SECONDS
            if abs(zone) <= _FURTHEST_ZONE:
                self.memory.zone_seconds, self._is_zone_known = zone, True
                return True
        return False

    def _of_phase(self, record: Record, name: JobName) -> list[Report]:
        fields, job = record.fields, self.memory.jobs.get(record.id)
        if not record.is_whole or (number(fields, "ctime") or 0) <= 0 or name.subscript == "":
            return []
        if job is None or job.fields["ctime"] != fields["ctime"]:
            job = self._remember(record.id, Queued(fields))
        if not job.is_in_run(fields):
            job.fields, job.running, job.deleted, job.phases = fields, True, None, None
        phases = job.phases = job.phases or Phases()
        job.ambiguous |= record.ambiguous
        time = self._time_of(record)
        if record.kind in CLOSES_PHASE:
            phases.closing = fields
        # With the zone unknown, a release cannot be dated. It is left to the `e`.
        elif self._is_zone_known and phases.open_next(job.fields, fields, time):
            report = job.report(Step.STARTED, record.id, time, Trust.RELEASE)
            report.allocation = phases.latest_release(job.fields)
            return [report]
        return []

    def _without_end_record(self, deleted_before: int) -> Iterator[Report]:
        """The job stays remembered, since an E may still come, which then prevails."""
        deletes = self.memory.deletes
        for job_id in list(takewhile(lambda job_id: deletes[job_id] < deleted_before, deletes)):
            time, job = deletes.pop(job_id), self.memory.jobs.get(job_id)
            if job and job.running and job.deleted:
                yield job.report_of_run(Step.ENDED, job_id, time, Trust.PRESUMED, job.deleted)

    def _time_of(self, record: Record) -> int:
        time = record.stamp - self.memory.zone_seconds
        # Stamps go back when daylight saving ends.
        return time + _HOUR if _MAX_CLOCK_STEP < self.memory.latest - time <= _HOUR else time

    def _described(self, record: Record, name: JobName) -> list[Report]:
        kind, fields, ambiguous, memory = record.kind, record.fields, record.ambiguous, self.memory
        if not record.is_whole or type(created := fields["ctime"]) is not int or created <= 0:
            # Older servers write only the queue in a Q.
            self._tally.damaged_lines += kind in "SE" or "user=" in record.text
            return []
        time = number(fields, OWN_TIME[kind]) or self._time_of(record)
        if self._learn_zone(record):
            memory.latest = time
        job = memory.jobs.get(record.id)
        is_new = job is None or job.fields["ctime"] != created
        if job is None or is_new:
            job = self._remember(record.id, Queued(fields))
        elif job.running and job.fields.get("euser") != fields.get("euser") and kind != "Q":
            # No run changes its owner.
            fields, ambiguous = fields | {"euser": job.fields.get("euser", "")}, True
        if name.subscript == "":
            return self._of_array(record, name, job, time)
        first = job.fields if job.is_in_run(fields) else None
        job.fields, job.ambiguous = fields, ambiguous
        report = job.report(
            Step.CHANGED if kind == "Q" and not is_new else _STEP_OF_KIND[kind], record.id, time, _AT_THE_START
        )
        self._take_step(kind, report, name, job, first)
        return [report]

    def _take_step(self, kind: str, report: Report, name: JobName, job: Queued, first: Fields | None) -> None:
        """`first` has the fields of the earliest record of this run, if one was read."""
        if kind == "Q":
            job.running, job.deleted, job.phases = False, None, None
        elif kind == "S":
            job.running, job.deleted, job.phases = True, None, (first and job.phases) or Phases(is_start_seen=True)
            report.trust = Trust.EXCLUSIVE_START if holds_more_than_placed(job.fields) else _AT_THE_START
        else:
            if first:
                _add_what_was_held(report, job.phases or Phases(), first)
            (self._requeue if kind == "R" else self._end)(report, name, job)

    def _end(self, report: Report, name: JobName, job: Queued) -> None:
        deleted = job.deleted if job.deleted and outcomes.yields_to_delete(report.fields) else None
        report.verdict = deleted or verdict_of_end(report.fields)
        report.trust = Trust.LOG_DELETE if deleted else Trust.LOG_END
        self._forget(report.id, name, report.fields)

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
        elif outcomes.is_torque(fields):
            report.verdict = outcomes.of_requeue(status, in_torque=True)
        else:
            report.verdict = outcomes.of_requeue(outcomes.NODE_LOST if status == 0 else status)
        job.fields, job.earlier, job.running, job.deleted = _between_runs(fields), report.runs(), False, None
        job.phases = None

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
            lost = outcomes.of_end(outcomes.NODE_LOST)
            yield job.report_of_run(Step.ENDED, record.id, time, Trust.LOG_INTERRUPTION, lost)
        elif job.running:
            job.deleted = verdict
            if record.kind == "A":
                # An abort may be the last word, or an E may follow, which then prevails.
                yield job.report_of_run(Step.ENDED, record.id, time, Trust.LOG_INTERRUPTION, verdict)
            else:
                self.memory.deletes.setdefault(record.id, time)
        else:
            yield self._left_while_queued(record.id, name, job, verdict, time)

    def _without_waiting_subjobs(self, name: JobName, array: Queued, verdict: Verdict, time: int) -> Iterator[Report]:
        """The server writes nothing for the subjobs that were waiting when their array was deleted."""
        ranges = _INDICES.findall((words(array.fields, "array_indices") or "").partition("%")[0])
        indices = (range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges)
        for index in islice(chain.from_iterable(indices), _MAX_SUBJOBS):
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
        if len(jobs) > MAX_REMEMBERED:
            for oldest in list(islice(jobs, MAX_REMEMBERED // 100)):
                del jobs[oldest]
        return job

    def _forget(self, job_id: str, name: JobName, fields: Fields) -> None:
        self.memory.jobs.pop(job_id, None)
        self.memory.deletes.pop(job_id, None)
        if name.subscript and (array := self._array_of(name, fields)):
            array.ended[name.subscript] = number(fields, "stime") or 0


def _add_what_was_held(report: Report, phases: Phases, first: Fields) -> None:
    if not phases.is_start_seen and sum_of(placed(report.fields)[0].values()) > sum_of(placed(first)[0].values()):
        # The reading began after a release, and only the E has the first allocation.
        phases, first = Phases(closing=phases.closing), report.fields
    phases.close_last(first, number(report.fields, "resources_used.walltime"))
    report.allocation = phases.allocation(first)
    report.suspended_seconds = phases.suspended_until(report.time) if phases.is_start_seen else None


def _between_runs(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if not name.startswith(_OF_ONE_RUN)}
