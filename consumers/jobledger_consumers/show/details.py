"""This module collects all that `show` prints about a job."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.holds import latest_holds
from jobledger_consumers.ledger.limits import possible_datetime
from jobledger_consumers.ledger.samples import run_sampled
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.show.activity import Activity, activities_of
from jobledger_consumers.show.advice import advice_for
from jobledger_consumers.show.command import command_of, stderr_path_of
from jobledger_consumers.show.dag_tree import DagTree, dag_tree
from jobledger_consumers.show.reasons import reason_of
from jobledger_consumers.stores.policies import policy_for_reading
from jobledger_consumers.stores.protocols import Store
from jobledger_schemas.events import Hold
from jobledger_schemas.records import JobRecord, RunRecord, SampleRecord
from jobledger_schemas.terms import DagResult, FailureClass, Flag, Outcome


class HoldSpan(Struct):
    """One hold of a job, from its start to its release."""

    number: int
    start_time: datetime | None
    release_time: datetime | None
    code: int | None
    subcode: int | None
    reason: str | None
    failure_class: FailureClass | None


class JobDetails(Struct):
    """A job with its runs, its latest holds, its samples and, for a DAG, its tree. The fields are keys of the JSON."""

    job: JobRecord
    runs: list[RunRecord]
    holds: list[HoldSpan]
    samples: list[SampleRecord]
    dag: DagTree | None
    # None once it has finished.
    activity: Activity | None = None
    reason: str | None = None
    advice: list[str] = []
    command: str | None = None
    stderr_path: str | None = None
    # That of `job.cost`.
    currency: str | None = None


def load_details(store: Store, state: JobState, now: int) -> JobDetails:
    policy = policy_for_reading(store)
    records = derive(state, policy)
    assert records is not None
    job = records.job
    releases = dict(state.releases)
    holds = [_span(hold, releases.get(hold.number)) for hold in latest_holds(state)]
    activity = activities_of(store, [job], now, records.runs).get(job.id)
    samples = _with_their_runs([each for each in store.samples_of(job.id) if each.owner == job.owner], records.runs)
    return JobDetails(
        job,
        records.runs,
        holds,
        samples,
        dag=dag_tree(store, job.id) if is_dag(job) else None,
        activity=activity,
        reason=reason_of(job) or None,
        advice=advice_for(job, activity),
        command=command_of(job),
        stderr_path=stderr_path_of(job),
        currency=policy.settings.currency,
    )


def is_dag(job: JobRecord) -> bool:
    return job.dag is not None and job.dag.cluster_id is not None


def has_succeeded(job: JobRecord) -> bool:
    """Checks a DAG's result too, because a DAG that is aborted can still exit with 0."""
    return job.outcome is Outcome.SUCCEEDED and (job.dag is None or job.dag.result in (None, DagResult.SUCCEEDED))


def for_json(details: JobDetails) -> JobDetails:
    """Returns a copy in which a DAG's jobs are dicts, because a JobOutline would be encoded as an array."""
    if details.dag is None:
        return details
    nodes = [
        replace(node, attempts=[[job._asdict() for job in jobs] for jobs in node.attempts])
        for node in details.dag.nodes
    ]
    return replace(details, dag=replace(details.dag, nodes=nodes))


def _with_their_runs(samples: list[SampleRecord], runs: list[RunRecord]) -> list[SampleRecord]:
    """Gives each sample its run's id, where the node knew the run's start only by its own clock."""
    spans = {
        run.id: (run.start_time.timestamp(), run.end_time.timestamp() if run.end_time else None)
        for run in runs
        if run.start_time and Flag.RUNS_RECONSTRUCTED not in run.flags
    }
    ids = {
        named: run_sampled(int(named.rpartition("#")[2]), spans) or named for named in {each.run for each in samples}
    }
    return [replace(sample, run=ids[sample.run]) for sample in samples]


def _span(hold: Hold, released: int | None) -> HoldSpan:
    start, release = possible_datetime(hold.time), possible_datetime(released)
    return HoldSpan(hold.number, start, release, hold.code, hold.subcode, hold.reason, hold.failure_class)
