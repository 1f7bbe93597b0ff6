"""Turns accounting records into reports. A delete names only an id, so each job is remembered while it is queued.

The kinds of record are Q queued, S started, R requeued, E ended, D deleted, A aborted, M moved to another server,
a altered, z suspended and r resumed. `jobs.phases` explains u, c, s and e.
"""

import re
import time as clock
from collections.abc import Iterator
from itertools import chain, islice, takewhile

from msgspec import Struct, field

from jobledger_producers.openpbs.accounting import record_text
from jobledger_producers.openpbs.accounting.job_ids import JobIdResolver
from jobledger_producers.openpbs.accounting.record_text import OWN_TIME, ZONE_STEP_SECONDS, Record
from jobledger_producers.openpbs.accounting.records import split_records
from jobledger_producers.openpbs.jobs import outcomes
from jobledger_producers.openpbs.jobs.allocation import holds_more_than_placed
from jobledger_producers.openpbs.jobs.outcomes import Termination
from jobledger_producers.openpbs.jobs.phases import RunPhases
from jobledger_producers.openpbs.jobs.reports import JobChange, JobReport, PbsJobId, ReportRank, parse_pbs_job_id
from jobledger_producers.openpbs.jobs.values import Fields, number, text_of
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Run

_MAX_REMEMBERED = 200_000
_MAX_SUBJOBS = 100_000
_HOUR = 3600
_MAX_CLOCK_STEP = 120
_MAX_ZONE_SECONDS = 14 * _HOUR
# A running job that is deleted has its E record within this time, unless it was purged.
_MAX_SECONDS_TO_END = 600
_NODE_DOWN = re.compile(r"Job deleted, execution node .* down")
_INDICES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10})(?::([1-9][0-9]{0,9}))?)?")
_OF_ONE_RUN = ("stime", "end", "exec_", "session_id", "Exit_status", "resources_used.", "resource_assigned.", "run_c")
_FOLLOWED_KINDS = frozenset("QSERDAMazrsuce")
# Licences, reservations, checkpoints and provisioning change nothing that is charged.
_IGNORED_KINDS = frozenset("LUYBKkFCTPp")


class QueuedJob(Struct, omit_defaults=True):
    """What the log has shown of a job or an array that has not ended. Checkpoints store it."""

    fields: Fields
    running: bool = False
    earlier: tuple[Run, ...] = ()
    ambiguous: bool = False
    # A delete that is waiting for the run to end.
    deleted: Termination | None = None
    # Of an array: the subjobs that have ended, each with the start of its last run.
    ended: dict[str, int] = field(default_factory=dict)
    records: int = 0
    # Of its present run.
    phases: RunPhases | None = None

    def report(self, change: JobChange, job_id: str, time: int, rank: ReportRank) -> JobReport:
        self.records += 1
        return JobReport(
            change, job_id, self.fields, time, rank, earlier=self.earlier, ambiguous=self.ambiguous, order=self.records
        )

    def report_end(self, job_id: str, time: int, rank: ReportRank, termination: Termination) -> JobReport:
        """Reports an end that has no E record."""
        report = self.report(JobChange.ENDED, job_id, time, rank)
        report.termination = termination
        if self.running:
            self.add_what_was_held(report, self.fields)
        return report

    def add_what_was_held(self, report: JobReport, first: Fields) -> None:
        """Completes the report of a run's end. `first` has the fields of that run's earliest record read."""
        phases = self.phases or RunPhases()
        report.allocation = phases.allocation_at_end(first, report.fields)
        report.suspended_seconds = phases.suspended_until(report.time) if phases.is_start_seen else None

    def take_fields(self, record: Record) -> None:
        owner = self.fields.get("euser")
        # No run changes its owner.
        is_forged = self.running and record.kind != "Q" and owner != record.fields.get("euser")
        self.fields = record.fields | {"euser": "" if owner is None else owner} if is_forged else record.fields
        self.ambiguous = record.ambiguous or is_forged

    def reset_run(self, *, running: bool, phases: RunPhases | None = None) -> None:
        self.running = running
        self.deleted = None
        self.phases = phases

    def is_in_run(self, fields: Fields) -> bool:
        return self.running and all(self.fields.get(name) == fields.get(name) for name in ("ctime", "stime"))


class AccountingState(Struct):
    """All that is remembered of an accounting log. Checkpoints store it."""

    jobs: dict[str, QueuedJob] = field(default_factory=dict)
    # How far the stamps are ahead of UTC, as the latest record with a true time showed.
    zone_seconds: int = 0
    latest: int = 0
    long_accounts: dict[str, str] = field(default_factory=dict)
    # The running jobs that were deleted, and when; the earliest first.
    deletes: dict[str, int] = field(default_factory=dict)


class AccountingTracker:
    """Follows the jobs of one accounting log, record by record."""

    def __init__(self, stats: SourceStats) -> None:
        self.state = AccountingState()
        self.job_ids = JobIdResolver()
        self._is_zone_known = False
        self._stats = stats

    def restore(self, state: AccountingState) -> None:
        self.state = state
        self._is_zone_known = bool(state.latest or state.zone_seconds)
        for job_id, job in state.jobs.items():
            self.job_ids.id_of(job_id, job.fields)

    def split(self, data: bytes, *, at_end: bool, complete: bool) -> tuple[list[Record], int]:
        """The Splitter of this log. It also learns from the records what earlier ones among them need."""
        records, length = split_records(self.state.long_accounts, data, at_end=at_end, complete=complete)
        if len({record.id.partition(".")[2] for record in records if record.is_whole}) > 1:
            self.job_ids.preview(records)
        # A record with only a local time may come before any that shows the zone.
        if not self._is_zone_known:
            any(map(self._learn_zone, records))
        return records, length

    def observe(self, record: Record) -> list[JobReport]:
        reports = self._reports(record)
        if record.kind and self._is_zone_known:
            time = record.stamp - self.state.zone_seconds
            self._stats.note_time(time, clock.time())
            if self.state.deletes:
                reports += self._presume_ended(time - _MAX_SECONDS_TO_END)
        return reports

    def _reports(self, record: Record) -> list[JobReport]:
        kind = record.kind
        if not kind:
            self._stats.damaged_lines += not record.text.isspace()
            return []
        if kind not in _FOLLOWED_KINDS:
            self._stats.unknown_records += kind not in _IGNORED_KINDS
            return []
        record.id = self.job_ids.id_of(record.id, record.fields if record.is_whole else {})
        if (name := parse_pbs_job_id(record.id)) is None:
            self._stats.damaged_lines += kind in "SE" and record.id[:1].isdigit()
            return []
        if kind in record_text.OF_PHASES:
            return self._on_phase_record(record, name)
        if kind in OWN_TIME and (kind != "R" or "user=" in record.text):
            return self._on_record_with_fields(record, name)
        return self._on_record_without_fields(record, name)

    def _on_record_without_fields(self, record: Record, name: PbsJobId) -> list[JobReport]:
        if (job := self._find(name)) is None:
            self._stats.unmatched_deletes += record.kind in "DA"
            return []
        time = max(self._time_of(record), number(job.fields, "stime") or number(job.fields, "ctime") or 0)
        job.ambiguous |= record.ambiguous
        if record.kind == "a":
            return self._on_alteration(record, name, job, time)
        if record.kind in "DAM":
            return list(self._on_leaving(record, name, job, time))
        if not job.running or name.is_array:
            return []
        if record.kind == "R":
            # Torque and older servers write nothing in it.
            return [self._requeue(name, job, time, job.fields)]
        job.phases = job.phases or RunPhases()
        if record.kind == "z":
            job.phases.suspend(time)
        else:
            job.phases.resume(time)
        return []

    def _learn_zone(self, record: Record) -> bool:
        if record.is_consistent and (time := number(record.fields, OWN_TIME.get(record.kind, ""))):
            zone = (record.stamp - time + ZONE_STEP_SECONDS // 2) // ZONE_STEP_SECONDS * ZONE_STEP_SECONDS
            if abs(zone) <= _MAX_ZONE_SECONDS:
                self.state.zone_seconds = zone
                self._is_zone_known = True
                return True
        return False

    def _on_phase_record(self, record: Record, name: PbsJobId) -> list[JobReport]:
        if not _identifies_job(record) or name.is_array:
            return []
        fields = record.fields
        job = self._remembered(record.id, record.fields) or self._remember(record)
        if not job.is_in_run(fields):
            job.fields = fields
            job.reset_run(running=True)
        phases = job.phases = job.phases or RunPhases()
        job.ambiguous |= record.ambiguous
        time = self._time_of(record)
        if record.kind in record_text.CLOSES_PHASE:
            phases.closing = fields
        # With the zone unknown, a release cannot be dated. It is left to the `e`.
        elif self._is_zone_known and phases.open_next(job.fields, fields, time):
            report = job.report(JobChange.STARTED, record.id, time, ReportRank.RELEASE)
            report.allocation = phases.latest_release(job.fields)
            return [report]
        return []

    def _presume_ended(self, deleted_before: int) -> Iterator[JobReport]:
        """Ends the running jobs that were deleted long ago. They stay remembered, since a late E prevails."""
        deletes = self.state.deletes
        for job_id in list(takewhile(lambda job_id: deletes[job_id] < deleted_before, deletes)):
            time, job = deletes.pop(job_id), self.state.jobs.get(job_id)
            if job and job.running and job.deleted:
                yield job.report_end(job_id, time, ReportRank.PRESUMED, job.deleted)

    def _time_of(self, record: Record) -> int:
        time = record.stamp - self.state.zone_seconds
        # Stamps go back when daylight saving ends.
        return time + _HOUR if _MAX_CLOCK_STEP < self.state.latest - time <= _HOUR else time

    def _on_record_with_fields(self, record: Record, name: PbsJobId) -> list[JobReport]:
        if not _identifies_job(record):
            # Older servers write only the queue in a Q.
            self._stats.damaged_lines += record.kind in "SE" or "user=" in record.text
            return []
        time = number(record.fields, OWN_TIME[record.kind]) or self._time_of(record)
        if self._learn_zone(record):
            self.state.latest = time
        known = self._remembered(record.id, record.fields)
        job = known or self._remember(record)
        if name.is_array:
            return self._on_array_record(record, name, job, time)
        first = job.fields if job.is_in_run(record.fields) else None
        job.take_fields(record)
        if record.kind == "Q":
            job.reset_run(running=False)
            return [job.report(JobChange.CHANGED if known else JobChange.QUEUED, record.id, time, ReportRank.START)]
        take_step = {"S": self._start, "R": self._requeue, "E": self._end}[record.kind]
        return [take_step(name, job, time, first)]

    def _start(self, name: PbsJobId, job: QueuedJob, time: int, first: Fields | None) -> JobReport:
        """Here and in the next two, `first` has the fields of this run's earliest record, if one was read."""
        job.reset_run(running=True, phases=job.phases if first and job.phases else RunPhases(is_start_seen=True))
        rank = ReportRank.EXCLUSIVE_START if holds_more_than_placed(job.fields) else ReportRank.START
        return job.report(JobChange.STARTED, name.text, time, rank)

    def _requeue(self, name: PbsJobId, job: QueuedJob, time: int, first: Fields | None) -> JobReport:
        report = job.report(JobChange.REQUEUED, name.text, time, ReportRank.LOG_INTERRUPTION)
        if first:
            job.add_what_was_held(report, first)
        array = self._array_of(name, job)
        status = number(job.fields, "Exit_status")
        # Rerunning an array writes an R for each subjob that had ended.
        if array and array.ended.pop(name.subscript or "", None) == job.fields.get("stime"):
            report.termination = outcomes.of_end_record(job.fields)
            report.rank = ReportRank.REPEAT
        elif outcomes.is_torque(job.fields):
            report.termination = outcomes.of_requeue(status, in_torque=True)
        else:
            # The server writes a false 0 for a run that was lost with its node.
            report.termination = outcomes.of_requeue(outcomes.NODE_LOST if status == 0 else status)
        job.fields = _between_runs(job.fields)
        job.earlier = report.runs()
        job.reset_run(running=False)
        return report

    def _end(self, name: PbsJobId, job: QueuedJob, time: int, first: Fields | None) -> JobReport:
        deleted = job.deleted if job.deleted and outcomes.yields_to_delete(job.fields) else None
        report = job.report(JobChange.ENDED, name.text, time, ReportRank.LOG_DELETE if deleted else ReportRank.LOG_END)
        report.termination = deleted or outcomes.of_end_record(job.fields)
        if first:
            job.add_what_was_held(report, first)
        # Waiting subjobs have no record, so only this tells whoever waits for the array how many are to come.
        if (array := self._array_of(name, job)) and "array_indices" in array.fields:
            report.fields = report.fields | {"array_indices": array.fields["array_indices"]}
        self._forget(name, job)
        return report

    def _on_array_record(self, record: Record, name: PbsJobId, array: QueuedJob, time: int) -> list[JobReport]:
        if record.kind in "QS":
            array.fields = array.fields | record.fields
            array.ambiguous = record.ambiguous
            array.running |= record.kind == "S"
        if record.kind != "E":
            return []
        # A range of subjobs can be deleted with no record at all.
        unrecorded = list(self._end_waiting(name, array, outcomes.deleted("Deleted as it waited"), time))
        self.state.jobs.pop(record.id, None)
        return unrecorded

    def _on_alteration(self, record: Record, name: PbsJobId, job: QueuedJob, time: int) -> list[JobReport]:
        changes = record_text.read_changes(record.text)
        if job.running or not changes or record.id not in self.state.jobs:
            return []
        job.fields = job.fields | changes
        return [] if name.is_array else [job.report(JobChange.CHANGED, record.id, time, ReportRank.START)]

    def _on_leaving(self, record: Record, name: PbsJobId, job: QueuedJob, time: int) -> Iterator[JobReport]:
        cause = _cause_of_leaving(record)
        if name.is_array:
            if record.kind != "M":
                yield from self._end_waiting(name, job, cause, time)
            if not job.running:
                self.state.jobs.pop(record.id, None)
        elif job.running and _NODE_DOWN.match(record.text):
            self._forget(name, job)
            yield job.report_end(record.id, time, ReportRank.LOG_INTERRUPTION, outcomes.LOST_WITH_NODE)
        elif job.running:
            job.deleted = cause
            if record.kind == "A":
                # An abort may be the last word, or an E may follow, which then prevails.
                yield job.report_end(record.id, time, ReportRank.LOG_INTERRUPTION, cause)
            else:
                self.state.deletes.setdefault(record.id, time)
        else:
            self._forget(name, job)
            yield job.report_end(record.id, time, ReportRank.LEFT_WHILE_QUEUED, cause)

    def _end_waiting(self, name: PbsJobId, array: QueuedJob, cause: Termination, time: int) -> Iterator[JobReport]:
        """The server writes nothing for the subjobs that were waiting when their array was deleted."""
        ranges = _INDICES.findall(text_of(array.fields, "array_indices").partition("%")[0])
        indices = (range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in ranges)
        for index in islice(chain.from_iterable(indices), _MAX_SUBJOBS):
            subjob_name = name.with_subscript(str(index))
            if (subjob := self._find(subjob_name)) and not subjob.running:
                self._forget(subjob_name, subjob)
                yield subjob.report_end(subjob_name.text, time, ReportRank.LEFT_WHILE_QUEUED, cause)

    def _find(self, name: PbsJobId) -> QueuedJob | None:
        """The job with that id. A waiting subjob has no record of its own, so it is made from its array."""
        job = self.state.jobs.get(name.text)
        array = self.state.jobs.get(name.with_subscript("").text) if name.subscript else None
        # A subjob with another ctime is left from before the ids wrapped.
        if array is None or (job and job.fields["ctime"] == array.fields["ctime"]):
            return job
        if name.subscript in array.ended:
            return None
        fields = {key: value for key, value in _between_runs(array.fields).items() if key != "array_indices"}
        return QueuedJob(fields, ambiguous=array.ambiguous)

    def _array_of(self, name: PbsJobId, job: QueuedJob) -> QueuedJob | None:
        return self._remembered(name.with_subscript("").text, job.fields) if name.subscript else None

    def _remembered(self, job_id: str, fields: Fields) -> QueuedJob | None:
        job = self.state.jobs.get(job_id)
        return job if job and job.fields["ctime"] == fields["ctime"] else None

    def _remember(self, record: Record) -> QueuedJob:
        jobs = self.state.jobs
        job = jobs[record.id] = QueuedJob(record.fields)
        if len(jobs) > _MAX_REMEMBERED:
            for oldest in list(islice(jobs, _MAX_REMEMBERED // 100)):
                del jobs[oldest]
        return job

    def _forget(self, name: PbsJobId, job: QueuedJob) -> None:
        self.state.jobs.pop(name.text, None)
        self.state.deletes.pop(name.text, None)
        if name.subscript and (array := self._array_of(name, job)):
            array.ended[name.subscript] = number(job.fields, "stime") or 0


def _identifies_job(record: Record) -> bool:
    return record.is_whole and (number(record.fields, "ctime") or 0) > 0


def _cause_of_leaving(record: Record) -> Termination:
    if record.kind == "M":
        return outcomes.moved(record.text)
    requestor = record.text.removeprefix("requestor=").strip()
    by_server = record.kind == "A" or not record.text.startswith("requestor=")
    return outcomes.deleted(requestor if by_server else f"Deleted by {requestor}", by_server=by_server)


def _between_runs(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if not name.startswith(_OF_ONE_RUN)}
