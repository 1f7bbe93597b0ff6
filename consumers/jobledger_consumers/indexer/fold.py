"""Folds events into a store: fetches their jobs' states, merges the events in, and writes the derived records.

A job is written only if nobody else has written it since it was fetched. Otherwise it is fetched and merged again.
The order of events does not matter, so two threads that meet in one job settle it as two consumers would.

Records are derived under the store's policy. A writer looks for a newer version after its write, and `reprocess`
lists the jobs after it has installed one. So one of the two rewrites a job that was written under the old version.
The same holds for an erasure, which `erasing` applies to every job and sample on its way.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from functools import partial

from msgspec.structs import asdict

from jobledger_consumers.indexer.erasing import Fact, guarded, index_samples
from jobledger_consumers.indexer.short_ids import under_stored_ids
from jobledger_consumers.ledger.aliases import state_for_true_job
from jobledger_consumers.ledger.derive import derive, derive_runs
from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.forwarding import states_passed_on
from jobledger_consumers.ledger.limits import possible_time
from jobledger_consumers.ledger.merge import is_news, merge, merge_state
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.runs import possible_run_ids
from jobledger_consumers.ledger.samples import sample_record
from jobledger_consumers.ledger.state import JobState, new_state
from jobledger_consumers.stores.erasures import erasures_in, has_later_erasure
from jobledger_consumers.stores.policies import is_superseded, latest, log_policy_warning, versions_for_writing
from jobledger_consumers.stores.protocols import JobWrite, PolicyVersion, SourceRecord, Store, StoredJob
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import MAX_READING_SECONDS, Event, Gap, Heartbeat, JobEvent, Reading, Sample, key_of
from jobledger_schemas.records import GapRecord, ReadingRecord, RunRecord, SchedulerRecord
from jobledger_schemas.terms import State

_MAX_ROUNDS = 50
# Each part takes three requests, so a smaller one would cost the server more than it gains.
_MIN_PART_EVENTS = 200
_NO_RECORDS: tuple[None, list[RunRecord]] = None, []


class Indexer:
    """Folds batches of events into a store, in as many threads as it allows, so that neither side waits."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads = ThreadPoolExecutor(store.max_writers)

    def close(self) -> None:
        """Waits for the writes that have begun, and cancels the others."""
        self._threads.shutdown(cancel_futures=True)

    def submit(self, events: Sequence[Event]) -> Future[None]:
        """Starts a write. Its events are durable once the future has a result; after an error, submit them again.

        A store that allows no second thread is written before this returns, and an error is then raised at once.
        """
        if self._store.max_writers > 1:
            return self._threads.submit(index_events, self._store, events)
        index_events(self._store, events)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def index(self, events: Sequence[Event]) -> None:
        """Returns once the events are durable. Even after an error, no write of them is still in progress."""
        count = max(min(len(events) // _MIN_PART_EVENTS, self._store.max_writers), 1)
        parts: list[list[Event]] = [[] for _ in range(count)]
        # All of a job's events go in one part, so that it is written once.
        for event in events:
            parts[hash(key_of(event)) % count].append(event)
        for write in wait(map(self.submit, parts)).done:
            write.result()


def index_events(store: Store, events: Sequence[Event]) -> None:
    """Returns once the events are durable in the store. After an error, give them again."""
    facts: list[Fact] = []
    samples = []
    source_records = []
    known_policies = store.known_policies
    for event in under_stored_ids(store, events):
        if isinstance(event, JobEvent):
            facts.append(event)
        elif isinstance(event, Sample):
            samples.append(sample_record(event))
            if event.summary:
                facts.append(event)
        else:
            source_records.append(_source_record(event))
    # Before their summary, so that whoever sees that finds them.
    if samples:
        index_samples(store, samples)
    index_jobs(store, facts)
    if source_records:
        # So that a heartbeat is enough for a store to adopt a policy, and for a notifier to find it there.
        versions_for_writing(store)
        store.add_source_records(source_records)
    if store.known_policies != known_policies:
        log_policy_warning(store)


def index_jobs(store: Store, facts: Iterable[Fact]) -> None:
    """Folds facts into their jobs. On return, those have the policy that is in force in the store."""
    facts = list(facts)
    while facts:
        # In this order, because an erasure rewrites the policy before it is stored itself.
        erasures = erasures_in(store)
        versions = versions_for_writing(store)
        _fold_and_pass_on(store, facts, versions, erasures)
        if not (is_superseded(store, versions) or has_later_erasure(store, erasures)):
            return


def _fold_and_pass_on(store: Store, facts: list[Fact], versions: Sequence[PolicyVersion], erasures: Erasures) -> None:
    """Folds facts into their jobs, and passes the result on to the jobs that those are aliases of or linked to."""
    fold = partial(_fold_into, store, versions=versions, erasures=erasures)
    states = list(fold(facts))
    # One step only: two ids can each be called the other's alias.
    true_states = [true for state in states if state.alias_of and (true := state_for_true_job(state))]
    states += fold(true_states)
    # From a remote job to the id by which it knows the job that made it, from there to that job's own, and back.
    for _ in range(3):
        states = list(fold([each for state in states for each in states_passed_on(state)]))


def _fold_into(
    store: Store, facts: Iterable[Fact], versions: Sequence[PolicyVersion], erasures: Erasures
) -> Iterable[JobState]:
    """Writes each job that the facts concern, again after each conflict, and returns the new states."""
    waiting: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        waiting[fact.id if isinstance(fact, JobState) else key_of(fact)].append(fact)
    states: dict[str, JobState] = {}
    for _ in range(_MAX_ROUNDS):
        if not waiting:
            return states.values()
        stored = store.fetch(waiting)
        for job_id, job in stored.items():
            if not versions and _would_only_lose_prices(job.state, waiting[job_id]):
                del waiting[job_id]
        writes = [
            _folded(job_id, stored.get(job_id), batch, latest(versions), erasures) for job_id, batch in waiting.items()
        ]
        states |= {write.state.id: write.state for write in writes}
        waiting = {job_id: waiting[job_id] for job_id in store.write(writes)}
    job_id = next(iter(waiting), "a job")
    raise UnavailableError(f"Another writer keeps changing {job_id}", "Try again when it is done.")


def _would_only_lose_prices(state: JobState, facts: list[Fact]) -> bool:
    """An earlier release priced jobs without storing its policy. A late summary must not take those prices away."""
    if not state.policy_checksum or state.description is None:
        return False
    # An alias passes what it learns on to its true job, which may have ended.
    is_settled = state.description.status.state is State.FINISHED or bool(state.alias_of)
    return is_settled and all(isinstance(fact, Sample) for fact in facts)


def _folded(
    job_id: str, stored: StoredJob | None, facts: Sequence[Fact], policy: Policy, erasures: Erasures
) -> JobWrite:
    """Merges the facts into the job's state, and returns that with its record and the runs that change."""
    state, facts = guarded(stored.state if stored else new_state(job_id), facts, policy, erasures)
    stored_runs = _runs_certainly_stored(state, facts, policy) if stored else {}
    state.policy_checksum = policy.checksum
    merge_facts(state, facts, policy)
    job, runs = derive(state, policy) or _NO_RECORDS
    changed = runs if stored_runs is None else [run for run in runs if stored_runs.get(run.id) != run]
    may_be_stored = possible_run_ids(state) if stored_runs is None else stored_runs
    run_ids = {run.id for run in runs}
    dropped = [run_id for run_id in may_be_stored if run_id not in run_ids]
    return JobWrite(state, stored.revision if stored else None, job, changed, dropped, runs)


def merge_facts(state: JobState, facts: Iterable[Fact], policy: Policy) -> None:
    for fact in facts:
        if isinstance(fact, JobState):
            merge_state(state, fact)
        else:
            merge(state, fact, policy.ruled_attributes)


def _runs_certainly_stored(state: JobState, facts: Sequence[Fact], policy: Policy) -> dict[str, RunRecord] | None:
    """Returns the runs that the store has for a fetched state, by their ids, or None if that is not certain."""
    if state.policy_checksum != policy.checksum:
        return None
    # If the state may hold one of these facts already, a crash may have come before its runs were written.
    if any(isinstance(fact, JobState) or not is_news(state, fact) for fact in facts):
        return None
    return {run.id: run for run in derive_runs(state, policy)}


def _source_record(event: Gap | Heartbeat | Reading) -> SourceRecord:
    if isinstance(event, Reading):
        return _reading_record(event)
    if isinstance(event, Heartbeat):
        source = event.position.source
        return SchedulerRecord(
            id=f"{event.scheduler}#{source}",
            timestamp=_instant(event.time),
            system=event.system,
            scheduler=event.scheduler,
            source=source,
            vouched_time=None if event.vouched_time is None else _instant(event.vouched_time),
            oldest_start_time=None if event.oldest_start_time is None else _instant(event.oldest_start_time),
        )
    return GapRecord(
        id=event.id,
        timestamp=_instant(event.end_time),
        scheduler=event.scheduler,
        cause=event.cause,
        start_time=None if event.start_time is None else _instant(event.start_time),
        end_time=_instant(event.end_time),
        missed_events=event.missed_events,
    )


def _reading_record(event: Reading) -> ReadingRecord:
    """All readings of one interval get one id, so a second producer or a replay adds no record."""
    fields = asdict(event)
    taken = _instant(fields.pop("time"))
    seconds = fields["interval_seconds"] = min(max(event.interval_seconds, 1), MAX_READING_SECONDS)
    start = int(taken.timestamp()) // seconds * seconds
    return ReadingRecord(id=f"{event.pool}#{start}", timestamp=taken, start_time=_instant(start), **fields)


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds) if possible_time(seconds) else 0, UTC)
