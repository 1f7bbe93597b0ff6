"""A DAG's checkpoint: for it and each sub-DAG, a place in three files and what was known there."""

from msgspec import Struct, field

from jobledger_producers.htcondor.dagman.reports import Reports
from jobledger_producers.htcondor.eventlog.cursor import Place
from jobledger_producers.htcondor.eventlog.tracker import Known

CHECKPOINT_VERSION = 2


class LogState(Struct):
    place: Place = field(default_factory=Place)
    known: Known = field(default_factory=Known)


class NodesWriter(Struct, frozen=True):
    """The start of DAGMan that last submitted a node; that node's cluster, and its file of the nodes' log."""

    job_id: str
    attempt: int
    node: int
    file: str


class WorkflowState(Struct):
    # From the top DAG's folder. Bytes, since a path need not be UTF-8.
    path: bytes
    # Its place in the list.
    parent: int | None = None
    managers: LogState = field(default_factory=LogState)
    nodes: LogState = field(default_factory=LogState)
    reports: Reports = field(default_factory=Reports)
    writer: NodesWriter | None = None
    # The nodes that are sub-DAGs and are read from their own logs, oldest first.
    delegated: dict[str, None] = field(default_factory=dict)


class Checkpoint(Struct):
    # A DAG comes before its sub-DAGs.
    workflows: list[WorkflowState]
    version: int = CHECKPOINT_VERSION
