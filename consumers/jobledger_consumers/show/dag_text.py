"""This module turns a DAG's tree into lines of text."""

from collections.abc import Iterator

from jobledger_consumers.amounts import counted, duration
from jobledger_consumers.show.dag_tree import DagNode, DagTree, status_of, worst_of
from jobledger_consumers.stores.protocols import JobOutline
from jobledger_schemas.records import JobRecord
from jobledger_schemas.terms import Outcome

_MAX_NAME_WIDTH = 40


def dag_lines(job: JobRecord, tree: DagTree) -> Iterator[str]:
    yield from ("", _node_counts(job))
    failed = (job.dag and job.dag.nodes_failed) or 0
    unexplained = failed - sum(node.has_failed for node in tree.nodes if node.level == 1)
    if unexplained > 0:
        yield f"  {counted(unexplained, 'node')} failed with no failed job: by a PRE or POST script, or at submission."
    if tree.nodes:
        yield "  Each node stands here as its jobs do; a POST script may have overruled them."
    names = [f"{'  ' * node.level}{node.name}" for node in tree.nodes]
    width = min(max(map(len, names), default=0), _MAX_NAME_WIDTH)
    for name, node in zip(names, tree.nodes, strict=True):
        yield f"{name:<{width}}  {node.status:<9}  {_attempts(node)}"
    totals = tree.totals
    yield from ("", f"Usage over all levels: {counted(totals.jobs, 'job')}, {counted(totals.run_count, 'run')}")
    yield f"  Wall time  {duration(totals.wall_seconds)}"
    yield f"  CPU        {duration(totals.cpu_seconds)}"
    yield f"  Charged    {describe_hours(totals.core_seconds, totals.gpu_seconds)}"


def describe_hours(core_seconds: float, gpu_seconds: float | None = None) -> str:
    gpu_hours = f", {gpu_seconds / 3600:,.3f} GPU hours" if gpu_seconds else ""
    return f"{core_seconds / 3600:,.3f} core hours{gpu_hours}"


def describe_exit(code: int | None, signal: int | None) -> str:
    if signal is not None:
        return f"signal {signal}"
    return "" if code is None else f"exit code {code}"


def _node_counts(job: JobRecord) -> str:
    dag = job.dag
    if dag is None or dag.nodes_total is None:
        why = "; it may have failed to read its file" if job.outcome else " yet"
        return f"Nodes: DAGMan has not counted any{why}"
    return f"Nodes: {dag.nodes_total:,} in all, {dag.nodes_done or 0:,} done, {dag.nodes_failed or 0:,} failed"


def _attempts(node: DagNode) -> str:
    if len(node.attempts) == 1:
        return _attempt(node.attempts[0])
    return "; ".join(f"attempt {number}: {_attempt(jobs)}" for number, jobs in enumerate(node.attempts, 1))


def _attempt(jobs: list[JobOutline]) -> str:
    if len(jobs) == 1:
        (job,) = jobs
        if job.run_count and job.wall_seconds is not None:
            return f"{_job(job)}, {duration(job.wall_seconds)}"
        return _job(job)
    wall = duration(sum(job.wall_seconds or 0 for job in jobs))
    good = sum(status_of(job) == Outcome.SUCCEEDED for job in jobs)
    worst = f", {_job(worst_of(jobs))}" if good < len(jobs) else ""
    return f"{len(jobs):,} jobs from {jobs[0].job_id}, {good:,} succeeded{worst}, {wall}"


def _job(job: JobOutline) -> str:
    if job.dag_cluster_id is not None:
        return f"DAG {job.job_id} {status_of(job)}"
    runs = f" in {job.run_count:,} runs" if job.run_count > 1 else ""
    return f"{job.job_id} {describe_exit(job.exit_code, job.exit_signal) or status_of(job)}{runs}"
