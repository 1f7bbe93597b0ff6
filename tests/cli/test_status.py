"""`status`, on SQLite alone and on real servers."""

import json
import socket
import time
from contextlib import closing
from datetime import UTC
from functools import partial

import pytest
from confluent_kafka import Producer
from msgspec.structs import replace

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.notify.outbox import Choice, NewNotice, Outbox
from jobledger_consumers.status.parts import Site
from jobledger_consumers.status.reading import status_of
from jobledger_consumers.stores.elasticsearch.settings import ElasticsearchSettings
from jobledger_consumers.stores.elasticsearch.store import ElasticsearchStore
from jobledger_consumers.stores.sqlite.store import SqliteStore
from jobledger_producers.htcondor.classads.names import indexed_types
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.events import Gap, Heartbeat, Position
from tests.support.folding import events_of
from tests.support.pipeline import configure_pipeline
from tests.support.queue_logs import SCHEDD, T0

DAY = 86_400


def test_a_file_that_was_only_ingested_needs_nobody(jobledger, log):
    assert "There is no database" in jobledger("status", status=1).stdout
    log.submit(1, procs=2)
    log.start(log.submit(2), 0)
    jobledger("ingest", log.path)
    lines = [" ".join(line.split()) for line in jobledger("status").stdout.splitlines()]
    assert (lines[2], lines[-1]) == (f"{SCHEDD} none; its queue is as last ingested 2 1 0", "Nothing needs attention.")


def test_each_problem_ends_by_itself_or_when_it_is_fixed(tmp_path, log):
    path = tmp_path / "ledger.db"
    store_of = partial(SqliteStore, path, writable=False)
    site = Site(store_of, is_file=True, kafka=None, outbox=tmp_path / "outbox", webhooks=["portal"])

    def status(at):
        return status_of(site, UTC, T0 + at, 60)

    log.submit(1)
    with closing(SqliteStore(path, writable=True)) as store:
        heartbeat = Heartbeat("htcondor", SCHEDD, T0, Position("queue_log"))
        index_events(store, [*events_of(log.path), heartbeat, Gap("gap", "log_rotated", T0 - DAY + 60)])
    assert (status(0).webhooks, list(status(0).unknown)) == (None, ["webhooks"])
    problems = [" ".join(status(at).problems) for at in (0, 120, 700, 8 * DAY)]
    assert ["gap" in each for each in problems] == [True, False, False, False]
    assert ["silent since 2026-03-02 10:00" in each for each in problems] == [False, False, True, True]
    with closing(SqliteStore(path, writable=True)) as store:
        index_events(store, [replace(heartbeat, scheduler="successor", time=T0 + 8 * DAY)])
    assert status(120).problems == status(8 * DAY).problems == []
    assert (len(status(8 * DAY).gaps), status(8 * DAY).schedulers[0].contact) == (1, "retired")

    with closing(Outbox(site.outbox, create=True)) as outbox:
        outbox.register(["portal"], T0)
        outbox.add(
            [NewNotice("portal", b"key", "job.finished", "job", None, T0, T0, awaits_metrics=False, body=b"{}")], T0
        )
        assert (status(120).webhooks[0].waiting, status(120).problems) == (1, [])
        assert "portal is 8 d behind" in status(8 * DAY).problems[0]
        outbox.settle([], [each._replace(due=None) for each in outbox.entries(Choice(all=True))])
        assert "portal has 1 notification given up" in status(120).problems[0]
        outbox.discard(Choice())
        assert status(120).problems == []


@pytest.mark.parametrize(
    ("source", "is_running", "quiet_hours", "needs_a_person"),
    [
        ("queue_log", True, 3, True),
        ("queue_log", True, 1, False),
        ("queue_log", False, 3, False),
        ("event_log", True, 3, False),
    ],
)
def test_a_producer_that_is_heard_does_not_hide_a_dead_schedd(
    tmp_path, log, source, is_running, quiet_hours, needs_a_person
):
    job, path, now = log.submit(1), tmp_path / "ledger.db", T0 + quiet_hours * 3600
    if is_running:
        log.start(job, 0)
    with closing(SqliteStore(path, writable=True)) as store:
        index_events(store, [*events_of(log.path), Heartbeat("htcondor", SCHEDD, now, Position(source), T0, T0)])
    site = Site(
        partial(SqliteStore, path, writable=False), is_file=True, kafka=None, outbox=tmp_path / "none", webhooks=[]
    )
    problems = status_of(site, UTC, now, 60).problems
    assert ["nothing later than 2026-03-02 10:00" in each for each in problems] == [True] * needs_a_person


def test_servers_that_never_answer_leave_everything_unknown(jobledger):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        jobledger.configure(kafka={"bootstrap_servers": address}, elasticsearch={"url": f"http://{address}"})
        status = json.loads(jobledger("status", "--json", "--timeout", 0.5, status=1).stdout)
    assert [status[name] for name in status["unknown"]] == [None] * 5
    assert len(status["problems"]) == 2


def test_lag_and_dead_letters_on_real_servers(jobledger, prefix, kafka, elasticsearch8, log):
    def status():
        return json.loads(jobledger("status", "--json", "--timeout", 100, status=None).stdout)

    configure_pipeline(jobledger, prefix, kafka, elasticsearch8, log.path)
    jobledger("setup")
    log.submit(1, procs=2)
    jobledger("ingest", log.path)
    producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    producer.produce(f"{prefix}.events", b"nonsense", timestamp=int(time.time() - 3600) * 1000, partition=0)
    producer.produce(f"{prefix}.dead", b"old", timestamp=int(time.time() - 2 * DAY) * 1000)
    producer.flush()
    before = status()
    assert (before["lag"][0]["unread"], before["dead_letters"]) == (3, {"total": 1, "recent": 0})
    assert f"{prefix}.events has 3 unread messages and no `jobledger consume`. Start one." in before["problems"]
    settings = KafkaSettings(kafka.address, prefix=prefix)
    store = partial(ElasticsearchStore, ElasticsearchSettings(elasticsearch8.url, prefix), indexed_types({}))
    site = Site(store, is_file=False, kafka=settings, outbox=log.path.with_name("none"), webhooks=[])
    assert status_of(site, UTC, int(time.time()) + 400, 100).lag[0].overdue == 3

    consumer = jobledger.start("consume")
    after = consumer.wait_until(lambda: (now := status())["schedulers"] and not now["lag"][0]["unread"] and now, "it")
    assert (after["schedulers"][0]["idle"], after["lag"][0]["readers"]) == (2, 1)
    assert after["problems"] == ["1 dead letter came in the last day. `jobledger dead-letters list` says why."]
    assert list(after["unknown"]) == ["webhooks"]

    kafka.grant(prefix, "Write", "topic", f"{prefix}.events")
    site = site._replace(kafka=replace(settings, **kafka.password_account(prefix)))
    refused = status_of(site, UTC, int(time.time()), 100)
    assert (refused.lag, refused.dead_letters, refused.problems) == (None, None, [])
    assert "may not describe the group" in refused.unknown["lag"]
    jobledger.close()
    elasticsearch8.drop_indices(prefix)
