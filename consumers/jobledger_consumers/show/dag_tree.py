"""This module builds a DAG's tree of nodes from the jobs that were submitted for them."""

from collections import defaultdict
from math import fsum

from msgspec import Struct, field

from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.terms import Outcome, State

_UNFINISHED = (State.HELD.value, State.RUNNING.value, State.IDLE.value)
# Any other status is a failure, and comes before these. When one of a node's jobs fails, DAGMan removes the rest.
_LESS_URGENT = (Outcome.REMOVED.value, *_UNFINISHED, Outcome.SUCCEEDED.value)


class DagNode(Struct):
    """A node of a DAG, with every attempt at it."""

    name: str
    # 1 for the DAG's own nodes.
    level: int
    # The id of the DAGMan job that submitted its last attempt.
    parent: str
    # That of its last attempt: a state, an outcome, or a sub-DAG's result.
    status: str = field(name="standing")
    # Oldest first, each with the jobs of one submission.
    attempts: list[list[JobOutline]]

    @property
    def has_failed(self) -> bool:
        return self.status not in (Outcome.SUCCEEDED, *_UNFINISHED)


class DagTotals(Struct):
    """The usage of all attempts at all levels, without the DAGMan jobs."""

    jobs: int
    run_count: int
    wall_seconds: float
    cpu_seconds: float
    core_seconds: float
    gpu_seconds: float


class DagTree(Struct):
    """A DAG's usage, and its nodes in the order in which they are printed."""

    totals: DagTotals
    # Each sub-DAG is followed by its own nodes. Among neighbours, the failed come first.
    nodes: list[DagNode]


def dag_tree(store: Store, dag_id: str) -> DagTree:
    submitted_by = _descendants(store, dag_id)
    nodes = []
    # A stack, because sub-DAGs may be nested deeper than Python can recurse.
    waiting = _nodes_of([dag_id], 1, submitted_by)[::-1]
    while waiting:
        node = waiting.pop()
        nodes.append(node)
        # Each attempt at a sub-DAG goes on from the one before, so their nodes are the same ones.
        if sub_dags := [attempt[0].id for attempt in node.attempts if attempt[0].id in submitted_by]:
            waiting += reversed(_nodes_of(sub_dags, node.level + 1, submitted_by))
    node_jobs = [job for jobs in submitted_by.values() for job in jobs if job.dag_cluster_id is None]
    return DagTree(_totals(node_jobs), nodes)


def _descendants(store: Store, dag_id: str) -> dict[str, list[JobOutline]]:
    """Returns the jobs of all levels, by the id of the DAGMan job that submitted them."""
    submitted_by: dict[str, list[JobOutline]] = defaultdict(list)
    level = visited = {dag_id}
    while level:
        found = [job for job in store.jobs_submitted_by(level) if job.id not in visited]
        for job in found:
            submitted_by[job.dag_parent or ""].append(job)
        level = {job.id for job in found if job.dag_cluster_id is not None}
        visited = visited | level
    return submitted_by


def status_of(job: JobOutline) -> str:
    """Returns a DAG's result or a job's outcome, or the state of one that has not finished."""
    return job.dag_result or job.outcome or job.state


def worst_of(jobs: list[JobOutline]) -> JobOutline:
    return min(jobs, key=lambda job: _urgency(status_of(job)))


def _nodes_of(dag_ids: list[str], level: int, submitted_by: dict[str, list[JobOutline]]) -> list[DagNode]:
    by_name: dict[str, dict[str, list[JobOutline]]] = defaultdict(dict)
    jobs = (job for dag_id in dag_ids for job in submitted_by.get(dag_id, ()) if not job.routed_from)
    for job in sorted(jobs, key=_order_of_submission):
        cluster = job.job_id.partition(".")[0]
        by_name[job.dag_node or f"({cluster})"].setdefault(cluster, []).append(job)
    nodes = []
    for name, by_cluster in by_name.items():
        attempts = list(by_cluster.values())
        last = attempts[-1]
        nodes.append(DagNode(name, level, last[0].dag_parent or "", status_of(worst_of(last)), attempts))
    return sorted(nodes, key=lambda node: _urgency(node.status))


def _order_of_submission(job: JobOutline) -> tuple[int, int, str]:
    return int(job.id.rpartition("#")[2]), len(job.job_id), job.job_id


def _urgency(status: str) -> int:
    return 1 + _LESS_URGENT.index(status) if status in _LESS_URGENT else 0


def _totals(jobs: list[JobOutline]) -> DagTotals:
    return DagTotals(
        # A routed copy has the usage, and its source the place in the tree.
        jobs=sum(not job.routed_from for job in jobs),
        run_count=sum(job.run_count for job in jobs),
        wall_seconds=fsum(job.wall_seconds or 0 for job in jobs),
        cpu_seconds=fsum(job.cpu_seconds or 0 for job in jobs),
        core_seconds=fsum(job.core_seconds or 0 for job in jobs),
        gpu_seconds=fsum(job.gpu_seconds or 0 for job in jobs),
    )
