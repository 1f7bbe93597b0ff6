"""What holds for Elasticsearch 8 and 9 and OpenSearch."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.stores.elasticsearch import client
from jobledger_runtime.errors import JobledgerError, SettingsError, UnavailableError
from jobledger_schemas.events import Gap
from jobledger_schemas.records import JobRecord
from tests.support.folding import events_of, fields, records_of
from tests.support.queue_logs import T0, iso, job_id, text
from tests.support.releases import set_up_templates


@pytest.fixture
def ledger(search_ledger):
    return search_ledger


def mapped_fields(ledger):
    return ledger.server.ask("GET", f"/{ledger.prefix}-jobs-*/_field_caps?fields=*")["fields"]


def test_any_scalar_attribute_can_be_filtered_and_grouped_on(ledger, log):
    log.run_through(1, Detector=text("north"), NumEvents=7, IsProd="true")
    log.run_through(2, DETECTOR=text("north"), NumEvents=7.5)
    log.submit(3, detector=text("South pole"), Samples=text("x" * 5000))
    ledger.ingest(log)
    assert ledger.job_ids({"term": {"ad_terms": "detector=north"}}) == ["1.0", "2.0"]
    for term, job in (
        ("numevents=7", "1.0"),
        ("numevents=7.5", "2.0"),
        ("isprod=true", "1.0"),
        ("samples=" + "x" * 5000, "3.0"),
    ):
        assert ledger.job_ids({"term": {"ad_terms": term}}) == [job]
    assert ledger.job_ids({"prefix": {"ad_terms": "completiondate="}}) == []
    by_detector = {
        "terms": {"field": "ad_terms", "include": "detector=.*"},
        "aggs": {"used": {"sum": {"field": "core_seconds"}}},
    }
    buckets = ledger.search(aggs={"by": by_detector})["aggregations"]["by"]["buckets"]
    assert [(bucket["key"], bucket["used"]["value"]) for bucket in buckets] == [
        ("detector=north", 200),
        ("detector=South pole", 0),
    ]


def test_listed_attributes_have_their_type_and_a_misfit_costs_only_itself(ledger, log):
    for cluster, score in enumerate((10, 100, 9, text("10.5"), text("five"), "[ x = 1 ]", 'real("NaN")'), 1):
        log.run_through(cluster, myscore=score, Due=T0 if cluster == 1 else 0, Ok="true" if cluster == 2 else 7)
    with closing(ledger.open(MyScore="double", Due="date", Ok="boolean")) as store:
        set_up_templates(store)
        index_events(store, events_of(log.path))
    assert ledger.job_ids({"range": {"ad_typed.MyScore": {"gt": 9}}}) == ["1.0", "2.0", "4.0"]
    assert ledger.job_ids({"range": {"ad_typed.Due": {"lte": iso(0)}}}) == ["1.0"]
    assert ledger.job_ids({"exists": {"field": "ad_typed.Ok"}}) == ["2.0"]
    assert len(ledger.job_ids({"range": {"ad_typed.CompletionDate": {"gte": iso(110), "lte": iso(110)}}})) == 7
    assert [job["flags"] for job in ledger.records()[0]] == [[]] * 7


def test_6000_new_attribute_names_add_no_field(ledger, log):
    log.submit(9999)
    ledger.ingest(log)
    before = mapped_fields(ledger)
    for cluster in range(1, 6001):
        log.submit(cluster, **{f"Site{cluster}Bytes": 1})
    ledger.ingest(log)
    assert ledger.search(size=0, track_total_hits=True)["hits"]["total"]["value"] == 6001
    assert ledger.job_ids({"term": {"ad_terms": "site5999bytes=1"}}) == ["5999.0"]
    assert mapped_fields(ledger) == before


def test_setup_can_be_repeated_and_adds_new_types_to_existing_indices(ledger, log):
    log.run_through(1, Energy=5, PortalId=text("2026-01-01"))
    set_up_templates(ledger.store)
    ledger.ingest(log, labels=["PortalId"])
    with closing(ledger.open(Energy="long")) as store:
        assert (
            set_up_templates(store)
            == set_up_templates(store)
            == [f"{ledger.prefix}-{kind}" for kind in ("readings", "schedulers", "gaps", "samples", "runs", "jobs")]
        )
        index_events(store, events_of(log.path, labels=["PortalId"]))
    assert ledger.job_ids({"range": {"ad_typed.Energy": {"gt": 4}}}) == ["1.0"]
    assert list(mapped_fields(ledger)["labels.PortalId"]) == ["keyword"]
    ledger.server.ask("PUT", f"/{ledger.prefix}-jobs-2001.01")
    mapping = ledger.server.ask("GET", f"/{ledger.prefix}-jobs-2001.01/_mapping")
    assert mapping[f"{ledger.prefix}-jobs-2001.01"]["mappings"]["_meta"] == {"jobledger_format": 4}


def test_a_changed_type_is_reported_and_loses_no_job(ledger, log):
    log.run_through(1, Energy=5)
    with closing(ledger.open(Energy="long")) as store:
        index_events(store, events_of(log.path))
    log.run_through(2, Energy=text("high"))
    with closing(ledger.open(Energy="keyword")) as store:
        with pytest.raises(SettingsError, match="Energy"):
            set_up_templates(store)
        index_events(store, events_of(log.path))
    jobs, _ = ledger.records()
    assert [fields(job, "core_seconds", "flags") for job in jobs] == [(100, []), (100, ["ad_not_indexed"])]
    assert jobs[1]["ad"]["Energy"] == "high"


def test_the_month_of_the_id_chooses_the_index(ledger, log):
    job = log.submit(1)
    log.start(job, 90 * 86_400)
    log.submit(2, at=-T0 + 1)
    ledger.ingest(log)
    indices = ledger.server.ask("GET", f"/_resolve/index/{ledger.prefix}-*")["indices"]
    assert [index["name"].removeprefix(ledger.prefix) for index in indices] == [
        "-jobs-2026.03",
        "-jobs-undated",
        "-runs-2026.03",
    ]


@pytest.mark.parametrize("kind", ["jobs", "runs"])
def test_a_closed_index_is_waited_for_and_never_taken_for_empty(ledger, log, kind):
    job = log.submit(1)
    log.start(job, 10)
    ledger.ingest(log)
    log.complete(job, 110)
    events, index = events_of(log.path), f"{ledger.prefix}-{kind}-2026.03"
    ledger.server.ask("POST", f"/{index}/_close")
    with pytest.raises(UnavailableError, match="index_closed"):
        ledger.index(events[2:])
    with pytest.raises(JobledgerError, match="is closed"):
        ledger.records()
    ledger.server.ask("POST", f"/{index}/_open")
    ledger.index(events[2:])
    assert ledger.records() == records_of(events)


@pytest.mark.parametrize("kind", ["jobs", "runs"])
def test_a_deleted_index_is_filled_again_with_its_mapping_and_nothing_stale(ledger, log, kind):
    job = log.submit(1)
    log.start(job, 10)
    for _ in range(3):
        ledger.ingest(log)
    ledger.server.ask("DELETE", f"/{ledger.prefix}-{kind}-2026.03")
    log.complete(job, 110)
    ledger.ingest(log)
    assert ledger.records() == log.records()


def test_a_full_disk_and_the_shard_limit_are_waited_for(ledger, log):
    log.run_through(1)
    ledger.ingest(log)
    ledger.server.ask("PUT", f"/{ledger.prefix}-*/_settings", {"index.blocks.read_only_allow_delete": True})
    with pytest.raises(UnavailableError, match=r"429.*out of disk"):
        ledger.ingest(log)
    ledger.server.ask("PUT", f"/{ledger.prefix}-*/_settings", {"index.blocks.read_only_allow_delete": None})
    log.submit(2, at=90 * 86_400)
    ledger.server.ask("PUT", "/_cluster/settings", {"persistent": {"cluster.max_shards_per_node": 1}})
    try:
        with pytest.raises(UnavailableError, match="shards"):
            ledger.ingest(log)
    finally:
        ledger.server.ask("PUT", "/_cluster/settings", {"persistent": {"cluster.max_shards_per_node": None}})
    ledger.ingest(log)
    assert ledger.records() == log.records()


def test_a_prefix_with_no_index_is_an_error_until_it_has_one(ledger, log):
    with closing(ledger.open()) as reader:
        reader.expect_indices()
        for read in (reader.first_time, lambda: list(reader.states()), lambda: reader.fetch([job_id("1.0")])):
            with pytest.raises(UnavailableError, match=f"no index with the prefix {ledger.prefix} "):
                read()
        ledger.index([Gap("gap", "log_rotated", T0)])
        assert reader.fetch([job_id("1.0")]) == {}


def test_a_copy_of_an_index_is_not_counted_unless_it_has_taken_its_place(ledger, log, caplog):
    log.run_through(1)
    ledger.ingest(log)
    index = f"{ledger.prefix}-runs-2026.03"
    ledger.server.ask("PUT", f"/{index}/_block/write")
    ledger.server.ask("POST", f"/{index}/_clone/{index}-v2?wait_for_active_shards=1")
    assert ledger.records() == log.records()
    assert f"{index}-v2 is left out" in caplog.text
    swap = [{"remove_index": {"index": index}}, {"add": {"index": f"{index}-v2", "alias": index}}]
    ledger.server.ask("POST", "/_aliases", {"actions": swap})
    assert ledger.records() == log.records()


def test_a_search_waits_for_an_index_that_is_being_made_and_never_leaves_it_out(ledger, log, monkeypatch):
    log.run_through(1)
    ledger.ingest(log)
    ledger.store.refresh()
    index, allocation = f"{ledger.prefix}-jobs-2026.04", "index.routing.allocation.enable"
    definition = ledger.store.templates().bodies()[f"{ledger.prefix}-jobs"]["template"]
    definition["settings"][allocation] = "none"
    ledger.server.ask("PUT", f"/{index}?wait_for_active_shards=0", definition)
    monkeypatch.setattr(client, "SHARD_SECONDS", 0)
    with pytest.raises(UnavailableError, match="503"):
        list(ledger.store.records(JobRecord))

    def start_the_shard(_seconds):
        ledger.server.ask("PUT", f"/{index}/_settings", {allocation: "all"})

    monkeypatch.setattr(client, "SHARD_SECONDS", 120)
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=start_the_shard, monotonic=client.time.monotonic))
    assert [job.job_id for job in ledger.store.records(JobRecord)] == ["1.0"]


def test_a_new_index_is_compressed_and_one_that_is_not_keeps_working(ledger, log):
    older = ledger.store.templates().bodies()[f"{ledger.prefix}-jobs"]["template"]
    del older["settings"]["codec"]
    ledger.server.ask("PUT", f"/{ledger.prefix}-jobs-2026.03", older)
    jobs = log.submit(1), log.submit(2, at=90 * 86_400)
    ledger.ingest(log)
    ledger.store.refresh()
    for job in jobs:
        log.start(job, 91 * 86_400)
    ledger.ingest(log)
    assert ledger.records() == log.records()
    settings = ledger.server.ask("GET", f"/{ledger.prefix}-jobs-*/_settings")
    assert [settings[index]["settings"]["index"].get("codec") for index in sorted(settings)] == [
        None,
        "best_compression",
    ]
