"""Defines a DAG's checkpoint. It is stored as JSON, so the stored names of the fields must not change."""

from msgspec import Struct, field

from jobledger_producers.htcondor.dagman.progress import DebugLogState
from jobledger_producers.htcondor.eventlog.checkpoint import EventLogState

CHECKPOINT_VERSION = 2


class LastSubmit(Struct, frozen=True):
    """The latest submit of a node: by which start of which DAGMan job, its cluster, and its file of the nodes' log."""

    job_id: str
    attempt: int
    node: int
    file: str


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


class DagCheckpoint(Struct):
    """The state of a DAG and of all below it. A DAG comes before its sub-DAGs."""

    workflows: list[WorkflowState]
    version: int = CHECKPOINT_VERSION
