"""Opens an SQLite file: checks and migrates its format, chooses its journal, and puts its errors in plain words."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from jobledger_runtime.accounts import account_name
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.storage.state_files import create_private
from jobledger_runtime.versions import require_known_format

_BUSY_SECONDS = 10
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "auristor", "lustre", "gpfs", "ceph", "beegfs", "panfs", "fuse.")
_TRANSIENT_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Close the program that keeps it locked.",
    sqlite3.SQLITE_LOCKED: "Close the program that keeps it locked.",
    sqlite3.SQLITE_FULL: "Free some space on its disk.",
    sqlite3.SQLITE_IOERR: "Check its disk, and your quota there.",
}
_PERMANENT_REMEDIES = {
    sqlite3.SQLITE_CANTOPEN: "Check that its folder exists, and that this account may use the file.",
    sqlite3.SQLITE_READONLY: "Let this account write the file and its folder.",
}
_IF_DAMAGED = "Restore it from a backup, or move it away and start a new one; see docs/guides/one-machine.md."


class Layout(NamedTuple):
    """The description of one kind of database file, such as the ledger or the outbox."""

    # What messages call the file.
    noun: str
    application_id: bytes
    version: int
    statements: tuple[str, ...]
    # The remedies for a file that is missing, and for one of another kind.
    if_missing: str
    if_foreign: str
    # For each format after the first, the statements that make it of the one before. They never change once released.
    migrations: Mapping[int, tuple[str, ...]] = MappingProxyType({})


class OlderFormatError(JobledgerError):
    """A file that was opened only to read has an older format. Only a writer migrates a file."""

    def __init__(self, path: Path, found: int, wanted: int) -> None:
        super().__init__(
            f"{path} has format {found}, and this release needs {wanted}",
            "Migrate it with `jobledger setup database`, given the same settings and --db.",
        )
        self.found = found
        self.wanted = wanted


class Database:
    """An open SQLite file of a known layout. A writer creates or migrates the file when it opens it.

    With `read_only`, SQLite itself refuses every write, even one that would clear up after a crash.
    """

    def __init__(self, path: Path, layout: Layout, *, writable: bool, read_only: bool = False) -> None:
        self._mode = "ro" if read_only else "rw"
        self.path = path
        self._layout = layout
        with ExitStack() as on_error, self.explained():
            if writable:
                create_private(path)
            elif not path.exists():
                raise JobledgerError(f"There is no {layout.noun} {path}", layout.if_missing)
            # Read-write even to read, so that SQLite can clear up after a crash; it falls back to read-only by itself.
            self.connection = on_error.enter_context(closing(self._connect()))
            if writable and self._is_empty():
                self._create()
            self._require_format(may_migrate=writable)
            if damage := missing_end(self.connection, path) or missing_table(self.connection, layout):
                raise damaged(path, layout, damage)
            if writable and not _is_on_network(path):
                # With a write-ahead log, someone's long query does not hold up new records. While another program
                # has the file open the switch may be refused, and the ordinary journal is just as safe.
                with suppress(sqlite3.OperationalError):
                    self.connection.execute("PRAGMA journal_mode = WAL")
                    # From its first read on, this connection keeps others from switching back.
                    self._known_version()
            self.connection.execute("PRAGMA synchronous = FULL")
            on_error.pop_all()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the errors of SQLite and of the system into a JobledgerError with a remedy."""
        try:
            yield
        except OSError as error:
            cause = f"Cannot use the {self._layout.noun} {self.path}: {error.strerror}"
            raise JobledgerError(cause, _PERMANENT_REMEDIES[sqlite3.SQLITE_CANTOPEN]) from error
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if damage := damage_behind(error):
                raise damaged(self.path, self._layout, damage) from error
            cause = f"Cannot use the {self._layout.noun} {self.path}: {error}"
            code = _primary_code(error)
            if code in _TRANSIENT_REMEDIES:
                raise UnavailableError(cause, _TRANSIENT_REMEDIES[code]) from error
            if code == sqlite3.SQLITE_CANTOPEN:
                require_readable(self.path, self._layout)
            remedy = self._layout.if_foreign if code == sqlite3.SQLITE_NOTADB else _PERMANENT_REMEDIES.get(code)
            raise JobledgerError(cause, remedy or _IF_DAMAGED) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit at the end unless there is an error."""
        with self.explained():
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                # A newer release may have migrated the file since we opened it.
                self._known_version()
                yield self.connection

    @contextmanager
    def readers(self, count: int) -> Iterator[list[sqlite3.Connection]]:
        """Open connections that all see the same records, for any threads. Yield just one if a writer came between."""
        with self.explained(), ExitStack() as cleanup:
            (before,) = self.rows("PRAGMA data_version")
            readers = [cleanup.enter_context(closing(self._connect())) for _ in range(count)]
            for reader in readers:
                reader.execute("BEGIN")
                reader.execute("SELECT name FROM identity").fetchall()
            yield readers if list(self.rows("PRAGMA data_version")) == [before] else readers[:1]

    def rows(self, query: str, values: Mapping[str, Any] | Sequence[Any] = ()) -> Iterator[Any]:
        with self.explained():
            # Not `yield from`: that would close the cursor of an abandoned listing after the database itself.
            for row in self.connection.execute(query, values):  # noqa: UP028
                yield row

    def identity(self) -> str:
        """Return a name that no other file has, except a copy."""
        ((name,),) = self.rows("SELECT name FROM identity")
        return str(name)

    def require_undamaged(self, tables: Sequence[str] = ()) -> None:
        """Read every page of those tables and their indices, or of the whole file, and raise if one is damaged."""
        with self.explained():
            for scope in tables or ["1"]:
                if damage := damage_found_by(self.connection, f"quick_check({scope})"):
                    raise damaged(self.path, self._layout, damage)

    def purge(self) -> None:
        """Write the file anew and empty its log, so that neither holds anything that was deleted or replaced."""
        with self.explained():
            self.connection.execute("VACUUM")
            is_busy, _, _ = self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            cause = f"A reader keeps the old content of the {self._layout.noun} {self.path} in use"
            raise UnavailableError(cause, "Repeat the command when it has finished.")

    def close(self) -> None:
        # At rest it should be one plain file, which can be copied, or read by an account that cannot write its folder.
        # Only the last to close it can make it so, and that may be a reader.
        with suppress(sqlite3.DatabaseError):
            self.connection.execute("PRAGMA busy_timeout = 0")
            self.connection.execute("PRAGMA journal_mode = DELETE")
        self.connection.close()

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.path.absolute().as_uri()}?mode={self._mode}"
        return sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    def _create(self) -> None:
        # A job with its ad does not fit the usual page.
        self.connection.execute("PRAGMA page_size = 16384")
        with self.transaction() as connection:
            # Another process may have got here first.
            if self._is_empty():
                for statement in self._layout.statements:
                    connection.execute(statement)
                connection.execute("CREATE TABLE identity AS SELECT 'sqlite-' || lower(hex(randomblob(6))) AS name")
                connection.execute(f"PRAGMA application_id = {int.from_bytes(self._layout.application_id)}")
                connection.execute(f"PRAGMA user_version = {self._layout.version}")

    def _is_empty(self) -> bool:
        return self.connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None

    def _require_format(self, *, may_migrate: bool) -> None:
        layout = self._layout
        application_id = self.connection.execute("PRAGMA application_id").fetchone()[0]
        if application_id != int.from_bytes(layout.application_id) or (version := self._known_version()) < 1:
            raise JobledgerError(f"{self.path} is not a jobledger {layout.noun}", layout.if_foreign)
        if version < layout.version:
            if not may_migrate:
                raise OlderFormatError(self.path, version, layout.version)
            self._migrate()

    def _known_version(self) -> int:
        version: int = self.connection.execute("PRAGMA user_version").fetchone()[0]
        require_known_format(self.path, version, self._layout.version)
        return version

    def _migrate(self) -> None:
        with self.transaction():
            # Another process may have got here first.
            for version in range(self._known_version() + 1, self._layout.version + 1):
                logging.getLogger(__name__).info("Migrating %s to format %d", self.path, version)
                try:
                    for statement in self._layout.migrations[version]:
                        self.connection.execute(statement)
                except sqlite3.Error as error:
                    if _primary_code(error) not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):
                        raise
                    raise JobledgerError(
                        f"Cannot migrate {self.path} to format {version}, so it is unchanged: {error}",
                        "Rename or drop the column, view, index or trigger of your own that is in the way.",
                    ) from error
                self.connection.execute(f"PRAGMA user_version = {version}")


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def damaged(path: Path, layout: Layout, damage: str) -> JobledgerError:
    return JobledgerError(f"The {layout.noun} {path} is damaged: {damage}", _IF_DAMAGED)


def damage_behind(error: sqlite3.Error | UnicodeDecodeError) -> str | None:
    """Describe the damage that caused an error, or return None if it has another cause."""
    # Python's own words for this quote the text, which may be an ad.
    if isinstance(error, UnicodeDecodeError) or str(error).startswith("Could not decode"):
        return "it holds text that is not UTF-8"
    return str(error) if _primary_code(error) == sqlite3.SQLITE_CORRUPT else None


def require_readable(path: Path, layout: Layout) -> None:
    """Raise JobledgerError if this account may not read the file or its write-ahead log."""
    for file in (path, *(Path(f"{path.resolve()}{ending}") for ending in ("-wal", "-shm"))):
        if os.access(file, os.F_OK) and not os.access(file, os.R_OK):
            owner = account_name(file.stat().st_uid)
            raise JobledgerError(
                f"The account {account_name(os.geteuid())} may not read the {layout.noun} {file}",
                f"Run jobledger as {owner}, who owns it, or ask them to share it as docs/guides/one-machine.md shows.",
            )


def missing_end(connection: sqlite3.Connection, path: Path) -> str | None:
    """Describe the damage if the file is cut inside a page. SQLite itself would read the rest of that page as zeros."""
    # The read lock keeps out any writer but one with a write-ahead log, which has the pages that the file lacks.
    connection.execute("BEGIN")
    with connection:
        ((page_size, _),) = connection.execute("SELECT * FROM pragma_page_size, pragma_page_count")
        is_cut = path.stat().st_size % page_size
        log = Path(f"{path.resolve()}-wal")
        return "it is cut short" if is_cut and not (log.exists() and log.stat().st_size) else None


def missing_table(connection: sqlite3.Connection, layout: Layout) -> str | None:
    """Describe the damage if the file lacks a table of its layout."""
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    wanted = ("identity", *re.findall(r"CREATE TABLE (\w+)", "\n".join(layout.statements)))
    return next((f"it has no table {name}" for name in wanted if name not in present), None)


def damage_found_by(connection: sqlite3.Connection, pragma: str) -> str | None:
    """Run one of SQLite's own checks, and return the first damage that it finds."""
    with closing(connection.execute(f"PRAGMA {pragma}")) as rows:
        result = str(rows.fetchone()[0])
    return None if result == "ok" else next(line for line in result.splitlines() if not line.startswith("***"))


def _is_on_network(path: Path, mounts: Path = Path("/proc/self/mounts")) -> bool:
    """Tell whether the file is on a network file system, whose clients cannot share a write-ahead log's memory."""
    try:
        entries = [line.split() for line in mounts.read_text(errors="surrogateescape").splitlines()]
    except OSError:
        return False
    kinds = {Path(entry[1].replace("\\040", " ")): entry[2] for entry in entries}
    holder = next((folder for folder in path.resolve().parents if folder in kinds), None)
    return holder is not None and kinds[holder].startswith(_NETWORK_FILE_SYSTEMS)
