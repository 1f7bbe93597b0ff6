"""Prunes an SQLite file. Each batch is one transaction, in which its jobs are checked to be unchanged."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from jobledger_consumers.stores.protocols import Expired, ExpiredJob, Revision, SourceRecord
from jobledger_runtime.storage.sqlite import Database

_SECONDS = """strftime('%s', "timestamp") + 0"""
_IS_RECENT = f"coalesce({_SECONDS} >= :cutoff, 0)"
_IS_OLD = {
    "jobs": f"state = 'finished' AND NOT {_IS_RECENT}",
    "runs": f"ended IS NOT NULL AND NOT {_IS_RECENT}",
    "samples": f"NOT {_IS_RECENT}",
}
# A sample's id begins with its job's, and the range ends at the character after the separator.
_IS_OF_JOB = {"runs": "job = :job", "samples": "id BETWEEN :job || '#' AND :job || '$' AND job = :job"}
_DAGS_IN_USE = f"""
    SELECT dag_parent, dag_root FROM jobs WHERE dag_parent IS NOT NULL AND NOT ({_IS_OLD["jobs"]})
    UNION SELECT dag_parent, dag_root FROM runs WHERE dag_parent IS NOT NULL AND NOT ({_IS_OLD["runs"]})
    UNION SELECT id, NULL FROM jobs WHERE dag_cluster_id IS NOT NULL AND NOT ({_IS_OLD["jobs"]})
"""
_SUB_DAGS = "SELECT id, dag_parent FROM jobs WHERE dag_cluster_id IS NOT NULL AND dag_parent IS NOT NULL"
_STATES_WITHOUT_RECORD = f"""
    SELECT id FROM fold_states WHERE id NOT IN (SELECT id FROM jobs)
    AND NOT EXISTS (SELECT 1 FROM runs WHERE job = fold_states.id AND {_IS_RECENT})
"""


class SqlitePruner:
    """The `Pruner` of an SQLite file."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def prepare(self, kinds: Collection[str], *, dry_run: bool) -> None:
        """A killed `prune` leaves nothing behind, and every record can be seen."""

    def dags_in_use(self, cutoff: int) -> Iterator[str | None]:
        return chain.from_iterable(self._database.rows(_DAGS_IN_USE, {"cutoff": cutoff}))

    def sub_dags(self) -> Iterator[tuple[str, str]]:
        return self._database.rows(_SUB_DAGS)

    def old_details(self, kind: str, cutoff: int) -> Iterator[tuple[str, int]]:
        query = f"SELECT job, count(*) FROM {kind} WHERE {_IS_OLD[kind]} GROUP BY job"
        # All at once, here and below: a query left open would keep us from writing after any other writer.
        return iter(list(self._database.rows(query, {"cutoff": cutoff})))

    def old_jobs(self, cutoff: int) -> Iterator[str]:
        return self._ids(f"SELECT id FROM jobs WHERE {_IS_OLD['jobs']}", cutoff)

    def states_without_record(self, cutoff: int) -> Iterator[str]:
        return self._ids(_STATES_WITHOUT_RECORD, cutoff)

    def drop_details(self, kind: str, jobs: Sequence[Expired], cutoff: int) -> int:
        with self._database.transaction() as connection:
            unchanged = [job for job in jobs if _revision(connection, job.deciding_id) == job.revision]
            return sum(_drop_details(connection, kind, job.id, cutoff) for job in unchanged)

    def drop_jobs(self, jobs: Sequence[ExpiredJob], runs_cutoff: int) -> Counter[str]:
        dropped: Counter[str] = Counter()
        with self._database.transaction() as connection:
            for job in jobs:
                state, revision = job.stored
                if _revision(connection, state.id) != revision:
                    continue
                dropped["jobs"] += connection.execute("DELETE FROM jobs WHERE id = ?", (state.id,)).rowcount
                if job.drops_state:
                    dropped["runs"] += _drop_details(connection, "runs", state.id, runs_cutoff)
                    connection.execute("DELETE FROM fold_states WHERE id = ?", (state.id,))
        return dropped

    def drop_source_records(self, kind: str, records: Sequence[SourceRecord]) -> int:
        values = [(record.id, int(record.timestamp.timestamp())) for record in records]
        with self._database.transaction() as connection:
            return connection.executemany(f"DELETE FROM {kind} WHERE id = ? AND {_SECONDS} <= ?", values).rowcount

    def delete_empty_indices(self, cutoffs: object, planned: object, *, dry_run: bool) -> dict[str, str]:
        return {}

    def _ids(self, query: str, cutoff: int) -> Iterator[str]:
        return iter([job_id for (job_id,) in self._database.rows(query, {"cutoff": cutoff})])


def _revision(connection: sqlite3.Connection, job_id: str) -> Revision | None:
    row: Revision | None = connection.execute("SELECT revision FROM fold_states WHERE id = ?", (job_id,)).fetchone()
    return row


def _drop_details(connection: sqlite3.Connection, kind: str, job_id: str, cutoff: int) -> int:
    statement = f"DELETE FROM {kind} WHERE {_IS_OF_JOB[kind]} AND {_IS_OLD[kind]}"
    return connection.execute(statement, {"job": job_id, "cutoff": cutoff}).rowcount
