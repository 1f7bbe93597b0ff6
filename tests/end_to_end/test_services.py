"""The producer and the consumer as processes, on real Kafka and Elasticsearch."""

import json
import shutil
from datetime import datetime

import pytest
from confluent_kafka import OFFSET_END, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from jobledger_schemas import decode, encode
from tests.servers.machine import free_port
from tests.support import captures
from tests.support.expiry import age, remove_events
from tests.support.folding import events_of, fields
from tests.support.pipeline import configure_pipeline, messages_in
from tests.support.probes import probe, wait_for_fault, wait_until_ready
from tests.support.queue_logs import QueueLog
from tests.support.receiver import now
from tests.support.samples import watch


@pytest.fixture
def site(jobledger, prefix, kafka, elasticsearch8, log):
    configure_pipeline(jobledger, prefix, kafka, elasticsearch8, log.path)
    yield jobledger
    jobledger.close()
    elasticsearch8.drop_indices(prefix)


@pytest.fixture
def wait_for_finished(elasticsearch8, prefix):
    def wait(service, count):
        def found():
            return elasticsearch8.documents(f"{prefix}-jobs-*", query={"term": {"state": "finished"}})

        service.wait_until(lambda: len(found()) >= count, f"{count} finished jobs")
        return found()

    return wait


def test_the_captures_through_six_producers_and_two_consumers(site, kafka, elasticsearch8, prefix, tmp_path):
    assert site("setup").stdout.count("created") == 3
    assert site("setup").stdout.count("exists") == 3
    consumers = [site.start("consume"), site.start("consume")]
    for consumer in consumers:
        consumer.wait_for_metric("jobledger_consumer_partitions", lambda count: count == 2)
    producers = [
        site.start(
            "produce",
            "schedd",
            JOBLEDGER_SCHEDD_QUEUE_LOG=str(captures.queue_log(name)),
            JOBLEDGER_STATE_DIR=str(tmp_path / name),
        )
        for name in captures.NAMES
    ]
    for producer in producers:
        producer.wait_for_metric("jobledger_producer_events_acknowledged_total", lambda count: count > 0)
        producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
        assert producer.metric("jobledger_producer_lag_seconds") == 0
    sent = sum(producer.metric("jobledger_producer_events_sent_total") for producer in producers)
    consumers[0].wait_until(
        lambda: sum(each.metric("jobledger_store_events_total") for each in consumers) == sent, "all"
    )
    for consumer in consumers:
        consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag == 0)
        assert (
            consumer.metric("jobledger_store_delay_seconds_count")
            == consumer.metric("jobledger_store_events_total")
            > 0
        )
    for service in (*producers, *consumers):
        service.stop()

    elasticsearch8.ask("POST", f"/{prefix}-*/_refresh")
    captures.assert_as_expected(site.export("jobs"), site.export("runs"))
    messages = messages_in(kafka, f"{prefix}.events")
    assert len(messages) == sent
    assert all(decode(message.value()).job.id == message.key().decode() for message in messages)
    assert len(list(tmp_path.glob("*/schedd.checkpoint"))) == len(producers)
    captures.assert_no_canary(b"".join(message.value() for message in messages))
    captures.assert_no_canary(b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()))
    captures.assert_no_canary(json.dumps(elasticsearch8.documents(f"{prefix}-*")).encode())


def test_ingest_produces_to_kafka_and_consume_can_fill_sqlite(site, tmp_path):
    assert "jobledger setup" in site.error("ingest", captures.queue_log("basic"), status=1)
    site("setup")
    summary = site("ingest", captures.CAPTURES).stdout
    assert "193 jobs" in summary
    consumer = site.start("consume", "--db", "kafka.db")
    consumer.wait_for_metric("jobledger_store_events_total", lambda count: f"Sent {count:,.0f} events" in summary)
    consumer.stop()
    captures.assert_as_expected(site.export("jobs", "--db", "kafka.db"), site.export("runs", "--db", "kafka.db"))


def test_after_a_clean_stop_neither_service_repeats_itself(site, log, kafka, prefix, wait_for_finished):
    site("setup")
    sent = 0
    for cluster in (1, 2):
        producer, consumer = site.start("produce", "schedd"), site.start("consume")
        log.run_through(cluster)
        wait_for_finished(consumer, cluster)
        messages = messages_in(kafka, f"{prefix}.events")
        assert consumer.metric("jobledger_store_events_total") == len(messages) - sent
        assert sum(message.key().startswith(b"ap.example.org#1.0") for message in messages) == (sent or len(messages))
        sent = len(messages)
        producer.stop()
        consumer.stop()
        log.compact()


def test_while_kafka_is_away_the_producer_waits_and_its_checkpoint_stays_put(site, log, kafka, wait_for_finished):
    site("setup")
    producer, consumer = site.start("produce", "schedd"), site.start("consume")
    log.run_through(1)
    wait_for_finished(consumer, 1)
    quiet = {"JOBLEDGER_SCHEDD_QUEUE_LOG": str(QueueLog(site.folder / "quiet").path), "JOBLEDGER_STATE_DIR": "quiet"}
    idle = site.start("produce", "schedd", **quiet)
    kafka.stop()
    try:
        idle.wait_for_log("Waiting for the topic")
        log.run_through(2)
        producer.wait_for_metric("jobledger_producer_lag_seconds", lambda lag: lag > 3)
        assert producer.metric("jobledger_producer_lag_bytes") > 0
        assert producer.metric("jobledger_producer_events_acknowledged_total") < producer.metric(
            "jobledger_producer_events_sent_total"
        )
        producer.wait_for_log("Waiting for the topic .* Check that it is running")
        producer.stop()
        producer = site.start("produce", "schedd")
        log.run_through(3)
    finally:
        kafka.start()
    assert sorted(fields(job, "job_id", "wall_seconds") for job in wait_for_finished(consumer, 3)) == [
        (f"{cluster}.0", 100) for cluster in (1, 2, 3)
    ]
    producer.wait_for_metric("jobledger_producer_lag_seconds", lambda lag: lag == 0)
    idle.wait_for_log("No longer waiting")


def test_services_started_before_setup_say_so_and_then_go_on(site, log, wait_for_finished):
    log.run_through(1)
    producer, consumer = site.start("produce", "schedd"), site.start("consume")
    for service in (producer, consumer):
        service.wait_for_log("Create the topics with `jobledger setup`")
    site("setup")
    assert len(wait_for_finished(consumer, 1)) == 1


def test_while_the_index_refuses_the_consumer_waits_and_its_offsets_stay_put(
    site, log, elasticsearch8, prefix, wait_for_finished
):
    site("setup")
    site.start("produce", "schedd")
    consumer = site.start("consume")
    log.run_through(1)
    wait_for_finished(consumer, 1)
    elasticsearch8.ask("PUT", f"/{prefix}-jobs-*/_settings", {"index.blocks.write": True})
    log.run_through(2)
    consumer.wait_for_log("Waiting for the store: .*403")
    consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag > 0)
    assert consumer.metric("jobledger_consumer_waiting") == 1
    consumer.wait_for_metric("jobledger_consumer_lag_seconds", lambda lag: lag > 0)
    wait_for_fault(consumer, "/readyz", "answered 403")
    assert probe(consumer, "/healthz") == (200, "ok\n")
    consumer.stop()
    consumer = site.start("consume")
    consumer.wait_for_metric("jobledger_store_errors_total", lambda errors: errors > 0)
    log.run_through(3)
    elasticsearch8.ask("PUT", f"/{prefix}-jobs-*/_settings", {"index.blocks.write": False})
    assert [job["wall_seconds"] for job in wait_for_finished(consumer, 3)] == [100] * 3
    consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag == 0)
    consumer.wait_for_metric("jobledger_consumer_lag_seconds", lambda lag: lag == 0)
    wait_until_ready(consumer)


def test_a_message_that_is_no_event_is_kept_aside_and_holds_up_nothing(site, log, kafka, prefix, wait_for_finished):
    site("setup")
    stranger = Producer({"bootstrap.servers": kafka.address, "log_level": 0, "message.max.bytes": 2_000_000})
    for partition, value in enumerate((None, b"rubbish", b"rubbish", bytes(1_020_000))):
        stranger.produce(f"{prefix}.events", value, b"key", partition)
    assert stranger.flush(60) == 0
    log.run_through(1)
    site("ingest", log.path)
    consumer = site.start("consume")
    wait_for_finished(consumer, 1)
    consumer.wait_until(lambda: len(messages_in(kafka, f"{prefix}.dead")) == 4, "the dead letters")
    dead = messages_in(kafka, f"{prefix}.dead")
    assert [message.value() for message in dead].count(b"rubbish") == 2
    assert sum("truncated" in dict(message.headers()) for message in dead) == 1
    assert dict(dead[0].headers())["reason"] == b"not in Avro's single-object encoding"
    assert consumer.metric("jobledger_consumer_dead_letters_total") == 4


def test_a_message_that_is_damaged_only_in_its_ad_is_counted_and_announced(
    site, log, kafka, elasticsearch8, prefix, receiver
):
    configure_pipeline(site, prefix, kafka, elasticsearch8, log.path, webhooks=[receiver.endpoint()])
    site("setup", "topics")
    log.start(job := log.submit(1, now() - 20, Detector=7), now() - 10)
    log.complete(job, now())
    end = replace(events_of(log.path)[-1], news=True)
    stranger = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    stranger.produce(f"{prefix}.events", encode(end).replace(b'"Detector":7', b'"Detector"\xff7'))
    assert stranger.flush(60) == 0
    notifier, consumer = site.start("notify"), site.start("consume")
    (notice,) = notifier.wait_until(lambda: receiver.taken, "the notice")
    record = json.loads(site("wait", job, "--json").stdout)
    for told in (notice.data, record):
        assert fields(told, "core_seconds", "flags") == (end.runs[0].wall_seconds, ["ad_truncated"])
    consumer.wait_for_metric("jobledger_consumer_dead_letters_total", lambda count: count == 1)


def test_a_second_producer_is_refused_and_a_damaged_checkpoint_is_survived(site, log, tmp_path, wait_for_finished):
    site("setup")
    log.run_through(1)
    producer, consumer = site.start("produce", "schedd"), site.start("consume")
    assert "Another producer is using" in site.error("produce", "schedd", status=1)
    wait_for_finished(consumer, 1)
    producer.stop()
    shutil.copy(log.path, tmp_path / "state/schedd.checkpoint")
    log.run_through(2)
    site.start("produce", "schedd").wait_for_log("checkpoint in .* is damaged")
    assert [job["run_count"] for job in wait_for_finished(consumer, 2)] == [1, 1]


def test_consumers_of_different_stores_each_get_every_event(site, wait_for_finished):
    site("setup")
    site("ingest", captures.queue_log("basic"))
    into_file = site.start("consume", "--db", "copy.db")
    into_file.wait_until(lambda: len(site.export("runs", "--db", "copy.db")) == 31, "the copy")
    into_file.stop()
    assert len(wait_for_finished(site.start("consume"), 31)) == 31


def test_events_that_expired_unread_are_reported(site, log, kafka, prefix, wait_for_finished):
    site("setup")
    log.run_through(1)
    site("ingest", log.path)
    admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
    expired = len(messages_in(kafka, f"{prefix}.events"))
    everything = [TopicPartition(f"{prefix}.events", number, OFFSET_END) for number in range(4)]
    for deletion in admin.delete_records(everything).values():
        deletion.result()
    site("ingest", log.path)
    consumer = site.start("consume")
    wait_for_finished(consumer, 1)
    consumer.wait_for_metric("jobledger_consumer_expired_messages_total", lambda count: count == expired)
    consumer.wait_for_metric("jobledger_consumer_last_expiry_timestamp_seconds", lambda moment: moment > 0)
    assert f"removed {expired} messages" in consumer.log
    (gap,) = consumer.wait_until(lambda: site.export("gaps"), "the gap")
    assert fields(gap, "cause", "missed_events", "scheduler") == ("events_expired", expired, None)


@pytest.mark.parametrize("store", [(), ("--db", "x.db")], ids=["elasticsearch", "sqlite"])
def test_once_kafka_has_dropped_the_offsets_only_unread_events_are_a_gap(site, log, kafka, prefix, store):
    topic = f"{prefix}.events"

    def consumed(cluster):
        log.run_through(cluster)
        site("ingest", log.path)
        consumer = site.start("consume", *store)
        site("wait", f"{cluster}.0", *store)
        count = len(messages_in(kafka, topic))
        consumer.wait_for_metric("jobledger_store_events_total", lambda stored: stored >= count)
        consumer.stop()
        return consumer

    site("setup", "topics")
    consumed(1)
    age(kafka, prefix)
    assert "removed" not in consumed(2).log
    read = len(messages_in(kafka, topic))
    site("ingest", log.path)
    unread = len(messages_in(kafka, topic)) - read
    age(kafka, prefix)
    consumer = site.start("consume", *store)
    consumer.wait_for_metric("jobledger_consumer_expired_messages_total", lambda count: count == unread)
    consumer.wait_until(lambda: sum(gap["missed_events"] for gap in site.export("gaps", *store)) == unread, "the gaps")
    assert all(gap["start_time"] for gap in site.export("gaps", *store))


def test_a_gap_leaves_out_the_expired_events_that_the_consumer_held(site, log, kafka, elasticsearch8, prefix):
    site("setup")
    log.run_through(1)
    first, *_, last = events_of(log.path)
    producer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})

    def send(event):
        producer.produce(f"{prefix}.events", encode(event), partition=0)
        assert producer.flush(60) == 0

    elasticsearch8.ask("PUT", f"/{prefix}-jobs-2026.03", {"settings": {"index.blocks.write": True}})
    send(first)
    consumer = site.start("consume")
    consumer.wait_for_log("Waiting for the store")
    send(first)
    send(first)
    remove_events(kafka, prefix)
    send(last)
    elasticsearch8.ask("PUT", f"/{prefix}-jobs-*/_settings", {"index.blocks.write": False})
    consumer.wait_for_metric("jobledger_store_events_total", lambda count: count == 2)
    (gap,) = consumer.wait_until(lambda: site.export("gaps"), "the gap")
    assert fields(gap, "id", "missed_events") == (f"{prefix}.events/0/1", 2)


def test_with_kafka_away_the_consumer_does_not_claim_to_know_its_lag(jobledger):
    consumer = jobledger.start("consume", "--db", "x.db", JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS=f"127.0.0.1:{free_port()}")
    consumer.wait_for_log("Waiting for Kafka: .*Connection refused")
    assert consumer.metric("jobledger_consumer_lag_measured_timestamp_seconds") == 0
    consumer.stop()


def test_dead_letters_are_listed_and_those_that_a_newer_release_can_read_are_replayed(
    site, log, kafka, prefix, wait_for_finished
):
    site("setup")
    assert site("dead-letters", "list").stdout == ""
    log.run_through(1)
    older_consumer = Producer({"bootstrap.servers": kafka.address, "log_level": 0})
    for value in (encode(events_of(log.path)[-1]), b"rubbish"):
        older_consumer.produce(f"{prefix}.dead", value, headers={"reason": "unknown schema", "from": "t/0/7"})
    assert older_consumer.flush(60) == 0
    listed = [json.loads(line) for line in site("dead-letters", "list").stdout.splitlines()]
    assert [fields(each, "from", "reason", "decodable") for each in listed] == [
        ("t/0/7", "unknown schema", True),
        ("t/0/7", "unknown schema", False),
    ]
    for _ in range(2):
        assert site("dead-letters", "replay", status=1).stdout == "Sent again: 1. Still not decodable: 1.\n"
    assert [job["wall_seconds"] for job in wait_for_finished(site.start("consume"), 1)] == [100]


def test_the_store_knows_when_a_scheduler_was_last_heard(site, log):
    site("setup")
    log.submit(1)
    site.start("produce", "schedd", JOBLEDGER_HEARTBEAT_SECONDS="1")
    consumer = site.start("consume")
    consumer.wait_for_metric("jobledger_store_events_total", lambda count: count > 0)
    (first,) = consumer.wait_until(lambda: site.export("schedulers"), "a heartbeat")
    assert fields(first, "scheduler", "source") == ("ap.example.org", "queue_log")
    consumer.wait_until(lambda: site.export("schedulers")[0]["@timestamp"] > first["@timestamp"], "another")
    later = site.start("consume")
    later.wait_for_metric("jobledger_store_schedulers_read_timestamp_seconds", lambda moment: moment > 0)
    heard = later.metric("jobledger_scheduler_last_heard_timestamp_seconds", scheduler="ap.example.org")
    assert heard > datetime.fromisoformat(first["@timestamp"]).timestamp()


def test_a_backup_of_sqlite_is_restored_into_elasticsearch_though_kafka_is_configured(site, tmp_path):
    site("ingest", captures.CAPTURES, "--db", "old.db")
    (tmp_path / "backup").write_text(site("export", "all", "--db", "old.db").stdout)
    assert "Restored 193 jobs" in site("ingest", "backup").stdout
    captures.assert_as_expected(site.export("jobs"), site.export("runs"))
    assert "Jobs checked: 194. Missing or different: 0." in site("audit", captures.CAPTURES).stdout


def test_event_logs_are_produced_and_set_aside_once_the_schedd_is_fed_otherwise(site, kafka, prefix, wait_for_finished):
    site("setup")
    consumer = site.start("consume")
    site.start("produce", "eventlog", captures.DATA / "eventlogs/crash.log", JOBLEDGER_SCHEDD_NAME="mine")
    assert {job["id"].split("#")[0] for job in wait_for_finished(consumer, 12)} == {"eventlog:mine"}
    site("ingest", captures.queue_log("basic"))
    wait_for_finished(consumer, 12 + 31)
    site.start("produce", "eventlog", captures.DATA / "eventlogs/basic.log", TZ="UTC")
    consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag == 0)
    consumer.wait_until(lambda: "count twice" in site("dead-letters", "list").stdout, "the refusal")
    assert len(site.export("jobs")) == 12 + 31


def test_the_samples_topic_takes_only_samples_and_its_troubles_hold_up_no_job(
    site, log, kafka, elasticsearch8, prefix, wait_for_finished
):
    site("setup")
    log.run_through(1)
    node = Producer({"bootstrap.servers": kafka.address, "log_level": 0})

    def send(*events):
        for event in events:
            node.produce(f"{prefix}.samples", encode(event), partition=0)
        assert node.flush(60) == 0

    first, second = watch("2.0", 10, [1.0, 3.0])
    send(events_of(log.path)[-1], first)
    consumer = site.start("consume")
    consumer.wait_until(lambda: "does not belong" in site("dead-letters", "list").stdout, "the refusal")
    assert site("dead-letters", "replay", status=1).stdout.startswith("Sent again: 0.")

    elasticsearch8.ask("PUT", f"/{prefix}-samples-*/_settings", {"index.blocks.write": True})
    send(second)
    consumer.wait_for_metric("jobledger_consumer_waiting", lambda waiting: waiting == 1, topic="samples")
    other = QueueLog(site.folder / "other")
    other.run_through(2)
    site("ingest", other.path)
    assert [fields(job, "job_id", "metrics") for job in wait_for_finished(consumer, 1)] == [("2.0", None)]
    elasticsearch8.ask("PUT", f"/{prefix}-samples-*/_settings", {"index.blocks.write": False})
    consumer.wait_until(lambda: site.export("jobs")[0]["metrics"], "the summary")
    consumer.wait_until(lambda: len(site.export("samples")) == 2, "the samples")
    assert consumer.metric("jobledger_store_samples_total") == 2
    consumer.stop()
