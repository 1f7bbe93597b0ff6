"""A backup carries the policy and the closed months, from SQLite into each store and back."""

from contextlib import closing

import msgspec
import pytest

from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.stores.policies import unfinished_reprocess
from jobledger_runtime.errors import InputError
from tests.contract.conftest import Ledger
from tests.support.closing import Site, before_call, costs, hours_on
from tests.support.paper import at, policy


@pytest.fixture
def source(tmp_path):
    """October is closed at 1 for a core hour, and November costs 2."""
    ledger = Ledger(None, "", tmp_path / "source.db")
    with closing(ledger.store):
        site = Site(ledger)
        site.add(hours_on("10-02", 3, owner="é\u2028"), hours_on("11-02", 1))
        site.close("2026-10", force=True)
        site.price(2, at("2026-11-01T00:00"))
        yield site


def backup(store):
    store.refresh()
    return list(map(msgspec.json.encode, backup_lines(store)))


def job_costs(ledger):
    return sorted(each["cost"] for each in ledger.records()[0])


def test_it_all_comes_back_the_same_whatever_the_settings_and_also_twice(source, ledger, caplog):
    lines = backup(source.store)
    with closing(ledger.open(policy(prices=[{"core_hour": 7}]))) as store:
        for _ in range(2):
            assert restore("backup", lines, store) == 2
            assert list(store.documents()) == list(source.store.documents())
            assert ledger.records() == source.ledger.records()
    assert job_costs(ledger) == [2, 3]
    assert (unfinished_reprocess(ledger.store), caplog.text) == (None, "")


def test_a_store_keeps_its_own_policy_and_says_so(source, ledger, caplog):
    site = Site(ledger)
    restore("backup", backup(source.store), ledger.store)
    assert job_costs(ledger) == [1, 3]
    assert "keeps its own policy" in caplog.text
    assert site.month("2026-10") == source.month("2026-10")


def test_a_later_backup_brings_a_later_policy_and_asks_for_a_reprocess(source, ledger):
    restore("first", backup(source.store), ledger.store)
    ledger.store.refresh()
    source.price(5, since=1)
    for _ in range(2):
        restore("second", backup(source.store), ledger.store)
    assert job_costs(ledger) == [5, 15]
    assert "jobledger reprocess" in unfinished_reprocess(ledger.store)


def test_contradicting_closed_months_are_refused_before_anything_is_written(source, ledger):
    site = Site(ledger)
    site.add(hours_on("10-09", 1))
    site.close("2026-10", force=True)
    before = backup(ledger.store)
    with pytest.raises(InputError, match=r"contradict.*closing/1"):
        restore("backup", backup(source.store), ledger.store)
    assert backup(ledger.store) == before


def test_a_damaged_closing_stays_out_with_those_after_it_until_a_whole_copy_comes(source, ledger):
    source.close("2026-11", force=True)
    lines = backup(source.store)
    spoilt = [line.replace(b"2026-10", b"2026-09") if b'"closing/1"' in line else line for line in lines]
    with pytest.raises(InputError, match="damaged at line 2"):
        restore("backup", spoilt, ledger.store)
    assert [name for name, _ in ledger.store.documents() if name.startswith("closing/")] == []
    restore("backup", lines, ledger.store)
    assert list(ledger.store.documents()) == list(source.store.documents())


def test_a_prune_during_the_backup_loses_no_billed_usage(source, ledger, monkeypatch):
    before_call(monkeypatch, source.store, "states", 0, lambda: source.prune("2026-11-01T00:00"))
    assert restore("backup", backup(source.store), ledger.store) == 1
    october = Site(ledger).month("2026-10")
    assert costs(october.lines) == {"é\u2028": 3}
    assert Site(ledger).month("2026-11").adjustments == []
