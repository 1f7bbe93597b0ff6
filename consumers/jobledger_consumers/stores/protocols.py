"""The interface that every store of records has, and the values that pass through it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import Policy
from jobledger_consumers.ledger.state import STATE_VERSION, JobState, decode_state
from jobledger_consumers.stores.queries import (
    AggregateQuery,
    Bucket,
    Condition,
    FinishedJob,
    JobQuery,
    JobTraits,
    Present,
    Split,
)
from jobledger_runtime.storage.state_files import SavedState
from jobledger_runtime.versions import require_known_format, version_of_json
from jobledger_schemas.records import GapRecord, JobRecord, ReadingRecord, RunRecord, SampleRecord, SchedulerRecord

Record = TypeVar("Record", JobRecord, RunRecord, SampleRecord, GapRecord, SchedulerRecord, ReadingRecord)
# A record about a source, and not about a job. Of two with one id, the later is kept.
SourceRecord = GapRecord | SchedulerRecord | ReadingRecord
# The name of each kind of record, which is also that of its table, its indices and its export.
KINDS: dict[type[Struct], str] = {
    JobRecord: "jobs",
    RunRecord: "runs",
    SampleRecord: "samples",
    GapRecord: "gaps",
    SchedulerRecord: "schedulers",
    ReadingRecord: "readings",
}
CLASSES = {kind: record_class for record_class, kind in KINDS.items()}
# The kinds that belong to a job. A search server keeps them in monthly indices.
JOB_KINDS = ("jobs", "runs", "samples")

# An event log's submit event is written a moment after the job is made.
SAME_SUBMISSION_SECONDS = 2
# It changes with each write of a job. Only the store that gave it knows what the numbers mean.
Revision = tuple[int, ...]


class StoredJob(NamedTuple):
    """A job's state as it was fetched, with the revision that a write of it must name."""

    state: JobState
    revision: Revision


class JobWrite(NamedTuple):
    """A job's new state and records, to be stored only if nobody has written the job since it was fetched."""

    state: JobState
    # The revision that was fetched, or None if the job is new.
    revision: Revision | None
    # None for an alias, which has a state but must not be listed.
    record: JobRecord | None
    changed_runs: list[RunRecord]
    dropped_run_ids: list[str]
    # Changed or not, for a store that cannot be sure which it has.
    all_runs: Sequence[RunRecord] = ()


class PolicyVersion(NamedTuple):
    """One version of a store's policy. The first has the number 1."""

    number: int
    # It includes the earlier versions that still hold for some runs.
    policy: Policy
    # The document that it was read from.
    body: bytes


class JobOutline(NamedTuple):
    """The few fields of a job that a very long list needs. Each has the name of its SQLite column."""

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


class Store(Protocol):
    """A place where job states and records are kept. `str()` names it for a person.

    Any call may raise UnavailableError, and repeating it later is then always safe. A write is durable on return. A
    listing or a total raises rather than leave a record out.
    """

    # The policy in this process's settings. It prices nothing, unless a store that holds none adopts it.
    settings_policy: Policy
    # The versions of the store's own policy that `policies` has read so far. Ask that module for the one in force.
    known_policies: Sequence[PolicyVersion]
    # Likewise for `erasures`.
    known_erasures: Erasures
    # How many threads may fetch and write at once. If it is 1, only one thread may use the store at all.
    max_writers: int

    def identity(self) -> str:
        """Returns a lasting name. Consumers share out the events only if their stores have the same one."""

    def require_reachable(self) -> None:
        """Raises UnavailableError unless the store answers and accepts our credentials."""

    def require_undamaged(self, kinds: Sequence[str] = ()) -> None:
        """Raises if the storage of those kinds of record, or of all, has damage that a query could pass over."""

    def refresh(self) -> None:
        """Makes what was written visible to listings and totals now. `fetch` and `look_up` never need it."""

    def close(self) -> None: ...

    # Writing.

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        """Returns the jobs that exist. One that is left out is certain not to exist."""

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        """Stores each job that is still at its revision, and returns the ids of those that are not.

        After an error, a job may be stored without its runs.
        """

    def add_source_records(self, records: Sequence[SourceRecord]) -> None:
        """Stores each gap, heartbeat or reading, unless the store has a later one with its id."""

    def add_samples(self, samples: Sequence[SampleRecord]) -> None:
        """Stores each sample. One with a known id is the same sample again."""

    def checkpoint_of(self, source: str) -> SavedState:
        """Returns a checkpoint that is kept with the records, so that it is never ahead of a restored store."""

    def pruner(self) -> "Pruner": ...

    def eraser(self) -> "Eraser": ...

    # Billing documents: the versions of the policy, closed months and erasures. Only an `Eraser` changes one.

    def document(self, document_id: str) -> bytes | None:
        """Returns the document, however recently it was added. None means that it is certain not to exist."""

    def add_document(self, document_id: str, body: bytes) -> bool:
        """Stores the document, unless one has that id already. Returns whether it did."""

    def documents(self) -> Iterator[tuple[str, bytes]]:
        """Lists every document with its id, in order of id."""

    # Finding a job that would otherwise be stored under two ids.

    def has_event_logs(self) -> bool:
        """Returns whether any job came from an event log."""

    def has_jobs_of(self, scheduler: str, *, from_event_logs: bool) -> bool:
        """Returns whether a job, from event logs or else from other sources, seems to be of that scheduler.

        That is one under its name, or one where either name is `<something>@<the other>`.
        """

    def has_any_submission(self, submissions: Sequence[tuple[str, int]], *, from_event_logs: bool) -> bool:
        """Returns whether a job from such sources has one of these job numbers, and about that submit time."""

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        """Lists at least the jobs with one of these submit times, and its number as `job_id` or before its dot."""

    # Reading.

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        """Lists every record of a kind, in order of id."""

    def states(self) -> Iterator[JobState]:
        """Lists every job's state, including those of aliases."""

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        """Returns the jobs or runs that exist among the keys of `job_of`, which maps each to its job's id."""

    def job_ids(self, since: int | None) -> Iterator[str]:
        """Lists all jobs, or those that had not finished before that time. The caller may write meanwhile."""

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        """Lists the jobs whose `job_id` or `array_id` is that number, or begins with it and a dot, in order of id."""

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        """Lists the jobs whose `dag.parent` is one of these."""

    def newest_jobs(self, query: JobQuery) -> Iterator[JobRecord]:
        """Lists the matching jobs by their `Place`, the last submitted first. It reads little more than is taken."""

    def newest_traits(self, query: JobQuery) -> Iterator[JobTraits]:
        """Lists the same jobs as `newest_jobs`, many times faster."""

    def finished_jobs(self, start: int, end: int) -> Iterator[FinishedJob]:
        """Lists the chargeable jobs that ended from `start` up to `end`, in any order."""

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        """Lists a job's samples in order of id."""

    def readings(self, start: int, end: int) -> Iterator[ReadingRecord]:
        """Lists the readings of all pools whose interval starts from `start` up to `end`, in any order."""

    # Adding up, for reports.

    def totals(self, query: AggregateQuery) -> list[Bucket]:
        """Returns a bucket for each group and step that has records. One may come in several parts, which add up."""

    def split_totals(self, query: AggregateQuery, present: Present) -> Split:
        """Returns the totals of ended runs, and what it takes to share a run that crosses an edge among the steps."""

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        """Lists the matching runs that are running, or whose latest time is not before `since`."""

    def first_time(self, where: Sequence[Condition] = ()) -> int | None:
        """Returns a time before which no matching run started, and no matching job failed or was held."""

    def last_time(self, scheduler: str, until: int) -> int | None:
        """Returns the latest time, up to `until`, that any run or unfinished job of that scheduler has."""


class Expired(NamedTuple):
    """A job whose old runs or samples may go, unless the state on which that was decided has changed."""

    id: str
    # The job whose state decided it, which for an alias is another job. If that has no state, it has no revision.
    deciding_id: str
    revision: Revision | None


class ExpiredJob(NamedTuple):
    """A job whose record may go, unless the job has been written since it was fetched."""

    stored: StoredJob
    last_time: int
    # Whether its runs go too, and with them its state. Otherwise only its record goes.
    drops_state: bool
    has_record: bool


class Pruner(Protocol):
    """Finds and drops a store's old records. A record is old if it is from before `cutoff` and is not still open.

    The caller may drop records while it goes through a listing.
    """

    def prepare(self, kinds: Collection[str], *, dry_run: bool) -> None:
        """Undoes what a killed `prune` has left, and raises unless every record of these kinds can be seen."""

    def dags_in_use(self, cutoff: int) -> Iterator[str | None]:
        """Lists the DAGs that are, or have, a job or run that is not old."""

    def sub_dags(self) -> Iterator[tuple[str, str]]:
        """Lists the id of each sub-DAG, with its parent's."""

    def old_details(self, kind: str, cutoff: int) -> Iterator[tuple[str, int]]:
        """Lists the jobs that have old runs or samples, as `kind` says, each with their number."""

    def old_jobs(self, cutoff: int) -> Iterator[str]:
        """Lists the jobs whose record is old."""

    def states_without_record(self, cutoff: int) -> Iterator[str]:
        """Lists the jobs that have only a state, except any that are known not to be old."""

    def drop_details(self, kind: str, jobs: Sequence[Expired], cutoff: int) -> int:
        """Drops the old runs or samples of the jobs that are unchanged, and returns how many."""

    def drop_jobs(self, jobs: Sequence[ExpiredJob], runs_cutoff: int) -> Counter[str]:
        """Drops the jobs that are unchanged, and returns how many records of each kind went."""

    def drop_source_records(self, kind: str, records: Sequence[SourceRecord]) -> int:
        """Drops each of them, unless the store has a later one with its id, and returns how many."""

    def delete_empty_indices(
        self, cutoffs: Mapping[str, int], planned: Mapping[str, Counter[str]], *, dry_run: bool
    ) -> dict[str, str]:
        """Returns what became of each, in words. In a dry run, `planned` has what would go, by kind and by job."""


class Eraser(Protocol):
    """What only an erasure does to a store."""

    def keep_out_older_releases(self) -> None:
        """Makes a release that does not know of erasures refuse the store."""

    def sample_owners(self) -> Iterator[tuple[str, str]]:
        """Lists each job that has samples, with each owner that they name."""

    def drop_samples(self, job_of: dict[str, str]) -> None:
        """Drops the samples with these ids, each of which is mapped to its job's."""

    def replace_document(self, document_id: str, old: bytes, new: bytes) -> bool:
        """Replaces a billing document if it is still the old one. Returns whether it did."""

    def drop_documents(self, document_ids: Collection[str]) -> None: ...

    def checkpoints(self) -> dict[str, bytes]:
        """Returns the checkpoints that may tell of jobs, by their sources."""

    def purge(self, job_ids: Collection[str], on_progress: Callable[[str], None]) -> None:
        """Takes what these jobs and the billing documents were before out of the store's files."""


def read_state(job_id: str, encoded: bytes, ad: dict[str, Any]) -> JobState:
    """Decodes a stored state. Raises NewerFormatError if a later release wrote it."""
    require_known_format(f"The state of job {job_id}", version_of_json(encoded), STATE_VERSION)
    return decode_state(encoded, ad)
