"""The store that keeps records in one SQLite file. A batch of jobs is written in one transaction."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.policy import NO_POLICY, Policy
from jobledger_consumers.ledger.state import JobState, encode_state
from jobledger_consumers.stores import protocols
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import (
    JobOutline,
    JobWrite,
    PolicyVersion,
    Record,
    SourceRecord,
    StoredJob,
    read_state,
)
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
from jobledger_consumers.stores.sqlite import listing, totals
from jobledger_consumers.stores.sqlite.conditions import Clauses, time_text
from jobledger_consumers.stores.sqlite.damage_watch import DamageWatch
from jobledger_consumers.stores.sqlite.erasing import SqliteEraser
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.stores.sqlite.pruning import SqlitePruner
from jobledger_consumers.stores.sqlite.tables import TABLES
from jobledger_runtime.storage.sqlite import Database, damaged
from jobledger_runtime.storage.state_files import SavedState
from jobledger_schemas.ids import EVENT_LOG_PREFIX
from jobledger_schemas.records import JobRecord, ReadingRecord, RunRecord, SampleRecord

# In one statement, as any build of SQLite allows.
_MAX_VARIABLES = 999
_JOBS = TABLES[JobRecord]
_RUNS = TABLES[RunRecord]
_SAMPLES = TABLES[SampleRecord]
_OUTLINES = f"SELECT {', '.join(JobOutline._fields)} FROM jobs"
# Each range ends at the character after the separator.
_NUMBERED = f"""{_OUTLINES} WHERE (job_id = :number OR job_id BETWEEN :number || '.' AND :number || '/'
    OR array_id = :number OR array_id BETWEEN :number || '.' AND :number || '/')
    AND (:scheduler IS NULL OR scheduler = :scheduler) ORDER BY +id"""
_SAMPLES_OF = f"{_SAMPLES.select} WHERE id BETWEEN :job || '#' AND :job || '$' AND job = :job ORDER BY id"
_STATES = "SELECT id, revision, fold_states.state, ad FROM fold_states LEFT JOIN jobs USING (id)"
_EVENT_LOG_IDS = "jobs.id >= :prefix AND jobs.id < :prefix || x'ff'"
_JOBS_OF = """
    SELECT 1 FROM jobs
    WHERE {} AND (scheduler IN (:name, :host) OR substr(scheduler, -1 - length(:name)) = '@' || :name) LIMIT 1
"""
# CROSS keeps the order of the join, so that each number is looked up in the index.
_SUBMISSIONS = f"""
    SELECT 1 FROM json_each(:submissions) CROSS JOIN jobs
    WHERE {{}} AND job_id = json_extract(value, '$[0]')
    AND abs(strftime('%s', submit_time) - json_extract(value, '$[1]')) <= {protocols.SAME_SUBMISSION_SECONDS} LIMIT 1
"""
_SUBMITTED_AS = f"""
    SELECT jobs.{", ".join(JobOutline._fields)} FROM json_each(:submissions) CROSS JOIN jobs
    WHERE job_id BETWEEN json_extract(value, '$[0]') AND json_extract(value, '$[0]') || '/'
    AND strftime('%s', submit_time) + 0 = json_extract(value, '$[1]') ORDER BY +jobs.id
"""
_CREATE_STATE = "INSERT OR IGNORE INTO fold_states (state, id, revision) VALUES (?, ?, 1)"
_UPDATE_STATE = "UPDATE fold_states SET state = ?, revision = revision + 1 WHERE id = ? AND revision = ?"
_FIRST_TIME = """
    SELECT strftime('%s', min(time)) FROM (
        SELECT min(start_time) AS time FROM runs WHERE {runs}
        UNION ALL SELECT min("timestamp") FROM runs WHERE {runs}
        UNION ALL SELECT min("timestamp") FROM jobs WHERE failure_class IS NOT NULL AND {jobs}
        UNION ALL SELECT min("timestamp") FROM jobs WHERE hold_classes != '[]' AND {jobs}
    )
"""
_LAST_TIME = """
    SELECT strftime('%s', max(time)) + 0 FROM (
        SELECT max("timestamp") AS time FROM runs INDEXED BY runs_by_time
        WHERE scheduler = :scheduler AND "timestamp" <= :until
        UNION ALL SELECT max(last_seen_time) FROM runs INDEXED BY runs_under_way
        WHERE ended IS NULL AND scheduler = :scheduler AND last_seen_time <= :until
        UNION ALL SELECT max("timestamp") FROM jobs INDEXED BY jobs_in_queue
        WHERE outcome IS NULL AND scheduler = :scheduler AND "timestamp" <= :until
    )
"""
_IDS_SINCE = """
    SELECT id FROM jobs WHERE id > :after AND NOT coalesce(strftime('%s', end_time) + 0 < :since, 0)
    ORDER BY id LIMIT 1000
"""
_TOTALS = """
    SELECT owner, count(*), total(outcome = 'succeeded'), total(outcome = 'failed'), total(outcome = 'removed'),
           total(state != 'finished'), total(flags != '[]'), total(run_count), total(core_seconds), total(cpu_seconds)
    FROM jobs NOT INDEXED GROUP BY owner ORDER BY total(core_seconds) DESC, owner
"""

_Decoded = TypeVar("_Decoded")


class OwnerTotals(NamedTuple):
    """One owner's row in the summary that `ingest` prints."""

    owner: str | None
    jobs: float
    succeeded: float
    failed: float
    removed: float
    unfinished: float
    flagged: float
    runs: float
    core_seconds: float
    cpu_seconds: float


class SqliteStore:
    """The `Store` for one machine. Unless it is opened as `writable`, it neither creates nor migrates the file."""

    max_writers = 1

    def __init__(
        self,
        path: Path,
        settings_policy: Policy = NO_POLICY,
        *,
        writable: bool,
        read_only: bool = False,
        damage_watch: DamageWatch | None = None,
    ) -> None:
        self.settings_policy = settings_policy
        self.known_policies: Sequence[PolicyVersion] = ()
        self.known_erasures = Erasures()
        self._damage_watch = damage_watch
        self._database = Database(path, LEDGER, writable=writable, read_only=read_only)

    def __str__(self) -> str:
        return str(self._database.path)

    def close(self) -> None:
        self._database.close()

    def require_reachable(self) -> None:
        """A file that is open is reachable."""

    def require_undamaged(self, kinds: Sequence[str] = ()) -> None:
        (self._damage_watch if self._damage_watch and kinds else self._database).require_undamaged(kinds)

    def refresh(self) -> None:
        """What is written can be read at once."""

    def identity(self) -> str:
        return self._database.identity()

    def fetch(self, job_ids: Collection[str]) -> dict[str, StoredJob]:
        stored: dict[str, StoredJob] = {}
        for ids in batched(job_ids, _MAX_VARIABLES):
            rows = self._database.rows(f"{_STATES} WHERE id IN ({','.join('?' * len(ids))})", ids)
            stored.update(self._decoded(_id_and_job, rows))
        return stored

    def write(self, writes: Sequence[JobWrite]) -> list[str]:
        stored = []
        conflicts = []
        with self._database.transaction() as connection:
            for write in writes:
                values = (encode_state(write.state).decode(), write.state.id, *(write.revision or ()))
                if connection.execute(_UPDATE_STATE if write.revision else _CREATE_STATE, values).rowcount:
                    stored.append(write)
                else:
                    conflicts.append(write.state.id)
            _JOBS.upsert(connection, [write.record for write in stored if write.record])
            _RUNS.upsert(connection, [run for write in stored for run in write.changed_runs])
            aliases = [(write.state.id,) for write in stored if write.record is None]
            connection.executemany("DELETE FROM jobs WHERE id = ?", aliases)
            dropped_runs = [(run_id,) for write in stored for run_id in write.dropped_run_ids]
            connection.executemany("DELETE FROM runs WHERE id = ?", dropped_runs)
        return conflicts

    def add_source_records(self, records: Sequence[SourceRecord]) -> None:
        with self._database.transaction() as connection:
            for record in records:
                TABLES[type(record)].upsert(connection, [record], only_if='excluded."timestamp" >= "timestamp"')

    def add_samples(self, samples: Sequence[SampleRecord]) -> None:
        with self._database.transaction() as connection:
            _SAMPLES.upsert(connection, samples)

    def has_jobs_of(self, scheduler: str, *, from_event_logs: bool) -> bool:
        host = scheduler.rpartition("@")[2]
        return self._has_job(_JOBS_OF, from_event_logs=from_event_logs, name=scheduler, host=host)

    def has_any_submission(self, submissions: Sequence[tuple[str, int]], *, from_event_logs: bool) -> bool:
        pairs = msgspec.json.encode(submissions).decode()
        return self._has_job(_SUBMISSIONS, from_event_logs=from_event_logs, submissions=pairs)

    def jobs_submitted_as(self, submissions: Sequence[tuple[str, int]]) -> Iterator[JobOutline]:
        pairs = msgspec.json.encode(submissions).decode()
        return map(JobOutline._make, self._database.rows(_SUBMITTED_AS, {"submissions": pairs}))

    def has_event_logs(self) -> bool:
        return self._has_job("SELECT 1 FROM jobs WHERE {} LIMIT 1", from_event_logs=True)

    def _has_job(self, query: str, *, from_event_logs: bool, **values: str | int) -> bool:
        query = query.format(_EVENT_LOG_IDS if from_event_logs else f"NOT ({_EVENT_LOG_IDS})")
        return bool(list(self._database.rows(query, values | {"prefix": EVENT_LOG_PREFIX})))

    def records(self, record_class: type[Record]) -> Iterator[Record]:
        table = TABLES[record_class]
        return self._decoded(table.record, self._database.rows(f"{table.select} ORDER BY id"))

    def states(self) -> Iterator[JobState]:
        return (job.state for _, job in self._decoded(_id_and_job, self._database.rows(f"{_STATES} ORDER BY id")))

    def look_up(self, record_class: type[Record], job_of: Mapping[str, str]) -> dict[str, Record]:
        table = TABLES[record_class]
        rows = (row for each in job_of for row in self._database.rows(f"{table.select} WHERE id = ?", (each,)))
        return {record.id: record for record in self._decoded(table.record, rows)}

    def job_ids(self, since: int | None) -> Iterator[str]:
        # By the page: a query left open would keep us from writing after any other writer.
        page = [("",)]
        while page := list(self._database.rows(_IDS_SINCE, {"after": page[-1][0], "since": since})):
            yield from (job_id for (job_id,) in page)

    def jobs_numbered(self, number: str, scheduler: str | None) -> Iterator[JobOutline]:
        return map(JobOutline._make, self._database.rows(_NUMBERED, {"number": number, "scheduler": scheduler}))

    def jobs_submitted_by(self, dag_ids: Collection[str]) -> Iterator[JobOutline]:
        query = f"{_OUTLINES} WHERE dag_parent = :dag"
        return (JobOutline._make(row) for dag_id in dag_ids for row in self._database.rows(query, {"dag": dag_id}))

    def newest_jobs(self, query: JobQuery) -> Iterator[JobRecord]:
        return self._decoded(_JOBS.record, listing.newest_rows(self._database, query, _JOBS.columns))

    def newest_traits(self, query: JobQuery) -> Iterator[JobTraits]:
        return self._decoded(listing.traits_of, listing.newest_rows(self._database, query, listing.TRAITS))

    def finished_jobs(self, start: int, end: int) -> Iterator[FinishedJob]:
        return listing.finished_jobs(self._database, start, end)

    def samples_of(self, job_id: str) -> Iterator[SampleRecord]:
        return self._decoded(_SAMPLES.record, self._database.rows(_SAMPLES_OF, {"job": job_id}))

    def readings(self, start: int, end: int) -> Iterator[ReadingRecord]:
        table = TABLES[ReadingRecord]
        query = f"{table.select} WHERE start_time >= ? AND start_time < ?"
        return self._decoded(table.record, self._database.rows(query, (time_text(start), time_text(end))))

    def totals(self, query: AggregateQuery) -> list[Bucket]:
        return totals.totals(self._database, query).steps

    def split_totals(self, query: AggregateQuery, present: Present) -> Split:
        return totals.totals(self._database, query, present)

    def runs_where(self, where: Sequence[Condition], since: int) -> Iterator[RunRecord]:
        return self._decoded(_RUNS.record, totals.run_rows(self._database, where, since))

    def first_time(self, where: Sequence[Condition] = ()) -> int | None:
        # The same conditions give both the same values.
        runs, jobs = Clauses("runs"), Clauses("jobs")
        query = _FIRST_TIME.format(runs=runs.all_of(*where), jobs=jobs.all_of(*where))
        ((seconds,),) = self._database.rows(query, runs.values)
        return None if seconds is None else int(seconds)

    def last_time(self, scheduler: str, until: int) -> int | None:
        ((seconds,),) = self._database.rows(_LAST_TIME, {"scheduler": scheduler, "until": time_text(until)})
        return None if seconds is None else int(seconds)

    def totals_by_owner(self) -> list[OwnerTotals]:
        """Adds up all jobs by their owner, with the largest users first."""
        return list(map(OwnerTotals._make, self._database.rows(_TOTALS)))

    def eraser(self) -> SqliteEraser:
        return SqliteEraser(self._database)

    def pruner(self) -> SqlitePruner:
        return SqlitePruner(self._database)

    def document(self, document_id: str) -> bytes | None:
        rows = list(self._database.rows("SELECT CAST(body AS BLOB) FROM billing WHERE id = ?", (document_id,)))
        return bytes(rows[0][0]) if rows else None

    def add_document(self, document_id: str, body: bytes) -> bool:
        with self._database.transaction() as connection:
            added = connection.execute("INSERT OR IGNORE INTO billing VALUES (?, ?)", (document_id, body.decode()))
            return added.rowcount == 1

    def documents(self) -> Iterator[tuple[str, bytes]]:
        return self._database.rows("SELECT id, CAST(body AS BLOB) FROM billing ORDER BY id")

    def checkpoint_of(self, source: str) -> SavedState:
        return _CheckpointRow(self._database, source)

    def _decoded(self, decode: Callable[[Sequence[Any]], _Decoded], rows: Iterable[Any]) -> Iterator[_Decoded]:
        """SQLite does not notice damage inside a value. That shows only here, when a row is decoded."""
        try:
            yield from map(decode, rows)
        except msgspec.DecodeError as error:
            raise damaged(self._database.path, LEDGER, f"a record cannot be read ({error})") from error


def _id_and_job(row: Sequence[Any]) -> tuple[str, StoredJob]:
    job_id, revision, state, ad = row
    return job_id, StoredJob(read_state(job_id, state, msgspec.json.decode(ad or "{}")), (revision,))


@dataclass
class _CheckpointRow:
    """Keeps a source's checkpoint in one row beside the records."""

    database: Database
    source: str

    def __str__(self) -> str:
        return f"the table checkpoints of {self.database.path}"

    def load(self) -> bytes | None:
        rows = list(self.database.rows("SELECT checkpoint FROM checkpoints WHERE source = ?", (self.source,)))
        return bytes(rows[0][0]) if rows else None

    def save(self, value: bytes) -> None:
        with self.database.transaction() as connection:
            connection.execute("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", (self.source, value))
