"""A store adds up runs by their unit prices, also if an earlier release made it."""

import shutil
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import pytest

from jobledger_consumers.indexer.fold import index_events, index_jobs
from jobledger_consumers.ledger.state import new_state
from jobledger_consumers.maintenance.backup import restore
from jobledger_consumers.stores.elasticsearch import indices
from jobledger_consumers.stores.fields import fields_of
from jobledger_consumers.stores.queries import AggregateQuery, Exists
from jobledger_consumers.stores.sqlite.store import SqliteStore
from tests.support import released
from tests.support.paper import GIB, HOUR, job, policy, run
from tests.support.releases import set_up_templates

GENERAL = {"core_hour": 2, "memory_gib_hour": 0.5}
SITE = policy(prices=[GENERAL, {"gpu_types": ["A100"], "gpu_hour": 30}])
TARIFF = "core_hour=2.0 memory_gib_hour=0.5"
NEW_IN_FORMAT_3 = ("tariff", "gpu_type", "memory_gib_seconds", "rates.memory_gib_seconds")


def sums_by(store, *by):
    store.refresh()
    sums = ["core_seconds", "memory_gib_seconds", "cost"]
    query = AggregateQuery("runs", by, [Exists("ended")], [0, 2**32], sums)
    found = defaultdict(Counter)
    for bucket in store.totals(query):
        found[bucket.key].update(bucket.sums)
    return found


def assert_priced_when_written_again(store):
    store.refresh()
    index_jobs(store, map(new_state, list(store.job_ids(None))))
    by_tariff = sums_by(store, "tariff")
    assert list(by_tariff) == [(TARIFF,)]
    sums = by_tariff[TARIFF,]
    assert sums["memory_gib_seconds"] > 0
    assert sums["cost"] == pytest.approx((2 * sums["core_seconds"] + 0.5 * sums["memory_gib_seconds"]) / HOUR)


def test_runs_add_up_by_tariff_and_gpu_type(ledger):
    runs = [run("10:00", "11:00"), run("10:00", "12:00"), run("10:00", "11:00", gpus=1, gpu_type="A100")]
    with closing(ledger.open(SITE)) as store:
        index_events(store, [job(each, memory=4 * GIB) for each in runs])
        found = sums_by(store, "tariff", "gpu_type")
    assert found == {
        (TARIFF, None): pytest.approx({"core_seconds": 3 * HOUR, "memory_gib_seconds": 12 * HOUR, "cost": 12}),
        ("core_hour=2.0 gpu_hour=30.0 memory_gib_hour=0.5", "A100"): pytest.approx(
            {"core_seconds": HOUR, "memory_gib_seconds": 4 * HOUR, "cost": 34}
        ),
    }


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_database_gains_tariffs(version, tmp_path):
    path = Path(shutil.copy(released.FOLDER / f"database.v{version}.sqlite", tmp_path))
    with closing(SqliteStore(path, SITE, writable=True)) as store:
        assert list(sums_by(store, "tariff")) == [(None,)]
        assert_priced_when_written_again(store)


def test_indices_of_format_2_gain_tariffs(search_ledger):
    def fields_of_format_2(record_class):
        return [field for field in fields_of(record_class) if field.name not in NEW_IN_FORMAT_3]

    backup = released.FOLDER / "backup.v2.jsonl"
    with (
        patch.object(indices, "FORMAT_VERSION", 2),
        patch.object(indices, "fields_of", fields_of_format_2),
        closing(search_ledger.open(SITE)) as store,
    ):
        set_up_templates(store)
        restore(backup.name, backup.read_bytes().splitlines(), store)
    with closing(search_ledger.open(SITE)) as store:
        assert list(sums_by(store, "tariff")) == [(None,)]
        set_up_templates(store)
        assert_priced_when_written_again(store)
