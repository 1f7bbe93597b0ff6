"""Keeps messages on disk, in order, within a size limit.

The queue is an SQLite file, but no `sqlite.Database`: it has no application id and no identity, and when it is damaged
it starts again empty instead of stopping the service.
"""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.storage.state_files import create_private
from jobledger_runtime.versions import require_known_format

VERSION = 1
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_TABLES = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE messages (number INTEGER PRIMARY KEY AUTOINCREMENT, key BLOB, value BLOB, precious INTEGER);
CREATE INDEX first_to_go ON messages (precious, number);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_SIZE = "length(key) + length(value)"


class Queued(NamedTuple):
    """A message in the queue."""

    key: bytes
    value: bytes
    # When the queue is full, all other messages are dropped before any precious one.
    precious: bool = False


class DiskQueue:
    """A queue for one process. Each call is durable and atomic, or raises UnavailableError."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self.messages = self.bytes = self.dropped = 0
        # Messages up to this number may yet be delivered, so they are never dropped.
        self._last_taken = 0
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            self._recover(error)

    def close(self) -> None:
        self._database.close()

    def append(self, messages: Sequence[Queued]) -> None:
        """Add the messages, and then drop the oldest until the queue is within its limit."""
        size = self.bytes + sum(len(message.key) + len(message.value) for message in messages)
        with self._transaction() as database:
            database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", messages)
            dropped = []
            if size > self._max_bytes:
                query = f"SELECT number, {_SIZE} FROM messages WHERE number > ? ORDER BY precious, number"
                rows = database.execute(query, [self._last_taken])
                while size > self._max_bytes and (row := rows.fetchone()):
                    dropped.append(row[:1])
                    size -= row[1]
                rows.close()
                database.executemany("DELETE FROM messages WHERE number = ?", dropped)
        self.messages += len(messages) - len(dropped)
        self.bytes = size
        self.dropped += len(dropped)

    def take(self, limit: int) -> list[tuple[int, bytes, bytes]]:
        """Return the number, key and value of the next messages. They stay on disk until they are removed."""
        with self._transaction() as database:
            query = "SELECT number, key, value FROM messages WHERE number > ? ORDER BY number LIMIT ?"
            rows = database.execute(query, [self._last_taken, limit]).fetchall()
        self._last_taken = rows[-1][0] if rows else self._last_taken
        return rows

    def remove_through(self, number: int) -> None:
        with self._transaction() as database:
            count, size = self._measure(number)
            database.execute("DELETE FROM messages WHERE number <= ?", [number])
        self.messages -= count
        self.bytes -= size

    def _open(self) -> None:
        create_private(self._path)
        self._database = sqlite3.connect(self._path)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        remedy = "Run the release that wrote it, or remove it and lose what waits there."
        require_known_format(f"The queue {self._path}", version, VERSION, remedy)
        if not version:
            self._database.executescript(_TABLES)
        self.messages, self.bytes = self._measure(2**63 - 1)

    def _measure(self, last: int) -> tuple[int, int]:
        query = f"SELECT count(*), total({_SIZE}) FROM messages WHERE number <= ?"
        count, size = self._database.execute(query, [last]).fetchone()
        return count, int(size)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.Error as error:
            self._recover(error)
            raise UnavailableError(f"The queue {self._path} was damaged", "Check the disk.") from error

    def _recover(self, error: OSError | sqlite3.Error) -> None:
        """Begin again if the file is damaged; raise for anything else."""
        unavailable = UnavailableError(
            f"Cannot use the queue {self._path}: {error}", "Free some space there, or fix its permissions."
        )
        if getattr(error, "sqlite_errorcode", None) not in _DAMAGE:
            raise unavailable from error
        logging.getLogger(__name__).warning("The queue %s is damaged, and what waited there is lost", self._path)
        self._database.close()
        self.dropped += self.messages
        try:
            self._path.unlink()
            self._open()
            with self._database:
                # Numbers that the caller still holds must not come to mean new messages.
                self._database.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?)", [self._last_taken])
        except (OSError, sqlite3.Error):
            raise unavailable from error
