"""The DAGMan jobs of one DAG file: their events, with the figures that DAGMan reports elsewhere."""

from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor.dagman.checkpoint import NodesWriter
from jobledger_producers.htcondor.dagman.reports import Report, Reports
from jobledger_producers.htcondor.eventlog.life import TrackedJob
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.htcondor.eventlog.tracker import Tracker
from jobledger_producers.htcondor.jobs import dags
from jobledger_schemas.events import Dag, Finished, JobEvent, Updated

_ENDS = (Kind.TERMINATED, Kind.ABORTED)


class Managers:
    def __init__(self, tracker: Tracker, reports: Reports, metrics: Path) -> None:
        self.tracker = tracker
        self._reports = reports
        self._metrics = metrics

    def alive_at(self, submit: LogEvent) -> TrackedJob | None:
        """The one that can have submitted that job."""
        known = self.tracker.known
        for tracked in chain(reversed(known.queued.values()), reversed(known.ended.values())):
            was_there = tracked.job.job_id in known.queued or submit.time <= tracked.time
            if was_there and tracked.runs and (tracked.job.submit_time or 0) <= submit.time:
                return None if self._unseen_one_began(tracked, submit) else tracked
        return None

    def vouches_for(self, tracked: TrackedJob, submit: LogEvent) -> bool:
        """Whether it is sure to have lived until then. It may only seem to, while its log lags."""
        report = self._reports.runs.get(cluster_of(tracked.job.job_id), Report())
        return tracked.time >= submit.time or report.last_node >= cluster_of(submit.job_id)

    def may_have_submitted_after(self, writer: NodesWriter) -> bool:
        if (report := self._reports.runs.get(cluster_of(writer.job_id))) and report.last_node:
            # After an abort that requeues it, it begins a new log; after a hold it goes on in the old one.
            began_again = report.aborted and report.starts > writer.attempt
            return (report.last_node_before if began_again else report.last_node) > writer.node
        tracked = self.tracker.find(writer.job_id)
        return tracked is not None and tracked.is_running and tracked.attempt == writer.attempt

    def ended_by(self, event: LogEvent) -> TrackedJob | None:
        tracked = self.tracker.find(event.job_id) if event.kind in _ENDS else None
        return tracked if tracked and tracked.end is None else None

    def last_report(self, tracked: TrackedJob, end: LogEvent) -> Report | None:
        """None while DAGMan's last words are still to be read."""
        cluster = cluster_of(tracked.job.job_id)
        report = self._reports.final(cluster, tracked.attempt)
        if report and report.counts:
            return report
        # After a hold, the file may be of the start before.
        not_before = tracked.runs[-1].start_time if tracked.attempt > 1 else 0
        report = self._reports.final_by_metrics(self._metrics, cluster, not_before) or report
        had_no_say = not tracked.runs or tracked.held or end.integer("terminatedbysignal")
        return report or (self._reports.runs.get(cluster, Report()) if had_no_say else None)

    def finish(self, tracked: TrackedJob, end: LogEvent, report: Report | None, now: float) -> list[JobEvent]:
        if report is None:
            # Counts from part-way must not pass for final ones.
            report = replace(self._reports.runs.get(cluster_of(end.job_id), Report()), counts=None, status=None)
        self._apply(tracked, report)
        return with_results(self.tracker.observe(end, now), report)

    def updates(self, now: float) -> list[JobEvent]:
        """For those that run, and for the last to end if its figures came too late."""
        known, events = self.tracker.known, list[JobEvent]()
        for tracked in [*known.queued.values(), *list(known.ended.values())[-1:]]:
            cluster = cluster_of(tracked.job.job_id)
            report = self._reports.final(cluster, tracked.attempt) if tracked.end else self._reports.runs.get(cluster)
            if report and report.counts and self._apply(tracked, report):
                events.append(Updated(*tracked.common_fields(now)))
        return events

    def _unseen_one_began(self, tracked: TrackedJob, submit: LogEvent) -> bool:
        latest = next(reversed(self._reports.runs), 0)
        is_between = cluster_of(tracked.job.job_id) < latest < cluster_of(submit.job_id)
        return is_between and self.tracker.find(f"{latest}.0") is None

    def _apply(self, tracked: TrackedJob, report: Report) -> bool:
        """Whether anything changed."""
        before, counts = tracked.job.dag or Dag(), report.counts
        continued = self.tracker.find(f"{report.continues}.0")
        dag = replace(
            before,
            nodes_total=counts and counts.total,
            nodes_done=counts and counts.done,
            nodes_failed=counts and counts.failed,
            rescue_of=continued.job.id if continued else before.rescue_of,
        )
        tracked.job, tracked.reports = replace(tracked.job, dag=dag), report.tables
        return dag != before


def cluster_of(job_id: str) -> int:
    return int(job_id.partition(".")[0])


def with_results(events: list[JobEvent], report: Report) -> list[JobEvent]:
    return [_with_result(event, report) if isinstance(event, Finished) else event for event in events]


def _with_result(event: Finished, report: Report) -> Finished:
    dag, end = event.job.dag, event.end
    if dag is None or not dag.manager or end.time is None:
        return event
    result = dags.result_of(end.outcome, report.status, dag, aborted_before=report.aborted)
    return replace(event, end=dags.with_result(end, result))
