"""Readings of a pool, and the report of them, on SQLite and on a search server."""

import csv
import json
from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from jobledger.commands.prune import prune_store
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.reports.charts import charts_of
from jobledger_consumers.reports.periods import cut_into_steps
from jobledger_consumers.reports.pool.building import PoolRequest, build_pool_report
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.records import ReadingRecord
from tests.support.folding import fields
from tests.support.readings import reading

HOUR, DAY = 3600, 86_400
BERLIN = ZoneInfo("Europe/Berlin")
START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
both_stores = pytest.mark.parametrize(
    "ledger", ["sqlite", pytest.param("elasticsearch8", marks=pytest.mark.slow)], indirect=True
)
on_sqlite = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


def report(ledger, every, start, end, zone=UTC, pools=(), now=START + 900 * DAY):
    ledger.store.refresh()
    return build_pool_report(ledger.store, PoolRequest(every, start, end, zone, pools), now)


def columns(result, *names):
    return [fields(row, *names) for row in result.rows]


@both_stores
def test_means_are_over_watched_time_and_nothing_counts_twice(ledger):
    assert report(ledger, "day", None, None).rows == []
    first = [reading(START + 1, 10, wanted=30), reading(START + 301, 0), reading(START + 2 * DAY, 80, cores=200)]
    second_producer = [reading(START + 302, 40, wanted=None)]
    for events in (first, second_producer, first):
        ledger.index(events)
    result = report(ledger, "day", START, START + 3 * DAY)
    names = ("watched_fraction", "cores", "mean_used_cores", "peak_used_cores", "used_fraction", "mean_wanted_cores")
    assert columns(result, *names) == [(0.0069, 100, 25, 40, 0.25, 30), (0, *[None] * 5), (0.0035, 200, 80, 80, 0.4, 0)]
    assert fields(result.total, "peak_used_cores", "used_fraction") == (80, 0.325)
    assert [text.split(" for ")[0].split(" did ")[0] for text in result.warnings] == [
        "Nobody watched cm",
        "For 5 min, cm",
    ]
    # An unwatched day breaks each of the three lines.
    assert [len(line) for line in charts_of(result)[0].lines] == [1] * 6


@both_stores
def test_pools_stay_apart_and_survive_a_backup_until_they_are_pruned(ledger, tmp_path, capsys):
    with closing(SqliteStore(tmp_path / "first.db", writable=True)) as first:
        index_events(first, [reading(START, 10), reading(START, 7, pool="b", cores=8), reading(START + DAY, 20)])
        for _ in range(2):
            restore("backup", map(msgspec.json.encode, backup_lines(first)), ledger.store)
        result = report(ledger, "day", None, None)
        assert list(backup_lines(ledger.store)) == list(backup_lines(first))
    assert columns(result, "pool", "mean_used_cores") == [("b", 7), ("cm", 10), ("b", None), ("cm", 20)]
    assert result.total == {}
    assert [chart.title for chart in charts_of(result)][::4] == ["cores by day in b", "cores by day in cm"]
    assert columns(report(ledger, None, None, None, pools=["b"]), "pool", "cores") == [("b", 8)]
    for dry_run in (True, False):
        prune_store(ledger.store, {"readings": START + HOUR}, dry_run=dry_run)
        assert " 2 readings from before" in capsys.readouterr().out
    assert [each.used_cores for each in ledger.store.records(ReadingRecord)] == [20]


@on_sqlite
def test_producers_with_different_intervals_watch_each_second_once(ledger):
    ledger.index(reading(START + at, 10, every=every) for every in (420, 300) for at in range(0, 2 * HOUR, 60))
    result = report(ledger, "hour", START + 100, START + DAY, now=START + HOUR + 30)
    assert columns(result, "watched_fraction", "mean_used_cores") == [(1, 10), (1, 10)]


@on_sqlite
@pytest.mark.parametrize(
    ("day", "hours"),
    [
        ((3, 29), ["01:00+01:00", "03:00+02:00"]),
        ((10, 25), ["01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"]),
    ],
)
def test_a_change_of_the_clocks(ledger, day, hours):
    start, end = (int(datetime(2026, day[0], day[1] + more, tzinfo=BERLIN).timestamp()) for more in (0, 1))
    ledger.index(
        reading(time, (time - start) // HOUR + 1, every=1800) for time in range(start - HOUR, end + HOUR, 1800)
    )
    count = (end - start) // HOUR
    by_hour = report(ledger, "hour", start, end, BERLIN)
    assert [row["hour"][11:] for row in by_hour.rows[1 : len(hours) + 1]] == hours
    assert columns(by_hour, "watched_fraction", "mean_used_cores") == [(1, n + 1) for n in range(count)]
    heights = [point.y for point in charts_of(by_hour)[0].lines[0]]
    assert (len(heights), heights) == (count, sorted(heights, reverse=True))
    by_day = report(ledger, "day", start, end, BERLIN)
    assert columns(by_day, "watched_fraction", "mean_used_cores", "peak_used_cores") == [(1, (count + 1) / 2, count)]


@pytest.mark.parametrize("zone", ["Asia/Kathmandu", "Australia/Lord_Howe"])
def test_hours_are_those_of_the_clock_in_odd_zones(zone):
    edges, names = cut_into_steps(START, START + 300 * DAY, "hour", ZoneInfo(zone))
    assert len(set(names)) == len(names)
    assert {datetime.fromtimestamp(edge, ZoneInfo(zone)).minute for edge in edges[1:-1]} <= {0, 30}


def test_the_command_in_every_format(jobledger):
    with closing(SqliteStore(jobledger.folder / "jobledger.db", writable=True)) as store:
        index_events(store, [reading(START, 25, pool="=<b>\x1b", gpus=0, used_gpus=0)])

    def printed(layout, month="2026-03"):
        return jobledger("report", "pool", "--month", month, "--by", "day", "--format", layout).stdout

    rows = json.loads(printed("json"))["rows"]
    assert (len(rows), fields(rows[0], "cores", "gpus"), fields(rows[1], "cores", "gpus")) == (
        31,
        (None, None),
        (100, 0),
    )
    unwatched, watched, *_ = csv.DictReader(printed("csv").splitlines())
    assert (unwatched["cores"], watched["cores"], watched["pool"][:2]) == ("", "100.0", "'=")
    table, page = printed("table"), printed("html")
    assert ("25.0%" in table, "GPU" in table, "\x1b" in table) == (True, False, False)
    assert ("<polyline" in page, "<b>" in page) == (True, False)
    assert {row["cores"] for row in json.loads(printed("json", "2026-02"))["rows"]} == {None}
    assert "no readings" in printed("html", "2026-02")
    assert jobledger.export("readings")[0]["start_time"] == "2026-03-02T00:00:00Z"
    for wrong, cause in (("pool --by owner", "--by takes"), ("pool --host a", "no --host"), ("--pool a", "Only the")):
        assert cause in jobledger("report", *wrong.split(), status=2).stderr
