"""A DAG file as a Source: every run of it and of its sub-DAGs, with their nodes."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jobledger_producers.checkpoints import decode_checkpoint
from jobledger_producers.files.lines import name_of
from jobledger_producers.htcondor.classads.redact import Redactor
from jobledger_producers.htcondor.dagman.checkpoint import CHECKPOINT_VERSION, Checkpoint, WorkflowState
from jobledger_producers.htcondor.dagman.workflow import Patience, Surroundings, Workflow
from jobledger_producers.htcondor.eventlog.cursor import Cursor
from jobledger_producers.htcondor.eventlog.details import Details
from jobledger_producers.htcondor.eventlog.tracker import Tracker
from jobledger_producers.htcondor.settings import AttributeSettings
from jobledger_producers.source import DamagedCheckpointError, SourceStats
from jobledger_schemas.events import Event, Heartbeat, Position

FOLLOWING, READING_ONCE = Patience(), Patience(0, 0)
_BATCH_EVENTS = 1000
# How often a sub-DAG that has ended is looked at, unless the DAG above submits it again.
_RESTING_SECONDS = 10


class DagSource:
    def __init__(
        self,
        path: Path,
        name: str | None,
        labels: Sequence[str],
        attributes: AttributeSettings,
        patience: Patience = FOLLOWING,
    ) -> None:
        """The DAG need not have been submitted yet. `name` stands in for the submit host's."""
        self.stats = SourceStats()
        self._path = path
        self._name = name
        details = Details(attributes)
        self._around = Surroundings(
            self.stats,
            patience,
            Redactor(attributes).withholds_dag_files,
            lambda known: Tracker(name, labels, details, self.stats, known),
            self._follow,
        )
        self._workflows: list[Workflow] = []
        self._numbers: dict[Path, int] = {}
        self._resting_until: dict[int, float] = {}
        self._has_unsaved = False
        self._add(WorkflowState(os.fsencode(path.name)))

    def __str__(self) -> str:
        return name_of(self._path)

    @property
    def scheduler(self) -> str | None:
        return self._name or self._workflows[0].state.managers.known.scheduler

    def restore(self, checkpoint: bytes) -> None:
        saved = decode_checkpoint(checkpoint, Checkpoint, CHECKPOINT_VERSION).workflows
        if not saved or any(
            each.parent is not None and each.parent not in range(number) for number, each in enumerate(saved)
        ):
            raise DamagedCheckpointError("a sub-DAG comes before its DAG")
        self._workflows, self._numbers = [], {}
        for state in saved:
            self._add(state)

    def read(self) -> Sequence[Event] | None:
        events: list[Event] = []
        busy, now = False, time.time()
        # The list grows as sub-DAGs are found.
        for number, workflow in enumerate(self._workflows):
            if self._resting_until.get(number, 0) > time.monotonic():
                continue
            if (given := workflow.read(now)) is not None:
                busy = self._has_unsaved = True
                events += given
            elif number and workflow.is_at_rest:
                self._resting_until[number] = time.monotonic() + _RESTING_SECONDS
            if len(events) >= _BATCH_EVENTS:
                break
        return events if busy else None

    def checkpoint(self) -> bytes | None:
        if not self._has_unsaved or any(workflow.has_waiting_events for workflow in self._workflows):
            return None
        self._has_unsaved = False
        return msgspec.json.encode(Checkpoint([workflow.state for workflow in self._workflows]))

    def heartbeat(self, now: float) -> Heartbeat | None:
        position = Position("event_log", offset=max(cursor.place.newest_time for cursor in self._cursors()))
        logs = (log for workflow in self._workflows for log in (workflow.state.managers, workflow.state.nodes))
        oldest = min(filter(None, (log.known.oldest_start_time() for log in logs)), default=None)
        return (
            Heartbeat("htcondor", self.scheduler, now, position, oldest_start_time=oldest) if self.scheduler else None
        )

    def bytes_read(self) -> int:
        return sum(cursor.bytes_read for cursor in self._cursors())

    def bytes_unread(self) -> int:
        return sum(cursor.bytes_unread() for cursor in self._cursors())

    def close(self) -> None:
        for cursor in self._cursors():
            cursor.close()

    def _cursors(self) -> list[Cursor]:
        return [log.cursor for workflow in self._workflows for log in (workflow.manager_log, workflow.nodes_log)]

    def _follow(self, file: Path, parent: Workflow) -> None:
        if file in self._numbers:
            self._resting_until.pop(self._numbers[file], None)
        else:
            self._add(WorkflowState(os.fsencode(os.path.relpath(file, self._path.parent)), self._numbers[parent.path]))

    def _add(self, state: WorkflowState) -> None:
        path = Path(os.path.normpath(self._path.parent / os.fsdecode(state.path)))
        parent = None if state.parent is None else self._workflows[state.parent]
        self._numbers[path] = len(self._workflows)
        self._workflows.append(Workflow(path, state, parent, self._around))
