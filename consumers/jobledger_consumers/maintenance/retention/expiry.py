"""Decides whether a job has been over for long enough. It goes by the job's state, which a search may not show yet."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.terms import State


class JobAge(Struct, kw_only=True):
    """What decides when a job is due to be pruned."""

    is_open: bool
    last_time: int
    # Its own id, and those of the DAGs above it.
    family: frozenset[str | None]
    has_record: bool


def age_of(state: JobState) -> JobAge:
    records = derive(state)
    if records is None:
        # An alias, or a job that only a worker node or another scheduler has reported.
        times = [
            *(watch.time for watch in state.watches),
            *(claim.submit_time for claim in state.alias_of),
            *(remote.submit_time for remote in state.remote_jobs),
            *(parse_job_id(job_id).epoch for job_id in state.known_as_by),
            state.description.status.since or 0 if state.description else 0,
        ]
        return JobAge(is_open=False, last_time=int(max(times)), family=frozenset(), has_record=False)
    job = records.job
    moments = [each for each in (job.timestamp, job.submit_time, *(run.timestamp for run in records.runs)) if each]
    # With no time at all, nothing shows that it is old.
    is_open = job.state is not State.FINISHED or not moments
    family = frozenset({job.id, *((job.dag.parent, job.dag.root) if job.dag else ())})
    last_time = int(max(moments).timestamp()) if moments else 0
    return JobAge(is_open=is_open, last_time=last_time, family=family, has_record=True)


class Cutoff:
    """A time before which finished jobs are due. A DAG is kept whole, with its sub-DAGs, until its last job is due."""

    def __init__(self, time: int, dags_in_use: Iterable[str | None], sub_dags: Iterable[tuple[str, str]]) -> None:
        self.time = time
        neighbours: dict[str, list[str]] = defaultdict(list)
        for dag, parent in sub_dags:
            neighbours[dag].append(parent)
            neighbours[parent].append(dag)
        self._kept_dags = {dag for dag in dags_in_use if dag}
        unvisited = list(self._kept_dags)
        while unvisited:
            reached = set(neighbours.pop(unvisited.pop(), ())) - self._kept_dags
            self._kept_dags |= reached
            unvisited += reached

    def is_due(self, job: JobAge) -> bool:
        return not job.is_open and job.last_time < self.time and self._kept_dags.isdisjoint(job.family)
