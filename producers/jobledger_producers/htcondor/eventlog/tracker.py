"""Which job each event of the log belongs to."""

import logging
from collections.abc import Sequence
from copy import deepcopy

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.htcondor.eventlog import copies
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.life import Step, TrackedJob
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.source import SourceStats
from jobledger_schemas.events import Dag, Job, JobEvent, Updated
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

    def oldest_start_time(self) -> int | None:
        """Of the runs that are open."""
        return min((each.runs[-1].start_time for each in self.queued.values() if each.is_running), default=None)


class Tracker:
    def __init__(
        self, name: str | None, labels: Sequence[str], details: Details, stats: SourceStats, known: Known | None = None
    ) -> None:
        self.known = known or Known()
        self._name = name
        self._labels = labels
        self._details = details
        self._tally = stats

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
            step = Step(deepcopy(tracked), next_event, self._details, self._labels, now)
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
        events = self._apply(tracked, event, now)
        if (copy := self._copy_of(tracked, copies.routed_to(event))) and copy.job.routed_from is None:
            copy.job, copy.updates = replace(copy.job, routed_from=event.job_id), copy.updates + 1
            events.append(Updated(*copy.common_fields(now)))
        return events

    def _is_left_to_copy(self, tracked: TrackedJob, event: LogEvent) -> bool:
        """Whether a run that the event begins is charged to another job. In a job's own log it is the only record."""
        if copy_id := copies.routed_to(event):
            return event.in_global_log or self._copy_of(tracked, copy_id) is not None
        may_be_mirrored = event.kind is Kind.TERMINATED and not copies.is_from_shadow(event)
        if tracked.grid_copy and (may_be_mirrored or copies.is_mirrored(event)):
            copy = self._copy_of(tracked, tracked.grid_copy.job_id)
            return bool(copy and copy.runs and tracked.grid_copy.may_be(copy.job.scheduler, copy.job.submit_time or 0))
        return may_be_mirrored and event.in_global_log and not tracked.on_grid

    def _copy_of(self, source: TrackedJob, job_id: str | None) -> TrackedJob | None:
        copy = self.find(job_id) if job_id else None
        is_younger = copy and copy is not source and (copy.job.submit_time or 0) >= (source.job.submit_time or 0)
        return copy if is_younger else None

    def _submitted(self, before: TrackedJob | None, event: LogEvent, now: float, place: Dag | None) -> list[JobEvent]:
        job, events = self._identify(event, place), []
        self.known.scheduler = job.scheduler
        is_new = before is None or before.job.id != job.id
        if before and is_new and not before.end:
            waited = event.time - before.time
            if before.changes == 1 and before.job.scheduler == job.scheduler and 0 <= waited <= _RESUBMIT_SECONDS:
                # A schedd that crashes before a job is on its disk makes the job again.
                return []
            step = Step(before, event, self._details, self._labels, now)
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
            name=self._details.sendable("jobbatchname", submit.note("jobbatchname")),
            submit_time=submit.time,
            chargeable=not (place and place.manager),
            dag=replace(place or Dag(), node=node) if node or place else None,
        )

    def _apply(self, tracked: TrackedJob, event: LogEvent, now: float) -> list[JobEvent]:
        step, known = Step(tracked, event, self._details, self._labels, now), self.known
        step.apply(left_to_copy=self._is_left_to_copy(tracked, event))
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
