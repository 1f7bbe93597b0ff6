"""What every store does. Any call may raise UnavailableError; repeating it later is then always safe."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Raw, Struct

from jobledger_consumers.ledger.notes import Note
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.state import JobState, NewerStateError, decode_state
from jobledger_consumers.stores.queries import AggregateQuery, Bucket, Condition, Present, Split
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.records import GapRecord, JobRecord, RunRecord, SampleRecord, SchedulerRecord

Record = TypeVar("Record", JobRecord, RunRecord, SampleRecord, GapRecord, SchedulerRecord)
# The name of each kind's table, indices and export.
KINDS: dict[type[Struct], str] = {
    JobRecord: "jobs",
    RunRecord: "runs",
    SampleRecord: "samples",
    GapRecord: "gaps",
    SchedulerRecord: "schedulers",
}

CLASSES = {kind: record_class for record_class, kind in KINDS.items()}

# A submit event is written a moment after the job is made.
SAME_SUBMISSION_SECONDS = 2

Revision = tuple[int, ...]


class StoredJob(NamedTuple):
    state: JobState
    revision: Revision


class JobWrite(NamedTuple):
    state: JobState
    # The revision that was fetched, or None if the job is new.
    revision: Revision | None
    # None for an alias, which has a state but must not be listed.
    record: JobRecord | None
    changed_runs: list[RunRecord]
    dropped_run_ids: list[str]


class JobOutline(NamedTuple):
    """The little of a job that a list of very many needs. Each name is that of a column."""

    id: str
    job_id: str
    owner: str | None
    state: str
    outcome: str | None
    exit_code: int | None
    exit_signal: int | None
    run_count: int
    wall_seconds: float | None
    cpu_seconds: float | None
    core_seconds: float | None
    gpu_seconds: float | None
    routed_from: str | None
    dag_node: str | None
    dag_parent: str | None
    dag_cluster_id: int | None
    dag_result: str | None


class WritableStore(Protocol):
    # That under which this process writes records.
    policy: Policy
    # How many threads may fetch and write together, and gain by it.
    writers_at_once: int

    def identity(self) -> str:
        """A lasting name. Consumers share out the events only if their stores have the same one."""

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        """The jobs that exist. One that is left out is certain not to."""

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        """Store each job that is still at its revision, and return the ids of those that are not.

        What was stored is durable on return. After an error a job may be stored without its runs.
        """

    def note(self, notes: Sequence[Note]) -> None:
        """Store each, unless there is a later one with its id."""

    def add_samples(self, samples: Sequence[SampleRecord]) -> None:
        """Store each; one with a known id is the same sample again."""

    def has_jobs_of(self, scheduler: str, *, from_event_logs: bool) -> bool:
        """Whether it has a job, from event logs or else from other sources, that seems to be of that scheduler.

        That is one under its name, or one where either name is `<something>@<the other>`.
        """

    def has_any_submission(self, submissions: Sequence[tuple[str, int]], *, from_event_logs: bool) -> bool:
        """Whether it has a job, from such sources, with one of these numbers and about that submit time."""

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        """At least those with one of these submit times, and its number as their `job_id` or before its first dot."""

    def has_event_logs(self) -> bool: ...


class ReadableStore(Protocol):
    def records(self, record_class: type[Record]) -> Iterator[Record]:
        """Every record of a kind, in order of id. It raises rather than leave any out."""

    def states(self) -> Iterator[JobState]:
        """Every job's state, those of aliases included, likewise."""

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        """The jobs or runs that exist among these ids, each of which is mapped to its job's."""

    def job_ids(self, since: int | None) -> Iterator[str]:
        """Of all jobs, or of those that had not finished before then. The caller may write meanwhile."""

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        """Those whose `job_id` or `array_id` is that, or begins with that and a dot; in order of id."""

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        """Those whose `dag.parent` is one of these."""

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        """In order of id."""


class ReportingStore(Protocol):
    """It raises rather than leave any record out."""

    def totals(self, question: AggregateQuery) -> list[Bucket]:
        """For each group, the steps in which it has records. One may come in several parts, which add up."""

    def split_totals(self, question: AggregateQuery, present: Present) -> Split:
        """For runs, with what it takes to share those that cross an edge among the steps."""

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        """Those that are running, or whose latest time is not before then."""

    def first_time(self) -> int | None:
        """No run started earlier, and no job failed or was held earlier."""


class Store(WritableStore, ReadableStore, ReportingStore, Protocol):
    pass


class Expired(NamedTuple):
    """A job's id, and what that verdict rests on."""

    id: str
    # The job whose state was judged, which for an alias is another. Without a state it has no revision.
    judged: str
    revision: Revision | None


class ExpiredJob(NamedTuple):
    stored: StoredJob
    # Whether its runs go too, and with them its state. Otherwise only its record goes.
    wholly: bool
    has_record: bool
    last_time: int


class Prunable(Protocol):
    """What `prune` needs of a store. A record is old if it is from before `cutoff`, and no run that is under way."""

    def require_whole(self, kinds: Collection[str]) -> None:
        """Raises unless every record of these kinds can be seen."""

    def dags_in_use(self, cutoff: int) -> Iterator[str | None]:
        """The DAGs that are, or have, a job or run that is open or not old."""

    def sub_dags(self) -> Iterator[tuple[str, str]]:
        """The id of each, with its parent's."""

    def old_parts(self, kind: str, cutoff: int) -> Iterator[tuple[str, int]]:
        """The jobs that have old runs or samples, and how many. The caller may drop meanwhile."""

    def old_jobs(self, cutoff: int) -> Iterator[str]:
        """Those whose record is old and finished. The caller may drop meanwhile."""

    def bare_states(self, cutoff: int) -> Iterator[str]:
        """Those with no record, except any that are known not to be old. The caller may drop meanwhile."""

    def drop_parts(self, kind: str, jobs: Sequence[Expired], cutoff: int) -> int:
        """Drop their old runs or samples, except where the job has been written since. Returns how many."""

    def drop_jobs(self, jobs: Sequence[ExpiredJob], runs_cutoff: int) -> Counter[str]:
        """Likewise. Returns how many records of each kind."""

    def drop_notes(self, kind: str, notes: Sequence[Note]) -> int:
        """Unless there is a later one with its id. Returns how many."""

    def place_of(self, kind: str, job_id: str) -> str:
        """The table or index."""

    def empty_places(self, kind: str, cutoff: int, going: Mapping[str, int]) -> list[str]:
        """The indices that are of no more use once that many documents have gone from each place."""


def read_state(job_id: str, encoded: bytes | str | Raw, ad: dict[str, Any]) -> JobState:
    try:
        return decode_state(encoded, ad)
    except NewerStateError as error:
        raise JobledgerError(f"A newer jobledger wrote job {job_id}: {error}", "Upgrade this one.") from error
