"""From a job's state to its records."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import fsum
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from jobledger_consumers.ledger import attribution, figures, holds, waiting
from jobledger_consumers.ledger.aliases import true_identity
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.limits import possible_bytes, possible_start, possible_time
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.runs import SettledRun, settle_runs
from jobledger_consumers.ledger.samples import flags_of, metrics_of
from jobledger_consumers.ledger.state import Description, JobState, Watch
from jobledger_schemas.events import End, Job, Resources, Run
from jobledger_schemas.records import DagPlace, DagRecord, JobRecord, RunRecord
from jobledger_schemas.terms import FailureClass, Flag, Outcome, State

_UNKNOWN_END = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
_EPOCH = datetime.fromtimestamp(0, UTC)
_NO_REQUEST = Resources()
_LARGEST_INTEGER = 2**63 - 1
_SUMMED = (
    "wall_seconds",
    "cpu_seconds",
    "core_seconds",
    "gpu_seconds",
    "wasted_core_seconds",
    "hs23_seconds",
    "cost",
    "input_bytes",
    "output_bytes",
    "run_count",
)
_summed_of = attrgetter(*_SUMMED)


class Records(NamedTuple):
    job: JobRecord
    runs: list[RunRecord]


def derive(state: JobState, policy: Policy = NO_POLICY) -> Records | None:
    """The job's records; None if this id is only a second name of a job that is charged under its first."""
    if state.description is None or true_identity(state):
        return None
    return _Derivation(state, state.description, policy).records()


class _Derivation:
    def __init__(self, state: JobState, description: Description, policy: Policy) -> None:
        self._state = state
        self._policy = policy
        self._is_charged_elsewhere = is_charged_elsewhere(state)
        self._described = replace(description.job, chargeable=False) if self._is_charged_elsewhere else description.job
        self._job = job = policy.attributed(self._described, state.ad)
        self._status = description.status
        self._is_running = description.status.state is State.RUNNING
        self._end = _end(state, description)
        self._request = job.request or _NO_REQUEST
        self._shared = _shared_fields(job)
        self._place = _dag_place(state, job)
        # An owner can edit the id that a node sees, but not the account that it runs the job for.
        self._watches = state.watches and [watch for watch in state.watches if watch.owner == job.owner]

    def records(self) -> Records:
        if self._is_charged_elsewhere:
            return Records(self._job_record([]), [])
        settled = settle_runs(self._state, self._job.submit_time, running=self._is_running)
        watched = _by_run(self._watches, settled)
        runs = []
        for number, run in enumerate(settled, 1):
            runs.append(self._run_record(run, number, watched.get(run.id, ()), is_last=run is settled[-1]))
        return Records(self._job_record(runs), runs)

    def _run_record(self, settled: SettledRun, number: int, watches: Sequence[Watch], *, is_last: bool) -> RunRecord:
        job, run = self._job, settled.run
        flags = set(run.flags)
        if settled.flags or watches:
            flags.update(map(str, settled.flags), flags_of(watches))
        # The request is known only as it stood at the last start; it may have been raised for that.
        asked, given = self._request.memory_bytes, run.memory_allocated_bytes
        memory_bytes = (asked if is_last and possible_bytes(asked) else None) or given
        if job.chargeable:
            _flag_what_is_missing(run, flags)
            waste = figures.waste_of(run, self._end.outcome if self._end else None, is_last=is_last)
            usage = figures.charged_figures(run, memory_bytes, waste, self._policy, flags)
        else:
            usage = figures.free_figures(self._policy)
        start_time = _instant(run.start_time, flags) if possible_start(run.start_time, job.submit_time) else None
        end_time = _instant(run.end_time, flags)
        return RunRecord(
            id=settled.id,
            timestamp=end_time or start_time or self._time_of_undated_runs(),
            job=job.id,
            number=number,
            start_time=start_time,
            end_time=end_time,
            host=run.hosts[0] if run.hosts else None,
            hosts=run.hosts,
            cores=run.cores,
            gpus=run.gpus,
            memory_allocated_bytes=given,
            memory_peak_bytes=run.memory_peak_bytes,
            ended=run.ended,
            exit_code=run.exit_code,
            exit_signal=run.exit_signal,
            wall_seconds=run.wall_seconds,
            cpu_seconds=run.cpu_seconds,
            core_seconds=usage.core_seconds,
            gpu_seconds=usage.gpu_seconds,
            cpu_efficiency=usage.cpu_efficiency,
            memory_efficiency=usage.memory_efficiency,
            input_bytes=run.input_bytes,
            output_bytes=run.output_bytes,
            wasted_core_seconds=usage.wasted_core_seconds,
            hs23_seconds=usage.hs23_seconds,
            cost=usage.cost,
            memory_requested_bytes=memory_bytes,
            memory_suggested_bytes=usage.memory_suggested_bytes,
            waste=usage.waste,
            saved_core_seconds=usage.saved_core_seconds,
            hs23_score=usage.hs23_score,
            shares=usage.shares,
            share_count=len(usage.shares) or None,
            release_time=min(filter(None, (share.release_time for share in usage.shares)), default=None),
            followed=run.start_time == self._state.followed_start if run.ended is None else None,
            last_seen_time=_possible_instant(run.last_seen_time) if run.ended is None else None,
            rates=usage.rates if start_time else figures.NO_RATES,
            queue_wait_seconds=self._queue_wait(run.start_time) if number == 1 and start_time else None,
            first=number == 1,
            reconstructed=settled.reconstructed,
            run_count=settled.count,
            dag=self._place,
            metrics=metrics_of(watches, run.wall_seconds),
            flags=tuple(sorted(flags)) if flags else (),
            **self._shared_fields_at(run.start_time),
        )

    def _shared_fields_at(self, start_time: int) -> dict[str, Any]:
        if not self._job.chargeable:
            return self._shared
        job, ad = (
            attribution.job_at(self._state, self._described, start_time),
            attribution.ad_at(self._state, start_time),
        )
        if job is self._described and ad is self._state.ad:
            return self._shared
        return _shared_fields(self._policy.attributed(job, ad))

    def _time_of_undated_runs(self) -> datetime | None:
        """If no time of the job's is possible, the start of 1970, so that a report of all time still has them."""
        times = (self._job.submit_time, self._status.since)
        return next(filter(None, map(_possible_instant, times)), _EPOCH)

    def _job_record(self, runs: list[RunRecord]) -> JobRecord:
        state, job, status, end, request = self._state, self._job, self._status, self._end, self._request
        flags = self._job_flags(runs)
        submit_time, end_time = _instant(job.submit_time, flags), _instant(end.time if end else None, flags)
        first, last = (runs[0], runs[-1]) if runs else (None, None)
        wall, cpu, core, gpu, wasted, hs23, cost, input_bytes, output_bytes, run_count = _totals(runs)
        allocated = last.memory_allocated_bytes if last else None
        requested = allocated if request.memory_bytes is None else request.memory_bytes
        peak = max([run.memory_peak_bytes or 0 for run in runs] or [0]) or None
        return JobRecord(
            id=job.id,
            timestamp=end_time or self._latest_time(submit_time, runs),
            state=status.state,
            outcome=end.outcome if end else None,
            exit_code=end.exit_code if end else None,
            exit_signal=end.exit_signal if end else None,
            end_reason=end.reason if end else None,
            failure_class=_failure_class(end) if end else None,
            submit_time=submit_time,
            start_time=first.start_time if first else None,
            end_time=end_time,
            cores=request.cores if last is None or last.cores is None else last.cores,
            gpus=request.gpus if last is None or last.gpus is None else last.gpus,
            memory_requested_bytes=requested,
            memory_allocated_bytes=allocated,
            memory_peak_bytes=peak,
            wall_seconds=wall,
            cpu_seconds=cpu,
            core_seconds=core,
            gpu_seconds=gpu,
            cpu_efficiency=figures.cpu_efficiency(runs),
            memory_efficiency=figures.share(peak, requested) if job.chargeable else None,
            input_bytes=_whole(input_bytes),
            output_bytes=_whole(output_bytes),
            wasted_core_seconds=wasted,
            hs23_seconds=hs23 if runs or self._policy.has_scores else None,
            cost=cost if runs or self._policy.has_prices else None,
            wasted=figures.waste_by_cause(runs),
            queue_wait_seconds=first.queue_wait_seconds if first else None,
            held_seconds=waiting.held_seconds(
                state, end.time if end and end_time else None, is_held=status.state is State.HELD
            ),
            run_count=_whole(run_count) or 0,
            routed_from=job.routed_from,
            dag=_dag_record(job, self._place, end, state.rescue_of),
            metrics=metrics_of(self._watches, None if self._is_running else wall),
            flags=tuple(sorted(flags)) if flags else (),
            ad=state.ad,
            **_holds(state),
            **self._shared,
        )

    def _latest_time(self, submit_time: datetime | None, runs: list[RunRecord]) -> datetime | None:
        times = (submit_time, _possible_instant(self._status.since), *[run.timestamp for run in runs])
        return max(filter(None, times), default=None)

    def _queue_wait(self, start_time: int) -> float | None:
        submitted = self._job.submit_time if possible_time(self._job.submit_time) else None
        return waiting.queue_wait_seconds(self._state, submitted, start_time)

    def _job_flags(self, runs: list[RunRecord]) -> set[str]:
        flags = {*self._job.flags, *(self._end.flags if self._end else ())}
        for run in runs:
            flags.update(run.flags)
        if self._watches:
            flags.update(flags_of(self._watches))
        if self._state.ad_source and self._state.ad_source.truncated:
            flags.add(Flag.AD_TRUNCATED.value)
        if self._state.ad_source and self._state.ad_source.expression_refused:
            flags.add(Flag.EXPRESSION_REFUSED.value)
        if self._place and self._place.parent is None:
            flags.add(Flag.DAG_PARENT_UNKNOWN.value)
        return flags


def _flag_what_is_missing(run: Run, flags: set[str]) -> None:
    if run.cores is None:
        flags.add(Flag.CORES_MISSING.value)
    if run.ended is not None and run.wall_seconds is None:
        flags.add(Flag.WALL_MISSING.value)
    if run.ended is not None and run.cpu_seconds is None:
        flags.add(Flag.CPU_MISSING.value)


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
        "vo": job.vo,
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


def _end(state: JobState, description: Description) -> End | None:
    if description.status.state is not State.FINISHED:
        return None
    ending = state.ending
    # The end on file may be an older one, of a job that has run again since.
    if ending is None or ending.stamp.progress.attempt < description.status.attempt:
        return _UNKNOWN_END
    return ending.end


def _failure_class(end: End) -> FailureClass | None:
    if end.outcome is Outcome.SUCCEEDED:
        return None
    if end.outcome is Outcome.FAILED and end.failure_class is None:
        return FailureClass.EXIT_CODE if end.exit_signal is None else FailureClass.SIGNAL
    return end.failure_class or FailureClass.UNKNOWN


def _holds(state: JobState) -> dict[str, Any]:
    if not (count := holds.hold_count(state)):
        return {}
    hold = next((each for each in holds.latest_holds(state) if each.number == count), None)
    return {
        "hold_count": count,
        "hold_code": hold.code if hold else None,
        "hold_reason": hold.reason if hold else None,
        "hold_class": (hold.failure_class if hold else None) or FailureClass.UNKNOWN,
        "hold_classes": holds.hold_classes(state),
    }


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
    instant = _possible_instant(seconds)
    if instant is None and seconds is not None:
        flags.add(Flag.TIME_IMPOSSIBLE.value)
    return instant


# A job ends when its last run does, and many are submitted together.
@lru_cache(maxsize=256)
def _possible_instant(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds is not None and possible_time(seconds) else None


def _totals(runs: list[RunRecord]) -> Sequence[float | None]:
    """0 for a job that never ran, but None if it ran and no run has the figure."""
    if len(runs) < 2:
        return _summed_of(runs[0]) if runs else (0.0,) * len(_SUMMED)
    known = (
        [figure for figure in per_run if figure is not None] for per_run in zip(*map(_summed_of, runs), strict=True)
    )
    return [fsum(each) if each else None for each in known]


def _whole(amount: float | None) -> int | None:
    return None if amount is None else min(round(amount), _LARGEST_INTEGER)
