"""What every store does. Any call may raise UnavailableError; repeating it later is then always safe."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from jobledger_consumers.ledger.state import JobState, NewerStateError
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.records import JobRecord, RunRecord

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


class WritableStore(Protocol):
    def identity(self) -> str:
        """A lasting name. Consumers share out the events only if their stores have the same one."""

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        """The jobs that exist. One that is left out is certain not to."""

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        """Store each job that is still at its revision, and return the ids of those that are not.

        What was stored is durable on return. After an error a job may be stored without its runs.
        """


class ReadableStore(Protocol):
    def jobs(self) -> Iterator[JobRecord]:
        """Every job, in order of id. It raises rather than leave any out."""

    def runs(self) -> Iterator[RunRecord]:
        """Every run, likewise."""


def refuse_newer(job_id: str, error: NewerStateError) -> JobledgerError:
    return JobledgerError(f"A newer jobledger wrote job {job_id}: {error}", "Upgrade this one.")
