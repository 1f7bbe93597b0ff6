"""Follows the DAGMan jobs of one DAG file, and adds to their events the node counts that DAGMan reports."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from jobledger_producers.htcondor.dagman.progress import DagProgress, DebugLogState
from jobledger_producers.htcondor.eventlog.checkpoint import LoggedJob
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.jobs import dags
from jobledger_schemas.events import Dag, Finished, JobEvent, Updated

_ENDS = (EventType.TERMINATED, EventType.ABORTED)


class LastSubmit(Struct, frozen=True):
    """The latest submit of a node: by which start of which DAGMan job, its cluster, and its file of the nodes' log."""

    job_id: str
    attempt: int
    node: int
    file: str


@dataclass
class DagmanJobs:
    """The DAGMan jobs in one `.dagman.log`. Each submit of the DAG, as for a rescue, is one job."""

    tracker: EventLogTracker
    debug_log: DebugLogState
    metrics: Path

    def alive_at(self, submit: LogEvent) -> LoggedJob | None:
        """The DAGMan job that can have submitted that node."""
        jobs = self.tracker.jobs
        for manager in chain(reversed(jobs.queued.values()), reversed(jobs.ended.values())):
            was_queued = manager.job.job_id in jobs.queued or submit.time <= manager.time
            if was_queued and manager.runs and (manager.job.submit_time or 0) <= submit.time:
                return None if self._unseen_one_began(manager, submit) else manager
        return None

    def is_known_alive_at(self, manager: LoggedJob, submit: LogEvent) -> bool:
        """Whether it is sure to have lived until then. It may only seem to, while its log lags."""
        progress = self.debug_log.progress_of(cluster_of(manager.job.job_id))
        return manager.time >= submit.time or progress.last_node >= cluster_of(submit.job_id)

    def may_have_submitted_after(self, last: LastSubmit) -> bool:
        """Whether the same start of DAGMan may have submitted later nodes, which have not been read."""
        if (progress := self.debug_log.progress_of(cluster_of(last.job_id))).last_node:
            # After an abort that requeues it, it begins a new log; after a hold it goes on in the old one.
            began_again = progress.aborted and progress.starts > last.attempt
            return (progress.last_node_before if began_again else progress.last_node) > last.node
        manager = self.tracker.jobs.find(last.job_id)
        return manager is not None and manager.is_running and manager.attempt == last.attempt

    def ended_by(self, event: LogEvent) -> LoggedJob | None:
        """The job that this event ends, if any."""
        manager = self.tracker.jobs.find(event.job_id) if event.kind in _ENDS else None
        return manager if manager and manager.end is None else None

    def final_progress(self, manager: LoggedJob, end: LogEvent) -> DagProgress | None:
        """The progress at the job's end. None while DAGMan's last lines are still to be read."""
        cluster = cluster_of(manager.job.job_id)
        progress = self.debug_log.final(cluster, manager.attempt)
        if progress and progress.counts:
            return progress
        # After a hold, the file may be of the start before.
        not_before = manager.runs[-1].start_time if manager.attempt > 1 else 0
        progress = self.debug_log.final_by_metrics(self.metrics, cluster, not_before) or progress
        could_not_report = not manager.runs or manager.held or end.integer("terminatedbysignal")
        return progress or (self.debug_log.progress_of(cluster) if could_not_report else None)

    def finish(self, manager: LoggedJob, end: LogEvent, progress: DagProgress | None, now: float) -> list[JobEvent]:
        if progress is None:
            # Counts from part-way must not pass for final ones.
            progress = replace(self.debug_log.progress_of(cluster_of(end.job_id)), counts=None, status=None)
        self._update_counts(manager, progress)
        return [with_result(event, progress) for event in self.tracker.observe(end, now)]

    def updates(self, now: float) -> list[JobEvent]:
        """Events for new node counts: of the jobs that run, and of the last to end if its counts came too late."""
        jobs, debug_log = self.tracker.jobs, self.debug_log
        events: list[JobEvent] = []
        for manager in [*jobs.queued.values(), *list(jobs.ended.values())[-1:]]:
            cluster = cluster_of(manager.job.job_id)
            progress = debug_log.final(cluster, manager.attempt) if manager.end else debug_log.runs.get(cluster)
            if progress and progress.counts and self._update_counts(manager, progress):
                events.append(Updated(**manager.header(now)))
        return events

    def _unseen_one_began(self, manager: LoggedJob, submit: LogEvent) -> bool:
        latest = next(reversed(self.debug_log.runs), 0)
        is_between = cluster_of(manager.job.job_id) < latest < cluster_of(submit.job_id)
        return is_between and self.tracker.jobs.find(f"{latest}.0") is None

    def _update_counts(self, manager: LoggedJob, progress: DagProgress) -> bool:
        """Returns whether anything changed."""
        before, counts = manager.job.dag or Dag(), progress.counts
        continued = self.tracker.jobs.find(f"{progress.continues}.0")
        dag = replace(
            before,
            nodes_total=counts and counts.total,
            nodes_done=counts and counts.done,
            nodes_failed=counts and counts.failed,
            rescue_of=continued.job.id if continued else before.rescue_of,
        )
        manager.job = replace(manager.job, dag=dag)
        manager.dag_updates = progress.tables
        return dag != before


def cluster_of(job_id: str) -> int:
    return int(job_id.partition(".")[0])


def with_result(event: JobEvent, progress: DagProgress) -> JobEvent:
    """Adds the DAG's result to an event that finishes a DAGMan job."""
    if not (isinstance(event, Finished) and dags.manages_dag(event.job)) or event.end.time is None:
        return event
    result = dags.result_of(event.end.outcome, progress.status, event.job.dag, aborted_before=progress.aborted)
    return replace(event, end=dags.with_result(event.end, result))
