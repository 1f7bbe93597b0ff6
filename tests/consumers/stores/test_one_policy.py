"""A store has one policy, whatever the settings of those who write to it."""

import json
from contextlib import closing, suppress
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from jobledger_consumers.billing.closing import NotReadyError, close_month
from jobledger_consumers.indexer import fold
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.ledger.policy import NO_POLICY
from jobledger_consumers.maintenance import reprocess as reprocessing
from jobledger_consumers.maintenance.preview import preview
from jobledger_consumers.maintenance.reprocess import plan_reprocess, reprocess
from jobledger_consumers.stores.policies import policy_versions, policy_warning, stored_policy, unfinished_reprocess
from jobledger_consumers.stores.protocols import PolicyVersion
from jobledger_runtime.errors import JobledgerError, SettingsError
from tests.support.closing import NOW, KilledError, Site, before_call, hours_on, kill
from tests.support.paper import HOUR, at, job, policy, run
from tests.support.samples import watch

NOVEMBER = at("2026-11-01T00:00")


def priced(core_hour, **settings):
    return policy(prices=[{"core_hour": core_hour}], **settings)


def write(ledger, own, *events):
    with closing(ledger.open(own)) as store:
        index_events(store, events)


def install(ledger, own, since=None, **options):
    with closing(ledger.open(own)) as store:
        list(reprocess(store, since, **options))


def of_runs(ledger, field="cost"):
    return [each[field] for each in sorted(ledger.records()[1], key=lambda each: each["start_time"])]


def test_a_document_is_added_once_and_comes_back_byte_for_byte(any_ledger):
    store, body = any_ledger.store, '{ "version": 1, "name": "é\u2028\\u0000", "cost": 1.10 }'.encode()
    assert (store.document("closing/1"), list(store.documents())) == (None, [])
    names = [f"closing/{number}" for number in range(1, 23)]
    assert all(store.add_document(name, body) for name in names)
    with closing(any_ledger.open()) as other:
        assert not other.add_document("closing/1", b"{}")
        assert other.document("closing/1") == body
        assert list(other.documents()) == [(name, body) for name in sorted(names)]


def test_the_first_policy_to_write_holds_for_every_writer(ledger, caplog):
    with closing(ledger.open(priced(9))) as reader:
        assert stored_policy(reader) is NO_POLICY
        assert policy_warning(reader, priced(9)) is None
    for day, own in enumerate((NO_POLICY, priced(3), priced(5), priced(5), NO_POLICY), 1):
        write(ledger, own, hours_on(f"10-0{day}", 1))
    assert of_runs(ledger) == [None, 3, 3, 3, 3]
    assert caplog.text.count("differs from the store's") == 1


def test_a_job_that_is_written_while_a_whole_reprocess_passes_gets_the_new_price(ledger, monkeypatch):
    write(ledger, priced(1), hours_on("10-01", 1))
    before_call(monkeypatch, ledger.store, "write", 0, lambda: install(ledger, priced(2)))
    ledger.index([hours_on("10-02", 1)])
    assert of_runs(ledger) == [2, 2]


def test_of_two_writers_that_adopt_at_once_one_wins(ledger, monkeypatch):
    with closing(ledger.open(priced(1))) as store:
        before_call(monkeypatch, store, "add_document", 0, lambda: write(ledger, priced(2), hours_on("10-01", 1)))
        index_events(store, [hours_on("10-02", 1)])
    assert of_runs(ledger) == [2, 2]


def test_a_reprocess_that_loses_a_race_installs_the_next_version(ledger, monkeypatch):
    write(ledger, priced(1), hours_on("10-01", 1), hours_on("11-02", 1))
    with closing(ledger.open(priced(3))) as store:
        before_call(monkeypatch, store, "add_document", 1, lambda: install(ledger, priced(2)))
        list(reprocess(store, NOVEMBER))
    assert (of_runs(ledger), unfinished_reprocess(ledger.store)) == ([2, 3], None)


def test_a_version_from_november_moves_nothing_in_october_until_it_is_installed_for_all(ledger):
    both = job(run("2026-10-31T23:00", "2026-11-01T01:00", "evicted"), run("2026-11-02T00:00", "2026-11-02T01:00"))
    write(ledger, priced(1), both)
    new = priced(10, groups=[{"field": "owner", "value": "new"}])
    for _ in range(2):
        install(ledger, new, NOVEMBER)
    write(ledger, new, hours_on("10-05", 1))
    assert (of_runs(ledger), of_runs(ledger, "group")) == ([1, 2, 10], [None, None, "new"])
    assert len(policy_versions(ledger.store)) == 2
    install(ledger, new)
    assert of_runs(ledger) == [10, 20, 10]


@pytest.mark.parametrize(("method", "call"), [("add_document", 1), ("write", 0), ("write", 1), ("add_document", 2)])
def test_a_killed_reprocess_is_noticed_and_the_next_one_finishes_it(ledger, monkeypatch, method, call):
    write(ledger, priced(1), hours_on("10-01", 1), hours_on("10-02", 1), hours_on("11-02", 1))
    monkeypatch.setattr(reprocessing, "BATCH_SIZE", 1)
    with closing(ledger.open(priced(2))) as store, suppress(KilledError):
        before_call(monkeypatch, store, method, call, kill)
        list(reprocess(store, None))
    was_installed = (method, call) != ("add_document", 1)
    assert ("was interrupted" in policy_warning(ledger.store, priced(2))) == was_installed
    install(ledger, priced(3), NOVEMBER)
    assert of_runs(ledger) == ([2, 2, 3] if was_installed else [1, 1, 3])
    assert policy_warning(ledger.store, priced(3)) is None


def test_only_the_flag_removes_a_policy_and_no_writer_brings_it_back(ledger):
    write(ledger, priced(1), hours_on("10-01", 1))
    with pytest.raises(SettingsError, match="--remove-policy"):
        install(ledger, NO_POLICY)
    assert of_runs(ledger) == [1]
    install(ledger, NO_POLICY, remove_policy=True)
    write(ledger, priced(1), hours_on("10-02", 1))
    assert of_runs(ledger) == [None, None]


def test_budgets_are_no_difference_and_the_zone_is_one_only_with_dates(ledger):
    berlin, dated = ZoneInfo("Europe/Berlin"), [{"core_hour": 1, "since": "2026-01-01"}]
    budgets = [{"group": "physics", "since": "2026-01-01", "until": "2027-01-01", "core_hours": 5}]
    write(ledger, policy(budgets=budgets), hours_on("10-01", 1))
    ledger.store.refresh()
    assert "holds no policy yet" in policy_warning(ledger.store, priced(1))
    install(ledger, priced(1))
    assert policy_warning(ledger.store, priced(1.0, zone=berlin, budgets=budgets)) is None
    assert policy_warning(ledger.store, NO_POLICY) is None
    install(ledger, priced(1, budgets=budgets))
    assert stored_policy(ledger.store).settings.budgets == priced(1, budgets=budgets).settings.budgets
    install(ledger, policy(berlin, prices=dated))
    assert policy_warning(ledger.store, policy(berlin, prices=dated)) is None
    assert "differs" in policy_warning(ledger.store, policy(prices=dated))


def test_records_that_an_earlier_release_priced_keep_their_prices(ledger, log, monkeypatch):
    log.start(log.submit(1), 5)
    log.complete("1.0", 3605)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(fold, "versions_for_writing", lambda _store: [PolicyVersion(1, priced(2), b"")])
        ledger.ingest(log)
    ledger.index(watch("1.0", 5, [1.0]))
    assert of_runs(ledger) == [2]
    with pytest.raises(SettingsError, match="--remove-policy"):
        install(ledger, NO_POLICY)
    with pytest.raises(SettingsError, match="without --from"):
        install(ledger, priced(3), NOVEMBER)
    assert (of_runs(ledger), list(ledger.store.documents())) == ([2], [])


@pytest.mark.parametrize(("own", "is_doubtful"), [(NO_POLICY, True), (priced(3), True), (priced(2), False)])
@pytest.mark.parametrize("writes_first", [False, True])
def test_a_month_that_an_earlier_release_priced_closes_only_under_that_policy(
    ledger, monkeypatch, own, is_doubtful, writes_first
):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(fold, "versions_for_writing", lambda _store: [PolicyVersion(1, priced(2), b"")])
        ledger.index([hours_on("09-05", 1)])
    ledger.store.refresh()
    if writes_first:
        write(ledger, own, hours_on("09-06", 1))
    with closing(ledger.open(own)) as store:
        if is_doubtful:
            with pytest.raises(NotReadyError, match="reprocess"):
                close_month(store, "2026-09", UTC, NOW, force=False)
            install(ledger, priced(2))
        assert close_month(store, "2026-09", UTC, NOW, force=False)
    assert stored_policy(ledger.store).checksum == priced(2).checksum


@pytest.mark.parametrize(("body", "cause"), [({"version": 99}, "Upgrade"), ({"version": 1}, "cannot be read")])
def test_nothing_is_written_under_a_policy_that_cannot_be_read(ledger, body, cause):
    ledger.store.add_document("policy/1", json.dumps(body).encode())
    with pytest.raises(JobledgerError, match=cause):
        ledger.index([hours_on("10-01", 1)])
    assert ledger.records() == ([], [])


def test_a_service_notices_that_the_indices_were_deleted_and_filled_again(any_server):
    ledger = any_server
    write(ledger, priced(1), hours_on("10-01", 1))
    ledger.index([hours_on("10-02", 1)])
    ledger.server.drop_indices(ledger.prefix)
    write(ledger, priced(2), hours_on("10-03", 1))
    ledger.index([hours_on("10-04", 1)])
    assert of_runs(ledger) == [2, 2]


def test_a_closed_billing_index_stops_writes_and_backups(any_server):
    ledger = any_server
    write(ledger, priced(1), hours_on("10-01", 1))
    ledger.server.ask("POST", f"/{ledger.prefix}-billing-all/_close")
    for work in (lambda: ledger.index([hours_on("10-02", 1)]), lambda: list(ledger.store.documents())):
        with pytest.raises(JobledgerError, match=r"closed.*-billing-all"):
            work()
    assert of_runs(ledger) == [1]


def test_a_dry_run_gives_each_groups_change_by_month_and_writes_nothing(ledger):
    site = Site(ledger)
    site.add(job(run("2026-10-31T22:00", "2026-11-01T01:00"), group="old"), hours_on("10-02", 4, owner="bob"))
    site.close("2026-10", force=True)
    before = ledger.records(), list(ledger.store.documents())
    with closing(ledger.open(priced(1, groups=[{"field": "group", "value": "new"}]))) as store:
        assert preview(store, plan_reprocess(store, NOVEMBER), UTC, NOW).rows == []
    with closing(ledger.open(priced(2, groups=[{"field": "group", "value": "new"}]))) as store:
        report = preview(store, plan_reprocess(store, None), UTC, NOW)
    assert [(row["month"], row["group"], row["core_seconds"] / HOUR, row["cost"]) for row in report.rows] == [
        ("2026-10", None, 0, 4),
        ("2026-10", "new", 2, 4),
        ("2026-10", "old", -2, -2),
        ("2026-11", "new", 1, 2),
        ("2026-11", "old", -1, -1),
    ]
    assert (report.total["core_seconds"], report.total["cost"]) == (0, 7)
    assert [each[:17] for each in report.warnings] == ["2026-10 is closed"]
    assert (ledger.records(), list(ledger.store.documents())) == before
