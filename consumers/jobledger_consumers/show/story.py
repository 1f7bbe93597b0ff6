"""All that `show` knows of a job."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.holds import latest_holds
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.show.dag_tree import DagTree, dag_tree
from jobledger_consumers.stores.protocols import JobOutline, Store
from jobledger_schemas.events import Hold
from jobledger_schemas.records import JobRecord, RunRecord, SampleRecord
from jobledger_schemas.terms import DagResult, FailureClass, Outcome


class HoldSpan(Struct):
    number: int
    start_time: datetime | None
    release_time: datetime | None
    code: int | None
    subcode: int | None
    reason: str | None
    failure_class: FailureClass | None


class Story(Struct):
    job: JobRecord
    runs: list[RunRecord]
    # The latest ones.
    holds: list[HoldSpan]
    samples: list[SampleRecord]
    dag: DagTree | None


def story_of(store: Store, state: JobState) -> Story:
    records = derive(state, store.policy)
    assert records is not None
    job, releases = records.job, dict(state.releases)
    holds = [_span(hold, releases.get(hold.number)) for hold in latest_holds(state)]
    samples = [sample for sample in store.samples_of(job.id) if sample.owner == job.owner]
    return Story(job, records.runs, holds, samples, dag_tree(store, job.id) if is_dag(job) else None)


def is_dag(job: JobRecord) -> bool:
    return job.dag is not None and job.dag.cluster_id is not None


def has_succeeded(job: JobRecord) -> bool:
    """A DAG that is aborted can still exit with 0."""
    return job.outcome is Outcome.SUCCEEDED and (job.dag is None or job.dag.result in (None, DagResult.SUCCEEDED))


def as_document(story: Story) -> dict[str, Any]:
    document = msgspec.structs.asdict(story)
    if story.dag:
        nodes = [
            msgspec.structs.asdict(node) | {"attempts": [list(map(JobOutline._asdict, jobs)) for jobs in node.attempts]}
            for node in story.dag.nodes
        ]
        document["dag"] = {"totals": story.dag.totals, "nodes": nodes}
    return document


def _span(hold: Hold, released: int | None) -> HoldSpan:
    start, release = _instant(hold.time), _instant(released)
    return HoldSpan(hold.number, start, release, hold.code, hold.subcode, hold.reason, hold.failure_class)


def _instant(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and possible_time(seconds) else None
