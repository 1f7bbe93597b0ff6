"""Messages that wait on disk, in order, within a size limit."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.storage.state_files import create_private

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
    key: bytes
    value: bytes
    # When the queue is full, all others go before the first of these does.
    precious: bool = False


class DiskQueue:
    """For one process. Each call is durable and whole, or raises UnavailableError."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path, self._most_bytes = path, most_bytes
        self.messages = self.bytes = self.dropped = 0
        # What the caller has been given may yet be delivered, so it is never dropped.
        self._given = 0
        try:
            self._open()
        except (OSError, sqlite3.Error) as error:
            self._recover(error)

    def close(self) -> None:
        self._database.close()

    def append(self, messages: Sequence[Queued]) -> None:
        count = self.messages + len(messages)
        size = self.bytes + sum(len(message.key) + len(message.value) for message in messages)
        with self._transaction() as database:
            database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", messages)
            doomed = []
            if size > self._most_bytes:
                query = f"SELECT number, {_SIZE} FROM messages WHERE number > ? ORDER BY precious, number"
                rows = database.execute(query, [self._given])
                while size > self._most_bytes and (row := rows.fetchone()):
                    doomed.append(row[:1])
                    size -= row[1]
                rows.close()
                database.executemany("DELETE FROM messages WHERE number = ?", doomed)
        self.messages, self.bytes, self.dropped = count - len(doomed), size, self.dropped + len(doomed)

    def take(self, most: int) -> list[tuple[int, bytes, bytes]]:
        """The number, key and value of the next messages. They stay until they are removed."""
        with self._transaction() as database:
            query = "SELECT number, key, value FROM messages WHERE number > ? ORDER BY number LIMIT ?"
            rows = database.execute(query, [self._given, most]).fetchall()
        self._given = rows[-1][0] if rows else self._given
        return rows

    def remove_through(self, number: int) -> None:
        with self._transaction() as database:
            count, size = self._measure(number)
            database.execute("DELETE FROM messages WHERE number <= ?", [number])
        self.messages, self.bytes = self.messages - count, self.bytes - size

    def _open(self) -> None:
        create_private(self._path)
        self._database = sqlite3.connect(self._path)
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise JobledgerError(
                f"The queue {self._path} has format {version}, and this release reads up to {VERSION}",
                "Run the release that wrote it, or remove it and lose what waits there.",
            )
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
            f"Cannot use the queue {self._path}: {error}", "Free some space there, or mend its permissions."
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
                self._database.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?)", [self._given])
        except (OSError, sqlite3.Error):
            raise unavailable from error
