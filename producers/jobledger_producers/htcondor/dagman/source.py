"""Reads a DAG file as a Source: every run of it and of its sub-DAGs, with their nodes."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.files.paths import name_of
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.dagman.checkpoint import CHECKPOINT_VERSION, DagCheckpoint, WorkflowState
from jobledger_producers.htcondor.dagman.workflow import WaitLimits, Workflow, WorkflowContext
from jobledger_producers.htcondor.eventlog.reader import EventLogReader
from jobledger_producers.htcondor.eventlog.redaction import EventRedactor
from jobledger_producers.htcondor.eventlog.source import heartbeat_of
from jobledger_producers.htcondor.eventlog.tracker import EventLogTracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import DamagedCheckpointError, SourceStats
from jobledger_schemas.events import Event, Heartbeat

FOLLOWING, READING_ONCE = WaitLimits(), WaitLimits(0, 0)
_BATCH_EVENTS = 1000
# How often a sub-DAG that has ended is polled, unless the DAG above submits it again.
_IDLE_POLL_SECONDS = 10


class DagSource:
    """The LiveSource of one DAG file and of all its sub-DAGs."""

    def __init__(
        self,
        path: Path,
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        wait_limits: WaitLimits = FOLLOWING,
    ) -> None:
        """The DAG need not have been submitted yet. `name` replaces the submit host's name."""
        self.stats = SourceStats()
        self._path = path
        self._name = name
        self._context = WorkflowContext(
            stats=self.stats,
            wait_limits=wait_limits,
            withholds_files=Redactor(attributes).withholds_dag_files,
            new_tracker=partial(EventLogTracker, name, labels, EventRedactor(attributes), self.stats),
            follow=self._follow,
        )
        self._workflows: list[Workflow] = []
        self._index_by_path: dict[Path, int] = {}
        self._next_poll: dict[int, float] = {}
        self._has_unsaved = False
        self._add(WorkflowState(os.fsencode(path.name)))

    def __str__(self) -> str:
        return name_of(self._path)

    @property
    def scheduler(self) -> str | None:
        return self._name or self._workflows[0].state.managers.jobs.scheduler

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, DagCheckpoint, CHECKPOINT_VERSION).workflows
        if not saved or any(
            each.parent is not None and each.parent not in range(index) for index, each in enumerate(saved)
        ):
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
        for index, workflow in enumerate(self._workflows):
            if self._next_poll.get(index, 0) > time.monotonic():
                continue
            if (batch := workflow.read(now)) is not None:
                busy = self._has_unsaved = True
                events += batch
            elif index and workflow.is_idle:
                self._next_poll[index] = time.monotonic() + _IDLE_POLL_SECONDS
            if len(events) >= _BATCH_EVENTS:
                break
        return events if busy else None

    def checkpoint(self) -> bytes | None:
        if not self._has_unsaved or any(workflow.has_waiting_events for workflow in self._workflows):
            return None
        self._has_unsaved = False
        return msgspec.json.encode(DagCheckpoint([workflow.state for workflow in self._workflows]))

    def heartbeat(self, now: float) -> Heartbeat | None:
        logs = [log for workflow in self._workflows for log in (workflow.state.managers, workflow.state.nodes)]
        return heartbeat_of(logs, self.scheduler, now)

    def bytes_read(self) -> int:
        return sum(reader.bytes_read for reader in self._readers())

    def bytes_unread(self) -> int:
        return sum(reader.bytes_unread() for reader in self._readers())

    def close(self) -> None:
        for reader in self._readers():
            reader.close()

    def _readers(self) -> list[EventLogReader]:
        return [log.reader for workflow in self._workflows for log in (workflow.manager_log, workflow.nodes_log)]

    def _follow(self, file: Path, parent: Workflow) -> None:
        if file in self._index_by_path:
            self._next_poll.pop(self._index_by_path[file], None)
        else:
            self._add(
                WorkflowState(os.fsencode(os.path.relpath(file, self._path.parent)), self._index_by_path[parent.path])
            )

    def _add(self, state: WorkflowState) -> None:
        path = Path(os.path.normpath(self._path.parent / os.fsdecode(state.path)))
        parent = None if state.parent is None else self._workflows[state.parent]
        self._index_by_path[path] = len(self._workflows)
        self._workflows.append(Workflow(path, state, parent, self._context))
