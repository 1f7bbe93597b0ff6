"""Reads a DAG file as a Source: every run of it and of its sub-DAGs, with their nodes."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from jobledger_producers.htcondor.dagman.workflow import WaitLimits, Workflow, WorkflowState
from jobledger_producers.htcondor.eventlog.checkpoint import LoggedJobs
from jobledger_producers.htcondor.eventlog.reader import EventLogReader
from jobledger_producers.htcondor.eventlog.source import LogSource
from jobledger_producers.source import DamagedCheckpointError, decode_checkpoint
from jobledger_schemas.events import Event

CHECKPOINT_VERSION = 3
FOLLOWING, READING_ONCE = WaitLimits(), WaitLimits(0, 0)
_BATCH_EVENTS = 1000
# How often a sub-DAG that has ended is polled, unless the DAG above submits it again.
_IDLE_POLL_SECONDS = 10


class DagCheckpoint(msgspec.Struct):
    """The state of a DAG and of all below it. A DAG comes before its sub-DAGs."""

    workflows: list[WorkflowState]
    version: int = CHECKPOINT_VERSION


@dataclass(eq=False)
class DagSource(LogSource):
    """The LiveSource of one DAG file, which need not have been submitted yet, and of all its sub-DAGs."""

    wait_limits: WaitLimits = FOLLOWING

    def __post_init__(self) -> None:
        self._workflows: list[Workflow] = []
        self._index_by_path: dict[Path, int] = {}
        self._has_unsaved = False
        self._add(WorkflowState(os.fsencode(self.path.name)))

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, DagCheckpoint, CHECKPOINT_VERSION).workflows
        if not saved or not all(each.parent is None or 0 <= each.parent < at for at, each in enumerate(saved)):
            raise DamagedCheckpointError("a sub-DAG comes before its DAG")
        self._workflows.clear()
        self._index_by_path.clear()
        for state in saved:
            self._add(state)

    def read(self) -> Sequence[Event] | None:
        events: list[Event] = []
        now = time.time()
        busy = False
        # The list grows as sub-DAGs are found.
        for workflow in self._workflows:
            if workflow.next_poll > time.monotonic():
                continue
            if (batch := workflow.read(now)) is not None:
                busy = self._has_unsaved = True
                events += batch
            elif workflow.parent and workflow.is_idle:
                workflow.next_poll = time.monotonic() + _IDLE_POLL_SECONDS
            if len(events) >= _BATCH_EVENTS:
                break
        return events if busy else None

    def checkpoint(self) -> bytes | None:
        if not self._has_unsaved or any(workflow.has_waiting_events for workflow in self._workflows):
            return None
        self._has_unsaved = False
        return msgspec.json.encode(DagCheckpoint([workflow.state for workflow in self._workflows]))

    def _logs(self) -> list[tuple[EventLogReader, LoggedJobs]]:
        logs = (log for workflow in self._workflows for log in (workflow.manager_log, workflow.nodes_log))
        return [(log.reader, log.tracker.jobs) for log in logs]

    def _follow(self, file: Path, parent: Path) -> None:
        if file in self._index_by_path:
            self._workflows[self._index_by_path[file]].next_poll = 0
        else:
            self._add(WorkflowState(os.fsencode(os.path.relpath(file, self.path.parent)), self._index_by_path[parent]))

    def _add(self, state: WorkflowState) -> None:
        path = Path(os.path.normpath(self.path.parent / os.fsdecode(state.path)))
        parent = None if state.parent is None else self._workflows[state.parent]
        self._index_by_path[path] = len(self._workflows)
        self._workflows.append(Workflow(path, state, parent, self.wait_limits, self._new_tracker, self._follow))
