"""Reports from every store, against cases worked out on paper and against a plain count."""

import random
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.reprocess import reprocess
from jobledger_consumers.reports import building
from jobledger_consumers.reports.building import ReportRequest, build_report
from jobledger_consumers.stores.elasticsearch import totals
from jobledger_runtime.errors import JobledgerError
from jobledger_schemas.events import Gap, Heartbeat, Hold, Position, Share
from jobledger_schemas.terms import FailureClass
from tests.support.folding import events_of, fields
from tests.support.paper import GIB, HOUR, MIB, at, job, policy, run

BERLIN = ZoneInfo("Europe/Berlin")
NOW = "2027-06-01T00:00"


@pytest.fixture
def report(ledger):
    def build(kind="usage", by=(), every=None, start=None, end=None, zone=UTC, now=NOW, **filters):
        ledger.store.refresh()
        return build_report(
            ledger.store, ReportRequest(kind, by, every, start and at(start), end and at(end), filters, zone), at(now)
        )

    return build


def hours(report, *keys, of="core_seconds"):
    return [(*fields(row, *keys), row[of] and row[of] / HOUR) for row in report.rows if not report.is_empty_step(row)]


def vouching(until, oldest_start="2026-01-01T00:00"):
    return Heartbeat("htcondor", "ap1", at(until), Position("queue_log"), at(until), at(oldest_start))


def test_an_empty_store_has_empty_reports(report):
    for kind in ("usage", "waste", "efficiency", "waits", "failures", "hosts"):
        assert report(kind, ["owner"]).rows == report(kind, every="day").rows == report(kind).warnings == []


def test_a_run_is_split_at_month_ends_and_the_months_add_up(ledger, report):
    ledger.index(
        [
            job(run("2026-01-31T18:00", "2026-03-01T06:00", cores=2, cpu=342.0 * HOUR)),
            job(run("2026-02-28T23:00", "2026-03-01T00:00"), owner="bob"),
            job(run("2025-12-31T23:00", "2026-01-01T02:00"), owner="bob"),
            job(run("2026-01-01T00:00", "2026-12-01T00:00"), chargeable=False),
        ]
    )
    months = report(by=["owner"], every="month", start="2026-01-01T00:00", end="2027-01-01T00:00")
    assert hours(months, "month", "owner") == [
        *(("2026-01", "alice", 12), ("2026-01", "bob", 2)),
        *(("2026-02", "alice", 2 * 28 * 24), ("2026-02", "bob", 1)),
        ("2026-03", "alice", 12),
    ]
    rows = months.rows[:5]
    assert [row["cpu_seconds"] / HOUR for row in rows] == [3, 0, 336, 0, 3]
    assert [fields(row, "job_count", "run_count") for row in rows] == [(1, 1), (0, 0), (0, 0), (1, 1), (0, 0)]
    assert months.total == report(start="2026-01-01T00:00", end="2027-01-01T00:00").total
    assert hours(report(start="2026-02-10T00:00", end="2026-02-10T00:30")) == [(1,)]
    assert hours(report(every="month"), "month")[0] == ("2025-12", 1)


def test_days_have_23_and_25_hours_where_the_clocks_change(ledger, report):
    spring, autumn = (
        run("2026-03-28T12:00+01:00", "2026-03-30T06:00+02:00"),
        run("2026-10-24T22:00Z", "2026-10-26T00:00Z"),
    )
    ledger.index([job(spring), job(autumn)])
    assert hours(report(every="day", zone=BERLIN), "day") == [
        *(("2026-03-28", 12), ("2026-03-29", 23), ("2026-03-30", 6)),
        *(("2026-10-25", 25), ("2026-10-26", 1)),
    ]
    assert hours(report(every="day", end="2026-04-01T00:00"), "day") == [
        *(("2026-03-28", 13), ("2026-03-29", 24), ("2026-03-30", 4))
    ]


def test_a_day_with_no_record_has_one_row_of_zeros(ledger, report):
    def days(**period):
        return [int(row["day"][-2:]) for row in report(every="day", now="2026-03-07T12:00", **period).rows]

    ledger.index([job(run("10:00", "11:00")), job(run("2026-03-04T10:00", "2026-03-04T11:00"))])
    assert days() == [2, 3, 4]
    assert days(start="2026-03-01T00:00") == days(start="2026-03-01T00:00", end="2026-04-01T00:00") == [*range(1, 8)]
    assert days(end="2026-03-06T00:00") == [2, 3, 4, 5]
    assert days(start="2026-03-08T00:00") == days(end="2026-03-01T00:00") == []
    assert len(report(every="month", start="2020-01-01T00:00", end="2026-04-01T00:00").rows) == 75
    usage = report(by=["owner"], every="day")
    assert usage.rows[1] == {"day": "2026-03-03", "owner": None} | dict.fromkeys(usage.total, 0)
    assert list(report("waits", every="day").rows[1].values()) == ["2026-03-03", 0, None, None, 0, None]
    idle = report(by=["owner"], every="day", start="2026-02-01T00:00", end="2026-02-03T00:00")
    assert (len(idle.rows), set(idle.total.values()), idle.warnings) == (2, {0}, [])


def test_a_group_takes_in_its_subgroups_when_written_with_a_star(ledger, report):
    groups = ("physics", "physics.cms", "physics.cms.top", "physicsx", "bio.lab", None)
    ledger.index([job(run("10:00", "11:00", code=1), outcome="failed", group=group) for group in groups])
    for kind in ("usage", "failures"):
        found = report(kind, ["group"], group=["physics.*"])
        assert ([row["group"] for row in found.rows], found.warnings) == (list(groups[:3]), [])
    assert hours(report(group=["physics"])) == [(1,)]
    assert hours(report(group=["bio.*", "bio.lab", "physics.cms.*"])) == [(3,)]


def test_a_filter_that_matches_nothing_suggests_the_nearest_value(ledger, report):
    parallel = run("10:00", "11:00", hosts=("node1", "second"), cores=2)
    ledger.index([job(parallel, group="physics.cms", labels={"Team": "red"})])
    for filters, warning in [
        ({"owner": ["alice", "Alcie"]}, "No job has the owner 'Alcie'. Did you mean alice?"),
        ({"owner": ["zzz"], "host": ["second"]}, "No job has the owner 'zzz'."),
        ({"group": ["physics"]}, "No job has the group 'physics'. Did you mean physics.*?"),
        ({"group": ["phisics.*"]}, "No job has the group 'phisics.*'. Did you mean physics.*?"),
        ({"labels.Team": ["RED"]}, "No job has the labels.Team 'RED'. Did you mean red?"),
    ]:
        assert report(**filters).warnings == [warning]
    assert report(owner=["alice"], start="2026-04-01T00:00").warnings == []


def test_a_running_job_counts_up_to_now_with_its_cost(ledger, report):
    with closing(ledger.open(policy(prices=[{"core_hour": 0.5}], scores=[{"per_core": 10}]))) as store:
        index_events(store, [job(run("2026-02-28T20:00", None, cores=2)), vouching("2026-03-01T23:59")])
    months = report(every="month", end="2026-06-01T00:00", now="2026-03-02T00:00")
    assert [fields(row, "month", "core_seconds", "cpu_seconds", "cost", "run_count") for row in months.rows] == [
        ("2026-02", 8 * HOUR, None, 4, 1),
        ("2026-03", 48 * HOUR, None, 24, 0),
    ]
    assert months.total == report(now="2026-03-02T00:00").total
    assert months.total["hs23_seconds"] == 560 * HOUR
    assert months.warnings[0].startswith("Still running: 1 run,")
    assert hours(report(end="2026-03-01T00:00")) == [(8,)]
    assert report(start="2026-04-01T00:00", now="2026-03-02T00:00").rows == []


def test_an_open_run_counts_up_to_the_last_moment_that_its_source_vouches_for(ledger, report):
    def core_hours(owner):
        return hours(report(every="month", owner=[owner]), "month")

    ledger.index(
        [
            job(run("2026-02-28T20:00", None), owner="retired"),
            job(run("2026-01-31T23:00", None, last_seen_time=at("2026-02-01T02:00")), owner="read once"),
            job(run("2026-01-10T00:00", None), owner="forgotten"),
            job(run("2026-03-01T09:00", None), owner="after the last heartbeat"),
            vouching("2026-03-01T05:00", oldest_start="2026-02-28T20:00"),
        ]
    )
    assert core_hours("retired") == [("2026-02", 4), ("2026-03", 5)]
    assert core_hours("read once") == [("2026-01", 1), ("2026-02", 2)]
    assert core_hours("forgotten") == [("2026-01", 0)]
    assert core_hours("after the last heartbeat") == [("2026-03", 0)]
    assert "Not ended: 4 runs, counted up to when last known to be running, with no CPU time." in report().warnings
    # A schedd that is installed anew under the same name does not vouch for the old one's runs.
    ledger.index([job(run("2027-05-31T22:00", None), owner="new"), vouching(NOW, oldest_start="2027-05-31T22:00")])
    assert (core_hours("new"), core_hours("read once")) == ([("2027-05", 2)], [("2026-01", 1), ("2026-02", 2)])


def test_a_heartbeat_does_not_vouch_for_a_run_that_only_an_old_log_showed(ledger, report):
    both = job(run("2027-05-31T20:00", None), owner="both")
    read_once = replace(both, run=replace(both.run, last_seen_time=at("2027-05-31T21:00")))
    stale = job(run("2027-05-31T21:00", None, last_seen_time=at("2027-05-31T22:00")), owner="stale")
    ledger.index([both, read_once, stale, vouching(NOW)])
    assert hours(report(by=["owner"]), "owner") == [("both", 4), ("stale", 1)]


def test_each_host_has_its_share_of_a_run_for_as_long_as_it_was_held(ledger, report):
    shares = Share("big", 8, 2), Share("small", 2, 0), Share("early", 6, 0, seconds=HOUR)
    given = {"hosts": ("big", "small", "early"), "cores": 16, "gpus": 2, "shares": shares}
    alike = run("2026-03-31T10:00", "2026-03-31T11:00", hosts=("big", "small"), cores=4)
    events = [job(run("2026-03-31T22:00", "2026-04-01T02:00", "evicted", cpu=23.0 * HOUR, **given)), job(alike)]
    scores = [{"hosts": ["big"], "per_core": 20}, {"per_core": 10}]
    with closing(ledger.open(policy(prices=[{"core_hour": 1, "gpu_hour": 10}], scores=scores))) as store:
        index_events(store, events)
    assert hours(report(every="month"), "month") == [("2026-03", 30), ("2026-04", 20)]
    by_host = report(by=["host"])
    assert hours(by_host, "host", "run_count", "cost") == [
        ("big", 2, 114, 34),
        ("small", 0, 10, 10),
        ("early", 0, 6, 6),
    ]
    assert hours(by_host, of="hs23_seconds") == [(680,), (100,), (60,)]
    assert hours(by_host, of="cpu_seconds") == [(16,), (4,), (3,)]
    assert by_host.total == report().total
    assert hours(report(every="month", host=["small", "early"]), "month") == [("2026-03", 12), ("2026-04", 4)]
    assert hours(report("efficiency", ["host"]), "host") == [("big", 34), ("early", 6), ("small", 10)]
    assert report("hosts", ["host"]).total["run_count"] == 2


def test_a_running_run_stops_counting_what_it_has_given_back(ledger, report):
    shares = Share("kept", 2), Share("early", 6, seconds=HOUR)
    ledger.index([job(run("10:00", None, hosts=("kept", "early"), cores=8, shares=shares)), vouching("13:00")])
    assert hours(report(by=["host"], now="13:00"), "host") == [("early", 6), ("kept", 6)]
    assert hours(report(now="13:00")) == [(12,)]


def test_only_the_time_after_a_checkpoint_is_waste(ledger, report):
    evicted = run("2026-03-31T22:00", "2026-04-01T02:00", "evicted", cores=2, saved_seconds=3.0 * HOUR)
    ledger.index([job(evicted, run("2026-04-01T03:00", "2026-04-01T04:00"))])
    assert hours(report("waste"), of="evicted_core_seconds") == [(2,)]
    assert sum(wasted for (wasted,) in hours(report("waste", every="month"), of="wasted_core_seconds")) == 2


def test_a_job_of_long_ago_leaves_reports_by_day_working(ledger, report):
    old = [job(run(f"{year}-01-02T00:00", f"{year}-01-02T01:00")) for year in (1970, 1999)]
    ledger.index([*old, job(run("10:00", "11:00"))])
    assert hours(report(every="day"), "day") == [("1970-01-01", 1), ("1999-01-02", 1), ("2026-03-02", 1)]
    assert [each["flags"] for each in ledger.records()[0] if each["start_time"] is None] == [["time_impossible"]]


@pytest.mark.parametrize("end", ["2026-03-09T00:00", None])
def test_a_report_with_too_many_rows_is_refused(ledger, report, monkeypatch, end):
    monkeypatch.setattr(building, "_MAX_ROWS", 21)
    ledger.index([*(job(run("10:00", end), owner=owner) for owner in "abc"), vouching("2026-03-09T00:00")])
    assert len(report(by=["owner"], every="day").rows) == 21
    ledger.index([job(run("10:00", "11:00"), owner="d")])
    with pytest.raises(JobledgerError, match="more than 21 rows"):
        report(by=["owner"], every="day")


@pytest.mark.parametrize("now", ["2026-05-10T12:00", NOW], ids=["followed", "retired"])
def test_any_runs_give_what_a_plain_count_gives_with_no_group_cut(ledger, report, monkeypatch, now):
    monkeypatch.setattr(totals, "_MAX_GROUPS", 7)
    dice, first, until = random.Random(7), at("2026-02-20T00:00"), at("2026-05-10T12:00")
    events, wanted = [vouching("2026-05-10T12:00")], Counter()
    for _ in range(400):
        start = first + dice.choice([dice.randrange(70 * 24 * HOUR), dice.randrange(70) * 24 * HOUR - HOUR])
        end = dice.choice([None, start, *(start + dice.randrange(span * HOUR) for span in (1, 24, 24, 200))])
        team, cores, owner = dice.choice([None, "x", "é'\"%"]), dice.randint(1, 8), f"user{dice.randrange(9)}"
        times = (each and datetime.fromtimestamp(each, UTC).isoformat() for each in (start, end))
        events.append(job(run(*times, cores=cores), owner=owner, labels={"Team": team} if team else {}))
        # Berlin's midnights are on whole hours.
        for hour in range(start // HOUR * HOUR, end or until, HOUR):
            day = f"{datetime.fromtimestamp(hour, BERLIN):%Y-%m-%d}"
            wanted[day, owner, team] += cores * (min(hour + HOUR, end or until) - max(hour, start))
    ledger.index(events)
    rows = report(by=["owner", "labels.Team"], every="day", zone=BERLIN, now=now).rows
    assert +Counter({fields(row, "day", "owner", "labels.Team"): row["core_seconds"] for row in rows}) == +wanted
    assert sum(row["run_count"] for row in rows) == 400
    some = report(now=now, owner=["user1", "user2"], **{"labels.Team": ["é'\"%"]})
    assert some.total["core_seconds"] == sum(
        seconds for (_, owner, team), seconds in wanted.items() if owner in ("user1", "user2") and team == "é'\"%"
    )


def test_waste_is_split_by_cause_and_by_time(ledger, report):
    ledger.index(
        [
            job(run("2026-03-31T22:00", "2026-04-01T01:00", "evicted"), run("2026-04-01T02:00", "2026-04-01T07:00")),
            job(run("2026-04-02T00:00", "2026-04-02T01:00", code=1, cores=3), outcome="failed"),
            job(run("2026-04-02T00:00", "2026-04-02T01:00", "removed"), outcome="removed"),
        ]
    )
    march, april = report("waste", every="month").rows
    figures = (
        "core_seconds",
        "evicted_core_seconds",
        "failed_core_seconds",
        "removed_core_seconds",
        "wasted_core_seconds",
    )
    assert [[each / HOUR for each in fields(row, *figures)] for row in (march, april)] == [
        [2, 2, 0, 0, 2],
        [10, 1, 3, 1, 5],
    ]
    assert (march["wasted_fraction"], april["wasted_fraction"]) == (1, 0.5)


def test_efficiency_is_a_ratio_of_sums_and_the_suggestion_fits_19_runs_in_20(ledger, report):
    usual = [job(run("10:00", "11:00", cpu=HOUR, memory_peak_bytes=400 * MIB), memory=8 * GIB) for _ in range(19)]
    large = job(run("10:00", "11:00", cores=21, cpu=HOUR, memory_peak_bytes=2640 * MIB), memory=8 * GIB)
    frugal = job(run("10:00", "11:00", cpu=None, memory_peak_bytes=GIB), owner="bob")
    ledger.index([*usual, large, frugal])
    alice, bob = report("efficiency", ["owner"]).rows
    assert fields(alice, "owner", "cpu_efficiency", "memory_efficiency") == ("alice", 0.5, 0.0625)
    assert fields(alice, "memory_requested_bytes", "memory_peak_bytes", "memory_suggested_bytes") == (
        *(8 * GIB, 2640 * MIB, 512 * MIB),
    )
    assert fields(bob, "cpu_efficiency", "memory_efficiency", "memory_suggested_bytes") == (None, 1, 1536 * MIB)


def test_runs_that_ran_out_of_memory_count_and_peaks_that_cannot_be_do_not(ledger, report):
    full = job(run("10:00", "11:00", "held", memory_peak_bytes=2 * GIB), outcome="removed", memory=2 * GIB)
    odd = [job(run("10:00", "11:00", memory_peak_bytes=peak), memory=2 * GIB) for peak in (0, 10**18, 100 * MIB)]
    ledger.index([full, *odd])
    assert fields(report("efficiency").total, "memory_run_count", "memory_suggested_bytes") == (2, 3 * GIB)


def test_a_start_that_cannot_be_true_is_charged_nothing_and_spoils_no_report(ledger, report):
    forged = [job(run("1970-01-02T00:00", end, cpu=5.0), submitted="10:00") for end in (None, "11:00")]
    ledger.index([*forged, job(run("10:00", "11:00"))])
    days = report(every="day")
    assert [fields(row, "day", "core_seconds", "cpu_seconds") for row in days.rows] == [("2026-03-02", HOUR, 5)]
    assert "Flagged usage_impossible: 2 runs" in str(days.warnings)


def test_flags_are_counted_once_and_also_of_runs_that_began_long_before(ledger, report):
    old = job(run("2026-01-05T00:00", None, cores=None))
    ledger.index([old, *(job(run(f"2026-03-{day}T10:00", f"2026-03-{day}T11:00", cores=None)) for day in (10, 20, 30))])
    ledger.index([vouching(NOW)])
    assert report(start="2026-03-01T00:00").warnings == [
        "Still running: 1 run, counted up to now but with no CPU time yet.",
        "Flagged cores_missing: 4 runs with unknown cores, and so no core hours.",
    ]


def test_waits_belong_to_the_day_of_the_start(ledger, report):
    ledger.index(
        [
            job(run("10:00", "2026-03-05T00:00"), submitted="09:00"),
            job(run("10:00", None), submitted="07:00"),
            job(outcome="removed", submitted="01:00"),
            job(run("10:00", "11:00"), submitted="01:00", holds=(Hold(1),)),
        ]
    )
    assert "Left out: 1 run whose job's wait is unknown." in report("waits").warnings
    assert report("waits", every="day").rows == [
        {
            "day": "2026-03-02",
            "job_count": 2,
            "mean_queue_wait_seconds": 2 * HOUR,
            "longest_queue_wait_seconds": 3 * HOUR,
            "waiting_job_count": 0,
            "longest_waiting_seconds": None,
        }
    ]


def test_failures_and_holds_by_class(ledger, report):
    memory = FailureClass.OUT_OF_MEMORY
    holds = Hold(1, failure_class=memory), Hold(2, failure_class=memory), Hold(3, failure_class=FailureClass.POLICY)
    ledger.index(
        [
            job(run("10:00", "12:00", "held"), outcome="removed", holds=holds[:1], end={"failure_class": memory}),
            job(run("10:00", "11:00"), holds=holds),
            job(run("10:00", "11:00", code=1), outcome="failed"),
            job(run("10:00", "11:00", code=1), outcome="failed", chargeable=False),
        ]
    )
    assert [tuple(row.values()) for row in report("failures").rows] == [
        ("out_of_memory", 1, 2 * HOUR, 2),
        ("exit_code", 1, HOUR, 0),
        ("policy", 0, None, 1),
    ]
    assert fields(report("failures").total, "job_count", "held_job_count") == (2, None)


def test_a_host_that_fails_many_owners_jobs_fast_comes_first(ledger, report):
    def failing(host, owner, end, ended="exited"):
        return job(run("10:00", end, ended, host=host, code=1), outcome="failed", owner=owner)

    hole = [failing("hole", "alice", "10:01"), failing("hole", "bob", "10:04"), failing("hole", "bob", "10:00", "lost")]
    good = [
        failing("good", "alice", "10:01"),
        failing("good", "bob", "10:05"),
        failing("good", "bob", "10:01", "evicted"),
    ]
    ledger.index([*hole, *good, *(job(run("10:00", "10:01", host=host)) for host in ("hole", "good"))])
    hosts = report("hosts", ["host"])
    assert [tuple(row.values()) for row in hosts.rows] == [("hole", 4, 3, 3, 0.75, 2), ("good", 4, 2, 1, 0.25, 1)]
    assert tuple(hosts.total.values()) == (8, 5, 4, 0.5, 2)


def test_it_says_what_bears_on_its_period_and_no_more(ledger, report):
    place = Position("queue_log")
    ledger.index(
        [
            Gap("a", "log_rotated", at("2026-03-02T12:00"), at("2026-03-02T11:00"), "ap1"),
            Heartbeat("htcondor", "ap2", at("2026-03-20T00:00"), place),
            Heartbeat("htcondor", "ap1", at(NOW) - 60, place),
            job(run("2026-02-28T10:00", "2026-03-02T11:00", cpu=None)),
        ]
    )
    gap = "Jobs of ap1 may be missing: there is a gap from 2026-03-02 12:00 to 2026-03-02 13:00."
    silent = "ap2 has been silent since 2026-03-20 01:00, so its later jobs and ends may be missing."
    flagged = "Flagged cpu_missing: 1 run whose CPU time is unknown, and not counted."
    assert report(zone=BERLIN).warnings == [gap, silent, flagged]
    assert report(zone=BERLIN, scheduler=["ap2"]).warnings == [silent]
    assert report(zone=BERLIN, start="2026-04-01T00:00").warnings == [silent]
    assert report(end="2026-03-01T00:00").warnings == [flagged]
    assert report(end="2026-02-01T00:00").warnings == []


def test_a_closed_index_fails_the_report(search_ledger):
    search_ledger.index([job(run("10:00", "11:00"))])
    search_ledger.server.ask("POST", f"/{search_ledger.prefix}-runs-2026.03/_close")
    with pytest.raises(JobledgerError, match="is closed"):
        build_report(search_ledger.store, ReportRequest("usage", (), None, None, None, {}, UTC), at(NOW))


def test_reprocess_applies_a_new_policy_and_an_old_bill_stays(ledger, report):
    march = {"since": "2026-03-01", "core_hour": 1}
    twice = job(run("2026-03-31T23:00", "2026-04-01T01:00", "evicted"), run("2026-04-02T00:00", "2026-04-02T01:00"))
    ledger.index([job(run("10:00", "11:00")), twice])
    assert "cost" not in report().total
    for prices, since, jobs, bills in (
        ([march], None, 2, [2, 2]),
        ([march, {"since": "2026-04-01", "core_hour": 10}], at("2026-04-01T00:00"), 1, [2, 11]),
    ):
        with closing(ledger.open(policy(prices=prices))) as store:
            assert list(reprocess(store, since)) == [jobs]
        assert [row["cost"] for row in report(every="month").rows] == bills
    assert sum(record["cost"] for record in ledger.records()[0]) == 13


def test_a_job_that_meets_another_policy_has_all_of_its_runs_written_again(ledger, log):
    queued = log.submit(1)
    log.start(queued, 0)
    log.evict(queued, HOUR)
    ledger.index(before := events_of(log.path))
    log.start(queued, HOUR)
    log.complete(queued, 2 * HOUR)
    with closing(ledger.open(policy(prices=[{"core_hour": 1}]))) as store:
        index_events(store, events_of(log.path)[len(before) :])
    (record,), runs = ledger.records()
    assert [each["cost"] for each in (*runs, record)] == [1, 1, 2]
