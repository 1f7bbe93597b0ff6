"""Reads from an ad a job's place in a DAG, and the progress and result of the DAG that a DAGMan job manages."""

import posixpath
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from jobledger_producers.htcondor.classads.ad import JobAd
from jobledger_producers.htcondor.classads.excerpts import ARGUMENT_KEYS
from jobledger_producers.htcondor.classads.names import MAX_TEXT_LENGTH, SCHEDULER_UNIVERSE, keys
from jobledger_schemas.events import Dag, End, Job
from jobledger_schemas.terms import DagResult, FailureClass, Outcome

PROGRESS_KEYS = keys("DAG_Status DAG_NodesTotal DAG_NodesDone DAG_NodesFailed")
DEEPEST_DAG = 100
_LAST_UPDATE_SECONDS = 30
_STATUS_OK, STATUS_ABORTED, STATUS_REMOVED = 0, 3, 4


def is_manager(ad: JobAd) -> bool:
    program = (ad.text("cmd") or "").replace("\\", "/").rpartition("/")[2].removesuffix(".exe")
    return program == "condor_dagman" and ad.universe == SCHEDULER_UNIVERSE


def manages_dag(job: Job) -> bool:
    return job.dag is not None and job.dag.manager


def parent_job_id(ad: JobAd) -> str | None:
    cluster = ad.integer("dagmanjobid")
    return None if cluster is None else f"{cluster}.0"


def options_of(ad: JobAd) -> dict[str, str]:
    """The few of DAGMan's command-line options that are kept."""
    excerpt = ad.excerpt(ARGUMENT_KEYS)
    return excerpt.values if excerpt else {}


def path_of(ad: JobAd) -> str | None:
    """The path of the first DAG file, after which DAGMan names its own. Not for sending: see `_sendable_path`."""
    file = options_of(ad).get("-dag")
    return posixpath.normpath(posixpath.join(ad.text(_folder_key(ad)) or "", file)) if file else None


def place_in_dag(ad: JobAd, owner: str | None, job_in_queue: Callable[[str], Job | None]) -> Dag | None:
    """The job's links, worked out while its DAGMan job is in the queue: later that number may be another job's."""
    manager = is_manager(ad)
    parent_id = parent_job_id(ad)
    if parent_id is None:
        return Dag(manager=True) if manager else None
    node = ad.sendable_text("dagnodename")
    parent = job_in_queue(parent_id)
    # Anyone can set DAGManJobId, but that must not put a job in someone else's DAG.
    if parent is None or parent.owner != owner:
        return Dag(node=node, manager=manager)
    return Dag(node=node, parent=parent.id, root=root_below(parent), manager=manager)


def root_below(parent: Job) -> str | None:
    """The top DAG of that job's nodes. A sub-DAG whose own parent is unknown must not pass for the top."""
    return parent.dag.root if parent.dag and (parent.dag.node or parent.dag.parent) else parent.id


def with_progress(dag: Dag | None, ad: JobAd) -> Dag | None:
    if dag is None or not dag.manager:
        return dag
    return replace(
        dag,
        cluster_id=ad.cluster_id,
        file=dag.file or _sendable_path(ad),
        nodes_total=ad.integer("dag_nodestotal"),
        nodes_done=ad.integer("dag_nodesdone"),
        nodes_failed=ad.integer("dag_nodesfailed"),
    )


def shows_abort(ad: JobAd) -> bool:
    return ad.integer("dag_status") == STATUS_ABORTED


def result_of(outcome: Outcome, status: int | None, final_counts: Dag | None, *, aborted_before: bool) -> DagResult:
    """How a DAG ended. It goes by DAGMan's own exit, since a FINAL node can overrule the nodes."""
    if outcome is Outcome.REMOVED:
        # An abort with an exit code above 2 requeues DAGMan without end, so removal is how that one stops.
        return DagResult.ABORTED if aborted_before else DagResult.REMOVED
    if status == STATUS_ABORTED:
        return DagResult.ABORTED
    if outcome is not Outcome.SUCCEEDED:
        return DagResult.FAILED
    # ABORT-DAG-ON ... RETURN 0 leaves no sign but nodes that are not done, under a good status.
    if status == _STATUS_OK and final_counts and (final_counts.nodes_done or 0) < (final_counts.nodes_total or 0):
        return DagResult.ABORTED
    return DagResult.SUCCEEDED


def result_in(ad: JobAd, dag: Dag, end: End, *, aborted_before: bool) -> DagResult:
    """How a DAG ended, by its DAGMan job's ad."""
    # DAGMan's last update may not have reached a busy schedd.
    are_final = (ad.time("dag_adupdatetime") or inf) >= (end.time or 0) - _LAST_UPDATE_SECONDS
    return result_of(end.outcome, ad.integer("dag_status"), dag if are_final else None, aborted_before=aborted_before)


def with_result(end: End, result: DagResult) -> End:
    """The end with the DAG's result. An abort is by a rule of the DAG's own, so its class is policy."""
    by_rule = result is DagResult.ABORTED and end.outcome is not Outcome.SUCCEEDED
    return replace(end, dag_result=result, failure_class=FailureClass.POLICY if by_rule else end.failure_class)


def _folder_key(ad: JobAd) -> str:
    # Spooling moves a job into a folder of the schedd's.
    return "submit_iwd" if ad.text("submit_iwd") else "iwd"


def _sendable_path(ad: JobAd) -> str | None:
    excerpt, folder, path = ad.excerpt(ARGUMENT_KEYS), ad.get(_folder_key(ad)), path_of(ad)
    withheld = (excerpt and excerpt.withheld) or (folder and folder.dropped)
    return None if withheld or path is None else path[:MAX_TEXT_LENGTH]
