"""Builds events from reports."""

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import islice

from msgspec.structs import replace

from jobledger_producers.openpbs.jobs import gpu_types
from jobledger_producers.openpbs.jobs.allocation import requested
from jobledger_producers.openpbs.jobs.reports import JobChange, JobReport, ReportRank, parse_pbs_job_id
from jobledger_producers.openpbs.jobs.values import Fields, number, text_of
from jobledger_schemas import events as e
from jobledger_schemas.terms import Flag, Outcome, State

SYSTEM = "openpbs"
_MAX_TEXT_LENGTH = 4096
_MAX_ATTRIBUTES = 300
_MAX_AD_CHARACTERS = 100_000
_MAX_LEAD = 1000
_CHARGED_TO = ("egroup", "project", "Account_Name", "queue")
_BOOKKEEPING = {"ctime", "qtime", "etime", "stime", "obittime", "end", "eligible_time", "session_id", "run_count"}
_BOOKKEEPING |= {"job_state", "substate", "comment", "exec_host", "exec_vnode"}
_USAGE = ("resources_used.", "resource_assigned.")


class Describer:
    """Builds the events of one server's reports, and learns that server's name from them."""

    def __init__(self, name: str | None, labels: Sequence[str], drop: Sequence[str]) -> None:
        """`name` replaces the server's own, which ends each job's id. `drop` has patterns of fields to leave out."""
        self._name = name
        self._labels = labels
        dropped = re.compile("|".join(fnmatch.translate(pattern.lower()) for pattern in drop) or "(?!)")
        self._is_dropped = lru_cache(maxsize=1024)(lambda field: bool(dropped.match(field.lower())))
        self._drops_gpu_type = any(map(self._is_dropped, gpu_types.REQUEST_FIELDS))
        # The server that is followed, as far as its jobs show, and by how many of them it leads any other.
        self.scheduler = name
        self._lead = 0

    def remember_scheduler(self, name: str | None) -> None:
        self.scheduler = self.scheduler or name
        self._lead = _MAX_LEAD if name else 0

    def events(self, report: JobReport, source: str, now: float, *, only_the_end: bool = False) -> list[e.JobEvent]:
        """With `only_the_end`, a job's last run is sent only as a part of its Finished event."""
        job = self._job(report)
        run, runs = self._runs(report, job.request)
        status = partial(e.Status, since=report.time, attempt=_attempt(report, runs))
        position = e.Position(source, 0, report.time, report.order)
        if run and report.change is JobChange.STARTED:
            return [e.RunStarted(job, status(State.RUNNING), position, observed=True, read_time=now, run=run)]
        ad = self._ad(report.fields)
        if report.change in (JobChange.QUEUED, JobChange.CHANGED):
            kind = e.Submitted if report.change is JobChange.QUEUED else e.Updated
            state = State.HELD if report.fields.get("etime") == 0 else State.IDLE
            return [kind(job, status(state), position, observed=True, read_time=now, ad=ad)]
        run_ended = partial(e.RunEnded, observed=True, read_time=now, earlier=_totals(report.earlier), ad=ad)
        if report.change is JobChange.REQUEUED and run:
            return [run_ended(job, status(State.IDLE), position, run=run, requeued=True)]
        if report.change is not JobChange.ENDED:
            return []
        finished = e.Finished(
            job, status(State.FINISHED), position, observed=True, read_time=now, end=_end(report), runs=runs, ad=ad
        )
        if only_the_end or run is None:
            return [finished]
        # Not as finished, which would close the job as unknown until the next event.
        return [run_ended(job, status(State.RUNNING), position, run=run), finished]

    def attribution(self, fields: Fields) -> tuple[object, ...]:
        """What a run is charged to, and the type of GPU that it is charged for."""
        return *map(fields.get, _CHARGED_TO), self._labels and self._labels_of(fields), gpu_types.gpu_type_of(fields)

    def _runs(self, report: JobReport, request: e.Resources | None) -> tuple[e.Run | None, tuple[e.Run, ...]]:
        """The report's own run if it has one, and the job's latest runs, as they may be sent."""
        runs = report.runs(request)
        run = _own_run(report, runs)
        if self._drops_gpu_type:
            return run and replace(run, gpu_type=None), tuple(replace(each, gpu_type=None) for each in runs)
        return run, runs

    def _job(self, report: JobReport) -> e.Job:
        fields, name = report.fields, parse_pbs_job_id(report.id)
        assert name is not None
        scheduler = self._name or name.server or SYSTEM
        self._note_scheduler(scheduler)

        def text(field: str) -> str | None:
            return text_of(fields, field)[:_MAX_TEXT_LENGTH] or None

        return e.Job(
            f"{scheduler}#{report.key}",
            SYSTEM,
            scheduler,
            report.id,
            owner=text("euser"),
            user=text("Job_Owner"),
            group=text("egroup"),
            project=text("project"),
            account=text("Account_Name"),
            queue=text("queue"),
            name=text("Job_Name"),
            array_id=name.with_subscript("").text if name.subscript else None,
            labels=self._labels_of(fields) if self._labels else {},
            submit_time=number(fields, "ctime"),
            request=requested(fields),
            flags=(Flag.RECORD_AMBIGUOUS.value,) if report.ambiguous else (),
        )

    def _note_scheduler(self, name: str) -> None:
        """A job that was moved here keeps the name of the server that it came from."""
        if name != self.scheduler and self._lead:
            self._lead -= 1
        elif self._lead < _MAX_LEAD:
            self.scheduler = name
            self._lead += 1

    def _labels_of(self, fields: Fields) -> dict[str, str]:
        kept = {name.lower(): value for name, value in fields.items() if not self._is_dropped(name)}
        found = ((name, kept.get(name.lower(), kept.get(f"resource_list.{name.lower()}"))) for name in self._labels)
        return {name: str(value)[:_MAX_TEXT_LENGTH] for name, value in found if value is not None}

    def _ad(self, fields: Fields) -> e.Ad:
        attributes, bookkeeping = Fields(), Fields()
        truncated = len(fields) > _MAX_ATTRIBUTES
        room = _MAX_AD_CHARACTERS
        for name, value in islice(fields.items(), _MAX_ATTRIBUTES):
            length = len(value) if isinstance(value, str) else 0
            if length > room:
                truncated = True
                continue
            room -= length
            if not self._is_dropped(name):
                half = bookkeeping if name in _BOOKKEEPING or name.startswith(_USAGE) else attributes
                half[name] = value
        return e.Ad(attributes, bookkeeping, truncated=truncated)


def _own_run(report: JobReport, runs: tuple[e.Run, ...]) -> e.Run | None:
    return runs[-1] if runs and runs[-1] not in report.earlier else None


def _attempt(report: JobReport, runs: tuple[e.Run, ...]) -> int:
    """run_count is absent from a start, and can be lowered. The start time orders the runs in every source."""
    return number(report.fields, "stime") or (runs[-1].start_time if runs else 0)


def _end(report: JobReport) -> e.End:
    termination = report.termination
    assert termination is not None
    return e.End(
        termination.outcome,
        report.time,
        termination.exit_code,
        termination.exit_signal,
        termination.reason,
        flags=(Flag.END_NOT_SEEN.value,) if report.rank is ReportRank.PRESUMED else (),
        failure_class=termination.failure_class,
        trust=0 if termination.outcome is Outcome.UNKNOWN else int(report.rank),
    )


def _totals(earlier: tuple[e.Run, ...]) -> e.EarlierRuns | None:
    """The totals for a notification of one run. Hook and log may each have a view of a run, and the best counts."""
    counted = sorted(
        (run for run in earlier if run.attempt), key=lambda run: (run.wall_seconds is not None, not run.flags)
    )
    runs = {(run.start_time, run.attempt): run for run in counted}.values()
    if not runs:
        return None
    walls = [run.wall_seconds for run in runs if run.wall_seconds is not None]
    cpus = [run.cpu_seconds for run in runs if run.cpu_seconds is not None]
    first_start = min(run.start_time for run in runs)
    return e.EarlierRuns(len(runs), first_start, sum(walls) if walls else None, sum(cpus) if cpus else None)
