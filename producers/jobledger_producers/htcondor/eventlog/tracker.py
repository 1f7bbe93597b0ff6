"""Which job each event of the log belongs to."""

import logging
from collections.abc import Sequence
from copy import deepcopy

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.describe import describe
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.life import Step, TrackedJob
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.source import Tally
from jobledger_schemas.events import Dag, Job, JobEvent
from jobledger_schemas.ids import EVENT_LOG_PREFIX, JobId

_log = logging.getLogger(__name__)

# Events follow a job's end, and must not be taken for those of a job that was never submitted.
_ENDED_KEPT = 1000
_STRANGERS_KEPT = 10_000
_STRANGER_REPORTS = 5
_RESUBMIT_SECONDS = 3600


class Known(Struct):
    """By the scheduler's own id, oldest first."""

    scheduler: str | None = None
    queued: dict[str, TrackedJob] = field(default_factory=dict)
    ended: dict[str, TrackedJob] = field(default_factory=dict)
    # Jobs whose submit event is not in the log.
    strangers: dict[str, None] = field(default_factory=dict)


class Tracker:
    def __init__(
        self, name: str | None, labels: Sequence[str], details: Details, tally: Tally, known: Known | None = None
    ) -> None:
        self.known = known or Known()
        self._name = name
        self._labels = labels
        self._details = details
        self._tally = tally

    def find(self, job_id: str) -> TrackedJob | None:
        return self.known.queued.get(job_id) or self.known.ended.get(job_id)

    def observe(self, event: LogEvent, now: float, place: Dag | None = None) -> list[JobEvent]:
        """`place` is what other files say of the job that a submit event is of."""
        try:
            return self._observe(event, now, place)
        except Exception as error:
            self._tally.note_failed_job(event.job_id, error)
            return []

    def abandon_queued(self, next_event: LogEvent, now: float) -> list[JobEvent]:
        """For a log that has lost its end. A job's true end is still taken, should it come after all."""
        known, events = self.known, list[JobEvent]()
        for tracked in known.queued.values():
            step = Step(deepcopy(tracked), next_event, self._details, now)
            step.abandon()
            events += step.events
        known.ended, known.queued = known.ended | known.queued, {}
        return events

    def forget_ended(self, kept: int) -> None:
        for job_id in list(self.known.ended)[:-kept]:
            del self.known.ended[job_id]

    def _observe(self, event: LogEvent, now: float, place: Dag | None) -> list[JobEvent]:
        tracked = self.find(event.job_id)
        if event.kind is Kind.SUBMIT:
            return self._submitted(tracked, event, now, place)
        if tracked is None:
            self._note_stranger(event)
            return []
        if event.kind is Kind.AD_INFORMATION:
            attributes = tracked.attributes | self._details.attributes(event)
            if attributes == tracked.attributes:
                return []
            tracked.attributes = attributes
            described = describe(tracked.job, tracked.ad(), self._labels, tracked.job.request)
            tracked.job = replace(described, dag=tracked.job.dag)
        return self._apply(tracked, event, now)

    def _submitted(self, before: TrackedJob | None, event: LogEvent, now: float, place: Dag | None) -> list[JobEvent]:
        job, events = self._identify(event, place), []
        self.known.scheduler = job.scheduler
        is_new = before is None or before.job.id != job.id
        if before and is_new and not before.end:
            waited = event.time - before.time
            if before.changes == 1 and before.job.scheduler == job.scheduler and 0 <= waited <= _RESUBMIT_SECONDS:
                # A schedd that crashes before a job is on its disk makes the job again.
                return []
            step = Step(before, event, self._details, now)
            step.abandon()
            events = step.events
        self._tally.jobs += is_new
        return events + self._apply(TrackedJob(job, event.time), event, now)

    def _identify(self, submit: LogEvent, place: Dag | None) -> Job:
        scheduler, node = self._name or submit.submit_host(), self._details.dag_node(submit)
        return Job(
            id=f"{EVENT_LOG_PREFIX}{JobId(scheduler, submit.job_id, submit.entry.epoch)}",
            system="htcondor",
            scheduler=scheduler,
            job_id=submit.job_id,
            owner=submit.entry.owner,
            submit_time=submit.time,
            chargeable=not (place and place.manager),
            dag=replace(place or Dag(), node=node) if node or place else None,
        )

    def _apply(self, tracked: TrackedJob, event: LogEvent, now: float) -> list[JobEvent]:
        step, known = Step(tracked, event, self._details, now), self.known
        step.apply()
        home, other = (known.ended, known.queued) if tracked.end else (known.queued, known.ended)
        home[event.job_id] = tracked
        other.pop(event.job_id, None)
        if len(known.ended) > _ENDED_KEPT:
            del known.ended[next(iter(known.ended))]
        return step.events

    def _note_stranger(self, event: LogEvent) -> None:
        """Its id is unknown. Under a made-up one, it would be charged again from a log that has the submit event."""
        strangers = self.known.strangers
        if event.kind not in (Kind.EXECUTE, Kind.EVICTED, Kind.TERMINATED) or event.job_id in strangers:
            return
        strangers[event.job_id] = None
        if len(strangers) > _STRANGERS_KEPT:
            del strangers[next(iter(strangers))]
        self._tally.failed_jobs += 1
        if self._tally.failed_jobs <= _STRANGER_REPORTS:
            _log.warning(
                "Job %s is left out, because its submit event is not in the log. Put the older part of the log "
                "beside it, with .old added to its name, and read it again.",
                event.job_id,
            )
