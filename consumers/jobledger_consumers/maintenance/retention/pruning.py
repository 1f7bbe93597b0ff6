"""Finds the records that are past their retention, and has the store drop them. Writers may go on meanwhile."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from jobledger_consumers.billing.calendar import closings_in
from jobledger_consumers.billing.pruned import summarise
from jobledger_consumers.ledger.aliases import id_with_the_record
from jobledger_consumers.ledger.derive import derive
from jobledger_consumers.ledger.state import JobState
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import JOB_KINDS, Expired, ExpiredJob, SourceRecord, Store, StoredJob
from jobledger_consumers.stores.prune_marks import MARKED_KINDS, PRUNED, mark_of
from jobledger_schemas.ids import parse_job_id
from jobledger_schemas.records import GapRecord, RunRecord, SchedulerRecord
from jobledger_schemas.terms import State

_BATCH_SIZE = 500


class JobAge(NamedTuple):
    """What decides when a job is due to be pruned. It comes from the job's state, which a search may not show yet."""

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
            *(summary.time for summary in state.sample_summaries),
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


class Pruning:
    """One pass of `prune` over a store. `cutoff_times` has, for each kind of record, the time before which it goes."""

    def __init__(self, store: Store, cutoff_times: Mapping[str, int], *, dry_run: bool) -> None:
        self._store = store
        self._pruner = store.pruner()
        self._times = cutoff_times
        self._dry_run = dry_run
        self._cutoffs: dict[int, Cutoff] = {}
        self._marked_kinds: set[str] = set()
        # The jobs whose runs are in a summary for billing. None while no month is closed, and none is needed.
        self._summarised: set[str] | None = None
        # In a dry run, by kind and then by job: how many documents would be deleted.
        self._planned: dict[str, Counter[str]] = defaultdict(Counter)
        # By kind: the records that are dropped, or would be; and the old ones that their job or DAG keeps.
        self.dropped: Counter[str] = Counter()
        self.kept: Counter[str] = Counter()

    def drop_records(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Drops what is due, or in a dry run only counts it. `on_progress` is called with each batch of jobs."""
        kinds = {"jobs", "runs", *self._times} if self._times.keys() & JOB_KINDS else ()
        self._pruner.prepare(kinds, dry_run=self._dry_run)
        # Samples first, while their jobs can still show when they ended.
        if "samples" in self._times:
            self._drop_details("samples", on_progress)
        if "jobs" in self._times:
            self._drop_jobs(on_progress)
        if "runs" in self._times:
            self._drop_details("runs", on_progress)
        if "gaps" in self._times:
            self._drop_source_records("gaps", [gap for gap in self._store.records(GapRecord) if gap.cause != PRUNED])
        if "schedulers" in self._times:
            self._drop_source_records("schedulers", self._store.records(SchedulerRecord))
        if "readings" in self._times:
            self._drop_source_records("readings", self._store.readings(0, self._times["readings"]))
        self._store.refresh()

    def delete_empty_indices(self) -> dict[str, str]:
        """Deletes the indices that `drop_records` left empty, and returns for each what became of it, in words."""
        return self._pruner.delete_empty_indices(self._times, self._planned, dry_run=self._dry_run)

    def _drop_details(self, kind: str, on_progress: Callable[[], None]) -> None:
        """Drops the old runs or samples of the jobs that are due."""
        for counts, due_jobs in self._old_details(kind):
            on_progress()
            expired = due_jobs
            if expired and not self._dry_run:
                self._mark_as_pruned(kind)
                if kind == "runs":
                    unbilled = self._not_summarised(job.id for job in due_jobs)
                    expired = [job for job in due_jobs if job.id not in unbilled]
                self.dropped[kind] += self._pruner.drop_details(kind, expired, self._times[kind])
            due = Counter({job.id: counts[job.id] for job in expired})
            self.kept[kind] += sum(counts.values()) - due.total()
            if self._dry_run:
                self.dropped[kind] += due.total()
                self._planned[kind].update(due)

    def _old_details(self, kind: str) -> Iterator[tuple[dict[str, int], list[Expired]]]:
        """Yields, for a batch of jobs at a time, how many old runs or samples each has, and the jobs that are due."""
        cutoff = self._cutoff(self._times[kind])
        for batch in batched(self._pruner.old_details(kind, cutoff.time), _BATCH_SIZE):
            counts = {job_id: count for job_id, count in batch if _is_job_id(job_id)}
            expired = [
                Expired(job_id, true_id, true_job.revision if true_job else None)
                for job_id, true_id, true_job in self._true_jobs(counts, self._store.fetch(counts))
                # Without a job, they go by their own age.
                if true_job is None or cutoff.is_due(age_of(true_job.state))
            ]
            yield counts, expired

    def _not_summarised(self, job_ids: Iterable[str]) -> set[str]:
        """Returns the jobs that must keep their runs, because dropping them would take usage out of the bills.

        Until there is a closing, each batch looks for one: the first month may be closed while this goes on.
        """
        if self._summarised is None and closings_in(self._store):
            due = {job.id for _, expired in self._old_details("runs") for job in expired}
            self._summarised = summarise(self._store, due, self._times["runs"])
        return set() if self._summarised is None else set(job_ids) - self._summarised

    def _without_unbilled(self, jobs: list[ExpiredJob]) -> list[ExpiredJob]:
        """Leaves out the jobs that would lose a run that is in no summary. They arrived since, and go the next time."""
        states = {job.stored.state.id: job.stored.state for job in jobs if job.drops_state}
        records = filter(None, (derive(states[job_id]) for job_id in self._not_summarised(states)))
        runs = self._store.look_up(RunRecord, {run.id: run.job for each in records for run in each.runs})
        unbilled = {run.job for run in runs.values()}
        return [job for job in jobs if job.stored.state.id not in unbilled]

    def _drop_jobs(self, on_progress: Callable[[], None]) -> None:
        record_cutoff = self._cutoff(self._times["jobs"])
        state_cutoff = None
        # A job's state stays as long as its runs. Without it, reading the job again could count those twice.
        if "runs" in self._times:
            state_cutoff = self._cutoff(min(record_cutoff.time, self._times["runs"]))
            # These first, so that the states that this pass leaves without a record are not read again.
            for batch in batched(self._pruner.states_without_record(state_cutoff.time), _BATCH_SIZE):
                self._drop_expired(self._expired_jobs(batch, None, state_cutoff))
        for batch in batched(self._pruner.old_jobs(record_cutoff.time), _BATCH_SIZE):
            self._drop_expired(self._expired_jobs(batch, record_cutoff, state_cutoff))
            on_progress()

    def _expired_jobs(
        self, job_ids: list[str], record_cutoff: Cutoff | None, state_cutoff: Cutoff | None
    ) -> list[ExpiredJob]:
        """Returns the jobs that are due, and counts the others. Jobs with no stored record have no `record_cutoff`."""
        has_record = record_cutoff is not None
        jobs = self._store.fetch(list(filter(_is_job_id, job_ids)))
        expired = []
        for job_id, true_id, true_job in self._true_jobs(jobs, jobs):
            age = age_of(jobs[job_id].state)
            # An alias must outlast its job, or a later event under it would make a second record.
            ages = [age, age_of(true_job.state)] if true_job and true_id != job_id else [age]
            drops_state = state_cutoff is not None and all(map(state_cutoff.is_due, ages))
            drops_record = record_cutoff is not None and age.has_record and record_cutoff.is_due(age)
            if drops_state or drops_record:
                stored = jobs[job_id]
                expired.append(ExpiredJob(stored, age.last_time, drops_state=drops_state, has_record=has_record))
            elif has_record:
                self.kept["jobs"] += 1
        return expired

    def _drop_expired(self, jobs: list[ExpiredJob]) -> None:
        losing_state = [job.stored.state.id for job in jobs if job.drops_state]
        if self._dry_run:
            self.dropped["jobs"] += sum(job.has_record for job in jobs)
            self._planned["jobs"].update(losing_state)
        elif jobs:
            self._mark_as_pruned("jobs")
            if losing_state:
                self._mark_as_pruned("runs")
                jobs = self._without_unbilled(jobs)
            self.dropped += self._pruner.drop_jobs(jobs, self._times.get("runs", 0))

    def _drop_source_records(self, kind: str, records: Iterable[SourceRecord]) -> None:
        old = [record for record in records if record.timestamp.timestamp() < self._times[kind]]
        if self._dry_run:
            self.dropped[kind] += len(old)
        elif old:
            if kind == "gaps":
                # Without its gaps, the period would pass for complete.
                self._mark_as_pruned(*MARKED_KINDS)
            self.dropped[kind] += self._pruner.drop_source_records(kind, old)

    def _true_jobs(
        self, job_ids: Collection[str], jobs: Mapping[str, StoredJob]
    ) -> Iterator[tuple[str, str, StoredJob | None]]:
        """Gives each id with the id and state of the job that decides for it: itself, or the job it is an alias of."""
        true_ids = {each: id_with_the_record(jobs[each].state) if each in jobs else each for each in job_ids}
        others = {true_id for each, true_id in true_ids.items() if true_id != each and _is_job_id(true_id)}
        known = {**jobs, **self._store.fetch(others)}
        return ((each, true_id, known.get(true_id)) for each, true_id in true_ids.items())

    def _cutoff(self, time: int) -> Cutoff:
        """Returns one cutoff for each time, so that all kinds of record keep the same DAGs."""
        if time not in self._cutoffs:
            self._cutoffs[time] = Cutoff(time, self._pruner.dags_in_use(time), self._pruner.sub_dags())
        return self._cutoffs[time]

    def _mark_as_pruned(self, *kinds: str) -> None:
        """Records the cutoff before anything goes, so that a prune that is cut short does not pass unnoticed."""
        if unmarked := [kind for kind in kinds if kind in MARKED_KINDS and kind not in self._marked_kinds]:
            self._store.add_source_records([mark_of(kind, self._times[kind]) for kind in unmarked])
            self._marked_kinds.update(unmarked)


def _is_job_id(text: str) -> bool:
    """Another program may have put a record there, with any id."""
    try:
        parse_job_id(text)
    except ValueError:
        return False
    return True
