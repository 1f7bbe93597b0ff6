"""One DAG file's two event logs, merged in order of time, so that each node meets the DAGMan job that submitted it.

The files may lag each other. An event that needs another file waits for it, but only so long.
"""

import logging
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from jobledger_producers.files.lines import name_of
from jobledger_producers.files.offsets import OffsetFile
from jobledger_producers.files.saved import plain_or_archive
from jobledger_producers.htcondor.classads.names import LONGEST_TEXT
from jobledger_producers.htcondor.dagman.checkpoint import NodesWriter, WorkflowState
from jobledger_producers.htcondor.dagman.declarations import SubDags
from jobledger_producers.htcondor.dagman.managers import Managers, cluster_of, with_results
from jobledger_producers.htcondor.dagman.names import DEBUG_LOG, MANAGER_LOG, METRICS, NODES_LOG, beside
from jobledger_producers.htcondor.dagman.reports import Report
from jobledger_producers.htcondor.dagman.starts import Starts
from jobledger_producers.htcondor.dagman.waiting_log import WaitingLog
from jobledger_producers.htcondor.eventlog.life import TrackedJob
from jobledger_producers.htcondor.eventlog.parsing import Kind, LogEvent
from jobledger_producers.htcondor.eventlog.tracker import Known, Tracker
from jobledger_producers.htcondor.jobs import dags
from jobledger_producers.source import SourceStats
from jobledger_runtime.errors import InputError
from jobledger_schemas.events import Dag, Event, JobEvent

_log = logging.getLogger(__name__)

_DELEGATED_KEPT = 10_000
_ENDED_KEPT_AT_REST = 5


class Patience(NamedTuple):
    """In seconds. NFS may take a minute to show a new file, but shows new lines in an old one at once."""

    for_file: float = 60
    for_lines: float = 15


class Surroundings(NamedTuple):
    """What all the DAGs below one share."""

    stats: SourceStats
    patience: Patience
    withholds_files: bool
    new_tracker: Callable[[Known], Tracker]
    # Given a sub-DAG's file, and the DAG above it.
    follow: Callable[[Path, "Workflow"], None]


class Workflow:
    def __init__(self, path: Path, state: WorkflowState, parent: "Workflow | None", around: Surroundings) -> None:
        self.state = state
        self.path = path
        self._parent = parent
        self._around = around
        self._sub_dags = SubDags(path, self._note_failed_file)
        self._debug_log, self._usual_nodes_log = beside(path, DEBUG_LOG), beside(path, NODES_LOG)
        # There may be more sub-DAGs than a process can have open files.
        at_top = parent is None
        self.manager_log = WaitingLog(beside(path, MANAGER_LOG), state.managers.place, around.stats, stays_open=at_top)
        self.nodes_log = WaitingLog(self._usual_nodes_log, state.nodes.place, around.stats, stays_open=at_top)
        self.managers = Managers(around.new_tracker(state.managers.known), state.reports, beside(path, METRICS))
        self._nodes = around.new_tracker(state.nodes.known)
        self._is_new = self._is_behind = True
        self._archive_read: tuple[int, int] | None = None

    @property
    def has_waiting_events(self) -> bool:
        return bool(self.manager_log.waiting or self.nodes_log.waiting)

    @property
    def is_at_rest(self) -> bool:
        return not (self._is_behind or self.state.managers.known.queued or self.state.nodes.known.queued)

    def has_yet_to_reach(self, event: LogEvent) -> bool:
        """Whether there may be more to learn at once of the DAGMan jobs up to that time."""
        waiting = self.manager_log.waiting
        return waiting[0].time <= event.time if waiting else self._is_behind and not self.nodes_log.waiting

    def is_sure_of(self, manager: TrackedJob, submit: LogEvent) -> bool:
        """Its log has been read past that time if a later event of it waits."""
        return bool(self.manager_log.waiting) or self.managers.vouches_for(manager, submit)

    def read(self, now: float) -> list[Event] | None:
        if self._is_new:
            self._is_new = False
            for file in self._sub_dags.submitted():
                self._around.follow(file, self)
        self._is_behind = True
        # Nothing is decided until a look at all three finds no more, so each is at least as new as the others.
        if self._read_reports() or self._fill():
            return []
        if self.has_waiting_events:
            return self._merge(now)
        self._is_behind = False
        events: list[Event] = [*self.managers.updates(now)]
        self.state.reports.forget_old_runs()
        if self._parent and self.is_at_rest:
            self._nodes.forget_ended(_ENDED_KEPT_AT_REST)
        return events or None

    def _read_reports(self) -> bool:
        """Whether there was anything new. An archive is read at once, and only once."""
        reports, manager_log = self.state.reports, self.manager_log.cursor.path
        try:
            # Opened each time, because only that makes an NFS client ask the server.
            with closing(OffsetFile(plain_or_archive(self._debug_log))) as file:
                if not file.is_archive:
                    return reports.read(file, manager_log)
                if file.inode == self._archive_read:
                    return False
                self._archive_read = file.inode
                if damage := file.damage():
                    self._note_failed_file(damage)
                while reports.read(file, manager_log):
                    pass
                return True
        except (OSError, InputError):
            return False

    def _note_failed_file(self, error: InputError) -> None:
        self._around.stats.failed_files += 1
        _log.error("%s", error)

    def _fill(self) -> bool:
        state, cursor = self.state, self.nodes_log.cursor
        # DAGMAN_DEFAULT_NODE_LOG can move it. A copy of the folder still names the original's.
        named = Path(os.fsdecode(state.reports.nodes_log or b""))
        is_gone = named.is_absolute() and not os.access(plain_or_archive(self._usual_nodes_log), os.F_OK)
        is_moved = is_gone and os.access(plain_or_archive(named), os.R_OK)
        cursor.path = named if is_moved else self._usual_nodes_log
        # Each run empties the nodes' log, and -force deletes the other.
        lacks_nodes = state.nodes.known.queued or (
            state.writer and self.managers.may_have_submitted_after(state.writer)
        )
        of_managers = self.manager_log.fill(may_begin_again=not state.managers.known.queued)
        return self.nodes_log.fill(may_begin_again=not lacks_nodes) or of_managers

    def _merge(self, now: float) -> list[Event] | None:
        """Until an event has to wait, or a log has to be read again. None if the very first waits."""
        managers, nodes = self.manager_log.waiting, self.nodes_log.waiting
        events = [
            *self._gap(self.manager_log, self.managers.tracker, now),
            *self._gap(self.nodes_log, self._nodes, now),
        ]
        before = len(managers), len(nodes)
        while (bool(managers), bool(nodes)) == (bool(before[0]), bool(before[1])):
            given = self._next_of_node(now) if nodes and not (managers and _is_first(managers[0], nodes[0])) else None
            if given is None and managers:
                given = self._next_of_manager(now)
            if given is None:
                break
            events += given
        return events if events or before != (len(managers), len(nodes)) else None

    def _gap(self, log: WaitingLog, tracker: Tracker, now: float) -> list[Event]:
        if log.missed is None or not log.waiting:
            return []
        gap, log.missed = log.missed.as_gap(tracker.known.scheduler), None
        return [*tracker.abandon_queued(log.waiting[0], now), gap]

    def _next_of_manager(self, now: float) -> list[JobEvent] | None:
        log, managers, patience = self.manager_log, self.managers, self._around.patience
        event = log.waiting[0]
        if tracked := managers.ended_by(event):
            report = managers.last_report(tracked, event)
            if report is None and log.still_waits(patience.for_lines):
                return None
            self._warn_of_what_is_missing(tracked, report)
            return managers.finish(tracked, log.take(), report, now)
        if event.kind is not Kind.SUBMIT:
            return managers.tracker.observe(log.take(), now)
        above = None
        if self._parent and event.dag_node():
            if self._parent.has_yet_to_reach(event):
                return None
            above = self._parent.managers.alive_at(event)
            is_sure = above and self._parent.is_sure_of(above, event)
            if not is_sure and log.still_waits(patience.for_lines if above else patience.for_file):
                return None
        self._sub_dags.reread()
        return managers.tracker.observe(log.take(), now, self._as_manager(_below(above), event, self.path))

    def _next_of_node(self, now: float) -> list[JobEvent] | None:
        log, delegated = self.nodes_log, self.state.delegated
        event = log.waiting[0]
        if event.kind is not Kind.SUBMIT:
            log.take()
            return [] if event.job_id in delegated else with_results(self._nodes.observe(event, now), Report())
        log_file, node, last = self.state.nodes.place.files[-1], event.dag_node() or "", self.state.writer
        manager = self._submitter_of(event, log_file)
        if manager is None and (self.manager_log.waiting or log.still_waits(self._around.patience.for_file)):
            return None
        if manager:
            is_sure = (last and last.file == log_file) or self.is_sure_of(manager, event)
            if not is_sure and log.still_waits(self._around.patience.for_lines):
                return None
            self.state.writer = NodesWriter(manager.job.job_id, manager.attempt, cluster_of(event.job_id), log_file)
        place = _below(manager)
        delegated.pop(event.job_id, None)
        if self._sub_dags.is_declared(node):
            file = self._sub_dags.file_of(node)
            if file and _is_logged(event, file):
                self._delegate(log.take(), file)
                return []
            if file and log.still_waits(self._around.patience.for_file):
                return None
            place = self._as_manager(place, event, file)
        return self._nodes.observe(log.take(), now, place)

    def _submitter_of(self, submit: LogEvent, file: str) -> TrackedJob | None:
        manager, last = self.managers.alive_at(submit), self.state.writer
        is_same_start = manager and last and (last.job_id, last.attempt) == (manager.job.job_id, manager.attempt)
        # Only a new start empties the log, so the other log is behind.
        return None if is_same_start and last and last.file != file else manager

    def _delegate(self, submit: LogEvent, file: Path) -> None:
        delegated = self.state.delegated
        delegated[submit.job_id] = None
        if len(delegated) > _DELEGATED_KEPT:
            del delegated[next(iter(delegated))]
        self._around.follow(file, self)

    def _as_manager(self, place: Dag, submit: LogEvent, file: Path | None) -> Dag:
        shown = None if file is None or self._around.withholds_files else name_of(file)[:LONGEST_TEXT]
        return replace(place, manager=True, cluster_id=cluster_of(submit.job_id), file=shown)

    def _warn_of_what_is_missing(self, ended: TrackedJob, report: Report | None) -> None:
        job_id, writer = ended.job.job_id, self.state.writer
        if report is None:
            _log.warning(
                "DAG %s has no node counts, because neither %s nor its %s file tells of its end",
                *(job_id, name_of(self._debug_log), METRICS),
            )
        elif report.last_node and not (writer and writer.job_id == job_id):
            _log.warning(
                "The nodes of DAG %s are not in %s, which each run empties. Follow a DAG while it runs.",
                *(job_id, name_of(self.nodes_log.cursor.path)),
            )


def _is_first(of_manager: LogEvent, of_node: LogEvent) -> bool:
    """Within one second, a DAG starts before its nodes and ends after them."""
    return of_manager.time < of_node.time or (
        of_manager.time == of_node.time and of_manager.kind in (Kind.SUBMIT, Kind.EXECUTE)
    )


def _below(manager: TrackedJob | None) -> Dag:
    return Dag(parent=manager.job.id, root=dags.root_below(manager.job)) if manager else Dag()


def _is_logged(submit: LogEvent, sub_dag: Path) -> bool:
    """Whether the sub-DAG's own log has that event too."""
    return cluster_of(submit.job_id) in Starts(beside(sub_dag, MANAGER_LOG)).submitted
