"""DAGMan jobs and their nodes."""

from collections.abc import Callable

from msgspec.structs import replace

from jobledger_producers.htcondor.ads import JobAd
from jobledger_producers.htcondor.vocabulary import SCHEDULER_UNIVERSE, keys
from jobledger_schemas.events import Dag, Job
from jobledger_schemas.terms import DagResult, Outcome

PROGRESS_KEYS = keys("DAG_Status DAG_NodesTotal DAG_NodesDone DAG_NodesFailed")
DEEPEST_DAG = 100
_STATUS_OK, _STATUS_ABORTED = 0, 3


def is_manager(ad: JobAd) -> bool:
    program = (ad.text("cmd") or "").replace("\\", "/").rpartition("/")[2].removesuffix(".exe")
    return program == "condor_dagman" and ad.universe == SCHEDULER_UNIVERSE


def parent_job_id(ad: JobAd) -> str | None:
    cluster = ad.integer("dagmanjobid")
    return None if cluster is None else f"{cluster}.0"


def place_in_dag(ad: JobAd, owner: str | None, job_in_queue: Callable[[str], Job | None]) -> Dag | None:
    """Worked out once, while the DAGMan job is in the queue: later its number may be gone, or another's."""
    manager = is_manager(ad)
    parent_id = parent_job_id(ad)
    if parent_id is None:
        return Dag(manager=True) if manager else None
    node = ad.sendable_text("dagnodename")
    parent = job_in_queue(parent_id)
    # Anyone can set DAGManJobId, but that must not put a job in someone else's DAG.
    if parent is None or parent.owner != owner:
        return Dag(node=node, manager=manager)
    return Dag(node=node, parent=parent.id, root=(parent.dag and parent.dag.root) or parent.id, manager=manager)


def with_progress(dag: Dag | None, ad: JobAd) -> Dag | None:
    if dag is None or not dag.manager:
        return dag
    return replace(
        dag,
        nodes_total=ad.integer("dag_nodestotal"),
        nodes_done=ad.integer("dag_nodesdone"),
        nodes_failed=ad.integer("dag_nodesfailed"),
    )


def shows_abort(ad: JobAd) -> bool:
    return ad.integer("dag_status") == _STATUS_ABORTED


def result_of(ad: JobAd, outcome: Outcome, *, aborted_before: bool) -> DagResult:
    """By DAGMan's own exit, since a FINAL node can overrule the nodes."""
    if outcome is Outcome.REMOVED:
        # An abort with an exit code above 2 requeues DAGMan without end, so removal is how that one stops.
        return DagResult.ABORTED if aborted_before else DagResult.REMOVED
    if shows_abort(ad):
        return DagResult.ABORTED
    if outcome is not Outcome.SUCCEEDED:
        return DagResult.FAILED
    # ABORT-DAG-ON ... RETURN 0 leaves no sign but a failed node under a good status.
    if ad.integer("dag_status") == _STATUS_OK and ad.integer("dag_nodesfailed"):
        return DagResult.ABORTED
    return DagResult.SUCCEEDED
