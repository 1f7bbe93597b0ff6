"""What `close` freezes, what it refuses, and what becomes an adjustment."""

import sqlite3
from contextlib import closing
from datetime import UTC
from zoneinfo import ZoneInfo

import msgspec
import pytest
from msgspec.structs import replace

from jobledger_consumers.billing import documents
from jobledger_consumers.billing.adjustments import differences
from jobledger_consumers.billing.closing import (
    NotReadyError,
    billed_month,
    close_month,
    closed_month_warnings,
    closed_months,
)
from jobledger_consumers.billing.months import UsageLine
from jobledger_consumers.billing.usage import Usage
from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.maintenance.reprocess import reprocess
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.errors import JobledgerError, SettingsError
from jobledger_schemas.events import Gap, Heartbeat, Position, Share
from tests.contract.conftest import Ledger
from tests.support.closing import NOW, KilledError, Site, before_call, changes, costs, hours_on, kill
from tests.support.paper import HOUR, at, job, policy, run

ALL_TIME = (0, NOW)


@pytest.fixture
def site(ledger):
    return Site(ledger)


@pytest.fixture
def local(tmp_path):
    """For what does not depend on the store."""
    ledger = Ledger(None, "", tmp_path / "jobledger.db")
    with closing(ledger.store):
        yield Site(ledger)


def heartbeat(scheduler, time):
    return Heartbeat("htcondor", scheduler, at(time), Position("queue_log"))


def test_a_late_job_is_billed_once_on_the_next_open_month(site):
    site.add(hours_on("09-05", 2), job(run("2026-09-30T21:00", "2026-10-01T04:00"), owner="bob"))
    september = site.close("2026-09")
    assert (costs(september.lines), september.closed_time) == ({"alice": 2, "bob": 3}, NOW)
    assert closed_month_warnings(site.store, ALL_TIME, NOW) == []

    site.add(hours_on("09-20", 12))
    draft = site.month("2026-10")
    assert (draft.closed_time, costs(draft.lines)) == (None, {"bob": 4})
    assert changes(draft) == [("2026-09", "alice", 12, 12, "late_usage")]
    assert site.month("2026-11").adjustments == []
    assert site.close("2026-10") == replace(draft, closed_time=NOW)
    assert (site.month("2026-09"), site.month("2026-11").adjustments) == (september, [])
    (warning,) = closed_month_warnings(site.store, ALL_TIME, NOW)
    assert warning.startswith("2026-09 is closed")
    assert "by +1 job, +12.00 core hours, +12.00 in cost." in warning
    assert closed_month_warnings(site.store, (september.end, NOW), NOW) == []


def test_a_draft_has_each_scheduler_once_whether_or_not_it_has_running_jobs(site):
    for hours, name in enumerate(("ap1", "ap2", "ap3", "ap4"), 1):
        site.add(hours_on("12-01", hours, scheduler=name), heartbeat(name, "2026-12-15T00:00"))
    site.add(*(job(run("2026-12-14T14:00", None), scheduler=name) for name in ("ap1", "ap2", "ap3")))
    assert costs(site.month("2026-12").lines, "scheduler") == {"ap1": 11, "ap2": 12, "ap3": 13, "ap4": 4}


def test_each_owner_s_adjustments_have_their_own_cause(local):
    local.add(hours_on("09-05", 2), hours_on("09-05", 3, owner="bob"))
    local.close("2026-09")
    local.add(hours_on("09-06", 1, owner="bob"), hours_on("09-06", 5, owner="carol"))
    local.price(2)
    assert changes(local.close("2026-10")) == [
        ("2026-09", "alice", -2, -2, "policy_change"),
        ("2026-09", "alice", 2, 4, "policy_change"),
        ("2026-09", "bob", -3, -3, "usage_and_policy_change"),
        ("2026-09", "bob", 4, 8, "usage_and_policy_change"),
        ("2026-09", "carol", 5, 10, "late_usage"),
    ]
    local.price(3, since=at("2026-11-01T00:00"))
    assert local.month("2026-11").adjustments == []


def test_a_run_that_had_ended_sooner_than_it_seemed_is_credited(site):
    running = job(run("2026-09-30T14:00", None, last_seen_time=at("2026-10-02T00:00")))
    site.add(running)
    assert costs(site.close("2026-09").lines) == {"alice": 10}
    site.add(replace(job(run("2026-09-30T14:00", "2026-09-30T20:00")), job=running.job))
    assert changes(site.month("2026-10")) == [("2026-09", "alice", -4, -4, "corrected_usage")]


@pytest.mark.parametrize("released_after", [None, 2.0 * HOUR])
@pytest.mark.parametrize("end", ["2026-10-01T06:00", None])
def test_each_host_of_a_run_is_billed_at_its_own_price(site, end, released_after):
    site.install(prices=[{"core_hour": 1}, {"core_hour": 10, "hosts": ["big*"]}])
    shares = (Share("node1", 2, 0), Share("big1", 1, 0, seconds=released_after))
    spread = run("2026-09-30T20:00", end, cores=3, hosts=("node1", "big1"), shares=shares)
    site.add(job(replace(spread, last_seen_time=None if end else at("2026-10-01T06:00"))))
    big_hours = 2 if released_after else 4
    assert {
        line.tariff: (line.figures["job_count"], line.figures["core_seconds"] / HOUR, line.figures["cost"])
        for line in site.close("2026-09").lines
    } == {"core_hour=1.0": (1, 8, 8), "core_hour=10.0": (0, big_hours, 10 * big_hours)}


def test_noise_is_no_adjustment_but_small_changes_add_up_to_one():
    def usage(cost):
        return Usage([UsageLine(fields={}, tariff=None, figures={"core_seconds": 1e9 + cost, "cost": cost})])

    billed = Usage(usage(1.0000005).billed_lines())
    assert [list(differences(usage(cost), billed)) for cost in (1.00000049, 1.00000051, 1.00006)] == [[], [], []]
    (change,) = differences(usage(1.00012), billed)
    assert change.figures["cost"] == pytest.approx(0.00012, abs=1.1e-6)


@pytest.mark.parametrize("zones", [("Asia/Tokyo", "America/Chicago"), ("America/Chicago", "Asia/Tokyo")])
def test_a_new_time_zone_neither_loses_hours_nor_bills_them_twice(local, zones):
    local.add(job(run("2026-09-30T00:00", "2026-10-02T00:00")))
    september, october = local.close("2026-09", ZoneInfo(zones[0])), local.close("2026-10", ZoneInfo(zones[1]))
    assert (september.timezone, october.timezone, october.start) == (*zones, september.end)
    assert (costs([*september.lines, *october.lines]), october.adjustments) == ({"alice": 48}, [])


def test_months_close_in_order_even_by_force(local):
    local.add(hours_on("08-05", 1))
    local.close("2026-09")
    for month, words in (("2026-11", "2026-10 must be closed before"), ("2026-08", "on no closed statement")):
        with pytest.raises(SettingsError, match=words):
            local.close(month, force=True)
        assert words in local.month(month).problems[0]
    assert costs(local.month("2026-08").lines) == {"alice": 1}
    assert local.close("2026-10").adjustments == []
    assert closed_months(local.store) == ["2026-09", "2026-10"]


def test_a_month_that_is_closed_early_leaves_its_rest_to_the_next(local):
    with pytest.raises(SettingsError, match="2062-12 has not begun"):
        local.close("2062-12", force=True)
    with pytest.raises(NotReadyError, match="2026-12 is not over"):
        local.close("2026-12")
    local.close("2026-12", force=True)
    local.add(hours_on("12-20", 3))
    assert changes(local.month("2027-01", now=NOW + 20 * 24 * HOUR)) == [("2026-12", "alice", 3, 3, "late_usage")]


def test_every_problem_is_named_and_force_keeps_them(site):
    site.install(prices=[{"core_hour": 1, "since": "2026-09-10"}])
    site.add(
        *(hours_on("09-05", 1, owner=owner) for owner in ("alice", "bob", "bob")),
        hours_on("09-15", 1, owner="carol"),
        Gap("gap", "log_rotated", at("2026-09-08T00:00"), at("2026-09-07T00:00"), "ap1"),
        heartbeat("ap1", "2026-12-15T00:00"),
        heartbeat("ap2", "2026-09-20T00:00"),
        heartbeat("retired", "2026-01-01T00:00"),
    )
    site.add(hours_on("09-01", 1))
    site.prune("2026-09-02T00:00")
    with pytest.raises(NotReadyError) as refusal:
        site.close("2026-09")
    assert closed_months(site.store) == []
    expected = (
        "2026-09-02 are pruned",
        "gap from 2026-09-07",
        "ap2 has been silent",
        "3 unpriced",
        "bob (2), alice (1)",
    )
    for words, problem in zip(expected, site.close("2026-09", force=True).problems, strict=True):
        assert words in problem
        assert problem in str(refusal.value)
    assert site.close("2026-10").problems == []


def test_an_unpriced_run_with_no_known_start_holds_up_only_its_own_month(local):
    undated = replace(run("2026-10-05T00:00", "2026-10-05T01:00"), start_time=0)
    local.install(prices=[{"core_hour": 1, "hosts": ["big*"]}])
    local.add(job(undated, submitted="2026-10-04T00:00"))
    assert local.close("2026-09").problems == []
    assert "1 unpriced run" in local.month("2026-10").problems[0]


def test_a_scheduler_must_be_heard_after_the_month_has_ended(local):
    local.add(heartbeat("ap1", "2026-09-30T23:58"))
    with pytest.raises(NotReadyError, match="ap1 has been silent"):
        local.close("2026-09", now=at("2026-10-01T00:01"))
    local.add(heartbeat("ap1", "2026-10-01T00:00"))
    assert local.close("2026-09", now=at("2026-10-01T00:01")).problems == []


def test_a_site_without_prices_bills_in_hours_until_it_has_some(ledger, monkeypatch):
    ledger.index([hours_on("09-05", 2), hours_on("10-05", 2)])
    assert close_month(ledger.store, "2026-09", UTC, NOW, force=False)
    (line,) = billed_month(ledger.store, "2026-09", UTC, NOW).lines
    assert (line.tariff, line.figures["core_seconds"], "cost" in line.figures) == (None, 2 * HOUR, False)
    with closing(ledger.open(policy(prices=[{"core_hour": 1}]))) as priced:
        before_call(monkeypatch, priced, "job_ids", 0, kill)
        with pytest.raises(KilledError):
            list(reprocess(priced, None))
    with pytest.raises(NotReadyError, match=r"reprocess` is not finished.*1 unpriced run"):
        close_month(ledger.store, "2026-10", UTC, NOW, force=False)


def test_a_close_that_is_killed_at_any_write_has_closed_nothing(site, monkeypatch):
    monkeypatch.setattr(documents, "_PART_BYTES", 1)
    site.add(*(hours_on("09-05", 1, owner=owner) for owner in "abc"))
    for writes in range(4):
        with monkeypatch.context() as patch:
            before_call(patch, site.store, "add_document", writes, kill)
            with pytest.raises(KilledError):
                site.close("2026-09")
        assert closed_months(site.store) == []
    site.add(hours_on("09-06", 1, owner="a"))
    assert costs(site.close("2026-09").lines) == {"a": 2, "b": 1, "c": 1}


def test_of_two_closes_at_once_the_first_to_finish_holds(site, monkeypatch):
    def other_close():
        site.add(hours_on("09-06", 2))
        with closing(site.ledger.open()) as other:
            assert close_month(other, "2026-09", UTC, NOW + 1, force=False)

    site.add(hours_on("09-05", 1))
    before_call(monkeypatch, site.store, "add_document", 0, other_close)
    assert not close_month(site.store, "2026-09", UTC, NOW, force=False)
    assert (costs(site.month("2026-09").lines), closed_months(site.store)) == ({"alice": 3}, ["2026-09"])


def test_a_job_that_arrives_during_a_close_is_on_the_next_statement(site, monkeypatch):
    site.add(hours_on("09-05", 1))
    before_call(monkeypatch, site.store, "add_document", 0, lambda: site.add(hours_on("09-06", 2)))
    assert costs(site.close("2026-09").lines) == {"alice": 1}
    assert changes(site.month("2026-10")) == [("2026-09", "alice", 2, 2, "late_usage")]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("DELETE FROM billing WHERE id LIKE 'part/%'", "is missing"),
        ("UPDATE billing SET body = replace(body, 'alice', 'alica')", "is damaged"),
        ("UPDATE billing SET body = '{' WHERE id = 'closing/1'", "closing/1 .* is damaged"),
        ("UPDATE billing SET body = '{\"version\": 99}' WHERE id = 'closing/1'", "has format 99"),
    ],
)
def test_a_damaged_closing_is_an_error_and_not_a_smaller_bill(local, tmp_path, damage, words):
    local.add(hours_on("09-05", 1))
    local.close("2026-09")
    with closing(sqlite3.connect(tmp_path / "jobledger.db")) as database, database:
        database.execute(damage)
    for month in ("2026-09", "2026-10"):
        with pytest.raises(JobledgerError, match=words):
            local.month(month)


def test_a_backup_gives_the_same_statements_in_the_other_store(site, tmp_path):
    def statements(store):
        store.refresh()
        return [billed_month(store, month, UTC, NOW) for month in ("2026-09", "2026-10", "2026-11")]

    def copy(source, target):
        restore("backup", map(msgspec.json.encode, backup_lines(source)), target)

    site.price(0.013)
    site.add(hours_on("09-05", 1), job(run("2026-09-29T01:02:03", "2026-11-03T04:05:06", cores=7, cpu=1234.56)))
    site.close("2026-09")
    site.add(hours_on("09-06", 2, owner="zoë"))
    site.close("2026-10")
    site.prune("2026-10-01T00:00")
    site.add(hours_on("09-07", 3))
    expected = statements(site.store)
    with closing(SqliteStore(tmp_path / "copy.db", writable=True)) as file:
        copy(site.store, file)
        assert statements(file) == expected
        if server := site.ledger.server:
            server.drop_indices(site.ledger.prefix)
            with closing(site.ledger.open()) as emptied:
                copy(file, emptied)
                assert statements(emptied) == expected


def test_the_command_refuses_forces_and_repeats(local, jobledger):
    def close(*arguments, **expected):
        return jobledger("close", *arguments, "--db", local.store, **expected)

    local.add(hours_on("09-05", 1), Gap("gap", "log_rotated", at("2026-09-08T00:00"), scheduler="ap\x1b[0m"))
    assert "is no month" in close("2026-9", status=2).stderr
    refusal = close("2026-09", status=1).stderr
    assert ("there is a gap" in refusal, "--force" in refusal, "\x1b" in refusal) == (True, True, False)
    done, problem = close("2026-09", "--force").stdout.splitlines()
    assert (done.startswith("Closed 2026-09."), "there is a gap" in problem, "\x1b" in problem) == (True, True, False)
    assert close("2026-09").stdout.startswith("2026-09 is already closed")


def test_a_report_compares_by_its_own_fields_and_takes_no_rounding_for_a_difference(local):
    prices = [{"core_hour": 1 / 3}]
    local.install(prices=prices, scores=[{"per_core": 1 / 7}])
    local.add(*(hours_on("09-05", 1, project=f"p{number}") for number in range(400)))
    local.close("2026-09")
    assert closed_month_warnings(local.store, ALL_TIME, NOW) == []
    local.install(prices=prices, scores=[{"per_core": 1 / 7}], projects=[{"field": "owner"}])
    assert closed_month_warnings(local.store, ALL_TIME, NOW, ["host"]) == []
    (warning,) = closed_month_warnings(local.store, ALL_TIME, NOW, ["project"])
    assert "in who pays for what" in warning


def test_an_adjustment_in_another_currency_keeps_a_month_from_closing(local):
    local.price(1, currency="EUR")
    local.add(hours_on("09-05", 2))
    local.close("2026-09")
    local.price(1, currency="CHF")
    assert local.month("2026-10").problems == []
    local.add(hours_on("09-06", 2))
    with pytest.raises(NotReadyError, match="2026-09 was billed in EUR"):
        local.close("2026-10")


def test_a_later_reprocess_keeps_a_change_out_of_the_closed_month_that_it_was_kept_out_of(local):
    local.add(hours_on("09-05", 2), hours_on("10-05", 3))
    local.close("2026-09")
    local.price(2, since=at("2026-10-01T00:00"))
    local.price(2, budgets=[{"group": "physics", "cost": 5, "since": "2026-01-01", "until": "2027-01-01"}])
    october = local.month("2026-10")
    assert (costs(october.lines), october.adjustments) == ({"alice": 6}, [])
    local.price(2, since=1)
    assert costs(local.month("2026-10").adjustments) == {"alice": 2}


def test_a_store_that_was_restored_in_part_does_not_refund_the_missing_jobs(local, tmp_path):
    local.add(hours_on("09-05", 2), hours_on("09-06", 3))
    local.close("2026-09")
    cut = list(map(msgspec.json.encode, backup_lines(local.store)))[:-2]
    with closing(SqliteStore(tmp_path / "restored.db", writable=True)) as store:
        with pytest.raises(JobledgerError, match="cut short"):
            restore("backup", cut, store)
        with pytest.raises(NotReadyError, match="1 run fewer than were billed"):
            close_month(store, "2026-10", UTC, NOW, force=False)


def test_a_mistyped_year_is_not_the_first_month_closed(local):
    local.add(hours_on("09-05", 2))
    with pytest.raises(NotReadyError, match="over a year before the first record"):
        local.close("2016-09")
    assert local.close("2026-08").problems == []
