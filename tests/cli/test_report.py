"""`report` and `reprocess` as an admin uses them. The figures themselves are tested with the stores."""

import csv
import json
import re
import time
from datetime import datetime

import pytest

from tests.support import captures
from tests.support.queue_logs import text

HOSTILE = "=cmd|\x1b[2J<script>"


@pytest.fixture
def site(jobledger, log):
    jobledger.configure(labels=["PortalId"], timezone="Pacific/Honolulu")
    log.start(job := log.submit(1, -3600, RequestCpus=2, AcctGroup=text(HOSTILE), PortalId=7), -1800)
    log.complete(job, 5400)
    log.start(job := log.submit(2, owner="bob"), 0)
    log.complete(job, 900)
    jobledger("ingest", log.path)
    return jobledger


def rows(jobledger, *arguments):
    return json.loads(jobledger("report", *arguments, "--format", "json").stdout)["rows"]


def test_the_captures_add_up_to_their_chargeable_records(jobledger):
    jobledger("ingest", captures.CAPTURES)
    jobs = [job for job in jobledger.export("jobs") if job["chargeable"]]
    for row in (found := rows(jobledger)):
        for name in ("wall_seconds", "cpu_seconds", "core_seconds", "gpu_seconds", "run_count"):
            assert row[name] == sum(job[name] or 0 for job in jobs if job["owner"] == row["owner"])
    assert [row["owner"] for row in found] == ["alice", "bob"]
    for kind in ("waste", "efficiency", "waits", "failures", "hosts"):
        assert "\nall  " in jobledger("report", kind, "--by", "scheduler,day").stdout
        assert "<table" in jobledger("report", kind, "--format", "html").stdout


def test_the_table(site):
    assert site(
        "report", "--by", "owner", "--by", "day", "--from", "2026-03", "--to", "2026-03-04"
    ).stdout.splitlines() == [
        "Usage by day, owner",
        "From 2026-03-01 to 2026-03-03, Pacific/Honolulu time",
        "",
        "day         owner  jobs  runs  core hours  CPU hours  wall hours  GPU hours",
        "----------  -----  ----  ----  ----------  ---------  ----------  ---------",
        "2026-03-01  alice     1     1        1.00       0.00        0.50       0.00",
        "2026-03-02  alice     0     0        3.00       0.00        1.50       0.00",
        "2026-03-02  bob       1     1        0.25       0.00        0.25       0.00",
        "2026-03-03            0     0        0.00       0.00        0.00       0.00",
        "----------  -----  ----  ----  ----------  ---------  ----------  ---------",
        "all                   2     2        4.25       0.00        2.25       0.00",
    ]


def test_times_zones_labels_and_filters(site):
    def core_hours(*arguments):
        return [row["core_seconds"] / 3600 for row in rows(site, *arguments)]

    assert core_hours("--to", "2026-03-02") == core_hours("--to", "2026-03-02T10:00Z") == [1]
    assert core_hours("--to", "2026-03-02-10:00", "--timezone", "UTC") == [1]
    assert "No job here has a value for labels.Nope." in site("report", "--by", "labels.Nope").stdout
    assert core_hours("--to", "2026-03-02", "--timezone", "utc") == []
    assert core_hours("--owner", "bob", "--owner", "carol") == [0.25]
    assert core_hours("--label", "portalid=7", "--host", "node1") == [4]
    assert [row["labels.PortalId"] for row in rows(site, "--by", "PortalId")] == ["7", None]


def test_a_month_has_its_last_day_in_the_heading_and_a_row_for_each_day(site):
    month = "report", "--month", "2026-03", "--by", "day,owner", "--format"
    assert "\nFrom 2026-03-01 to 2026-03-31, Pacific/Honolulu time\n" in site(*month, "table").stdout
    assert site(*month, "csv").stdout.splitlines()[-1] == "2026-03-31,,0,0,0.0,0.0,0.0,0.0"
    page = site(*month, "html").stdout
    assert ("All 32 rows" in page, "(none)" in page) == (True, False)
    assert "From the first record to 2026-03-02 12:30, " in site("report", "--to", "2026-03-02T12:30").stdout


def test_json_says_what_it_is_of(site):
    found = json.loads(site("report", "--month", "2026-03", "--format", "json").stdout)
    assert found["period"] == {"from": "2026-03-01T00:00:00-10:00", "to": "2026-04-01T00:00:00-10:00"}
    assert (found["timezone"], found["currency"]) == ("Pacific/Honolulu", None)
    assert datetime.fromisoformat(found["created_time"]).timestamp() == pytest.approx(time.time(), abs=300)
    found = json.loads(site("report", "--from", "yesterday", "--to", "today", "--by", "day", "--format", "json").stdout)
    assert [f"{row['day']}T00:00:00-10:00" for row in found["rows"]] == [found["period"]["from"]]


def test_audit_takes_the_same_periods(site, log):
    assert "Jobs checked: 2." in site("audit", log.history, "--month", "2026-03", status=None).stdout
    assert "Jobs checked: 0." in site("audit", log.history, "--from", "12h").stdout


def test_budgets_are_those_of_the_settings_or_else_of_the_store(site):
    def budgets(hours):
        site.config.write_text(
            '[policy]\ncurrency = "EUR"\nprices = [{core_hour = 2}]\n'
            "projects = [{field = 'owner', value = '=higgs'}]\n[[policy.budgets]]\n"
            f"project = '=higgs'\ncore_hours = {hours}\ncost = 10\nsince = 2026-03-01\nuntil = 2026-04-01\n"
        )

    assert "No budget is set." in site("report", "budgets").stdout
    budgets(4)
    site("reprocess")
    headings, _, *lines = (re.split("  +", line) for line in site("report", "budgets").stdout.splitlines()[3:])
    assert headings == ["holder", "resource", "period", "budget", "used", "left", "share used", "rate a day", "outlook"]
    assert [(line[0], line[2]) for line in lines] == 2 * [("project =higgs", "2026-03-01 to 2026-03-31")]
    assert [[line[1], *line[3:]] for line in lines] == [
        ["core hours", "4.00", "4.25", "-0.25", "106.2%", "-", "ran out 2026-03-02"],
        ["cost (EUR)", "10.00", "8.50", "1.50", "85.0%", "-", "ended"],
    ]
    assert site("report", "budgets", "--format", "csv").stdout.splitlines()[:2] == [
        "group,project,since,until,resource,budget,used,left,used_fraction,daily_rate,status,runs_out_day",
        ",'=higgs,2026-03-01,2026-04-01,core_hours,4.0,4.25,-0.25,1.0625,,ran_out,2026-03-02",
    ]
    assert "ran out 2026-03-02" in site("report", "budgets", "--format", "html").stdout
    budgets(5)
    assert rows(site, "budgets")[0]["budget"] == 5
    site.configure()
    found = json.loads(site("report", "budgets", "--format", "json").stdout)
    assert (found["rows"][0]["budget"], found["currency"], found["timezone"]) == (4, "EUR", "UTC")


def test_it_says_when_the_settings_differ_from_the_store_and_a_closed_month_has_changed(site, log):
    def report(*arguments):
        return json.loads(site("report", *arguments, "--format", "json").stdout)

    site.config.write_text('[policy]\ncurrency = "EUR"\nprices = [{core_hour = 2}]\n')
    site("reprocess")
    site("close", "2026-03", "--force")
    assert report()["warnings"] == []
    log.start(job := log.submit(3, owner="bob"), 0)
    log.complete(job, 900)
    site("ingest", log.path)
    site.config.write_text('[policy]\ncurrency = "CHF"\nprices = [{core_hour = 3}]\n')
    found = report("--month", "2026-03")
    policy, month = found["warnings"]
    assert (found["currency"], "differs from the store's" in policy, "2026-03 is closed" in month) == (
        "EUR",
        True,
        True,
    )
    assert report("--month", "2026-04")["warnings"] == report("waits")["warnings"] == [policy]


def test_users_text_stays_text(site):
    assert rows(site, "--by", "group")[0]["group"] == HOSTILE
    for layout in ("table", "csv", "html", "json"):
        assert "\x1b" not in site("report", "--by", "group", "--group", HOSTILE, "--format", layout).stdout
    first, _ = csv.DictReader(site("report", "--by", "group", "--format", "csv").stdout.splitlines())
    assert (first["group"], first["core_seconds"]) == (r"'=cmd|\x1b[2J<script>", "14400.0")
    assert "<script" not in site("report", "--by", "group", "--format", "html").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--by", "colour"), "none of owner, group"),
        (("--by", "day,month"), "not both"),
        (("--from", "March"), "such as 2026-03"),
        (("--from", "2026-04", "--to", "2026-03"), "before --to"),
        (("--month", "2026-13"), "is no month"),
        (("--month", "2026-03", "--to", "2026-04"), "--month or --to, not both"),
        (("budgets", "--month", "2026-03", "--owner", "bob"), "takes no --month or --owner"),
        (("--timezone", "../../etc/passwd"), "is no timezone"),
        (("--label", "7"), "NAME=VALUE"),
        (("failures", "--by", "host"), "the report `hosts`"),
        (("--by", "day", "--to", "9999"), "Narrow it"),
    ],
)
def test_a_wrong_call_says_how_to_put_it(site, arguments, words):
    assert words in site.error("report", *arguments, status=2)


def test_a_policy_is_applied_to_what_is_stored_and_to_what_comes(site, log):
    site.config.write_text(
        '[policy]\ncurrency = "EUR"\n[[policy.prices]]\nsince = 2026-01-01\ncore_hour = 2\n'
        "[[policy.groups]]\nfield = 'owner'\nmatches = '(a|b).*'\nvalue = 'team-\\1'\n"
    )
    assert "There is no database" in site.error("reprocess", "--db", "mistyped.db", status=1)
    assert site("reprocess").stdout == "Wrote 2 jobs again in jobledger.db.\n"
    log.start(job := log.submit(3, owner="bob"), 0)
    log.complete(job, 900)
    site("ingest", log.path)
    assert [(row["group"], row["cost"]) for row in rows(site, "--by", "group")] == [("team-a", 8), ("team-b", 1)]
    assert "cost (EUR)" in site("report").stdout
    assert "Missing or different: 0" in site("audit", log.history).stdout
    site.configure()
    assert "--remove-policy" in site.error("reprocess", status=2)
    assert rows(site)[0]["cost"] == 8
    site("reprocess", "--remove-policy")
    assert "cost" not in rows(site)[0]
