"""This module turns the details of a job or a DAG into lines of text."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from jobledger_consumers.amounts import counted, duration, size
from jobledger_consumers.show.chart import charts
from jobledger_consumers.show.dag_tree import DagTree, status_of, worst_of
from jobledger_consumers.show.details import HoldSpan, JobDetails, is_dag
from jobledger_consumers.stores.protocols import JobOutline
from jobledger_schemas.records import JobRecord, Metrics, RunRecord
from jobledger_schemas.terms import Outcome, RunEnding, Series, State

_MAX_RUNS = 50
_MAX_NODE_NAME_WIDTH = 40
_ENDINGS = {
    RunEnding.UNKNOWN: "ended unseen",
    RunEnding.EXITED: "exited",
    RunEnding.SIGNALLED: "died of a signal",
    RunEnding.HELD: "stopped by a hold",
    RunEnding.KILLED: "killed by a limit",
    RunEnding.NOT_STARTED: "never started its program",
}

# The order of lines that have the same second.
_FIRST, _RUN_END, _HOLD, _RUN_START = range(4)


class _HistoryLine(NamedTuple):
    """One line under "What happened"."""

    time: datetime | None
    text: str
    order: int = _FIRST


def job_lines(details: JobDetails, *, blocks: bool) -> Iterator[str]:
    """Yields all that `show` prints. `blocks` says whether the terminal can show block characters."""
    job = details.job
    yield headline(job)
    yield from _table(_facts(job))
    yield from ("", "What happened (UTC)")
    for line in _history(details):
        time = f"{line.time:%Y-%m-%d %H:%M:%S}" if line.time else "time unknown"
        yield f"  {time:<19}  {line.text}"
    if details.dag:
        yield from _dag_lines(job, details.dag)
    else:
        yield from ("", "Usage", *_table(_usage(job)))
    yield from charts(details, blocks=blocks)


def headline(job: JobRecord) -> str:
    return f"{'DAG' if is_dag(job) else 'Job'} {job.job_id} of {job.owner or 'an unknown owner'}: {_status(job)}"


def _status(job: JobRecord) -> str:
    if job.state is State.HELD:
        return f"held: {job.hold_reason}" if job.hold_reason else "held"
    if job.state is not State.FINISHED:
        return job.state
    if job.outcome is Outcome.UNKNOWN:
        return "gone from the queue; how it ended is unknown"
    why = job.end_reason or _exit(job.exit_code, job.exit_signal)
    result = (job.dag and job.dag.result) or job.outcome
    return f"{result} ({why})" if why else str(result)


def _table(rows: dict[str, object]) -> Iterator[str]:
    shown = {name: value for name, value in rows.items() if value}
    width = max(map(len, shown), default=0)
    return (f"  {name:<{width}}  {value}" for name, value in shown.items())


def _facts(job: JobRecord) -> dict[str, object]:
    dag = job.dag
    return {
        "Id": job.id,
        "Name": job.name,
        "DAG file": dag and dag.file,
        "Continues": dag and dag.rescue_of,
        "Node": dag and dag.node and f"{dag.node} of {dag.parent or 'an unknown DAG'}",
        "Routed from": job.routed_from,
        "Failure class": job.failure_class,
        "Group": job.group,
        "Project": job.project,
        "Labels": ", ".join(f"{name} = {value}" for name, value in job.labels.items()),
        "Flags": ", ".join(job.flags),
    }


def _history(details: JobDetails) -> Iterator[_HistoryLine]:
    job = details.job
    runs = details.runs[-_MAX_RUNS:]
    yield _HistoryLine(job.submit_time, "submitted")
    for noun, count in (("run", len(details.runs) - len(runs)), ("hold", job.hold_count - len(details.holds))):
        if count > 0:
            yield _HistoryLine(None, f"{counted(count, f'earlier {noun}')} not shown")
    lines = chain(*map(_run_lines, runs), *map(_hold_lines, details.holds))
    yield from sorted(lines, key=lambda line: (line.time.timestamp() if line.time else 0, line.order))
    if job.state is State.FINISHED:
        yield _HistoryLine(job.end_time, _status(job))


def _run_lines(run: RunRecord) -> Iterator[_HistoryLine]:
    spent = {"after {}": run.wall_seconds, "with {} of CPU": run.cpu_seconds}
    usage = " ".join(text.format(duration(seconds)) for text, seconds in spent.items() if seconds is not None)
    if run.reconstructed:
        runs = counted(run.run_count, "run")
        yield _HistoryLine(run.start_time, f"{runs} that nobody observed, ending {usage or 'unseen'}")
        return
    more = f" and {counted(len(run.hosts) - 1, 'more host')}" if len(run.hosts) > 1 else ""
    where = f" on {run.host}{more}" if run.host else ""
    yield _HistoryLine(run.start_time, f"run {run.number} started{where}", _RUN_START)
    if run.ended:
        end = run.end_time or run.start_time
        how = filter(None, (_ENDINGS.get(run.ended, run.ended), _exit(run.exit_code, run.exit_signal), usage))
        # The sort is stable, so a run that ends in the second of its start stays in order.
        yield _HistoryLine(end, f"run {run.number} {', '.join(how)}", _RUN_START if end == run.start_time else _RUN_END)


def _hold_lines(hold: HoldSpan) -> Iterator[_HistoryLine]:
    subcode = f".{hold.subcode}" if hold.subcode else ""
    code = "" if hold.code is None else f" (code {hold.code}{subcode})"
    reason = f": {hold.reason}" if hold.reason else ""
    yield _HistoryLine(hold.start_time, f"held{code}{reason}", _HOLD)
    if hold.release_time:
        yield _HistoryLine(hold.release_time, "released", _HOLD)


def _usage(job: JobRecord) -> dict[str, object]:
    devices = [counted(count, noun) for count, noun in ((job.cores, "core"), (job.gpus, "GPU")) if count]
    rows: dict[str, object] = {"Given" if job.run_count else "Asked for": " and ".join(devices)}
    if job.wall_seconds is not None and job.run_count:
        rows["Wall time"] = f"{duration(job.wall_seconds)} in {counted(job.run_count, 'run')}"
    if job.cpu_seconds is not None and job.run_count:
        share = f", {job.cpu_seconds / job.core_seconds:.0%} of what its cores could do" if job.core_seconds else ""
        rows["CPU"] = duration(job.cpu_seconds) + share
    rows["Memory"] = _memory(job)
    rows["Waited"] = job.queue_wait_seconds and f"{duration(job.queue_wait_seconds)} for its first start"
    rows["Wasted"] = job.wasted_core_seconds and _hours(job.wasted_core_seconds)
    if job.chargeable:
        rows["Charged"] = job.core_seconds and _hours(job.core_seconds, job.gpu_seconds)
    else:
        rows["Charged"] = "nothing: a routed copy, or a job on another schedd, does its work"
    return rows | (_sampled(job.metrics) if job.metrics else {})


def _memory(job: JobRecord) -> str:
    sampled = job.metrics and job.metrics.series.get(Series.MEMORY_PEAK_BYTES)
    peak = job.memory_peak_bytes or (sampled.peak if sampled else None)
    asked = job.memory_requested_bytes
    if peak and asked:
        return f"{size(peak)} at its peak, {peak / asked:.0%} of the {size(asked)} requested"
    if peak:
        return f"{size(peak)} at its peak"
    return f"{size(asked)} requested" if asked else ""


def _sampled(metrics: Metrics) -> dict[str, str]:
    share = "" if metrics.sampled_fraction is None else f", {metrics.sampled_fraction:.0%} of its wall time"
    rows = {"Sampled": f"{counted(metrics.samples, 'time')} over {duration(metrics.sampled_seconds)}{share}"}
    for name, series in metrics.scripts.items():
        rows[f"Script {name}"] = f"last {series.last:g}, mean {series.mean:g}, peak {series.peak:g}"
    return rows | {f"Script problem ({name})": why for name, why in metrics.script_problems.items()}


def _dag_lines(job: JobRecord, tree: DagTree) -> Iterator[str]:
    yield from ("", _node_counts(job))
    failed = (job.dag and job.dag.nodes_failed) or 0
    unexplained = failed - sum(node.has_failed for node in tree.nodes if node.level == 1)
    if unexplained > 0:
        yield f"  {counted(unexplained, 'node')} failed with no failed job: by a PRE or POST script, or at submission."
    if tree.nodes:
        yield "  Each node stands here as its jobs do; a POST script may have overruled them."
    names = [f"{'  ' * node.level}{node.name}" for node in tree.nodes]
    width = min(max(map(len, names), default=0), _MAX_NODE_NAME_WIDTH)
    for name, node in zip(names, tree.nodes, strict=True):
        attempts = [_attempt(jobs) for jobs in node.attempts]
        if len(attempts) > 1:
            attempts = [f"attempt {number}: {text}" for number, text in enumerate(attempts, 1)]
        yield f"{name:<{width}}  {node.status:<9}  {'; '.join(attempts)}"
    totals = tree.totals
    yield from ("", f"Usage over all levels: {counted(totals.jobs, 'job')}, {counted(totals.run_count, 'run')}")
    yield f"  Wall time  {duration(totals.wall_seconds)}"
    yield f"  CPU        {duration(totals.cpu_seconds)}"
    yield f"  Charged    {_hours(totals.core_seconds, totals.gpu_seconds)}"


def _hours(core_seconds: float, gpu_seconds: float | None = None) -> str:
    gpu_hours = f", {gpu_seconds / 3600:,.3f} GPU hours" if gpu_seconds else ""
    return f"{core_seconds / 3600:,.3f} core hours{gpu_hours}"


def _exit(code: int | None, signal: int | None) -> str:
    if signal is not None:
        return f"signal {signal}"
    return "" if code is None else f"exit code {code}"


def _node_counts(job: JobRecord) -> str:
    dag = job.dag
    if dag is None or dag.nodes_total is None:
        why = "; it may have failed to read its file" if job.outcome else " yet"
        return f"Nodes: DAGMan has not counted any{why}"
    return f"Nodes: {dag.nodes_total:,} in all, {dag.nodes_done or 0:,} done, {dag.nodes_failed or 0:,} failed"


def _attempt(jobs: list[JobOutline]) -> str:
    if len(jobs) == 1:
        (job,) = jobs
        wall = f", {duration(job.wall_seconds)}" if job.run_count and job.wall_seconds is not None else ""
        return _node_job(job) + wall
    wall = duration(sum(job.wall_seconds or 0 for job in jobs))
    good = sum(status_of(job) == Outcome.SUCCEEDED for job in jobs)
    worst = f", {_node_job(worst_of(jobs))}" if good < len(jobs) else ""
    return f"{len(jobs):,} jobs from {jobs[0].job_id}, {good:,} succeeded{worst}, {wall}"


def _node_job(job: JobOutline) -> str:
    if job.dag_cluster_id is not None:
        return f"DAG {job.job_id} {status_of(job)}"
    runs = f" in {job.run_count:,} runs" if job.run_count > 1 else ""
    return f"{job.job_id} {_exit(job.exit_code, job.exit_signal) or status_of(job)}{runs}"
