"""Merges one DAG file's two event logs in order of time, so that each node meets the DAGMan job that submitted it.

The files may lag each other. An event that needs another file waits for it, but only so long.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.files.opening import open_file
from jobledger_producers.files.paths import name_of, plain_or_archive
from jobledger_producers.htcondor.classads.names import LONGEST_TEXT
from jobledger_producers.htcondor.dagman.buffered_log import BufferedLog
from jobledger_producers.htcondor.dagman.checkpoint import LastSubmit, WorkflowState
from jobledger_producers.htcondor.dagman.declarations import SubDags
from jobledger_producers.htcondor.dagman.managers import DagmanJobs, cluster_of, with_results
from jobledger_producers.htcondor.dagman.names import DEBUG_LOG, MANAGER_LOG, METRICS, NODES_LOG, beside
from jobledger_producers.htcondor.dagman.progress import DagProgress
from jobledger_producers.htcondor.dagman.starts import StartIndex
from jobledger_producers.htcondor.eventlog.checkpoint import LoggedJob, LoggedJobs
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.jobs import dags
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Dag, Event, JobEvent

_log = logging.getLogger(__name__)

_SUB_DAG_NODES_KEPT = 10_000
_ENDED_KEPT_WHEN_IDLE = 5


class WaitLimits(NamedTuple):
    """How many seconds an event waits for another file.

    NFS may take a minute to show a new file, but shows new lines in an old one at once.
    """

    for_file: float = 60
    for_lines: float = 15


class WorkflowContext(NamedTuple):
    """What a DAG shares with all its sub-DAGs."""

    stats: SourceStats
    wait_limits: WaitLimits
    withholds_files: bool
    new_tracker: Callable[[LoggedJobs], EventLogTracker]
    # Given a sub-DAG's file, and the DAG above it.
    follow: Callable[[Path, "Workflow"], None]


class Workflow:
    """Reads the files of one DAG or sub-DAG, and keeps `state` up to date."""

    def __init__(self, path: Path, state: WorkflowState, parent: "Workflow | None", context: WorkflowContext) -> None:
        self.state = state
        self.path = path
        self._parent = parent
        self._context = context
        self._sub_dags = SubDags(path, self._note_failed_file)
        self._debug_log, self._usual_nodes_log = beside(path, DEBUG_LOG), beside(path, NODES_LOG)
        # There may be more sub-DAGs than a process can have open files.
        at_top = parent is None
        self.manager_log = BufferedLog(
            beside(path, MANAGER_LOG), state.managers.position, context.stats, stays_open=at_top
        )
        self.nodes_log = BufferedLog(self._usual_nodes_log, state.nodes.position, context.stats, stays_open=at_top)
        self.managers = DagmanJobs(context.new_tracker(state.managers.jobs), state.debug_log, beside(path, METRICS))
        self._nodes = context.new_tracker(state.nodes.jobs)
        self._is_new = self._is_behind = True
        self._archive_read: tuple[int, int] | None = None

    @property
    def has_waiting_events(self) -> bool:
        return bool(self.manager_log.waiting or self.nodes_log.waiting)

    @property
    def is_idle(self) -> bool:
        return not (self._is_behind or self.state.managers.jobs.queued or self.state.nodes.jobs.queued)

    def has_yet_to_reach(self, event: LogEvent) -> bool:
        """Whether there may be more to learn at once of the DAGMan jobs up to that time."""
        waiting = self.manager_log.waiting
        return waiting[0].time <= event.time if waiting else self._is_behind and not self.nodes_log.waiting

    def is_sure_of(self, manager: LoggedJob, submit: LogEvent) -> bool:
        """Whether the DAGMan job surely lived at that submit. If a later event waits, its log is past that time."""
        return bool(self.manager_log.waiting) or self.managers.is_known_alive_at(manager, submit)

    def read(self, now: float) -> list[Event] | None:
        if self._is_new:
            self._is_new = False
            for file in self._sub_dags.submitted():
                self._context.follow(file, self)
        self._is_behind = True
        # Nothing is decided until none of the three files has more, so each is at least as new as the others.
        if self._read_debug_log() or self._fill():
            return []
        if self.has_waiting_events:
            return self._merge(now)
        self._is_behind = False
        events: list[Event] = [*self.managers.updates(now)]
        self.state.debug_log.forget_old_runs()
        if self._parent and self.is_idle:
            ended = self.state.nodes.jobs.ended
            for job_id in list(ended)[:-_ENDED_KEPT_WHEN_IDLE]:
                del ended[job_id]
        return events or None

    def _read_debug_log(self) -> bool:
        """Returns whether there was anything new. An archive is read at once, and only once."""
        state = self.state.debug_log
        manager_log = self.manager_log.reader.path
        try:
            # Opened each time, because only that makes an NFS client ask the server.
            with open_file(plain_or_archive(self._debug_log)) as file:
                if not file.is_archive:
                    return state.read(file, manager_log)
                if file.inode == self._archive_read:
                    return False
                self._archive_read = file.inode
                if damage := file.damage():
                    self._note_failed_file(damage)
                while state.read(file, manager_log):
                    pass
                return True
        except (OSError, InputError):
            return False

    def _note_failed_file(self, error: InputError) -> None:
        self._context.stats.failed_files += 1
        _log.error("%s", error)

    def _fill(self) -> bool:
        state, reader = self.state, self.nodes_log.reader
        # DAGMAN_DEFAULT_NODE_LOG can move it. A copy of the folder still names the original's.
        named = Path(os.fsdecode(state.debug_log.nodes_log or b""))
        is_gone = named.is_absolute() and not os.access(plain_or_archive(self._usual_nodes_log), os.F_OK)
        is_moved = is_gone and os.access(plain_or_archive(named), os.R_OK)
        reader.path = named if is_moved else self._usual_nodes_log
        # Each run empties the nodes' log, and -force deletes the other.
        lacks_nodes = state.nodes.jobs.queued or (
            state.last_submit and self.managers.may_have_submitted_after(state.last_submit)
        )
        of_managers = self.manager_log.fill(may_begin_again=not state.managers.jobs.queued)
        return self.nodes_log.fill(may_begin_again=not lacks_nodes) or of_managers

    def _merge(self, now: float) -> list[Event] | None:
        """Takes events until one has to wait, or a log has to be read again. None if the very first waits."""
        managers, nodes = self.manager_log.waiting, self.nodes_log.waiting
        events = [
            *self._gap_events(self.manager_log, self.managers.tracker, now),
            *self._gap_events(self.nodes_log, self._nodes, now),
        ]
        before = len(managers), len(nodes)
        while (bool(managers), bool(nodes)) == (bool(before[0]), bool(before[1])):
            taken = self._next_of_node(now) if nodes and not (managers and _is_first(managers[0], nodes[0])) else None
            if taken is None and managers:
                taken = self._next_of_manager(now)
            if taken is None:
                break
            events += taken
        return events if events or before != (len(managers), len(nodes)) else None

    def _gap_events(self, log: BufferedLog, tracker: EventLogTracker, now: float) -> list[Event]:
        if log.missed is None or not log.waiting:
            return []
        gap, log.missed = log.missed.as_gap(tracker.jobs.scheduler), None
        return [*tracker.abandon_queued(log.waiting[0], now), gap]

    def _next_of_manager(self, now: float) -> list[JobEvent] | None:
        """Takes the next event of `.dagman.log`. Here and below, None means that it has to wait."""
        log, managers = self.manager_log, self.managers
        event = log.waiting[0]
        if event.kind is EventType.SUBMIT:
            return self._on_manager_submit(event, now)
        if manager := managers.ended_by(event):
            progress = managers.final_progress(manager, event)
            if progress is None and log.may_wait(self._context.wait_limits.for_lines):
                return None
            self._warn_of_what_is_missing(manager, progress)
            return managers.finish(manager, log.take(), progress, now)
        return managers.tracker.observe(log.take(), now)

    def _on_manager_submit(self, submit: LogEvent, now: float) -> list[JobEvent] | None:
        log, limits = self.manager_log, self._context.wait_limits
        above = None
        if self._parent and submit.dag_node():
            if self._parent.has_yet_to_reach(submit):
                return None
            above = self._parent.managers.alive_at(submit)
            is_sure = above and self._parent.is_sure_of(above, submit)
            if not is_sure and log.may_wait(limits.for_lines if above else limits.for_file):
                return None
        self._sub_dags.reread()
        return self.managers.tracker.observe(log.take(), now, self._as_manager(_child_of(above), submit, self.path))

    def _next_of_node(self, now: float) -> list[JobEvent] | None:
        event = self.nodes_log.waiting[0]
        if event.kind is EventType.SUBMIT:
            return self._on_node_submit(event, now)
        self.nodes_log.take()
        if event.job_id in self.state.sub_dag_nodes:
            return []
        return with_results(self._nodes.observe(event, now), DagProgress())

    def _on_node_submit(self, submit: LogEvent, now: float) -> list[JobEvent] | None:
        log = self.nodes_log
        log_file = self.state.nodes.position.files[-1]
        manager = self._submitter_of(submit, log_file)
        if self._waits_for_submitter(submit, manager, log_file):
            return None
        if manager:
            self.state.last_submit = LastSubmit(
                manager.job.job_id, manager.attempt, cluster_of(submit.job_id), log_file
            )
        self.state.sub_dag_nodes.pop(submit.job_id, None)
        node = submit.dag_node() or ""
        if not self._sub_dags.is_declared(node):
            return self._nodes.observe(log.take(), now, _child_of(manager))
        file = self._sub_dags.file_of(node)
        if file and _is_logged(submit, file):
            self._follow_sub_dag(log.take(), file)
            return []
        if file and log.may_wait(self._context.wait_limits.for_file):
            return None
        return self._nodes.observe(log.take(), now, self._as_manager(_child_of(manager), submit, file))

    def _waits_for_submitter(self, submit: LogEvent, manager: LoggedJob | None, log_file: str) -> bool:
        limits, last = self._context.wait_limits, self.state.last_submit
        if manager is None:
            return bool(self.manager_log.waiting) or self.nodes_log.may_wait(limits.for_file)
        is_sure = (last and last.file == log_file) or self.is_sure_of(manager, submit)
        return not is_sure and self.nodes_log.may_wait(limits.for_lines)

    def _submitter_of(self, submit: LogEvent, file: str) -> LoggedJob | None:
        manager, last = self.managers.alive_at(submit), self.state.last_submit
        is_same_start = manager and last and (last.job_id, last.attempt) == (manager.job.job_id, manager.attempt)
        # Only a new start empties the log, so the other log is behind.
        return None if is_same_start and last and last.file != file else manager

    def _follow_sub_dag(self, submit: LogEvent, file: Path) -> None:
        nodes = self.state.sub_dag_nodes
        nodes[submit.job_id] = None
        if len(nodes) > _SUB_DAG_NODES_KEPT:
            del nodes[next(iter(nodes))]
        self._context.follow(file, self)

    def _as_manager(self, dag: Dag, submit: LogEvent, file: Path | None) -> Dag:
        shown = None if file is None or self._context.withholds_files else name_of(file)[:LONGEST_TEXT]
        return replace(dag, manager=True, cluster_id=cluster_of(submit.job_id), file=shown)

    def _warn_of_what_is_missing(self, ended: LoggedJob, progress: DagProgress | None) -> None:
        job_id, last = ended.job.job_id, self.state.last_submit
        if progress is None:
            _log.warning(
                "DAG %s has no node counts, because neither %s nor its %s file tells of its end",
                *(job_id, name_of(self._debug_log), METRICS),
            )
        elif progress.last_node and not (last and last.job_id == job_id):
            _log.warning(
                "The nodes of DAG %s are not in %s, which each run empties. Follow a DAG while it runs.",
                *(job_id, name_of(self.nodes_log.reader.path)),
            )


def _is_first(of_manager: LogEvent, of_node: LogEvent) -> bool:
    """Within one second, a DAG starts before its nodes and ends after them."""
    return of_manager.time < of_node.time or (
        of_manager.time == of_node.time and of_manager.kind in (EventType.SUBMIT, EventType.EXECUTE)
    )


def _child_of(manager: LoggedJob | None) -> Dag:
    return Dag(parent=manager.job.id, root=dags.root_below(manager.job)) if manager else Dag()


def _is_logged(submit: LogEvent, sub_dag: Path) -> bool:
    """Whether the sub-DAG's own log has that event too."""
    return cluster_of(submit.job_id) in StartIndex(beside(sub_dag, MANAGER_LOG)).submitted
