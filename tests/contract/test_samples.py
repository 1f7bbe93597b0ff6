"""Samples and their summaries, in every store."""

import random
from contextlib import closing

import msgspec
import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_schemas.records import JobRecord, SampleRecord
from tests.support.folding import as_json, events_of, fields
from tests.support.queue_logs import iso, job_id
from tests.support.samples import watch


@pytest.fixture
def evicted_once(log):
    job = log.submit(1)
    log.start(job, 0)
    log.evict(job, 40)
    log.start(job, 100)
    log.complete(job, 160)
    return events_of(log.path)


SAMPLES = [
    *watch("1.0", 0, [10.0, 50.0, 30.0]),
    *watch("1.0", 100, [5.0, 5.0, 40.0, 20.0], script="rows", stalled=True),
]


def test_samples_that_come_early_late_or_twice_give_one_summary(ledger, evicted_once):
    delivered = 2 * (SAMPLES + evicted_once)
    random.Random(6).shuffle(delivered)
    for start in range(0, len(delivered), 3):
        ledger.index(delivered[start : start + 3])
    (job,), (first, second) = ledger.records()
    assert first["metrics"] == {
        "samples": 3,
        "sampled_seconds": 20,
        "sampled_fraction": 0.5,
        "series": {"memory_bytes": {"count": 3, "mean": 30, "peak": 50, "last": 30}},
        "scripts": {},
        "script_problems": {},
    }
    assert second["metrics"]["scripts"] == {"rows": {"count": 4, "mean": 17.5, "peak": 40, "last": 20}}
    assert fields(job["metrics"], "samples", "sampled_seconds", "sampled_fraction") == (7, 50, 0.5)
    assert job["metrics"]["series"] == {"memory_bytes": {"count": 7, "mean": 160 / 7, "peak": 50, "last": 20}}
    assert [each["flags"] for each in (first, second, job)] == [[], ["stalled"], ["stalled"]]
    stored = as_json(ledger.store.samples_of(job_id("1.0")))
    assert stored == as_json(ledger.store.records(SampleRecord))
    assert [fields(each, "run", "@timestamp") for each in stored] == [
        *((first["id"], iso(at)) for at in (10, 20, 30)),
        *((second["id"], iso(at)) for at in (110, 120, 130, 140)),
    ]
    assert fields(stored[-1], "values", "script_values") == ({"memory_bytes": 20}, {"rows": 20})


def test_a_plain_sample_does_not_rewrite_the_job_and_a_summary_changes_no_charge(ledger, evicted_once):
    ledger.index(evicted_once)
    (before,), _ = ledger.records()
    revision = ledger.store.fetch([before["id"]])[before["id"]].revision
    ledger.index(sample for sample in SAMPLES if not sample.summary)
    assert ledger.store.fetch([before["id"]])[before["id"]].revision == revision
    ledger.index(watch("1.0", 0, [1.0, 2.0]))
    (after,), _ = ledger.records()
    assert after["metrics"]["samples"] == 2
    assert after | {"metrics": None} == before


def test_a_summary_makes_no_job_and_counts_for_no_other_owners(ledger, evicted_once):
    ledger.index([*watch("1.0", 0, [1.0], owner="bob"), *watch("2.0", 0, [1.0]), *evicted_once])
    jobs, runs = ledger.records()
    assert [each["metrics"] for each in (*jobs, *runs)] == [None] * 3


def test_a_backup_has_samples_and_summaries(ledger, evicted_once, tmp_path):
    with closing(SqliteStore(tmp_path / "old.db", writable=True)) as old:
        index_events(old, SAMPLES + evicted_once)
        restore("backup", map(msgspec.json.encode, backup_lines(old)), ledger.store)
        assert ledger.records()[0] == as_json(old.records(JobRecord))
        assert list(ledger.store.records(SampleRecord)) == list(old.records(SampleRecord)) != []


def test_script_names_add_no_field_and_listed_ones_can_be_summed(search_ledger, evicted_once):
    server, prefix = search_ledger.server, search_ledger.prefix
    with closing(ElasticsearchStore(ElasticsearchSettings(server.url, prefix, script_series=("rows",)), {})) as store:
        index_events(store, SAMPLES + evicted_once)
        mappings = server.ask("GET", f"/{prefix}-*/_mapping")
        for name in ("_id", "type", "anything"):
            index_events(store, watch("1.0", 0, [1.0], host=name, script=name, script_problems={name: "timed out"}))
        store.refresh()
    assert server.ask("GET", f"/{prefix}-*/_mapping") == mappings
    for kind, field, total in (
        ("samples", "script_values.rows", 70),
        ("samples", "values.memory_bytes", 163),
        ("runs", "metrics.scripts.rows.peak", 40),
        ("jobs", "metrics.series.memory_bytes.peak", 50),
    ):
        found = server.search(f"{prefix}-{kind}-*", aggs={"total": {"sum": {"field": field}}})
        assert found["aggregations"]["total"]["value"] == total
