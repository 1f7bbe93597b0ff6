"""Finds the job that each event of a log belongs to, and the copy that is charged in its place.

A copy does the work of another job: the source of a routed pair, or a Condor-C job. The router or the grid manager
logs the copy's runs as the source's own, and only the source's events show the link.
"""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from msgspec.structs import replace

from jobledger_producers.htcondor.eventlog.checkpoint import LoggedJob, LoggedJobs
from jobledger_producers.htcondor.eventlog.lifecycle import LogEventHandler
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Dag, Job, JobEvent, Updated
from jobledger_schemas.ids import EVENT_LOG_PREFIX, JobId

_log = logging.getLogger(__name__)

# Events follow a job's end, and must not be taken for those of a job that was never submitted.
_ENDED_KEPT = 1000
_WITHOUT_SUBMIT_KEPT = 10_000
_MAX_WARNINGS = 5
_RESUBMIT_SECONDS = 3600


@dataclass
class EventLogTracker:
    """Turns the events of one log into ours, and keeps `jobs` up to date."""

    # Replaces the submit host's name.
    name: str | None
    labels: Sequence[str]
    redactor: EventRedactor
    stats: SourceStats
    jobs: LoggedJobs

    def observe(self, event: LogEvent, now: float, dag: Dag | None = None) -> list[JobEvent]:
        """`dag` is what DAGMan's files say of the job that a submit event is of."""
        try:
            if event.kind is EventType.SUBMIT:
                return self._on_submit(event, now, dag)
            return self._on_later_event(event, now)
        except Exception as error:
            self.stats.note_failed_job(event.job_id, error)
            return []

    def abandon_queued(self, next_event: LogEvent, now: float) -> list[JobEvent]:
        """Closes all jobs of a log that has lost its end. A job's true end is still taken, should it come after all."""
        jobs = self.jobs
        events = [event for each in jobs.queued.values() for event in self._abandon(deepcopy(each), next_event, now)]
        jobs.ended |= jobs.queued
        jobs.queued = {}
        return events

    def _on_submit(self, event: LogEvent, now: float, dag: Dag | None) -> list[JobEvent]:
        before = self.jobs.find(event.job_id)
        job = self._identify(event, dag)
        self.jobs.scheduler = job.scheduler
        is_new = before is None or before.job.id != job.id
        events = []
        if before and is_new and not before.end:
            waited = event.time - before.time
            if before.changes == 1 and before.job.scheduler == job.scheduler and 0 <= waited <= _RESUBMIT_SECONDS:
                # A schedd that crashes before a job is on its disk makes the job again.
                return []
            events = self._abandon(before, event, now)
        self.stats.jobs += is_new
        return events + self._apply(LoggedJob(job=job, time=event.time), event, now)

    def _on_later_event(self, event: LogEvent, now: float) -> list[JobEvent]:
        logged = self.jobs.find(event.job_id)
        if logged is None:
            self._note_missing_submit(event)
            return []
        events = self._apply(logged, event, now)
        copy = self._copy_of(logged, event.routed_to())
        if copy and copy.job.routed_from is None:
            copy.job = replace(copy.job, routed_from=event.job_id)
            copy.updates += 1
            events.append(Updated(**copy.header(now)))
        return events

    def _identify(self, submit: LogEvent, dag: Dag | None) -> Job:
        scheduler = self.name or submit.submit_host()
        node = self.redactor.redact("dagnodename", submit.dag_node())
        return Job(
            id=f"{EVENT_LOG_PREFIX}{JobId(scheduler, submit.job_id, submit.epoch)}",
            system="htcondor",
            scheduler=scheduler,
            job_id=submit.job_id,
            owner=submit.owner,
            name=self.redactor.redact("jobbatchname", submit.submit_note("jobbatchname")),
            submit_time=submit.time,
            chargeable=not (dag and dag.manager),
            dag=replace(dag or Dag(), node=node) if node or dag else None,
        )

    def _apply(self, logged: LoggedJob, event: LogEvent, now: float) -> list[JobEvent]:
        charged_to_copy = self._is_charged_to_copy(logged, event)
        events = LogEventHandler(logged, event, self.redactor, self.labels, now, charged_to_copy).apply()
        if logged.end:
            self.jobs.queued.pop(event.job_id, None)
            self.jobs.ended[event.job_id] = logged
        else:
            self.jobs.ended.pop(event.job_id, None)
            self.jobs.queued[event.job_id] = logged
        if len(self.jobs.ended) > _ENDED_KEPT:
            del self.jobs.ended[next(iter(self.jobs.ended))]
        return events

    def _abandon(self, logged: LoggedJob, next_event: LogEvent, now: float) -> list[JobEvent]:
        return LogEventHandler(logged, next_event, self.redactor, self.labels, now).abandon()

    def _is_charged_to_copy(self, logged: LoggedJob, event: LogEvent) -> bool:
        """Whether a run that the event begins is charged to another job. In a job's own log it is the only record."""
        if copy_id := event.routed_to():
            return event.is_global or self._copy_of(logged, copy_id) is not None
        may_be_mirrored = event.kind is EventType.TERMINATED and not event.is_from_shadow()
        if logged.grid_copy and (may_be_mirrored or event.is_mirrored_start()):
            copy = self._copy_of(logged, logged.grid_copy.job_id)
            return bool(copy and copy.runs and logged.grid_copy.may_be(copy.job))
        return may_be_mirrored and event.is_global and not logged.on_grid

    def _copy_of(self, source: LoggedJob, job_id: str | None) -> LoggedJob | None:
        copy = self.jobs.find(job_id) if job_id else None
        is_younger = copy and copy is not source and (copy.job.submit_time or 0) >= (source.job.submit_time or 0)
        return copy if is_younger else None

    def _note_missing_submit(self, event: LogEvent) -> None:
        """Its id is unknown. Under a made-up one, it would be charged again from a log that has the submit event."""
        noted = self.jobs.without_submit_event
        if event.kind not in (EventType.EXECUTE, EventType.EVICTED, EventType.TERMINATED) or event.job_id in noted:
            return
        noted[event.job_id] = None
        if len(noted) > _WITHOUT_SUBMIT_KEPT:
            del noted[next(iter(noted))]
        self.stats.failed_jobs += 1
        if self.stats.failed_jobs <= _MAX_WARNINGS:
            _log.warning(
                "Job %s is left out, because its submit event is not in the log. Put the older part of the log "
                "beside it, with .old added to its name, and read it again.",
                event.job_id,
            )
