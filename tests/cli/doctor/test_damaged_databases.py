"""A damaged SQLite file is a problem for `doctor`, and an error for the commands that read it."""

import random
import sqlite3
from contextlib import closing

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.notify.checks import check_outbox
from jobledger_consumers.notify.outbox import Outbox
from jobledger_consumers.stores.sqlite import checks
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.support import captures
from tests.support.doctor import doctor, found
from tests.support.folding import events_of

PAGE, BLOCK = 16384, 4096


@pytest.fixture
def db(tmp_path):
    with closing(SqliteStore(tmp_path / "jobledger.db", writable=True)) as store:
        index_events(store, events_of(captures.queue_log("basic")))
    return tmp_path / "jobledger.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def lose_last_block_of(path, name):
    """Rows lie at a page's end. SQLite reads these as empty ones, and reports no error."""
    ((page,),) = sql(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{name}'")
    overwrite(path, page * PAGE - BLOCK, bytes(BLOCK))


def spoil_an_ad(path, rubbish):
    overwrite(path, path.read_bytes().rindex(b'"Cmd":"') + 7, rubbish)


@pytest.mark.parametrize(
    ("damage", "command"),
    [
        (lambda db: lose_last_block_of(db, "runs_by_day"), ["report"]),
        (lambda db: lose_last_block_of(db, "runs"), ["export", "runs"]),
        (lambda db: lose_last_block_of(db, "jobs"), ["ingest", captures.queue_log("crash")]),
        (lambda db: db.write_bytes(db.read_bytes()[:-100]), ["show", "1.0"]),
        (lambda db: db.write_bytes(db.read_bytes()[: -2 * PAGE]), ["report"]),
        (lambda db: sql(db, "DROP TABLE fold_states"), ["report"]),
        (lambda db: sql(db, "ALTER TABLE jobs DROP COLUMN exit_signal"), None),
        (lambda db: spoil_an_ad(db, b'\0"'), ["export", "jobs"]),
        (lambda db: spoil_an_ad(db, b"\xff"), ["export", "all"]),
        (lambda db: overwrite(db, PAGE - BLOCK, random.Random(1).randbytes(BLOCK)), ["report"]),
    ],
    ids=["index", "runs", "jobs", "bytes cut", "pages cut", "table", "column", "JSON", "UTF-8", "schema"],
)
def test_damage_is_found(jobledger, db, damage, command):
    damage(db)
    assert "Restore it from a backup" in found(checks.check_database, db, LEDGER).problem
    if command:
        assert "jobledger.db is damaged" in jobledger.error(*command, status=1)


def test_doctor_fails_for_it(jobledger, db):
    assert "and no damage" in doctor(jobledger).ok
    lose_last_block_of(db, "runs")
    assert "jobledger.db is damaged" in doctor(jobledger, status=1).problem


def test_a_damaged_outbox(tmp_path):
    with closing(Outbox(path := tmp_path / "outbox.db", create=True)) as outbox:
        outbox.register(["portal"], 0)
    lose_last_block_of(path, "endpoints")
    assert "outbox.db is damaged" in found(check_outbox, path, []).problem


def test_a_search_that_runs_out_of_time_says_so(db, monkeypatch):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    monkeypatch.setattr(checks, "damage_found_by", lambda connection, _pragma: connection.execute(endless))
    report = found(checks.check_database, db, LEDGER, 0.01)
    assert ("too large to search for damage" in report.warning, report.problem) == (True, "")
