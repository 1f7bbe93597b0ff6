"""What the database file offers to SQL users, and how it guards itself."""

import sqlite3
import threading
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from jobledger_consumers.billing.usage import LINE_KEY, SUMMED_FIELDS
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.reports.open_runs import IS_CHARGEABLE
from jobledger_consumers.stores.queries import AggregateQuery, Exists
from jobledger_consumers.stores.sqlite import totals
from jobledger_consumers.stores.sqlite.damage_watch import DamageWatch
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.errors import JobledgerError, UnavailableError
from jobledger_runtime.storage import sqlite as database
from jobledger_schemas.records import JobRecord
from tests.support.folding import events_of
from tests.support.queue_logs import iso, text


@pytest.fixture
def path(tmp_path, log):
    log.run_through(1, RequestCpus=2, AcctGroup=text("physics"), Detector=text("north"))
    path = tmp_path / "odd ?#%name.db"
    with closing(SqliteStore(path, writable=True)) as store:
        index_events(store, events_of(log.path))
    return path


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_jobs_and_runs_are_tables_of_plain_stored_columns(path):
    assert query(path, "SELECT type FROM sqlite_master WHERE name IN ('jobs', 'runs')") == [("table",)] * 2
    assert query(path, "SELECT DISTINCT hidden FROM pragma_table_xinfo('jobs')") == [(0,)]
    joined = """SELECT jobs."group", jobs.end_time, date(runs.start_time), runs.core_seconds, jobs.dag_root,
                json_extract(ad, '$.Detector') FROM jobs JOIN runs ON runs.job = jobs.id"""
    assert query(path, joined) == [("physics", iso(110), "2026-03-02", 200.0, None, "north")]


def test_at_rest_it_is_one_file_with_a_format_version(path):
    assert [each.name for each in path.parent.glob("odd*")] == [path.name]
    assert (query(path, "PRAGMA user_version"), query(path, "PRAGMA journal_mode")) == ([(4,)], [("delete",)])


@pytest.mark.parametrize("writable", [True, False])
def test_a_newer_format_and_other_files_are_refused_untouched(path, tmp_path, writable):
    query(path, "PRAGMA user_version = 99")
    query(tmp_path / "theirs.db", "CREATE TABLE jobs (x)")
    (tmp_path / "notes.txt").write_text("some notes " * 100)
    for file, cause in (
        (path, "format 99.*Upgrade"),
        (tmp_path / "theirs.db", "not a jobledger"),
        (tmp_path / "notes.txt", "not a database"),
    ):
        before = file.read_bytes()
        with pytest.raises(JobledgerError, match=cause):
            SqliteStore(file, writable=writable)
        assert file.read_bytes() == before


def test_a_readers_long_query_does_not_block_writing_and_a_writers_lock_is_waited_out(path, log, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_SECONDS", 0)
    log.run_through(2)
    with (
        closing(SqliteStore(path, writable=True)) as store,
        closing(sqlite3.connect(path, isolation_level=None)) as user,
    ):
        user.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match="locked"):
            index_events(store, events_of(log.path))
        user.rollback()
        user.executescript("BEGIN; SELECT * FROM jobs")
        index_events(store, events_of(log.path))
        assert len(list(store.records(JobRecord))) == 2


def test_a_service_searches_a_large_table_in_the_background_and_then_reports_its_damage():
    now, searched, damaged = [0.0], [], set()

    def search(table):
        searched.append(table)
        now[0] += 2 if table == "runs" else 0
        if table in damaged:
            raise JobledgerError("It is damaged", "Restore it.")

    watch = DamageWatch(search, lambda: now[0])
    for _ in range(2):
        watch.require_undamaged(["runs", "gaps"])
    assert searched == ["runs", "gaps", "gaps"]
    damaged.add("runs")
    now[0] += 301
    watch.require_undamaged(["runs"])
    for thread in threading.enumerate():
        if thread.name == "damage-watch":
            thread.join()
    for _ in range(2):
        with pytest.raises(JobledgerError, match="damaged"):
            watch.require_undamaged(["runs"])
    damaged.clear()
    watch.require_undamaged(["runs"])


def test_a_search_that_began_with_the_service_serves_its_first_request_unless_it_found_damage():
    searched = []

    def search(table):
        searched.append(table)
        if table == "jobs":
            raise JobledgerError("It is damaged", "Restore it.")

    watch = DamageWatch(search, count().__next__)
    watch.begin("runs")
    watch.require_undamaged(["runs"])
    assert searched == ["runs"]
    watch.begin("jobs")
    with pytest.raises(JobledgerError, match="damaged"):
        watch.require_undamaged(["jobs"])


@pytest.mark.parametrize("by", [LINE_KEY, ["group"], ["owner", "waste"]])
def test_the_runs_of_a_statement_or_a_usual_report_are_neither_fetched_nor_sorted(path, by):
    statements = []
    wanted = AggregateQuery(
        "runs", by, [IS_CHARGEABLE, Exists("release_time", is_present=False)], (0, 9), SUMMED_FIELDS
    )
    with closing(sqlite3.connect(path)) as connection:
        connection.set_trace_callback(statements.append)
        list(totals._QueryPart(connection, wanted, 0, 1).buckets("ended IS NOT NULL"))
    plan = query(path, f"EXPLAIN QUERY PLAN {statements[-1]}")
    (first_stage,) = (step for _, parent, _, step in plan if parent)
    assert "USING COVERING INDEX runs_by_day (<expr>>? AND <expr><?)" in first_stage


def test_a_file_on_nfs_is_told_from_a_local_one(tmp_path):
    (tmp_path / "mounts").write_text(
        "/dev/a / ext4 rw 0 0\nfs:/h /far/my\\040home nfs4 rw 0 0\nt /far/my\\040home/t tmpfs rw 0 0\n"
    )
    places = ("/far/x.db", "/far/my home/alice/x.db", "/far/my home/t/x.db")
    assert [database._is_on_network(Path(each), tmp_path / "mounts") for each in places] == [False, True, False]
