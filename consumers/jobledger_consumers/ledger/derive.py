"""Makes a job's record, and the records of its runs, from the job's state."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from jobledger_consumers.ledger import attribution, figures, holds
from jobledger_consumers.ledger.aliases import true_identity
from jobledger_consumers.ledger.forwarding import is_charged_elsewhere
from jobledger_consumers.ledger.limits import possible_bytes, possible_datetime, possible_start, possible_time
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.runs import ReconciledRun, reconcile_runs
from jobledger_consumers.ledger.samples import CLOCK_SLACK_SECONDS, flags_of, metrics_of, run_sampled
from jobledger_consumers.ledger.state import JobDescription, JobState, Payer, SampleSummary
from jobledger_schemas.events import Dag, End, Hold, Job, Resources, Run
from jobledger_schemas.records import DagPlace, DagRecord, JobRecord, RunRecord
from jobledger_schemas.terms import FailureClass, Flag, Outcome, State

_UNKNOWN_END = End(Outcome.UNKNOWN, flags=(Flag.END_NOT_SEEN.value,))
_START_OF_1970 = datetime.fromtimestamp(0, UTC)
# A run's record takes these from the run as they are.
_ALLOCATION_FIELDS = ("hosts", "cores", "gpus", "gpu_type", "memory_allocated_bytes")
_USAGE_FIELDS = ("wall_seconds", "cpu_seconds", "memory_peak_bytes", "input_bytes", "output_bytes")
_EXIT_FIELDS = ("exit_code", "exit_signal")
# Reports group by these, which the records of jobs and of runs both take from the job.
_IDENTITY_FIELDS = ("system", "scheduler", "job_id", "array_id", "name", "queue", "chargeable")
_PAYER_FIELDS = ("owner", "user", "accounting_user", "group", "project", "vo", "account", "labels")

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


def derive_runs(state: JobState, policy: Policy) -> list[RunRecord]:
    """The runs that `derive` gives, without the work of making the job's record."""
    if state.description is None or true_identity(state) or not state.has_runs:
        return []
    return _RecordBuilder(state, state.description, policy).runs()


def payers_of(state: JobState, policy: Policy) -> list[Payer]:
    """Whom the rules charge for the job's own record, and then for each run. The job must have been described."""
    assert state.description is not None
    return _RecordBuilder(state, state.description, policy).payers()


class _RecordBuilder:
    """Holds what the records of one job share while they are made."""

    def __init__(self, state: JobState, description: JobDescription, policy: Policy) -> None:
        self._state = state
        self._policy = policy.for_owner(description.job.owner)
        is_elsewhere = is_charged_elsewhere(state)
        self._job = replace(description.job, chargeable=False) if is_elsewhere else description.job
        self._status = description.status
        self._is_running = description.status.state is State.RUNNING
        self._end = _end(state, description)
        self._request = self._job.request or Resources()
        self._dag_place = _dag_place(state, self._job)
        # An owner can edit the id that a node sees, but not the account that it runs the job for.
        self._summaries = [each for each in state.sample_summaries if each.owner == self._job.owner]
        is_own_work = state.has_runs and not is_elsewhere
        self._reconciled = reconcile_runs(state, self._job.submit_time, running=self._is_running) if is_own_work else []

    def records(self) -> Records:
        runs = self.runs()
        return Records(self._job_record(runs), runs)

    def runs(self) -> list[RunRecord]:
        summaries = _summaries_by_run(self._summaries, self._reconciled)
        return [
            self._run_record(run, number, summaries[run.id], is_last=number == len(self._reconciled))
            for number, run in enumerate(self._reconciled, 1)
        ]

    def payers(self) -> list[Payer]:
        time = self._policy_time()
        charged = [(int(time) if time < inf else 0, self._job_as_charged(time))]
        charged += ((each.run.start_time, self._job_as_charged_for(each.run)) for each in self._reconciled)
        return [Payer(start_time, job.group, job.project, job.vo) for start_time, job in charged]

    def _run_record(
        self, reconciled: ReconciledRun, number: int, summaries: Sequence[SampleSummary], *, is_last: bool
    ) -> RunRecord:
        run = reconciled.run
        stated_start = run.start_time if possible_start(run.start_time, self._job.submit_time) else None
        start_time, end_time = possible_datetime(stated_start), possible_datetime(run.end_time)
        flags = {*run.flags, *map(str, reconciled.flags), *flags_of(summaries)}
        waited = holds.queue_wait_seconds(self._state, self._job, run) if number == 1 and start_time else None
        is_open = run.ended is None
        record = RunRecord(
            id=reconciled.id,
            timestamp=end_time or start_time or self._time_of_undated_runs(),
            job=self._job.id,
            number=number,
            first=number == 1,
            reconstructed=reconciled.reconstructed,
            run_count=reconciled.count,
            start_time=start_time,
            end_time=end_time,
            host=next(iter(run.hosts), None),
            memory_requested_bytes=self._memory_request(run, is_last=is_last),
            followed=run.start_time == self._state.followed_start if is_open else None,
            last_seen_time=possible_datetime(run.last_seen_time) if is_open else None,
            queue_wait_seconds=waited,
            dag=self._dag_place,
            metrics=metrics_of(summaries, run.wall_seconds),
            flags=tuple(sorted(flags | _time_flags(stated_start, run.end_time))),
            **_copied(run, "ended", *_ALLOCATION_FIELDS, *_USAGE_FIELDS, *_EXIT_FIELDS),
            **_copied(self._job_as_charged_for(run), *_IDENTITY_FIELDS, *_PAYER_FIELDS),
        )
        policy = self._policy.at(run.start_time)
        if not self._job.chargeable:
            return figures.uncharged(record, policy)
        waste = figures.waste_of(run, self._end.outcome if self._end else None, is_last=is_last)
        return figures.charged(record, run, waste, policy)

    def _memory_request(self, run: Run, *, is_last: bool) -> int | None:
        """The request is known only as it was at the last start. For other runs the allocation takes its place."""
        requested = self._request.memory_bytes
        return requested if is_last and requested and possible_bytes(requested) else run.memory_allocated_bytes

    def _job_as_charged_for(self, run: Run) -> Job:
        job, ad = self._job, self._state.ad
        if job.chargeable:
            job, ad = (
                attribution.job_at(self._state, job, run.start_time),
                attribution.ad_at(self._state, run.start_time),
            )
        return self._attributed(job, ad, run.start_time, run.start_time)

    def _job_as_charged(self, policy_time: float) -> Job:
        return self._attributed(self._job, self._state.ad, policy_time, None)

    def _attributed(self, job: Job, ad: dict[str, Any], policy_time: float, start_time: int | None) -> Job:
        erased = self._state.erased
        # Another user's job can have taken the id.
        if erased is None or job.owner not in (erased.pseudonym, None):
            return self._policy.attributed(job, ad, policy_time)
        # A pattern of owners could match the pseudonym by chance.
        vo = self._policy.attributed(replace(job, owner=None), ad, policy_time).vo
        return attribution.with_erased_payer(replace(job, vo=vo), erased, start_time)

    def _time_of_undated_runs(self) -> datetime:
        """If no time of the job's is possible, the start of 1970, so that a report of all time still has them."""
        return possible_datetime(self._job.submit_time) or possible_datetime(self._status.since) or _START_OF_1970

    def _job_record(self, runs: list[RunRecord]) -> JobRecord:
        policy_time = self._policy_time()
        ended_at = self._end.time if self._end else None
        submit_time, end_time = possible_datetime(self._job.submit_time), possible_datetime(ended_at)
        times = (submit_time, possible_datetime(self._status.since), *(run.timestamp for run in runs))
        is_held = self._status.state is State.HELD
        totals = figures.job_totals(runs, self._policy.at(policy_time))
        attributed = self._job_as_charged(policy_time)
        return JobRecord(
            id=self._job.id,
            timestamp=end_time or max(filter(None, times), default=None),
            state=self._status.state,
            submit_time=submit_time,
            start_time=runs[0].start_time if runs else None,
            end_time=end_time,
            queue_wait_seconds=runs[0].queue_wait_seconds if runs else None,
            held_seconds=holds.held_seconds(self._state, ended_at if end_time else None, is_held=is_held),
            routed_from=self._job.routed_from,
            dag=self._dag_record(),
            metrics=metrics_of(self._summaries, None if self._is_running else totals["wall_seconds"]),
            flags=tuple(sorted(self._job_flags(runs) | _time_flags(self._job.submit_time, ended_at))),
            ad=self._state.ad,
            **totals,
            **self._hardware_fields(runs),
            **(_end_fields(self._end) if self._end else {}),
            **_hold_fields(self._state),
            **_copied(attributed, *_IDENTITY_FIELDS, *_PAYER_FIELDS),
        )

    def _policy_time(self) -> float:
        """The job has the policy of its last run, so that the two agree on who pays."""
        last_start = self._reconciled[-1].run.start_time if self._reconciled else None
        return last_start or self._job.submit_time or self._status.since or inf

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
            "memory_efficiency": figures.ratio(peak, requested_bytes) if self._job.chargeable else None,
        }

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
        return DagRecord(
            **asdict(self._dag_place or DagPlace()),
            **_copied(self._job.dag or Dag(), "nodes_total", "nodes_done", "nodes_failed", "cluster_id", "file"),
            result=self._end.dag_result if self._end else None,
            rescue_of=self._state.rescue_of,
        )


def _summaries_by_run(summaries: list[SampleSummary], runs: list[ReconciledRun]) -> dict[str, list[SampleSummary]]:
    spans = {each.id: (each.run.start_time, each.run.end_time) for each in runs if not each.reconstructed}
    missed = next((each for each in runs if each.reconstructed), None)
    by_run = defaultdict(list)
    for summary in summaries:
        start = summary.run_start_time
        run = run_sampled(start, spans)
        is_sure = run is not None and abs(start - spans[run][0]) <= CLOCK_SLACK_SECONDS
        if missed and not is_sure and missed.run.start_time <= start <= (missed.run.end_time or 0):
            run = missed.id
        if run:
            by_run[run].append(summary)
    return by_run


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


def _end_fields(end: End) -> _Fields:
    return _copied(end, "outcome", *_EXIT_FIELDS) | {"end_reason": end.reason, "failure_class": _failure_class(end)}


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


def _time_flags(*times: int | None) -> set[str]:
    return set() if all(map(possible_time, times)) else {Flag.TIME_IMPOSSIBLE.value}


def _copied(source: object, *names: str) -> _Fields:
    return {name: getattr(source, name) for name in names}
