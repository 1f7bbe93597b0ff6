"""Makes a job's record, and the records of its runs, from the job's state."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from jobledger_consumers.ledger import attribution, figures, holds
from jobledger_consumers.ledger.aliases import true_identity
from jobledger_consumers.ledger.figures import job_total
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.limits import possible_bytes, possible_start, possible_time
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.runs import ReconciledRun, settle_runs
from jobledger_consumers.ledger.samples import flags_of, metrics_of
from jobledger_consumers.ledger.state import JobDescription, JobState, SampleSummary
from jobledger_schemas.events import Dag, End, Hold, Job, Resources, Run
from jobledger_schemas.records import DagPlace, DagRecord, JobRecord, RunRecord
from jobledger_schemas.terms import FailureClass, Flag, Outcome, State

_UNKNOWN_END = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
_START_OF_1970 = datetime.fromtimestamp(0, UTC)
_MAX_INTEGER = 2**63 - 1

# Some fields of a record, by name.
_Fields = dict[str, Any]


class Records(NamedTuple):
    """A job's record, and those of its runs in order of start."""

    job: JobRecord
    runs: list[RunRecord]


def derive(state: JobState, policy: Policy = NO_POLICY) -> Records | None:
    """The job's records. None if no event has described the job, or if this id is only an alias of another."""
    if state.description is None or true_identity(state):
        return None
    return _RecordBuilder(state, state.description, policy).records()


class _RecordBuilder:
    """Holds what the records of one job share while they are made."""

    def __init__(self, state: JobState, description: JobDescription, policy: Policy) -> None:
        self._state = state
        self._policy = policy
        self._is_charged_elsewhere = is_charged_elsewhere(state)
        self._job = replace(description.job, chargeable=False) if self._is_charged_elsewhere else description.job
        self._status = description.status
        self._is_running = description.status.state is State.RUNNING
        self._end = _end(state, description)
        self._request = self._job.request or Resources()
        self._dag_place = _dag_place(state, self._job)
        # An owner can edit the id that a node sees, but not the account that it runs the job for.
        self._summaries = [each for each in state.watches if each.owner == self._job.owner]

    def records(self) -> Records:
        if self._is_charged_elsewhere:
            return Records(self._job_record([]), [])
        reconciled = settle_runs(self._state, self._job.submit_time, running=self._is_running)
        summaries = _summaries_by_run(self._summaries, reconciled)
        runs = [
            self._run_record(run, number, summaries[run.id], is_last=number == len(reconciled))
            for number, run in enumerate(reconciled, 1)
        ]
        return Records(self._job_record(runs), runs)

    def _run_record(
        self, reconciled: ReconciledRun, number: int, summaries: Sequence[SampleSummary], *, is_last: bool
    ) -> RunRecord:
        run = reconciled.run
        flags = {*run.flags, *map(str, reconciled.flags), *flags_of(summaries)}
        start_time = _instant(run.start_time, flags) if possible_start(run.start_time, self._job.submit_time) else None
        end_time = _instant(run.end_time, flags)
        requested_bytes = self._memory_request(run, is_last=is_last)
        usage = self._run_figures(run, requested_bytes, flags, is_last=is_last)
        if start_time is None:
            usage.rates = figures.NO_RATES
        is_open = run.ended is None
        return RunRecord(
            id=reconciled.id,
            timestamp=end_time or start_time or self._time_of_undated_runs(),
            job=self._job.id,
            number=number,
            first=number == 1,
            reconstructed=reconciled.reconstructed,
            run_count=reconciled.count,
            start_time=start_time,
            end_time=end_time,
            memory_requested_bytes=requested_bytes,
            share_count=len(usage.shares) or None,
            release_time=min(filter(None, (share.release_time for share in usage.shares)), default=None),
            followed=run.start_time == self._state.followed_start if is_open else None,
            last_seen_time=_possible_instant(run.last_seen_time) if is_open else None,
            queue_wait_seconds=self._queue_wait(run.start_time) if number == 1 and start_time else None,
            dag=self._dag_place,
            metrics=metrics_of(summaries, run.wall_seconds),
            flags=tuple(sorted(flags)),
            **_measured_fields(run),
            **asdict(usage),
            **_grouping_fields(self._job_as_charged_for(run)),
        )

    def _memory_request(self, run: Run, *, is_last: bool) -> int | None:
        """The request is known only as it was at the last start. For other runs the allocation takes its place."""
        requested = self._request.memory_bytes
        return requested if is_last and requested and possible_bytes(requested) else run.memory_allocated_bytes

    def _run_figures(
        self, run: Run, requested_bytes: int | None, flags: set[str], *, is_last: bool
    ) -> figures.RunFigures:
        if not self._job.chargeable:
            return figures.uncharged_figures(self._policy)
        waste = figures.waste_of(run, self._end.outcome if self._end else None, is_last=is_last)
        return figures.charged_figures(run, requested_bytes, waste, self._policy, flags)

    def _job_as_charged_for(self, run: Run) -> Job:
        if not self._job.chargeable:
            return self._policy.attributed(self._job, self._state.ad)
        job = attribution.job_at(self._state, self._job, run.start_time)
        return self._policy.attributed(job, attribution.ad_at(self._state, run.start_time))

    def _time_of_undated_runs(self) -> datetime:
        """If no time of the job's is possible, the start of 1970, so that a report of all time still has them."""
        return _possible_instant(self._job.submit_time) or _possible_instant(self._status.since) or _START_OF_1970

    def _queue_wait(self, first_start: int) -> float | None:
        submit_time = self._job.submit_time
        if submit_time is None or not possible_time(submit_time):
            return None
        return holds.queue_wait_seconds(self._state, submit_time, first_start)

    def _job_record(self, runs: list[RunRecord]) -> JobRecord:
        flags = self._job_flags(runs)
        ended_at = self._end.time if self._end else None
        submit_time = _instant(self._job.submit_time, flags)
        end_time = _instant(ended_at, flags)
        is_held = self._status.state is State.HELD
        totals = self._total_fields(runs)
        return JobRecord(
            id=self._job.id,
            timestamp=end_time or self._latest_time(submit_time, runs),
            state=self._status.state,
            submit_time=submit_time,
            start_time=runs[0].start_time if runs else None,
            end_time=end_time,
            queue_wait_seconds=runs[0].queue_wait_seconds if runs else None,
            held_seconds=holds.held_seconds(self._state, ended_at if end_time else None, is_held=is_held),
            routed_from=self._job.routed_from,
            dag=self._dag_record(),
            metrics=metrics_of(self._summaries, None if self._is_running else totals["wall_seconds"]),
            flags=tuple(sorted(flags)),
            ad=self._state.ad,
            **totals,
            **self._hardware_fields(runs),
            **_end_fields(self._end),
            **_hold_fields(self._state),
            **_grouping_fields(self._policy.attributed(self._job, self._state.ad)),
        )

    def _total_fields(self, runs: list[RunRecord]) -> _Fields:
        return {
            "run_count": _as_integer(job_total(runs, "run_count")),
            "wall_seconds": job_total(runs, "wall_seconds"),
            "cpu_seconds": job_total(runs, "cpu_seconds"),
            "core_seconds": job_total(runs, "core_seconds"),
            "gpu_seconds": job_total(runs, "gpu_seconds"),
            "input_bytes": _as_integer(job_total(runs, "input_bytes")),
            "output_bytes": _as_integer(job_total(runs, "output_bytes")),
            "hs23_seconds": job_total(runs, "hs23_seconds") if runs or self._policy.has_scores else None,
            "cost": job_total(runs, "cost") if runs or self._policy.has_prices else None,
            "wasted_core_seconds": job_total(runs, "wasted_core_seconds"),
            "wasted": figures.waste_by_cause(runs),
            "cpu_efficiency": figures.cpu_efficiency(runs),
        }

    def _hardware_fields(self, runs: list[RunRecord]) -> _Fields:
        """A job has what its last run was given, or else what it asked for."""
        request = self._request
        given = Resources(runs[-1].cores, runs[-1].gpus, runs[-1].memory_allocated_bytes) if runs else Resources()
        requested_bytes = given.memory_bytes if request.memory_bytes is None else request.memory_bytes
        peak = max((run.memory_peak_bytes or 0 for run in runs), default=0) or None
        return {
            "cores": request.cores if given.cores is None else given.cores,
            "gpus": request.gpus if given.gpus is None else given.gpus,
            "memory_requested_bytes": requested_bytes,
            "memory_allocated_bytes": given.memory_bytes,
            "memory_peak_bytes": peak,
            "memory_efficiency": figures.share(peak, requested_bytes) if self._job.chargeable else None,
        }

    def _latest_time(self, submit_time: datetime | None, runs: list[RunRecord]) -> datetime | None:
        times = (submit_time, _possible_instant(self._status.since), *[run.timestamp for run in runs])
        return max(filter(None, times), default=None)

    def _job_flags(self, runs: list[RunRecord]) -> set[str]:
        flags = {*self._job.flags, *flags_of(self._summaries)}
        if self._end:
            flags.update(self._end.flags)
        for run in runs:
            flags.update(run.flags)
        if self._state.ad_source and self._state.ad_source.truncated:
            flags.add(Flag.AD_TRUNCATED.value)
        if self._state.ad_source and self._state.ad_source.expression_refused:
            flags.add(Flag.EXPRESSION_REFUSED.value)
        if self._dag_place and self._dag_place.parent is None:
            flags.add(Flag.DAG_PARENT_UNKNOWN.value)
        return flags

    def _dag_record(self) -> DagRecord | None:
        if self._dag_place is None and self._job.dag is None:
            return None
        dag = self._job.dag or Dag()
        return DagRecord(
            **asdict(self._dag_place or DagPlace()),
            result=self._end.dag_result if self._end else None,
            nodes_total=dag.nodes_total,
            nodes_done=dag.nodes_done,
            nodes_failed=dag.nodes_failed,
            cluster_id=dag.cluster_id,
            file=dag.file,
            rescue_of=self._state.rescue_of,
        )


def _summaries_by_run(summaries: list[SampleSummary], runs: list[ReconciledRun]) -> dict[str, list[SampleSummary]]:
    # Of two runs that start in one second, only the later lasts long enough to be sampled.
    id_by_start = {each.run.start_time: each.id for each in runs}
    missed = next((each for each in runs if each.reconstructed), None)
    by_run = defaultdict(list)
    for summary in summaries:
        if summary.run_start_time in id_by_start:
            by_run[id_by_start[summary.run_start_time]].append(summary)
        elif missed and missed.run.start_time <= summary.run_start_time <= (missed.run.end_time or 0):
            by_run[missed.id].append(summary)
    return by_run


def _measured_fields(run: Run) -> _Fields:
    """What a run's record takes from the run as it is."""
    return {
        "host": run.hosts[0] if run.hosts else None,
        "hosts": run.hosts,
        "cores": run.cores,
        "gpus": run.gpus,
        "memory_allocated_bytes": run.memory_allocated_bytes,
        "memory_peak_bytes": run.memory_peak_bytes,
        "ended": run.ended,
        "exit_code": run.exit_code,
        "exit_signal": run.exit_signal,
        "wall_seconds": run.wall_seconds,
        "cpu_seconds": run.cpu_seconds,
        "input_bytes": run.input_bytes,
        "output_bytes": run.output_bytes,
    }


def _grouping_fields(job: Job) -> _Fields:
    """The fields that reports group by, which jobs and runs both have."""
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


def _end(state: JobState, description: JobDescription) -> End | None:
    if description.status.state is not State.FINISHED:
        return None
    # The state's end may be an older one, of a job that has run again since.
    if state.ending is None or state.ending.rank.progress.attempt < description.status.attempt:
        return _UNKNOWN_END
    return state.ending.end


def _end_fields(end: End | None) -> _Fields:
    if end is None:
        return {}
    return {
        "outcome": end.outcome,
        "exit_code": end.exit_code,
        "exit_signal": end.exit_signal,
        "end_reason": end.reason,
        "failure_class": _failure_class(end),
    }


def _failure_class(end: End) -> FailureClass | None:
    if end.outcome is Outcome.SUCCEEDED:
        return None
    if end.outcome is Outcome.FAILED and end.failure_class is None:
        return FailureClass.EXIT_CODE if end.exit_signal is None else FailureClass.SIGNAL
    return end.failure_class or FailureClass.UNKNOWN


def _hold_fields(state: JobState) -> _Fields:
    if not (count := holds.hold_count(state)):
        return {}
    latest = next((each for each in holds.latest_holds(state) if each.number == count), Hold(count))
    return {
        "hold_count": count,
        "hold_code": latest.code,
        "hold_reason": latest.reason,
        "hold_class": latest.failure_class or FailureClass.UNKNOWN,
        "hold_classes": holds.hold_classes(state),
    }


def _instant(seconds: int | None, flags: set[str]) -> datetime | None:
    """As `_possible_instant`, but it flags an impossible time."""
    if not possible_time(seconds):
        flags.add(Flag.TIME_IMPOSSIBLE.value)
    return _possible_instant(seconds)


def _possible_instant(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds is not None and possible_time(seconds) else None


def _as_integer(total: float | None) -> int | None:
    return None if total is None else min(round(total), _MAX_INTEGER)
