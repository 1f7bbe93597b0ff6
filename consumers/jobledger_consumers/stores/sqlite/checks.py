"""Checks an SQLite file for `doctor`, and changes nothing. A service's way of opening it could migrate it."""

import os
import shlex
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobledger_consumers.stores.protocols import PolicyVersion
from jobledger_runtime.checks.files import check_writing
from jobledger_runtime.checks.findings import Finding, fine, problem, skipped, warning
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.storage.sqlite import (
    Layout,
    damage_behind,
    damage_found_by,
    damaged,
    missing_end,
    missing_table,
    require_readable,
)
from jobledger_runtime.versions import NewerFormatError

_HEADER_BYTES = 20
_WAL_MARK = b"\2\2"
_SEARCH_SECONDS = 30
_UNREADABLE = (OSError, sqlite3.Error, IndexError, UnicodeDecodeError)
# Values that can fill pages of their own, into which SQLite's checks do not look.
_LONG_JSON = {"jobs": "ad", "fold_states": "state", "billing": "body", "notices": "body"}


def check_database(path: Path, layout: Layout, seconds: float = _SEARCH_SECONDS) -> Iterator[Finding]:
    """Checks a file that this account is to write, and that need not exist yet."""
    yield from check_writing(f"the {layout.noun} {path}", path.absolute().parent, files_of(path))
    # The first check has reported a file that this account cannot read.
    if os.access(path, os.R_OK):
        yield from check_file(path, layout, seconds)


def check_file(path: Path, layout: Layout, seconds: float = _SEARCH_SECONDS) -> Iterator[Finding]:
    """Checks who can read it, its format, and what damage can be found in that time."""
    require_readable(path, layout)
    yield from check_privacy(path, layout)
    if os.access(path, os.F_OK) and not has_content(path):
        yield warning(f"The {layout.noun} {path} is an empty file", "Unless it is new, restore it from a backup.")
    yield from check_format(path, layout, seconds)


def check_privacy(path: Path, layout: Layout) -> Iterator[Finding]:
    """Warns if every account can read the file, or one that is kept beside it."""
    exposed = [each for each in files_of(path) if os.access(each, os.F_OK) and each.stat().st_mode & stat.S_IROTH]
    if exposed:
        yield warning(
            f"Any account that can reach the {layout.noun} {path} can read all users' jobs in it",
            f"To close it, run: chmod go= {shlex.join(str(each.absolute()) for each in exposed)}",
        )


def check_format(path: Path, layout: Layout, seconds: float = _SEARCH_SECONDS) -> Iterator[Finding]:
    """Checks that the file is ours, that this release reads its format, and that it has no damage."""
    if not has_content(path):
        return
    try:
        with closing(_connect(path)) as connection:
            query = "SELECT * FROM pragma_application_id, pragma_user_version"
            ((application, version),) = connection.execute(query)
            if application != int.from_bytes(layout.application_id):
                yield problem(f"{path} is not a jobledger {layout.noun}", layout.if_foreign)
            elif version > layout.version:
                yield problem(str(NewerFormatError(path, version, layout.version)))
            else:
                yield _check_contents(connection, path, layout, version, seconds)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if damage := damage_behind(error):
            raise damaged(path, layout, damage) from error
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if remedy := {sqlite3.SQLITE_NOTADB: layout.if_foreign, sqlite3.SQLITE_IOERR: "Check its disk."}.get(code):
            raise JobledgerError(f"Cannot use the {layout.noun} {path}: {error}", remedy) from error
        if code == sqlite3.SQLITE_ERROR:
            raise damaged(path, layout, str(error)) from error
        if code == sqlite3.SQLITE_INTERRUPT:
            cause = f"The {layout.noun} {path} is too large to search for damage in {seconds:g} s"
            yield warning(cause, "Raise --timeout.")
        else:
            yield skipped(f"The format of {path}", str(error))


def _check_contents(
    connection: sqlite3.Connection, path: Path, layout: Layout, version: int, seconds: float
) -> Finding:
    """Raises at the first damage that it finds. The quickest checks come first."""
    is_over = threading.Event()
    timer = threading.Thread(target=_interrupt_after, args=(connection, seconds, is_over), daemon=True)
    timer.start()
    try:
        damage = missing_end(connection, path)
        if version == layout.version:
            damage = damage or missing_table(connection, layout) or _missing_column(connection, layout)
        damage = damage or damage_found_by(connection, "quick_check(1)") or _broken_json(connection)
        # Unlike the quick one, it compares each index with its table.
        damage = damage or damage_found_by(connection, "integrity_check(1)")
    finally:
        is_over.set()
        timer.join()
    if damage:
        raise damaged(path, layout, damage)
    return fine(f"The {layout.noun} {path} has a format that this release reads, and no damage")


def _interrupt_after(connection: sqlite3.Connection, seconds: float, is_over: threading.Event) -> None:
    # Again and again, as an interrupt between two statements has no effect.
    while not is_over.wait(seconds):
        connection.interrupt()
        seconds = 0.05


def _missing_column(connection: sqlite3.Connection, layout: Layout) -> str | None:
    query = "SELECT name FROM pragma_table_info(?)"
    with closing(sqlite3.connect(":memory:")) as new:
        new.executescript(";".join(layout.statements))
        for table in new.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if missing := set(new.execute(query, table)) - set(connection.execute(query, table)):
                return f"its table {table[0]} has no column {min(missing)[0]}"
    return None


def _broken_json(connection: sqlite3.Connection) -> str | None:
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for table, column in _LONG_JSON.items():
        # The text is fetched so that Python checks it for UTF-8, which SQLite does not.
        query = f"SELECT json_valid(it), it FROM (SELECT CAST({column} AS TEXT) AS it FROM {table}) WHERE it NOT NULL"
        if table in present and not all(is_valid for is_valid, _ in connection.execute(query)):
            return f"a value of {table}.{column} cannot be read"
    return None


@dataclass
class PeekedPolicy:
    """Reads a file's policy without changing the file. It finds none in a file that cannot be read."""

    path: Path
    known_policies: Sequence[PolicyVersion] = ()

    def __str__(self) -> str:
        return str(self.path)

    def document(self, document_id: str) -> bytes | None:
        with suppress(*_UNREADABLE):
            return bytes(peek(self.path, "SELECT CAST(body AS BLOB) FROM billing WHERE id = ?", document_id)[0][0])
        return None

    def first_time(self) -> int | None:
        with suppress(*_UNREADABLE):
            # With `billing`, so that a file which is still to be migrated counts as unreadable.
            query = "SELECT strftime('%s', min(\"timestamp\")) + 0, (SELECT count(*) FROM billing) FROM runs"
            seconds: int | None = peek(self.path, query)[0][0]
            return seconds
        return None


def files_of(path: Path) -> list[Path]:
    """Returns the file, and those that SQLite or we may keep beside it."""
    return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal", ".lock")]


def has_content(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.stat().st_size > 0


def identity_of(path: Path) -> str | None:
    """Returns the database's lasting name, or None until the file is made or if it cannot be read."""
    with suppress(*_UNREADABLE):
        return str(peek(path, "SELECT name FROM identity")[0][0])
    return None


def peek(path: Path, query: str, *values: str) -> list[Any]:
    """Runs one query without changing the file, or leaving any beside it."""
    with closing(_connect(path)) as connection:
        return connection.execute(query, values).fetchall()


def _connect(path: Path) -> sqlite3.Connection:
    # Even to read, SQLite would make the two files of a write-ahead log. Where they are missing, nobody writes.
    is_open = all(Path(f"{path.resolve()}{ending}").exists() for ending in ("-wal", "-shm"))
    mode = "immutable=1" if not is_open and _is_in_wal_mode(path) else "mode=ro"
    return sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).endswith(_WAL_MARK)
