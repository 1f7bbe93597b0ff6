"""From a job's state to its records."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from math import fsum
from typing import Any, NamedTuple

from jobledger_consumers.ledger.aliases import true_identity
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.runs import SettledRun, settle_runs
from jobledger_consumers.ledger.samples import flags_of, metrics_of
from jobledger_consumers.ledger.state import Description, JobState, Watch
from jobledger_schemas.events import End, Job, Resources
from jobledger_schemas.records import DagPlace, DagRecord, JobRecord, RunRecord
from jobledger_schemas.terms import Flag, Outcome, State

_UNKNOWN_END = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
_NO_REQUEST = Resources()


class Records(NamedTuple):
    job: JobRecord
    runs: list[RunRecord]


def derive(state: JobState) -> Records | None:
    """The job's records; None if this id is only a second name of a job that is charged under its first."""
    description = state.description
    if description is None or true_identity(state):
        return None
    job = description.job
    shared = _shared_fields(job)
    place = _dag_place(state, job)
    settled = settle_runs(state, job.submit_time, running=description.status.state is State.RUNNING)
    # An owner can edit the id that a node sees, but not the account that it runs the job for.
    watches = [watch for watch in state.watches if watch.owner == job.owner]
    watched = _by_run(watches, settled)
    runs = [
        _run_record(job, run, number, shared, place, watched.get(run.id, ())) for number, run in enumerate(settled, 1)
    ]
    return Records(_job_record(state, description, runs, shared, place, watches), runs)


def _by_run(watches: list[Watch], runs: list[SettledRun]) -> dict[str, list[Watch]]:
    if not watches:
        return {}
    # Of two runs that start in one second, only the later lasts long enough to be sampled.
    by_start = {each.run.start_time: each.id for each in runs}
    missed = next((each for each in runs if each.reconstructed), None)
    watched: dict[str, list[Watch]] = defaultdict(list)
    for watch in watches:
        if watch.run_start_time in by_start:
            watched[by_start[watch.run_start_time]].append(watch)
        elif missed and missed.run.start_time <= watch.run_start_time <= (missed.run.end_time or 0):
            watched[missed.id].append(watch)
    return watched


def _shared_fields(job: Job) -> dict[str, Any]:
    return {
        "system": job.system,
        "scheduler": job.scheduler,
        "job_id": job.job_id,
        "owner": job.owner,
        "user": job.user,
        "accounting_user": job.accounting_user,
        "group": job.group,
        "project": job.project,
        "account": job.account,
        "queue": job.queue,
        "name": job.name,
        "array_id": job.array_id,
        "labels": job.labels,
        "chargeable": job.chargeable,
    }


def _dag_place(state: JobState, job: Job) -> DagPlace | None:
    node = job.dag.node if job.dag else None
    if link := state.dag_link:
        return DagPlace(node=node, parent=link.parent, root=link.root)
    return None if node is None else DagPlace(node=node)


def _run_record(
    job: Job, settled: SettledRun, number: int, shared: dict[str, Any], place: DagPlace | None, watches: Sequence[Watch]
) -> RunRecord:
    run = settled.run
    flags = {*run.flags, *(flag.value for flag in settled.flags), *flags_of(watches)}
    if run.ended is not None and job.chargeable:
        needed = {Flag.WALL_MISSING: run.wall_seconds, Flag.CPU_MISSING: run.cpu_seconds, Flag.CORES_MISSING: run.cores}
        flags.update(flag.value for flag, figure in needed.items() if figure is None)
    start_time, end_time = _instant(run.start_time, flags), _instant(run.end_time, flags)
    return RunRecord(
        id=settled.id,
        timestamp=end_time or start_time,
        job=job.id,
        number=number,
        start_time=start_time,
        end_time=end_time,
        host=run.hosts[0] if run.hosts else None,
        hosts=run.hosts,
        cores=run.cores,
        gpus=run.gpus,
        memory_allocated_bytes=run.memory_allocated_bytes,
        memory_peak_bytes=run.memory_peak_bytes,
        ended=run.ended,
        exit_code=run.exit_code,
        exit_signal=run.exit_signal,
        wall_seconds=run.wall_seconds,
        cpu_seconds=run.cpu_seconds,
        core_seconds=_device_seconds(run.cores, run.wall_seconds) if job.chargeable else 0.0,
        gpu_seconds=_device_seconds(run.gpus, run.wall_seconds) if job.chargeable else 0.0,
        reconstructed=settled.reconstructed,
        run_count=settled.count,
        dag=place,
        metrics=metrics_of(watches, run.wall_seconds),
        flags=tuple(sorted(flags)),
        **shared,
    )


def _job_record(
    state: JobState,
    description: Description,
    runs: list[RunRecord],
    shared: dict[str, Any],
    place: DagPlace | None,
    watches: Sequence[Watch],
) -> JobRecord:
    job, status = description.job, description.status
    end = _end(state, description)
    flags = {*job.flags, *(end.flags if end else ()), *(flag for run in runs for flag in run.flags)}
    flags.update(flags_of(watches))
    if state.ad_source and state.ad_source.truncated:
        flags.add(Flag.AD_TRUNCATED.value)
    if place and place.parent is None:
        flags.add(Flag.DAG_PARENT_UNKNOWN.value)
    submit_time, end_time = _instant(job.submit_time, flags), _instant(end.time if end else None, flags)
    times = (submit_time, _instant(status.since, set()), *(run.timestamp for run in runs))
    request = job.request or _NO_REQUEST
    last = runs[-1] if runs else None
    allocated = last.memory_allocated_bytes if last else None
    hold = state.holds[-1] if state.holds and state.holds[-1].number == state.hold_count else None
    wall_seconds = _total(run.wall_seconds for run in runs)
    return JobRecord(
        id=job.id,
        timestamp=end_time or max((time for time in times if time), default=None),
        state=status.state,
        outcome=end.outcome if end else None,
        exit_code=end.exit_code if end else None,
        exit_signal=end.exit_signal if end else None,
        end_reason=end.reason if end else None,
        submit_time=submit_time,
        start_time=runs[0].start_time if runs else None,
        end_time=end_time,
        cores=request.cores if last is None or last.cores is None else last.cores,
        gpus=request.gpus if last is None or last.gpus is None else last.gpus,
        memory_requested_bytes=allocated if request.memory_bytes is None else request.memory_bytes,
        memory_allocated_bytes=allocated,
        memory_peak_bytes=max((run.memory_peak_bytes for run in runs if run.memory_peak_bytes), default=None),
        wall_seconds=wall_seconds,
        cpu_seconds=_total(run.cpu_seconds for run in runs),
        core_seconds=_total(run.core_seconds for run in runs),
        gpu_seconds=_total(run.gpu_seconds for run in runs),
        run_count=sum(run.run_count for run in runs),
        hold_count=state.hold_count,
        hold_code=hold.code if hold else None,
        hold_reason=hold.reason if hold else None,
        dag=_dag_record(job, place, end, state.rescue_of),
        metrics=metrics_of(watches, None if status.state is State.RUNNING else wall_seconds),
        flags=tuple(sorted(flags)),
        ad=state.ad,
        **shared,
    )


def _end(state: JobState, description: Description) -> End | None:
    if description.status.state is not State.FINISHED:
        return None
    ending = state.ending
    # The end on file may be an older one, of a job that has run again since.
    if ending is None or ending.stamp.progress.attempt < description.status.attempt:
        return _UNKNOWN_END
    return ending.end


def _dag_record(job: Job, place: DagPlace | None, end: End | None, rescue_of: str | None) -> DagRecord | None:
    dag = job.dag
    if place is None and dag is None:
        return None
    return DagRecord(
        node=place.node if place else None,
        parent=place.parent if place else None,
        root=place.root if place else None,
        result=end.dag_result if end else None,
        nodes_total=dag.nodes_total if dag else None,
        nodes_done=dag.nodes_done if dag else None,
        nodes_failed=dag.nodes_failed if dag else None,
        cluster_id=dag.cluster_id if dag else None,
        file=dag.file if dag else None,
        rescue_of=rescue_of,
    )


def _instant(seconds: int | None, flags: set[str]) -> datetime | None:
    if not possible_time(seconds):
        flags.add(Flag.TIME_IMPOSSIBLE.value)
        return None
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def _device_seconds(devices: int | None, wall_seconds: float | None) -> float | None:
    return None if devices is None or wall_seconds is None else devices * wall_seconds


def _total(figures: Iterable[float | None]) -> float | None:
    """0 for a job that never ran, but None if it ran and no run has the figure."""
    per_run = list(figures)
    known = [figure for figure in per_run if figure is not None]
    return fsum(known) if known or not per_run else None
