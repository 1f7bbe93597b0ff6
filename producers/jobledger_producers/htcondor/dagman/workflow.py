"""Merges one DAG file's two event logs in order of time, so that each node meets the DAGMan job that submitted it.

The files may lag each other. An event that needs another file waits for it, but only so long.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from jobledger_producers.files.opening import open_file
from jobledger_producers.files.paths import name_of, plain_or_archive
from jobledger_producers.htcondor.classads.names import MAX_TEXT_LENGTH
from jobledger_producers.htcondor.dagman.declarations import SubDags
from jobledger_producers.htcondor.dagman.managers import DagmanJobs, LastSubmit, cluster_of, with_result
from jobledger_producers.htcondor.dagman.names import DEBUG_LOG, MANAGER_LOG, METRICS, NODES_LOG, beside
from jobledger_producers.htcondor.dagman.progress import DagProgress, DebugLogState
from jobledger_producers.htcondor.dagman.starts import StartIndex
from jobledger_producers.htcondor.eventlog.checkpoint import EventLogPosition, EventLogState, LoggedJob, LoggedJobs
from jobledger_producers.htcondor.eventlog.parsing import EventType, LogEvent
from jobledger_producers.htcondor.eventlog.reader import EventLogReader, MissedPeriod
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.jobs import dags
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


class WorkflowState(Struct):
    """How far the three files of one DAG or sub-DAG have been read, and what they showed."""

    # From the top DAG's folder. Bytes, since a path need not be UTF-8.
    path: bytes
    # The index of the DAG above it in the checkpoint's list.
    parent: int | None = None
    managers: EventLogState = field(default_factory=EventLogState)
    nodes: EventLogState = field(default_factory=EventLogState)
    debug_log: DebugLogState = field(default_factory=DebugLogState, name="reports")
    last_submit: LastSubmit | None = field(default=None, name="writer")
    # The nodes that are sub-DAGs and are read from their own logs, oldest first.
    sub_dag_nodes: dict[str, None] = field(default_factory=dict, name="delegated")


class BufferedLog:
    """An event log whose events are read a batch at a time, and wait until they are taken.

    Its position is past the events that wait, so no checkpoint may be taken while there are any.
    """

    def __init__(self, path: Path, position: EventLogPosition, tracker: EventLogTracker, *, stays_open: bool) -> None:
        self.reader = EventLogReader(path, position, tracker.stats, rotates=False)
        self.tracker = tracker
        self.waiting: deque[LogEvent] = deque()
        self._missed: MissedPeriod | None = None
        self._stays_open = stays_open
        self._signature_at_end: tuple[int, ...] | None = None
        self._waiting_since: float | None = None
        self._gave_up = False

    def fill(self, *, may_begin_again: bool) -> bool:
        """Reads the next batch if no event waits, and returns whether there was one."""
        if self.waiting or (signature := _signature(plain_or_archive(self.reader.path))) == self._signature_at_end:
            return False
        self.reader.may_begin_again = may_begin_again
        batch = self.reader.read()
        if not (self._stays_open or self.reader.is_inside_archive):
            self.reader.close()
        if batch is None:
            self._signature_at_end = signature or None
            return False
        events, missed = batch
        self.waiting = deque(events)
        self._missed = self._missed or missed
        self._gave_up = False
        return True

    def may_wait(self, seconds: float) -> bool:
        """Whether the next event may wait longer. Once one has waited in vain, the rest of its batch does not wait."""
        self._waiting_since = self._waiting_since or time.monotonic()
        self._gave_up |= time.monotonic() - self._waiting_since >= seconds
        return not self._gave_up

    def take(self) -> LogEvent:
        self._waiting_since = None
        return self.waiting.popleft()

    def take_gap(self, now: float) -> list[Event]:
        """If the log has lost its end: the events that close its jobs, and the gap."""
        if self._missed is None or not self.waiting:
            return []
        gap, self._missed = self._missed.as_gap(self.tracker.jobs.scheduler), None
        return [*self.tracker.abandon_queued(self.waiting[0], now), gap]


def _signature(path: Path) -> tuple[int, ...]:
    # Opened, because only that makes an NFS client ask the server.
    with suppress(OSError, InputError), open_file(path) as file:
        status = file.status()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return ()


@dataclass(eq=False)
class Workflow:
    """Reads the files of one DAG or sub-DAG, and keeps `state` up to date."""

    path: Path
    state: WorkflowState
    parent: "Workflow | None"
    wait_limits: WaitLimits
    new_tracker: Callable[[LoggedJobs], EventLogTracker]
    # Given the file of a sub-DAG that has been submitted, and the path of the DAG above it.
    follow: Callable[[Path, Path], None]

    def __post_init__(self) -> None:
        path, state = self.path, self.state
        self._sub_dags = SubDags(path, self._note_failed_file)
        self._debug_log, self._usual_nodes_log = beside(path, DEBUG_LOG), beside(path, NODES_LOG)
        self.manager_log = self._open(beside(path, MANAGER_LOG), state.managers)
        self.nodes_log = self._open(self._usual_nodes_log, state.nodes)
        self.managers = DagmanJobs(self.manager_log.tracker, state.debug_log, beside(path, METRICS))
        # By time.monotonic(). Its source polls it less often once it is idle.
        self.next_poll = 0.0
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
                self.follow(file, self.path)
        self._is_behind = True
        # Nothing is decided until none of the three files has more, so each is at least as new as the others.
        if self._read_debug_log() or self._fill():
            return []
        if self.has_waiting_events:
            return self._merge(now)
        self._is_behind = False
        events: list[Event] = [*self.managers.updates(now)]
        self.state.debug_log.forget_old_runs()
        if self.parent and self.is_idle:
            ended = self.state.nodes.jobs.ended
            for job_id in list(ended)[:-_ENDED_KEPT_WHEN_IDLE]:
                del ended[job_id]
        return events or None

    def _open(self, path: Path, log: EventLogState) -> BufferedLog:
        # There may be more sub-DAGs than a process can have open files.
        return BufferedLog(path, log.position, self.new_tracker(log.jobs), stays_open=self.parent is None)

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
        self.manager_log.tracker.stats.failed_files += 1
        _log.error("%s", error)

    def _fill(self) -> bool:
        state, last = self.state, self.state.last_submit
        # DAGMAN_DEFAULT_NODE_LOG can move it. A copy of the folder still names the original's.
        named = Path(os.fsdecode(state.debug_log.nodes_log or b""))
        is_gone = named.is_absolute() and not os.access(plain_or_archive(self._usual_nodes_log), os.F_OK)
        is_moved = is_gone and os.access(plain_or_archive(named), os.R_OK)
        self.nodes_log.reader.path = named if is_moved else self._usual_nodes_log
        # Each run empties the nodes' log, and -force deletes the other.
        lacks_nodes = state.nodes.jobs.queued or (last and self.managers.may_have_submitted_after(last))
        of_managers = self.manager_log.fill(may_begin_again=not state.managers.jobs.queued)
        return self.nodes_log.fill(may_begin_again=not lacks_nodes) or of_managers

    def _merge(self, now: float) -> list[Event] | None:
        """Takes events until one has to wait, or a log has to be read again. None if the very first waits."""
        managers, nodes = self.manager_log.waiting, self.nodes_log.waiting
        events = self.manager_log.take_gap(now) + self.nodes_log.take_gap(now)
        before = len(managers), len(nodes)
        filled = [waiting for waiting in (managers, nodes) if waiting]
        while all(filled):
            taken = self._next_of_node(now) if nodes and not (managers and _is_first(managers[0], nodes[0])) else None
            if taken is None and managers:
                taken = self._next_of_manager(now)
            if taken is None:
                break
            events += taken
        return events if events or before != (len(managers), len(nodes)) else None

    def _next_of_manager(self, now: float) -> list[JobEvent] | None:
        """Takes the next event of `.dagman.log`. Here and below, None means that it has to wait."""
        log, managers = self.manager_log, self.managers
        event = log.waiting[0]
        if event.kind is EventType.SUBMIT:
            return self._on_manager_submit(event, now)
        if manager := managers.ended_by(event):
            progress = managers.final_progress(manager, event)
            if progress is None and log.may_wait(self.wait_limits.for_lines):
                return None
            self._warn_of_what_is_missing(manager, progress)
            return managers.finish(manager, log.take(), progress, now)
        return log.tracker.observe(log.take(), now)

    def _on_manager_submit(self, submit: LogEvent, now: float) -> list[JobEvent] | None:
        log, limits = self.manager_log, self.wait_limits
        above = None
        if self.parent and submit.dag_node():
            if self.parent.has_yet_to_reach(submit):
                return None
            above = self.parent.managers.alive_at(submit)
            is_sure = above and self.parent.is_sure_of(above, submit)
            if not is_sure and log.may_wait(limits.for_lines if above else limits.for_file):
                return None
        self._sub_dags.reread()
        return log.tracker.observe(log.take(), now, self._as_manager(_child_of(above), submit, self.path))

    def _next_of_node(self, now: float) -> list[JobEvent] | None:
        event = self.nodes_log.waiting[0]
        if event.kind is EventType.SUBMIT:
            return self._on_node_submit(event, now)
        self.nodes_log.take()
        if event.job_id in self.state.sub_dag_nodes:
            return []
        return [with_result(each, DagProgress()) for each in self.nodes_log.tracker.observe(event, now)]

    def _on_node_submit(self, submit: LogEvent, now: float) -> list[JobEvent] | None:
        log, state = self.nodes_log, self.state
        log_file = state.nodes.position.files[-1]
        manager = self._submitter_of(submit, log_file)
        if self._waits_for_submitter(submit, manager, log_file):
            return None
        if manager:
            state.last_submit = LastSubmit(manager.job.job_id, manager.attempt, cluster_of(submit.job_id), log_file)
        state.sub_dag_nodes.pop(submit.job_id, None)
        node = submit.dag_node() or ""
        if not self._sub_dags.is_declared(node):
            return log.tracker.observe(log.take(), now, _child_of(manager))
        file = self._sub_dags.file_of(node)
        if file and cluster_of(submit.job_id) in StartIndex(beside(file, MANAGER_LOG)).submitted:
            # The sub-DAG's own log has this event too.
            self._follow_sub_dag(log.take(), file)
            return []
        if file and log.may_wait(self.wait_limits.for_file):
            return None
        return log.tracker.observe(log.take(), now, self._as_manager(_child_of(manager), submit, file))

    def _waits_for_submitter(self, submit: LogEvent, manager: LoggedJob | None, log_file: str) -> bool:
        limits, last = self.wait_limits, self.state.last_submit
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
        self.follow(file, self.path)

    def _as_manager(self, dag: Dag, submit: LogEvent, file: Path | None) -> Dag:
        is_withheld = self.manager_log.tracker.redactor.withholds_dag_files
        shown = None if file is None or is_withheld else name_of(file)[:MAX_TEXT_LENGTH]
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
    is_start = of_manager.kind in (EventType.SUBMIT, EventType.EXECUTE)
    return of_manager.time <= of_node.time if is_start else of_manager.time < of_node.time


def _child_of(manager: LoggedJob | None) -> Dag:
    return Dag(parent=manager.job.id, root=dags.root_below(manager.job)) if manager else Dag()
