"""`statement` as an admin uses it. Its arithmetic is tested with made-up months."""

import csv
import json
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "billing"
FORMATS = ("table", "json", "csv", "html")


def policy(core_hour):
    return {"currency": "EUR", "prices": [{"core_hour": core_hour, "gpu_hour": 1.2}]}


@pytest.fixture
def site(jobledger):
    jobledger.configure(timezone="Europe/Berlin", policy=policy(0.05))
    jobledger("ingest", EXAMPLES / "history")
    return jobledger


def as_json(jobledger, *arguments):
    return json.loads(jobledger(*arguments, "--format", "json").stdout)


def everything(jobledger, *arguments, **environment):
    printed = [
        jobledger("statement", "2026-10", "--format", each, *arguments, **environment).stdout for each in FORMATS
    ]
    jobledger("statement", "2026-10", "--out", "bills", *arguments, **environment)
    return printed, {path.name: path.read_bytes() for path in (jobledger.folder / "bills").iterdir()}


def test_a_closed_month_stays_the_same_and_all_statements_add_up_to_the_report(site):
    site("close", "2026-10")
    before = everything(site)
    site("ingest", EXAMPLES / "late-history")
    site.configure(timezone="Asia/Tokyo", policy=policy(0.07))
    site("reprocess")
    assert everything(site, TZ="America/Lima", PYTHONIOENCODING="ascii") == before
    october, november = (as_json(site, "statement", month) for month in ("2026-10", "2026-11"))
    assert (october["draft"], november["closed_time"]) == (False, None)
    assert {each["month"] for each in november["adjustments"]} == {"2026-10"}
    live = as_json(site, "report", "--month", "2026-10")["total"]
    for name in ("cost", "core_seconds", "job_count"):
        assert october["total"][name] + november["total"][name] == pytest.approx(live[name])


def test_a_closed_month_is_the_same_from_a_backup_in_elasticsearch(site, elasticsearch8, prefix):
    site("close", "2026-10")
    before = everything(site)
    (site.folder / "backup.jsonl").write_text(site("export", "all").stdout)
    (site.folder / "jobledger.db").unlink()
    site.configure(elasticsearch={"url": elasticsearch8.url, "prefix": prefix})
    site("ingest", "backup.jsonl")
    assert everything(site) == before


def test_by_and_group(site):
    def rows(*arguments):
        return [(row["owner"], row["amount"]) for row in as_json(site, "statement", "2026-10", *arguments)["rows"]]

    assert rows("--by", "Owner, group", "--group", "physics.*") == [("alice", "28.80"), ("bob", "20.00")]
    assert rows("--by", "owner", "--group", "physics", "--group", "biology") == [("alice", "28.80"), ("carol", "4.50")]
    done = site("statement", "2026-10", "--group", "biolgy")
    assert "has no group biolgy. Did you mean biology?" in done.stderr
    assert "biology" not in done.stdout


def test_out_writes_private_files_for_each_group_and_names_those_that_are_left_over(site):
    (bills := site.folder / "bills").mkdir()
    (bills / "2026-10-gone.html").touch(0o600)
    done = site("statement", "2026-10", "--out", "bills")
    assert "physics.cms  2026-10-physics.cms.html  physics      20.00" in done.stdout
    assert "no part of this statement: 2026-10-gone.html" in done.stderr
    assert [path.stat().st_mode & 0o777 for path in bills.iterdir()] == [0o600] * 7
    rows = csv.DictReader((bills / "2026-10-physics.csv").read_text().splitlines())
    assert [(row["owner"], row["amount"]) for row in rows] == [("alice", "28.80"), ("bob", "5.00"), ("bob", "15.00")]
    site("statement", "2026-10", "--out", "one", "--group", "physics", "--by", "queue")
    assert sorted(path.name for path in (site.folder / "one").iterdir()) == [
        "2026-10-physics.csv",
        "2026-10-physics.html",
    ]


def test_wrong_calls(site):
    assert "'October' is no month" in site.error("statement", "October", status=2)
    assert "Did you mean owner?" in site.error("statement", "2026-10", "--by", "ownr", status=2)
    assert "Cannot write jobledger.toml/" in site.error("statement", "2026-10", "--out", "jobledger.toml", status=1)


def test_without_the_sites_settings_a_month_is_closed_in_the_stores_zone(site):
    draft = as_json(site, "statement", "2026-10")
    site.configure()
    assert "usage from before 2026-10" in site("close", "2026-10").stdout
    closed = as_json(site, "statement", "2026-10")
    assert (closed["timezone"], closed["total"]) == ("Europe/Berlin", draft["total"])
    assert as_json(site, "statement", "2026-11")["timezone"] == "Europe/Berlin"
