"""Follows the DAGMan jobs of one DAG file, and adds to their events the node counts that DAGMan debug_log."""

from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from jobledger_producers.htcondor.dagman.checkpoint import LastSubmit
from jobledger_producers.htcondor.dagman.progress import DagProgress, DebugLogState
from jobledger_producers.htcondor.eventlog.checkpoint import LoggedJob
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.jobs import dags
from jobledger_schemas.events import Dag, Finished, JobEvent, Updated

_ENDS = (EventType.TERMINATED, EventType.ABORTED)


class DagmanJobs:
    """The DAGMan jobs in one `.dagman.log`. Each submit of the DAG, as for a rescue, is one job."""

    def __init__(self, tracker: EventLogTracker, debug_log: DebugLogState, metrics: Path) -> None:
        self.tracker = tracker
        self._debug_log = debug_log
        self._metrics = metrics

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
        progress = self._debug_log.runs.get(cluster_of(manager.job.job_id), DagProgress())
        return manager.time >= submit.time or progress.last_node >= cluster_of(submit.job_id)

    def may_have_submitted_after(self, last: LastSubmit) -> bool:
        """Whether the same start of DAGMan may have submitted later nodes, which have not been read."""
        if (progress := self._debug_log.runs.get(cluster_of(last.job_id))) and progress.last_node:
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
        progress = self._debug_log.final(cluster, manager.attempt)
        if progress and progress.counts:
            return progress
        # After a hold, the file may be of the start before.
        not_before = manager.runs[-1].start_time if manager.attempt > 1 else 0
        progress = self._debug_log.final_by_metrics(self._metrics, cluster, not_before) or progress
        could_not_report = not manager.runs or manager.held or end.integer("terminatedbysignal")
        return progress or (self._debug_log.runs.get(cluster, DagProgress()) if could_not_report else None)

    def finish(self, manager: LoggedJob, end: LogEvent, progress: DagProgress | None, now: float) -> list[JobEvent]:
        if progress is None:
            # NodeCounts from part-way must not pass for final ones.
            progress = replace(
                self._debug_log.runs.get(cluster_of(end.job_id), DagProgress()), counts=None, status=None
            )
        self._update_counts(manager, progress)
        return with_results(self.tracker.observe(end, now), progress)

    def updates(self, now: float) -> list[JobEvent]:
        """Events for new node counts: of the jobs that run, and of the last to end if its counts came too late."""
        jobs = self.tracker.jobs
        events: list[JobEvent] = []
        for manager in [*jobs.queued.values(), *list(jobs.ended.values())[-1:]]:
            cluster = cluster_of(manager.job.job_id)
            progress = (
                self._debug_log.final(cluster, manager.attempt) if manager.end else self._debug_log.runs.get(cluster)
            )
            if progress and progress.counts and self._update_counts(manager, progress):
                events.append(Updated(**manager.common_fields(now)))
        return events

    def _unseen_one_began(self, manager: LoggedJob, submit: LogEvent) -> bool:
        latest = next(reversed(self._debug_log.runs), 0)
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


def with_results(events: list[JobEvent], progress: DagProgress) -> list[JobEvent]:
    """Adds the DAG's result to each event that finishes a DAGMan job."""
    return [_with_result(event, progress) if isinstance(event, Finished) else event for event in events]


def _with_result(event: Finished, progress: DagProgress) -> Finished:
    dag, end = event.job.dag, event.end
    if dag is None or not dag.manager or end.time is None:
        return event
    result = dags.result_of(end.outcome, progress.status, dag, aborted_before=progress.aborted)
    return replace(event, end=dags.with_result(end, result))
