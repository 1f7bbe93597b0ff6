"""Whether a job is over for long enough. It goes by the job's state, which a search may not show yet."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.terms import State


class Standing(NamedTuple):
    is_open: bool
    last_time: int
    # Its own id, and those of the DAGs above it.
    family: frozenset[str | None]
    has_record: bool


def standing_of(state: JobState) -> Standing:
    records = derive(state)
    if records is None:
        # An alias, or a job of which only a worker node or another scheduler has told.
        times = [
            *(watch.time for watch in state.watches),
            *(claim.submit_time for claim in state.alias_of),
            *(remote.submit_time for remote in state.remote_jobs),
            *(parse_job_id(job_id).epoch for job_id in state.known_as_by),
            state.description.status.since or 0 if state.description else 0,
        ]
        return Standing(False, int(max(times)), frozenset(), has_record=False)
    job = records.job
    moments = [each for each in (job.timestamp, job.submit_time, *(run.timestamp for run in records.runs)) if each]
    # With no time at all, nothing says that it is old.
    is_open = job.state is not State.FINISHED or not moments
    family = frozenset({job.id, *((job.dag.parent, job.dag.root) if job.dag else ())})
    return Standing(is_open, int(max(moments).timestamp()) if moments else 0, family, has_record=True)


class Horizon:
    """A DAG is kept whole, with its sub-DAGs, until the last of its jobs is due."""

    def __init__(self, cutoff: int, dags_in_use: Iterable[str | None], sub_dags: Iterable[tuple[str, str]]) -> None:
        self.cutoff = cutoff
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

    def has_passed(self, job: Standing) -> bool:
        return not job.is_open and job.last_time < self.cutoff and self._kept_dags.isdisjoint(job.family)
