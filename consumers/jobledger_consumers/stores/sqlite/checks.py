"""What `doctor` checks of an SQLite file. Opening one as the services do could migrate it, or leave files beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from jobledger_consumers.stores.sqlite.database import Layout
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.file_checks import check_writing
from jobledger_runtime.findings import Finding, fine, problem, skipped

_HEADER_BYTES = 20
_WAL_MARK = b"\2\2"


def check_database(path: Path, layout: Layout) -> Iterator[Finding]:
    yield from check_writing(f"the {layout.noun} {path}", path.absolute().parent, files_of(path))
    yield from check_format(path, layout)


def check_format(path: Path, layout: Layout) -> Iterator[Finding]:
    if not has_content(path):
        return
    try:
        ((application, version),) = peek(path, "SELECT * FROM pragma_application_id, pragma_user_version")
    except sqlite3.OperationalError as error:
        yield skipped(f"The format of {path}", str(error))
        return
    except sqlite3.DatabaseError as error:
        remedy = layout.if_foreign if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB else "Restore it from a backup."
        raise JobledgerError(f"Cannot use the {layout.noun} {path}: {error}", remedy) from error
    if application != int.from_bytes(layout.application_id):
        yield problem(f"{path} is not a jobledger {layout.noun}", layout.if_foreign)
    elif version > layout.version:
        cause = f"{path} has format {version}, and this release reads up to {layout.version}"
        yield problem(cause, "Upgrade jobledger.")
    else:
        yield fine(f"The {layout.noun} {path} has a format that this release reads")


def files_of(path: Path) -> list[Path]:
    return [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal", ".lock")]


def has_content(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.stat().st_size > 0


def identity_of(path: Path) -> str | None:
    """None until the file is made, or if it cannot be read."""
    with suppress(OSError, sqlite3.Error, IndexError):
        return str(peek(path, "SELECT name FROM identity")[0][0])
    return None


def peek(path: Path, query: str) -> list[Any]:
    # Even to read, SQLite would make the two files of a write-ahead log. Where they are missing, nobody writes.
    is_open = all(Path(f"{path.resolve()}{ending}").exists() for ending in ("-wal", "-shm"))
    how = "immutable=1" if not is_open and _is_in_wal_mode(path) else "mode=ro"
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{how}", uri=True)) as connection:
        return connection.execute(query).fetchall()


def _is_in_wal_mode(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).endswith(_WAL_MARK)
