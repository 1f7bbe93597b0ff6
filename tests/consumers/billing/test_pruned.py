"""`prune` makes no credit, and loses no usage that is still to be billed."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from jobledger_consumers.billing.closing import NotReadyError, closed_month_warnings
from jobledger_consumers.maintenance.retention import pruning
from jobledger_consumers.maintenance.retention.pruning import Pruning
from jobledger_schemas.records import RunRecord
from tests.support.closing import NOW, KilledError, Site, before_call, changes, costs, hours_on, kill
from tests.support.folding import events_of, history_events
from tests.support.paper import at, job, run

OCTOBER = "2026-10-01T00:00"


@pytest.fixture
def site(ledger, monkeypatch):
    monkeypatch.setattr(pruning, "_BATCH_SIZE", 2)
    return Site(ledger)


def runs_left(site):
    site.store.refresh()
    return len(list(site.store.records(RunRecord)))


def summaries(site):
    site.store.refresh()
    return sum(name.startswith("pruned/") for name, _ in site.store.documents())


@pytest.mark.parametrize("kinds", [("jobs", "runs"), ("runs",)])
def test_late_jobs_are_billed_whether_they_come_before_or_after_the_prune(site, kinds):
    billed = hours_on("09-05", 1)
    site.add(billed, job(run("2026-09-30T20:00", "2026-10-01T02:00"), owner="bob"))
    september = site.close("2026-09")
    site.prune(OCTOBER, kinds)
    assert (runs_left(site), site.month("2026-10").adjustments) == (1, [])
    (warning,) = closed_month_warnings(site.store, (0, NOW), NOW)
    assert "2026-09, `jobledger statement` still has" in warning

    site.add(hours_on("09-06", 2))
    site.prune(OCTOBER, kinds)
    site.add(hours_on("09-07", 4), billed)
    october = site.month("2026-10")
    assert (changes(october), costs(october.lines)) == ([("2026-09", "alice", 6, 6, "late_usage")], {"bob": 2})
    for _ in range(2):
        site.prune(OCTOBER, kinds)
        assert (site.month("2026-09"), site.month("2026-10"), summaries(site)) == (september, october, 3)


def test_history_that_knows_less_than_the_log_did_is_not_billed_again(site, log):
    key = log.submit(1, 0)
    log.start(key, 10)
    log.evict(key, 3610)
    log.start(key, 4000)
    log.complete(key, 7600)
    site.add(*events_of(log.path))
    assert sum(costs(site.close("2026-03").lines).values()) == pytest.approx(2)
    site.prune("2026-04-01T00:00")
    assert runs_left(site) == 0
    site.add(*history_events(log.history))
    assert (runs_left(site), site.month("2026-04").adjustments) == (2, [])


def test_a_pruned_job_that_runs_again_pays_for_the_new_run_only(site):
    first, second = run("2026-09-05T00:00", "2026-09-05T01:00"), run("2026-10-05T00:00", "2026-10-05T02:00")
    once = job(first)
    site.add(once)
    site.close("2026-09")
    site.prune(OCTOBER)
    site.add(replace(job(first, second), job=once.job))
    site.close("2026-10")
    for _ in range(2):
        assert (costs(site.month("2026-10").lines), site.month("2026-11").adjustments) == ({"alice": 2}, [])
        site.prune("2026-11-01T00:00")
    assert runs_left(site) == 0


def test_an_open_month_that_is_pruned_keeps_its_usage_but_needs_force(site):
    site.close("2026-09")
    site.add(hours_on("10-05", 3))
    site.prune("2026-11-01T00:00")
    with pytest.raises(NotReadyError, match="are pruned"):
        site.close("2026-10")
    assert costs(site.close("2026-10", force=True).lines) == {"alice": 3}


def test_a_store_without_a_closing_and_a_dry_run_store_no_summary(site):
    site.add(hours_on("08-05", 1), hours_on("09-05", 1))
    site.prune("2026-09-01T00:00")
    site.close("2026-09")
    Pruning(site.store, {"jobs": at(OCTOBER), "runs": at(OCTOBER)}, dry_run=True).drop_records()
    assert (runs_left(site), summaries(site)) == (1, 0)


@pytest.mark.parametrize(
    ("step", "number"),
    [("add_document", 0), ("add_document", 1), ("add_document", 2), ("drop_jobs", 0), ("drop_jobs", 1)],
)
def test_a_killed_prune_changes_no_bill(site, monkeypatch, step, number):
    site.add(hours_on("09-05", 1), hours_on("09-06", 2))
    site.close("2026-09")
    site.add(hours_on("09-07", 4))
    draft = site.month("2026-10")
    with monkeypatch.context() as patch:
        before_call(patch, site.store if step == "add_document" else type(site.store.pruner()), step, number, kill)
        with pytest.raises(KilledError):
            site.prune(OCTOBER)
    assert site.month("2026-10") == draft
    site.prune(OCTOBER)
    assert (site.month("2026-10"), runs_left(site), summaries(site)) == (draft, 0, 1)


def test_a_job_that_arrives_after_the_summary_is_kept_for_the_next(site, monkeypatch):
    site.add(hours_on("09-05", 1))
    site.close("2026-09")
    with monkeypatch.context() as patch:
        # With only a state left, the job has its summary made before the jobs with a record are listed.
        site.prune(OCTOBER, ["jobs"])
        before_call(patch, site.store, "add_document", 0, lambda: site.add(hours_on("09-06", 2)))
        site.prune(OCTOBER)
    for left in (1, 0):
        assert (runs_left(site), changes(site.month("2026-10"))) == (left, [("2026-09", "alice", 2, 2, "late_usage")])
        site.prune(OCTOBER)


@pytest.mark.parametrize("during", ["prune", "close"])
def test_another_prune_may_run_meanwhile(site, monkeypatch, during):
    def other_prune():
        with closing(site.ledger.open()) as other:
            Pruning(other, dict.fromkeys(("jobs", "runs"), at("2026-09-06T00:00")), dry_run=False).drop_records()

    site.add(hours_on("09-05", 1), hours_on("09-07", 2))
    site.close("2026-09")
    before_call(monkeypatch, site.store, "add_document" if during == "prune" else "split_totals", 0, other_prune)
    if during == "prune":
        site.prune(OCTOBER)
    assert (site.close("2026-10").adjustments, runs_left(site)) == ([], 0 if during == "prune" else 1)
