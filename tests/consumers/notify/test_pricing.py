"""A notification has the price of the store's policy, or none."""

import threading
import time
from contextlib import closing

import pytest

from jobledger_consumers.maintenance.reprocess import reprocess
from jobledger_consumers.notify.notices import notice_of
from jobledger_consumers.notify.pricing import ConfirmedPolicy
from jobledger_consumers.notify.settings import WebhookSettings
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_runtime.errors import UnavailableError
from tests.support.closing import hours_on
from tests.support.paper import HOUR, policy


def site_policy(core_hour, group):
    rules = [{"field": "owner", "value": group}]
    return policy(prices=[{"core_hour": core_hour}], scores=[{"per_core": 10}], groups=rules)


@pytest.fixture
def store(tmp_path):
    with closing(SqliteStore(tmp_path / "ledger.db", site_policy(2, "stored"), writable=True)) as store:
        yield store


def told(policy_in_force):
    notification = notice_of(hours_on("10-01", 1), policy_in_force())
    data = notification._data
    assert notification.is_wanted_by(WebhookSettings(name="a", command=("true",), groups=(data["group"],)))
    return data["cost"], data["hs23_seconds"], data["group"]


def test_prices_are_null_until_the_store_has_a_policy_and_while_it_is_down(store, monkeypatch, caplog):
    def refuse(_document_id):
        raise UnavailableError("It is down", "Start it.")

    confirmed = ConfirmedPolicy(lambda: store, site_policy(9, "own"))
    assert told(confirmed) == (None, None, "own")
    list(reprocess(store, None))
    assert told(confirmed) == (2, 10 * HOUR, "stored")
    with monkeypatch.context() as outage:
        outage.setattr(store, "document", refuse)
        assert told(confirmed) == told(confirmed) == (None, None, "stored")
    assert caplog.text.count("null for cost and HS23 until the store's policy is confirmed: It is down") == 1
    assert told(confirmed)[0] == 2


def test_a_store_that_hangs_delays_only_one_batch(store):
    list(reprocess(store, None))
    answers = threading.Event()
    confirmed = ConfirmedPolicy(lambda: answers.wait() and store, site_policy(9, "own"), wait_seconds=1)
    began = time.monotonic()
    assert [told(confirmed)[0] for _ in range(20)] == [None] * 20
    assert time.monotonic() - began < 10
    answers.set()
    confirmed._asking.result(60)
    assert told(confirmed)[0] == 2
