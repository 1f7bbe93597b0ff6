"""Real Elasticsearch behind a proxy that limits the size of requests, or damages answers."""

import json
import random
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest

from jobledger.commands.prune import prune_store
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.maintenance.backup import backup_lines, restore
from jobledger_consumers.stores.elasticsearch import client
from jobledger_consumers.stores.queries import AggregateQuery
from jobledger_runtime.errors import UnavailableError
from jobledger_schemas.events import RunStarted
from jobledger_schemas.records import JobRecord
from tests.contract.conftest import Ledger
from tests.support.folding import events_of, fields, records_of
from tests.support.gateway import Gateway
from tests.support.queue_logs import T0, job_id, text
from tests.support.samples import watch

LIMIT = 40_000


@pytest.fixture
def gateway(elasticsearch8):
    with closing(Gateway(elasticsearch8)) as proxy:
        yield proxy


@pytest.fixture
def ledger(gateway, elasticsearch8, prefix, monkeypatch):
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=lambda _: None, monotonic=client.time.monotonic))
    behind = Ledger(gateway, prefix, None)
    with closing(behind.store):
        yield behind
    elasticsearch8.drop_indices(prefix)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


@pytest.mark.parametrize("closes", [False, True], ids=["413", "closed"])
def test_every_request_that_grows_is_divided(ledger, gateway, log, tmp_path, capsys, closes):
    gateway.limit, gateway.closes = LIMIT, closes
    for cluster in range(1, 61):
        log.run_through(cluster, GlobalJobId=text(f"{noise(400, cluster)}#{cluster}.0#{T0}"))
    with closing((source := Ledger(None, None, tmp_path / "source.db")).store):
        source.ingest(log)
        assert restore("backup", map(msgspec.json.encode, backup_lines(source.store)), ledger.store) == 60
    ledger.ingest(log)
    assert ledger.records() == log.records()

    ids = [job["id"] for job in ledger.records()[0]]
    strangers = [f"{noise(400, -number)}x#1.0#{T0}" for number in range(400)]
    assert ledger.store.fetch([*strangers, *ids]).keys() == set(ids)
    assert list(ledger.store.jobs_submitted_by(strangers)) == []
    assert ledger.store.has_any_submission([*((each, T0) for each in strangers), ("7.0", T0)], from_event_logs=False)
    days = AggregateQuery("runs", (), (), range(T0, T0 + 2000 * 86_400, 86_400), sums=("core_seconds",))
    assert [step.sums for step in ledger.store.totals(days)] == [{"core_seconds": 6000}]
    assert set(gateway.refused) == {"_bulk", "_mget", "_search"}

    gateway.limit, gateway.closes = 10_000, False
    prune_store(ledger.store, dict.fromkeys(("jobs", "runs"), T0 + 86_400), dry_run=False)
    assert "Dropped 60 runs" in capsys.readouterr().out
    assert ledger.records() == ([], [])


@pytest.mark.parametrize("closes", [False, True], ids=["413", "closed"])
def test_a_job_that_is_too_large_alone_is_counted_without_its_large_values(ledger, gateway, log, closes):
    gateway.limit, gateway.closes = LIMIT, closes
    log.run_through(1)
    job = log.submit(2, Bulk=text(noise(100_000)), Site=text("north"))
    ledger.ingest(log)
    log.start(job, 10)
    ledger.index(event for event in events_of(log.path) if isinstance(event, RunStarted))
    assert fields(ledger.records()[0][1], "state", "flags") == ("running", ["ad_truncated"])
    log.complete(job, 110)
    ledger.ingest(log)
    (jobs, runs), (expected, expected_runs) = ledger.records(), log.records()
    del expected[1]["ad"]["Bulk"]
    expected[1]["flags"] = ["ad_truncated"]
    assert (jobs, runs) == (expected, expected_runs)


def test_neither_many_runs_nor_many_samples_make_a_job_too_large(ledger, gateway, log, caplog):
    gateway.limit = 20_000
    job = log.submit(1)
    for run in range(300):
        log.start(job, 10 * run)
        log.evict(job, 10 * run + 5)
    ledger.ingest(log)
    assert (ledger.records(), caplog.text) == (log.records(), "")
    samples = [each for run in range(200) for each in watch(job, 10 * run, [1.0])]
    ledger.index(msgspec.structs.replace(each, host=noise(250, seed)) for seed, each in enumerate(samples))
    assert fields(ledger.records()[0][0], "run_count", "core_seconds") == (300, 1500)
    assert "stored without older sample totals" in caplog.text


def test_a_connection_that_breaks_for_another_reason_costs_no_ad(ledger, gateway, log):
    log.run_through(1, Bulk=text(noise(100_000)))
    breaks = iter([None, None])
    gateway.change = lambda target, answer: next(breaks, answer) if "_bulk" in target else answer
    ledger.ingest(log)
    gateway.change = lambda target, answer: answer if "_mget" in target else None
    with pytest.raises(UnavailableError, match="closed the connection"):
        ledger.ingest(log)
    gateway.change = lambda _target, answer: answer
    assert ledger.records() == log.records()


def test_answers_that_are_too_long_are_asked_for_in_parts(ledger, log, monkeypatch):
    for cluster in range(1, 9):
        log.run_through(cluster, Bulk=text("x" * 50_000))
    monkeypatch.setattr(client, "_MAX_RESPONSE_BYTES", 200_000)
    with closing(ledger.open()) as store:
        for _ in range(2):
            index_events(store, events_of(log.path))
        store.refresh()
        assert [job.job_id for job in store.records(JobRecord)] == [f"{cluster}.0" for cluster in range(1, 9)]


def edited(change):
    """Applies it to the list of items, documents or indices, or else to the hits."""

    def edit(answer):
        whole = json.loads(answer)
        holder = whole.get("hits", whole)
        name = next(each for each in ("items", "docs", "indices", "hits") if each in holder)
        holder[name] = change(holder[name])
        return json.dumps(whole).encode()

    return edit


ANY_ANSWER = {
    "html": lambda _: b"<html>Log in \xff</html>",
    "cut": lambda answer: answer[:-5],
    "empty": lambda _: b"{}",
    "list": lambda _: b"[]",
    "hollow": edited(lambda members: [{} for _ in members]),
}
BATCHES = {"too few": edited(lambda members: members[1:]), "too many": edited(lambda members: members * 2)}


def test_a_wrong_answer_to_a_batch_is_tried_again_and_never_believed(ledger, gateway, log):
    for cluster, (target, (name, damage)) in enumerate(
        ((target, each) for target in ("_bulk", "_mget") for each in (ANY_ANSWER | BATCHES).items()), 1
    ):
        log.run_through(cluster)
        events = [event for event in events_of(log.path) if event.job.id == job_id(f"{cluster}.0")]
        gateway.change = lambda asked, answer, t=target, d=damage: d(answer) if t in asked else answer
        with pytest.raises(UnavailableError, match="does not answer as Elasticsearch does"):
            ledger.index(events[:2])
        once = [damage]
        gateway.change = lambda asked, answer, t=target, o=once: o.pop()(answer) if o and t in asked else answer
        ledger.index(events)
        assert not once, name
    assert ledger.records() == records_of(events_of(log.path))


def test_a_wrong_answer_to_any_other_request_is_an_error(ledger, gateway, log):
    log.run_through(1)
    ledger.ingest(log)
    ledger.store.refresh()
    query = AggregateQuery("runs", (), (), [T0, T0 + 86_400], sums=("core_seconds",))

    def with_totals(totals):
        return lambda answer: json.dumps(json.loads(answer) | {"aggregations": totals}).encode()

    def listing(store):
        return list(store.records(JobRecord))

    cases = [(target, damage, listing) for target in ("_resolve", "_search") for damage in ANY_ANSWER.values()]
    cases += [("_mapping", lambda _: b'{"index": 1}', listing)]
    cases += [("_search", with_totals(each), lambda store: store.totals(query)) for each in ({}, {"steps": {}})]
    for target, damage, ask in cases:
        gateway.change = lambda asked, answer, t=target, d=damage: d(answer) if t in asked else answer
        with closing(ledger.open()) as store, pytest.raises(UnavailableError, match="does not answer as Elastic"):
            ask(store)
