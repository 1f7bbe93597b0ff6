"""This module turns the details of a job or a DAG into lines of text."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import chain
from typing import NamedTuple

from jobledger_consumers.amounts import counted, duration, size
from jobledger_consumers.reports.queues import wait_so_far
from jobledger_consumers.show.activity import Activity, activity_in_words
from jobledger_consumers.show.advice import memory_peak_of
from jobledger_consumers.show.chart import charts
from jobledger_consumers.show.command import NULL_FILE
from jobledger_consumers.show.dag_tree import DagTree, status_of, worst_of
from jobledger_consumers.show.details import HoldSpan, JobDetails, is_dag
from jobledger_consumers.show.reasons import result_of
from jobledger_consumers.stores.protocols import JobOutline
from jobledger_schemas.records import JobRecord, Metrics, RunRecord
from jobledger_schemas.terms import Flag, Outcome, RunEnding, State

_MAX_RUNS = 50
_MAX_NODE_NAME_WIDTH = 40
_WITHOUT_OPEN_RUN = "without the run that has not ended"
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


class HistoryLine(NamedTuple):
    """One line under "What happened"."""

    time: datetime | None
    text: str
    order: int = _FIRST


def job_lines(details: JobDetails, zone: tzinfo, *, blocks: bool) -> Iterator[str]:
    """Yields all that `show` prints. `blocks` says whether the terminal can show block characters."""
    job = details.job
    yield headline(job, details.activity, zone)
    yield from _table(facts(details))
    yield from ("", f"What happened ({zone})")
    for line in history(details):
        time = f"{line.time.astimezone(zone):%Y-%m-%d %H:%M:%S}" if line.time else "time unknown"
        yield f"  {time:<19}  {line.text}"
    if details.dag:
        yield from _dag_lines(job, details.dag)
    else:
        yield from ("", "Usage", *_table(usage(details)))
    yield from charts(details, zone, blocks=blocks)
    if details.advice:
        yield from ("", "Advice", *(f"  {sentence}" for sentence in details.advice))


def headline(job: JobRecord, activity: Activity | None = None, zone: tzinfo = UTC) -> str:
    status = status_in_words(job, activity, zone)
    return f"{'DAG' if is_dag(job) else 'Job'} {job.job_id} of {job.owner or 'an unknown owner'}: {status}"


def status_in_words(job: JobRecord, activity: Activity | None = None, zone: tzinfo = UTC) -> str:
    if job.state is not State.FINISHED:
        doing = activity_in_words(activity, zone) if activity else job.state
        return f"{doing}: {job.hold_reason}" if job.state is State.HELD and job.hold_reason else doing
    if job.outcome is Outcome.UNKNOWN:
        return "gone from the queue; how it ended is unknown"
    why = job.end_reason or _exit(job.exit_code, job.exit_signal)
    return f"{result_of(job)} ({why})" if why else str(result_of(job))


def _table(rows: dict[str, object]) -> Iterator[str]:
    shown = {name: value for name, value in rows.items() if value}
    width = max(map(len, shown), default=0)
    return (f"  {name:<{width}}  {value}" for name, value in shown.items())


def facts(details: JobDetails) -> dict[str, object]:
    """Returns rows by their heading. Those with no value are not to be shown."""
    job, dag = details.job, details.job.dag
    return {
        "Id": job.id,
        "Name": job.name,
        "Command": None if details.dag else details.command,
        "Stderr": None if details.stderr_path == NULL_FILE else details.stderr_path,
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


def history(details: JobDetails) -> Iterator[HistoryLine]:
    job = details.job
    runs = details.runs[-_MAX_RUNS:]
    yield HistoryLine(job.submit_time, "submitted")
    for noun, count in (("run", len(details.runs) - len(runs)), ("hold", job.hold_count - len(details.holds))):
        if count > 0:
            yield HistoryLine(None, f"{counted(count, f'earlier {noun}')} not shown")
    lines = chain(*map(_run_lines, runs), *map(_hold_lines, details.holds))
    yield from sorted(lines, key=lambda line: (line.time.timestamp() if line.time else 0, line.order))
    if job.state is State.FINISHED:
        yield HistoryLine(job.end_time, status_in_words(job))


def _run_lines(run: RunRecord) -> Iterator[HistoryLine]:
    spent = {"after {}": run.wall_seconds, "with {} of CPU": run.cpu_seconds}
    used = " ".join(text.format(duration(seconds)) for text, seconds in spent.items() if seconds is not None)
    if run.reconstructed:
        runs = counted(run.run_count, "run")
        yield HistoryLine(run.start_time, f"{runs} that nobody observed, ending {used or 'unseen'}")
        return
    more = f" and {counted(len(run.hosts) - 1, 'more host')}" if len(run.hosts) > 1 else ""
    where = f" on {run.host}{more}" if run.host else ""
    yield HistoryLine(run.start_time, f"run {run.number} started{where}", _RUN_START)
    if run.ended:
        end = run.end_time or run.start_time
        how = filter(None, (ending_in_words(run), used))
        # The sort is stable, so a run that ends in the second of its start stays in order.
        yield HistoryLine(end, f"run {run.number} {', '.join(how)}", _RUN_START if end == run.start_time else _RUN_END)


def ending_in_words(run: RunRecord) -> str:
    how = run.ended and _ENDINGS.get(run.ended, run.ended)
    return ", ".join(filter(None, (how, _exit(run.exit_code, run.exit_signal))))


def _hold_lines(hold: HoldSpan) -> Iterator[HistoryLine]:
    subcode = f".{hold.subcode}" if hold.subcode else ""
    code = "" if hold.code is None else f" (code {hold.code}{subcode})"
    reason = f": {hold.reason}" if hold.reason else ""
    yield HistoryLine(hold.start_time, f"held{code}{reason}", _HOLD)
    if hold.release_time:
        yield HistoryLine(hold.release_time, "released", _HOLD)


def usage(details: JobDetails) -> dict[str, object]:
    """Returns rows as `facts` does."""
    job = details.job
    devices = [counted(count, noun) for count, noun in ((job.cores, "core"), (job.gpus, "GPU")) if count]
    rows: dict[str, object] = {"Given" if job.run_count else "Asked for": " and ".join(devices)}
    so_far = f", {_WITHOUT_OPEN_RUN}" if job.state is State.RUNNING else ""
    rows["Wall time"] = _wall_time(job, details.activity)
    if job.cpu_seconds is not None and job.run_count:
        share = f", {job.cpu_seconds / job.core_seconds:.0%} of what its cores could do" if job.core_seconds else ""
        rows["CPU"] = duration(job.cpu_seconds) + share + so_far
    rows["Memory"] = _memory(job)
    rows["Waited"] = _waited(job, details.activity)
    rows["Held"] = job.held_seconds and f"{duration(job.held_seconds)} in holds that have ended"
    rows["Wasted"] = job.wasted_core_seconds and _hours(job.wasted_core_seconds)
    if job.chargeable:
        rows["Charged"] = job.core_seconds and _hours(job.core_seconds, job.gpu_seconds) + so_far
        rows["Cost"] = _cost(job, details.currency)
    else:
        rows["Charged"] = "nothing: a routed copy, or a job on another schedd, does its work"
    return rows | (_sampled(job.metrics) if job.metrics else {})


def _wall_time(job: JobRecord, activity: Activity | None) -> str:
    runs = counted(job.run_count, "run")
    if activity and activity.state is State.RUNNING and activity.seconds:
        return f"{duration((job.wall_seconds or 0) + activity.seconds)} so far in {runs}"
    return f"{duration(job.wall_seconds)} in {runs}" if job.wall_seconds is not None and job.run_count else ""


def _waited(job: JobRecord, activity: Activity | None) -> str:
    if job.queue_wait_seconds:
        return f"{duration(job.queue_wait_seconds)} for its first start"
    if activity and activity.state is State.IDLE and activity.start_time and not job.run_count:
        until = activity.start_time.timestamp() + (activity.seconds or 0)
        seconds = wait_so_far(job.submit_time, job.hold_count, job.held_seconds, until)
        return f"{duration(seconds)} so far, and has not started" if seconds else ""
    return ""


def _cost(job: JobRecord, currency: str | None) -> str:
    if job.cost is None or not job.run_count:
        return ""
    # A short job must not seem to be free.
    amount = f"{job.cost:,.2f}" if job.cost >= 0.01 or not job.cost else "under 0.01"
    notes = {_WITHOUT_OPEN_RUN: job.state is State.RUNNING}
    notes["with a part unknown"] = Flag.COST_INCOMPLETE in job.flags
    return ", ".join([f"{amount} {currency or ''}".rstrip(), *(note for note, holds in notes.items() if holds)])


def _memory(job: JobRecord) -> str:
    peak, asked = memory_peak_of(job), job.memory_requested_bytes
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
    yield from ("", node_counts(job))
    yield from (f"  {sentence}" for sentence in node_notes(job, tree))
    names = [f"{'  ' * node.level}{node.name}" for node in tree.nodes]
    width = min(max(map(len, names), default=0), _MAX_NODE_NAME_WIDTH)
    for name, node in zip(names, tree.nodes, strict=True):
        attempts = [attempt_in_words(jobs) for jobs in node.attempts]
        if len(attempts) > 1:
            attempts = [f"attempt {number}: {text}" for number, text in enumerate(attempts, 1)]
        yield f"{name:<{width}}  {node.status:<9}  {'; '.join(attempts)}"
    rows = dag_usage(tree)
    yield from ("", f"Usage over all levels: {rows.pop('Jobs')}", *_table(rows))


def node_notes(job: JobRecord, tree: DagTree) -> Iterator[str]:
    failed = (job.dag and job.dag.nodes_failed) or 0
    unexplained = failed - sum(node.has_failed for node in tree.nodes if node.level == 1)
    if unexplained > 0:
        yield f"{counted(unexplained, 'node')} failed with no failed job: by a PRE or POST script, or at submission."
    if tree.nodes:
        yield "Each node stands here as its jobs do; a POST script may have overruled them."


def dag_usage(tree: DagTree) -> dict[str, object]:
    totals = tree.totals
    jobs = (job for node in tree.nodes for attempt in node.attempts for job in attempt)
    running = sum(job.state == State.RUNNING and job.dag_cluster_id is None for job in jobs)
    return {
        "Jobs": f"{counted(totals.jobs, 'job')}, {counted(totals.run_count, 'run')}",
        "Wall time": duration(totals.wall_seconds),
        "CPU": duration(totals.cpu_seconds),
        "Charged": _hours(totals.core_seconds, totals.gpu_seconds),
    } | ({"Left out": f"{counted(running, 'run')} not yet ended"} if running else {})


def _hours(core_seconds: float, gpu_seconds: float | None = None) -> str:
    gpu_hours = f", {gpu_seconds / 3600:,.3f} GPU hours" if gpu_seconds else ""
    return f"{core_seconds / 3600:,.3f} core hours{gpu_hours}"


def _exit(code: int | None, signal: int | None) -> str:
    if signal is not None:
        return f"signal {signal}"
    return "" if code is None else f"exit code {code}"


def node_counts(job: JobRecord) -> str:
    dag = job.dag
    if dag is None or dag.nodes_total is None:
        why = "; it may have failed to read its file" if job.outcome else " yet"
        return f"Nodes: DAGMan has not counted any{why}"
    return f"Nodes: {dag.nodes_total:,} in all, {dag.nodes_done or 0:,} done, {dag.nodes_failed or 0:,} failed"


def attempt_in_words(jobs: list[JobOutline]) -> str:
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
