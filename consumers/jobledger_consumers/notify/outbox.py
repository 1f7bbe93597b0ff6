"""The outbox is an SQLite file that keeps notifications from when they are known until they are delivered."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from jobledger_consumers.ledger.erasure.records import Erasures
from jobledger_consumers.ledger.samples import CLOCK_SLACK_SECONDS, merge_summary
from jobledger_consumers.ledger.state import SampleSummary
from jobledger_consumers.notify.erasing import erased_body, erased_summary, owner_of_alias
from jobledger_consumers.stores.erasures import decode_erasure
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.storage.sqlite import Database, Layout
from jobledger_runtime.storage.state_files import create_private
from jobledger_schemas.events import NEWS_SECONDS

OUTBOX_VERSION = 1
# Longer than the events topic keeps a message.
REMEMBERED_SECONDS = 15 * 86_400
_KEY_SLICES = 4096
OUTBOX = Layout(
    noun="outbox",
    application_id=b"jobo",
    version=OUTBOX_VERSION,
    statements=(
        # What happened before `since` is not announced to the endpoint.
        "CREATE TABLE endpoints (number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, since REAL NOT NULL)",
        # `due` is null once a notification is given up.
        """CREATE TABLE notices (
            number INTEGER PRIMARY KEY AUTOINCREMENT, endpoint TEXT NOT NULL, key BLOB NOT NULL, type TEXT NOT NULL,
            job TEXT NOT NULL, run_start_time INTEGER, read_time REAL NOT NULL, due REAL,
            awaits_metrics INTEGER NOT NULL, attempts INTEGER NOT NULL DEFAULT 0, failing_since REAL, problem TEXT,
            body BLOB NOT NULL
        )""",
        "CREATE INDEX notices_by_turn ON notices (endpoint, attempts > 0, due)",
        "CREATE INDEX notices_awaiting_metrics ON notices (job) WHERE awaits_metrics",
        # The notifications that each endpoint has been queued, so that an event that comes again queues none.
        "CREATE TABLE heard (key BLOB, endpoint INTEGER, time INTEGER, PRIMARY KEY (key, endpoint)) WITHOUT ROWID",
        "CREATE TABLE aliases (alias TEXT, owner TEXT, id TEXT NOT NULL, PRIMARY KEY (alias, owner))",
        # Each job's sample summaries, as JSON.
        "CREATE TABLE watches (job TEXT PRIMARY KEY, time REAL NOT NULL, watches BLOB NOT NULL)",
        "CREATE INDEX watches_by_time ON watches (time)",
    ),
    if_missing="`notify` or `run` makes it when it starts with [[webhooks]]; check state_dir or --db.",
    if_foreign="Move it away.",
)
# Made at the first erasure. With it a notifier knows of them even if it starts while the store is unreachable.
_ERASURES = "CREATE TABLE IF NOT EXISTS erasures (erasure BLOB PRIMARY KEY)"
_CHOSEN = "(:endpoint IS NULL OR endpoint = :endpoint) AND (:key IS NULL OR key = :key) AND (:all OR due IS NULL)"


class NewNotice(NamedTuple):
    """A notification for one endpoint, as it is added to the outbox."""

    endpoint: str
    key: bytes
    type: str
    job: str
    run_start_time: int | None
    read_time: float
    due: float
    awaits_metrics: bool
    body: bytes


class OutboxEntry(NamedTuple):
    """A notification in the outbox, with the state of its delivery."""

    number: int
    endpoint: str
    key: bytes
    type: str
    job: str
    run_start_time: int | None
    read_time: float
    due: float | None
    attempts: int
    failing_since: float | None
    problem: str | None
    body: bytes


class Choice(NamedTuple):
    """Selects notifications for a command: those given up, or all; of one endpoint, or with one id."""

    endpoint: str | None = None
    key: bytes | None = None
    all: bool = False


class Backlog(NamedTuple):
    """How many notifications the outbox has for one endpoint."""

    waiting: int = 0
    given_up: int = 0


_ENTRIES = f"SELECT {', '.join(OutboxEntry._fields)} FROM notices"
_ADD = f"INSERT INTO notices ({', '.join(NewNotice._fields)}) VALUES ({', '.join('?' * len(NewNotice._fields))})"


class Outbox:
    """One thread's connection to the outbox. Any call may raise UnavailableError, and can then be repeated."""

    def __init__(self, path: Path, *, create: bool) -> None:
        if create:
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                # Bodies can hold environment variables.
                create_private(path)
            except OSError as error:
                remedy = "Let this account write that folder, or name another."
                raise JobledgerError(f"Cannot make the outbox {path}: {error.strerror}", remedy) from error
        self._database = Database(path, OUTBOX, writable=create)

    def close(self) -> None:
        self._database.close()

    def identity(self) -> str:
        return self._database.identity()

    def register(self, endpoints: Iterable[str], now: float) -> dict[str, int]:
        """Notes when each endpoint was first configured. Returns a lasting number for each."""
        with self._database.transaction() as connection:
            rows = ((name, now - NEWS_SECONDS) for name in endpoints)
            connection.executemany("INSERT OR IGNORE INTO endpoints (name, since) VALUES (?, ?)", rows)
        return dict(self._database.rows("SELECT name, number FROM endpoints"))

    def earliest_times(self) -> dict[str, float]:
        """For each endpoint, the time before which nothing is announced to it."""
        return dict(self._database.rows("SELECT name, since FROM endpoints"))

    def add(self, notifications: Sequence[NewNotice], now: float) -> list[NewNotice]:
        """Queues those that their endpoint has not had before, and returns them."""
        with self._database.transaction() as connection:
            mark = "INSERT OR IGNORE INTO heard SELECT ?, number, ? FROM endpoints WHERE name = ?"
            added = [
                each for each in notifications if connection.execute(mark, (each.key, int(now), each.endpoint)).rowcount
            ]
            connection.executemany(_ADD, added)
            for job in {each.job for each in added if each.awaits_metrics}:
                self._release_if_sampled(connection, job, now)
        return added

    def add_summaries(self, summaries: Iterable[tuple[str, SampleSummary]], now: float) -> None:
        with self._database.transaction() as connection:
            for job, summary in summaries:
                encoded = msgspec.json.encode(merge_summary(self.summaries_of(job), summary))
                connection.execute("INSERT OR REPLACE INTO watches VALUES (?, ?, ?)", (job, now, encoded))
                self._release_if_sampled(connection, job, now)

    def summaries_of(self, job: str) -> list[SampleSummary]:
        rows = self._database.rows("SELECT watches FROM watches WHERE job = ?", (job,))
        return [each for (encoded,) in rows for each in msgspec.json.decode(encoded, type=list[SampleSummary])]

    def add_alias(self, alias: str, owner: str | None, true_id: str) -> None:
        with self._database.transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)", (alias, owner or "", true_id))

    def true_id(self, job: str, owner: str | None) -> str:
        rows = list(self._database.rows("SELECT id FROM aliases WHERE alias = ? AND owner = ?", (job, owner or "")))
        return str(rows[0][0]) if rows else job

    def due(
        self, endpoint: str, now: float, limit: int, except_for: Collection[int], *, retries: bool
    ) -> list[OutboxEntry]:
        """The endpoint's retries, or its first attempts, that are due, the longest due first."""
        query = f"""{_ENTRIES} WHERE endpoint = ? AND attempts > 0 = ? AND due <= ?
            AND number NOT IN (SELECT value FROM json_each(?)) ORDER BY due LIMIT ?"""
        values = (endpoint, retries, now, str(list(except_for)), limit)
        return list(map(OutboxEntry._make, self._database.rows(query, values))) if limit > 0 else []

    def settle(self, delivered: Iterable[OutboxEntry], failed: Iterable[OutboxEntry]) -> None:
        """Deletes those that were delivered, and stores the next attempt and the problem of those that failed."""
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM notices WHERE number = ?", ((each.number,) for each in delivered))
            connection.executemany(
                "UPDATE notices SET due = ?, attempts = ?, failing_since = ?, problem = ?, awaits_metrics = 0 "
                "WHERE number = ?",
                ((each.due, each.attempts, each.failing_since, each.problem, each.number) for each in failed),
            )

    def backlogs(self) -> dict[str, Backlog]:
        rows = self._database.rows("SELECT endpoint, count(due), count(*) - count(due) FROM notices GROUP BY endpoint")
        return {name: Backlog(*counts) for name, *counts in rows}

    def delayed_since(self) -> dict[str, float]:
        """For each endpoint, the earliest time from which a waiting notification has been failing, or else due."""
        query = "SELECT endpoint, min(ifnull(failing_since, due)) FROM notices WHERE due IS NOT NULL GROUP BY endpoint"
        return dict(self._database.rows(query))

    def entries(self, choice: Choice) -> Iterator[OutboxEntry]:
        rows = self._database.rows(f"{_ENTRIES} WHERE {_CHOSEN} ORDER BY number", choice._asdict())
        return map(OutboxEntry._make, rows)

    def resend(self, choice: Choice, now: float) -> int:
        change = f"UPDATE notices SET due = :now, attempts = 0, failing_since = NULL WHERE {_CHOSEN}"
        with self._database.transaction() as connection:
            return connection.execute(change, choice._asdict() | {"now": now}).rowcount

    def discard(self, choice: Choice) -> int:
        with self._database.transaction() as connection:
            return connection.execute(f"DELETE FROM notices WHERE {_CHOSEN}", choice._asdict()).rowcount

    def forget_old(self, now: float, round_number: int) -> None:
        """Forgets the old ids in one slice of the keys, another in each round, and old sample summaries.

        What is forgotten is from then on too old to announce, so call it only when no event is waiting.
        """
        before = now - REMEMBERED_SECONDS
        width = 2**16 // _KEY_SLICES
        first_prefix = round_number % _KEY_SLICES * width
        keys = first_prefix.to_bytes(2), (first_prefix + width - 1).to_bytes(2) + b"\xff" * 14
        with self._database.transaction() as connection:
            forgotten = connection.execute("DELETE FROM heard WHERE key BETWEEN ? AND ? AND time < ?", (*keys, before))
            if forgotten.rowcount:
                connection.execute("UPDATE endpoints SET since = ? WHERE since < ?", (before, before))
            connection.execute("DELETE FROM watches WHERE time < ?", (before,))

    def erasures(self) -> Erasures:
        """Those that `erase` has applied."""
        if not list(self._database.rows("SELECT 1 FROM sqlite_master WHERE name = 'erasures'")):
            return Erasures()
        rows = self._database.rows("SELECT erasure FROM erasures")
        return Erasures(decode_erasure(body, f"An erasure in {self._database.path}") for (body,) in rows)

    def erase(self, erasures: Erasures) -> None:
        """Takes these people out of all that is kept, and remembers them."""
        with self._database.transaction() as connection:
            connection.execute(_ERASURES)
            encoded = (msgspec.json.encode(each, order="deterministic") for each in erasures.all)
            connection.executemany("INSERT OR IGNORE INTO erasures VALUES (?)", zip(encoded))
            notices = connection.execute("SELECT number, job, body FROM notices")
            bodies = [(new, key) for key, job, old in notices if (new := erased_body(job, old, erasures)) != old]
            # An endpoint's answer may repeat the body.
            connection.executemany("UPDATE notices SET body = ?, problem = NULL WHERE number = ?", bodies)
            for (job,) in connection.execute("SELECT job FROM watches").fetchall():
                summaries = self.summaries_of(job)
                if (kept := [erased_summary(job, each, erasures) for each in summaries]) != summaries:
                    connection.execute("UPDATE watches SET watches = ? WHERE job = ?", (msgspec.json.encode(kept), job))
            owners = [owner for (owner,) in connection.execute("SELECT DISTINCT owner FROM aliases")]
            renamed = ((owner_of_alias(owner, erasures), owner) for owner in owners)
            connection.executemany("UPDATE OR REPLACE aliases SET owner = ? WHERE owner = ?", renamed)

    def purge(self) -> None:
        """Takes what was delivered or erased out of the file."""
        self._database.purge()

    def _release_if_sampled(self, connection: sqlite3.Connection, job: str, now: float) -> None:
        """Makes due the notifications that waited for a run's last sample, once every node has sent it."""
        summaries = self.summaries_of(job)
        still_sampled = {each.run_start_time for each in summaries if not each.summary.final}
        # The nodes of a parallel run may each give a slightly different start.
        complete = {
            each.run_start_time
            for each in summaries
            if all(abs(each.run_start_time - start) > CLOCK_SLACK_SECONDS for start in still_sampled)
        }
        connection.executemany(
            "UPDATE notices SET due = ?, awaits_metrics = 0 WHERE job = ? AND awaits_metrics AND run_start_time <= ?",
            ((now, job, start_time + CLOCK_SLACK_SECONDS) for start_time in complete),
        )
