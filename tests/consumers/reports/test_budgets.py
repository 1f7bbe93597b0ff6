"""The report on budgets from every store, against cases worked out on paper."""

from contextlib import closing
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.reports.budgets import BudgetRequest, build_budget_report
from jobledger_schemas.events import Heartbeat, Position
from tests.support.folding import fields
from tests.support.paper import at, job, policy, run

NOW = "2026-03-11T00:00"
YEAR = {"since": "2026-01-01", "until": "2027-01-01"}
FIGURES = ("used", "left", "daily_rate", "status", "runs_out_day")


@pytest.fixture
def report(ledger):
    def build(*budgets, zone=UTC, now=NOW, **filters):
        ledger.store.refresh()
        given = policy(budgets=[YEAR | each for each in budgets]).settings.budgets
        return build_budget_report(ledger.store, BudgetRequest(given, filters, zone), at(now))

    return build


def figures(report):
    return [fields(row, *FIGURES) for row in report.rows]


def test_a_budget_runs_out_at_the_rate_of_the_last_30_days(ledger, report):
    with closing(ledger.open(policy(prices=[{"core_hour": 0.5, "gpu_hour": 2}]))) as store:
        events = [
            job(run("2025-12-31T00:00", "2026-01-01T10:00", cores=10), group="physics"),
            job(run("2026-03-02T00:00", "2026-03-03T06:00", cores=10, gpus=1), group="physics.cms", project="higgs"),
            job(run("10:00", "11:00"), group="physicsx"),
            job(run("10:00", "11:00"), group="physics", chargeable=False),
        ]
        index_events(store, events)
    found = report({"group": "physics.*", "core_hours": 505, "gpu_hours": 1000, "cost": 270})
    assert [row["resource"] for row in found.rows] == ["cost", "core_hours", "gpu_hours"]
    assert figures(found) == [
        (260, 10, 7, "runs_out", "2026-03-12"),
        (400, 105, 10, "runs_out", "2026-03-21"),
        (30, 970, 1, "lasts", None),
    ]
    assert found.warnings == []
    assert figures(report({"group": "physics", "core_hours": 101})) == [(100, 1, 0, "lasts", None)]
    young = {"project": "higgs", "core_hours": 600, "since": "2026-03-01"}
    assert figures(report(young)) == [(300, 300, 30, "runs_out", "2026-03-21")]
    assert figures(report(young | {"until": "2026-03-21"})) == [(300, 300, 30, "lasts", None)]


def test_a_budget_that_is_used_up_has_the_day_on_which_it_was_in_the_sites_zone(ledger, report):
    ledger.index([job(run("2026-03-02T00:00", "2026-03-05T00:00"), group="bio")])
    budget = {"group": "bio", "core_hours": 47.5}
    assert figures(report(budget)) == [(72, -24.5, 2.4, "ran_out", "2026-03-03")]
    assert report(budget, zone=ZoneInfo("Europe/Berlin")).rows[0]["runs_out_day"] == "2026-03-04"
    assert figures(report(budget | {"core_hours": 72})) == [(72, 0, 2.4, "ran_out", "2026-03-04")]
    endless = budget | {"since": "0001-01-01", "until": "9999-12-31"}
    assert figures(report(endless)) == figures(report(budget))


def test_budgets_in_force_come_before_future_and_ended_ones(ledger, report):
    ledger.index([job(run("2026-03-02T00:00", "2026-03-05T00:00"), group="bio")])
    periods = [{"until": "2026-03-03"}, {"until": "2026-03-04"}, {"since": "2026-04-01"}, {"since": "2026-03-11"}]
    assert figures(report(*({"group": "bio", "core_hours": 30} | each for each in periods))) == [
        (0, 30, 0, "lasts", None),
        (0, 30, None, "not_begun", None),
        (48, -18, None, "ran_out", "2026-03-03"),
        (24, 6, None, "ended", None),
    ]


def test_a_running_job_counts_up_to_now(ledger, report):
    heartbeat = Heartbeat("htcondor", "ap1", at(NOW), Position("queue_log"), at(NOW), at("2026-01-01T00:00"))
    with closing(ledger.open(policy(prices=[{"core_hour": 2}]))) as store:
        index_events(store, [job(run("2026-01-31T00:00", None), group="bio"), heartbeat])
    found = report({"group": "bio", "cost": 2000})
    assert (figures(found), found.warnings) == ([(39 * 48, 128, 48, "runs_out", "2026-03-13")], [])


def test_runs_with_no_price_are_not_taken_to_be_free(ledger, report):
    with closing(ledger.open(policy(prices=[{"core_hour": 3, "since": "2026-03-05"}]))) as store:
        events = [job(run(f"2026-03-0{day}T10:00", f"2026-03-0{day}T11:00"), group="bio") for day in (2, 6)]
        index_events(store, events)
    found = report({"group": "bio", "cost": 100})
    assert figures(found) == [(3, 97, 0.1, "lasts", None)]
    assert found.warnings == ["Left out of the cost of the group bio, 2026-01-01 to 2026-12-31: 1 run with no price."]
    assert figures(report({"group": "bio", "cost": 100}, now="2026-03-04T00:00")) == [
        (None, None, None, "unknown", None)
    ]


def test_budgets_are_selected_and_mistyped_names_are_pointed_out(ledger, report):
    assert (report().rows, len(report().warnings)) == ([], 1)
    ledger.index([job(run("10:00", "11:00"), group="physics.cms")])
    budgets = [{"group": name, "core_hours": 9} for name in ("physics.*", "physics.cms", "physics")]
    budgets.append({"project": "higgs", "cost": 9})
    assert report(*budgets).warnings == [
        "No job has the group 'physics'. Did you mean physics.*?",
        "No job has the project 'higgs'.",
    ]

    def selected(**filters):
        return [row["group"] or row["project"] for row in report(*budgets, **filters).rows]

    assert selected(group=["physics.*"]) == ["physics.*", "physics.cms", "physics"]
    assert selected(group=["physics.cms"], project=["higgs"]) == ["physics.*", "physics.cms", "higgs"]
    assert report(*budgets, project=["higs"]).warnings == ["No budget is for the project 'higs'. Did you mean higgs?"]
