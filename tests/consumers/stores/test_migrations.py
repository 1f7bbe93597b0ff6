"""The released SQLite files, under the layout of a later release that these tests make up."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from jobledger.commands.setup import Setup
from jobledger.settings.sections import Settings
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.notify import outbox
from jobledger_consumers.stores.sqlite import store
from jobledger_consumers.stores.sqlite.layout import LEDGER
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.storage.sqlite import Database
from jobledger_schemas.records import JobRecord, RunRecord
from tests.support import captures, released
from tests.support.folding import as_json, events_of

OUTBOX = outbox.OUTBOX
ADD_ENERGY = ("ALTER TABLE jobs ADD COLUMN energy_joules REAL",)
FILL_ENERGY = (
    "UPDATE jobs SET energy_joules = 10 * core_seconds",
    "CREATE INDEX jobs_by_energy ON jobs (energy_joules)",
)


def later(layout, *steps):
    added = dict(enumerate(steps, layout.version + 1))
    return layout._replace(version=max(added), migrations={**layout.migrations, **added})


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.iterdump(), connection.execute("PRAGMA user_version").fetchone()]


@pytest.fixture
def path(tmp_path):
    """With what a user may have added."""
    path = Path(shutil.copy(released.FOLDER / "database.v1.sqlite", tmp_path / "site.db"))
    Database(path, LEDGER, writable=True).close()
    query(path, "ALTER TABLE jobs ADD COLUMN invoice TEXT")
    query(path, "UPDATE jobs SET invoice = 'paid ' || job_id")
    query(path, "CREATE VIEW bills AS SELECT id, invoice FROM jobs ORDER BY id")
    return path


@pytest.mark.parametrize(
    ("sample", "layout"),
    [
        pytest.param(sample, layout, id=sample.name)
        for name, layout in (("database", LEDGER), ("outbox", OUTBOX))
        for sample in sorted(released.FOLDER.glob(f"{name}.*"))
    ],
)
def test_a_released_file_migrates_to_just_what_a_new_one_has(sample, layout, tmp_path):
    """This fails for a new record field, until the layout has a migration that adds its column."""

    def structure(path):
        Database(path, layout, writable=True).close()
        columns = """SELECT file.name, each.name, each.type
                     FROM sqlite_master AS file, pragma_table_info(file.name) AS each WHERE file.type = 'table'"""
        others = query(path, "SELECT name, sql FROM sqlite_master WHERE type != 'table' AND sql IS NOT NULL")
        return {*query(path, columns), *((name, "".join(sql.split())) for name, sql in others)}

    assert structure(Path(shutil.copy(sample, tmp_path))) == structure(tmp_path / "new")


def test_setup_migrates_the_ledger_and_the_outbox_and_keeps_what_users_added(path, monkeypatch, capsys):
    def setup(*, dry_run=False):
        assert Setup(Settings(), path, None, dry_run=dry_run).run(["database"]) == 0
        return [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]

    box = Path(shutil.copy(released.FOLDER / "outbox.v1.sqlite", f"{path}.outbox"))
    Database(box, OUTBOX, writable=True).close()
    monkeypatch.setattr(store, "LEDGER", later(LEDGER, ADD_ENERGY, FILL_ENERGY))
    monkeypatch.setattr(outbox, "OUTBOX", later(OUTBOX, ("ALTER TABLE notices ADD COLUMN urgent INTEGER DEFAULT 0",)))
    bills, notices = query(path, "SELECT * FROM bills"), query(box, "SELECT *, 0 FROM notices")
    before = path.read_bytes(), box.read_bytes()
    with pytest.raises(JobledgerError, match=r"this release needs .*`jobledger setup database`"):
        SqliteStore(path, writable=False)
    steps = [
        f"from format {LEDGER.version} to {LEDGER.version + 2}",
        f"from format {OUTBOX.version} to {OUTBOX.version + 1}",
    ]
    assert setup(dry_run=True) == [f"would be migrated {step}" for step in steps]
    assert (path.read_bytes(), box.read_bytes()) == before
    assert setup() == [f"migrated {step}" for step in steps]
    assert setup() == ["up to date"] * 2
    assert query(box, "SELECT * FROM notices") == notices != []
    assert query(path, "SELECT sum(energy_joules) / sum(core_seconds) FROM jobs") == [(10,)]

    with closing(SqliteStore(path, writable=True)) as migrated:
        index_events(migrated, events_of(captures.queue_log(released.CAPTURE)))
        records = (as_json(migrated.records(each)) for each in (JobRecord, RunRecord))
        captures.assert_as_expected(*records, released.CAPTURE)
    assert query(path, "SELECT * FROM bills WHERE invoice IS NOT NULL") == bills != []


def _die_in_mid_migration(path):
    class Dying(Database):
        def _connect(self):
            connection = super()._connect()
            # So that changed pages reach the file before the end.
            connection.execute("PRAGMA cache_size = 1")
            connection.set_trace_callback(lambda sql: sql == FILL_ENERGY[1] and os.kill(os.getpid(), signal.SIGKILL))
            return connection

    Dying(path, later(LEDGER, ADD_ENERGY, FILL_ENERGY), writable=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_migration_changes_nothing_and_can_be_repeated(path):
    before = dump(path)
    child = multiprocessing.get_context("fork").Process(target=_die_in_mid_migration, args=(path,))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert Path(f"{path}-journal").exists()
    Database(path, LEDGER, writable=False).close()
    assert dump(path) == before
    Database(path, later(LEDGER, ADD_ENERGY, FILL_ENERGY), writable=True).close()
    assert query(path, "PRAGMA user_version") == [(LEDGER.version + 2,)]


def test_a_users_column_is_never_taken_over(path):
    before = dump(path)
    with pytest.raises(JobledgerError, match=r"unchanged: duplicate column name: invoice\. Rename"):
        Database(path, later(LEDGER, ADD_ENERGY, ("ALTER TABLE jobs ADD COLUMN invoice TEXT",)), writable=True)
    assert dump(path) == before


def test_an_older_writer_that_has_the_file_open_stops_writing(path):
    with closing(SqliteStore(path, writable=True)) as older:
        Database(path, later(LEDGER, ADD_ENERGY), writable=True).close()
        before = dump(path)
        with pytest.raises(JobledgerError, match=rf"has format {LEDGER.version + 1}.*Upgrade jobledger"):
            index_events(older, events_of(captures.queue_log(released.CAPTURE)))
    assert dump(path) == before
