"""Confluent's framing, with a real registry and a real broker."""

import json
import re
from contextlib import closing

import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, topic_record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from jobledger.commands.setup import register_schemas
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas import encode
from jobledger_schemas.confluent import schema_id_of
from jobledger_schemas.events import key_of
from tests.servers.machine import free_port
from tests.support import captures
from tests.support.captures import PROJECT
from tests.support.certificates import Authority
from tests.support.folding import events_of
from tests.support.pipeline import messages_in
from tests.support.probes import wait_for_fault
from tests.support.receiver import now
from tests.support.registry_gate import RegistryGate
from tests.support.samples import watch


@pytest.fixture
def gate(schema_registry, tmp_path):
    with closing(RegistryGate(schema_registry, Authority(tmp_path))) as gate:
        yield gate


def set_up(gate, prefix, user="writer", *, dry_run=False):
    return register_schemas(KafkaSettings("unused", prefix, **gate.account(user)), dry_run=dry_run)


def values_in(site, topic):
    return [message.value() for message in messages_in(site.kafka, f"{site.prefix}.{topic}")]


def test_schemas_are_registered_once_and_a_dry_run_only_looks(gate, prefix):
    missing = set_up(gate, prefix, "reader", dry_run=True)
    assert list(missing.values()) == [True] * 12
    assert {f"{prefix}.events-jobledger.Finished", f"{prefix}.samples-jobledger.Sample"} < missing.keys()
    with pytest.raises(UnavailableError, match=r"will not let us register it\. Run `jobledger setup schemas`"):
        set_up(gate, prefix, "reader")
    assert set_up(gate, prefix) == missing
    assert set_up(gate, prefix, "reader") == dict.fromkeys(missing, False)


def test_confluents_own_deserializer_reads_every_message_and_so_does_the_documented_loop(site, gate, schema_registry):
    site.run("ingest", captures.queue_log("basic"), **gate.account("writer"))
    topic = f"{site.prefix}.events"
    messages, registry = messages_in(site.kafka, topic), SchemaRegistryClient({"url": schema_registry.url})
    documented = {"messages": messages, "registry": registry, "events": []}
    page = (PROJECT / "docs/reference/events.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1], documented)
    events, expected = documented["events"], events_of(captures.queue_log("basic"))
    assert sorted((type(each).__name__, key_of(each)) for each in events) == sorted(
        (type(each).__name__, key_of(each)) for each in expected
    )
    assert len({type(each) for each in events}) >= 6

    deserialize = AvroDeserializer(registry, conf={"subject.name.strategy": topic_record_subject_name_strategy})
    for message, event in zip(messages, events, strict=True):
        record = deserialize(message.value(), SerializationContext(topic, MessageField.VALUE))
        assert (record["job"]["id"], record["status"]["state"]) == (event.job.id, event.status.state.value)
        if record.get("ad"):
            assert json.loads(record["ad"]["attributes"]) == event.ad.attributes


def test_producers_wait_for_the_registry_and_for_their_schemas(site, gate, log):
    site.settings["schedd"] = {"queue_log": log.path}
    samples = watch(log.run_through(1), 10, [5, 6, 7])
    gate.answer = gate.HANGING_UP
    reader = gate.account("reader")
    for service in (site.start("produce schedd", **reader), site.start_node(samples, **reader)):
        service.wait_for_log("Cannot reach the schema registry .* Check that it is running")
        service.wait_for_metric("jobledger_producer_waiting", lambda waiting: waiting == 1)
        service.stop()
    gate.answer = None
    services = [site.start("produce schedd", **reader), site.start_node([], **reader)]
    for service in services:
        service.wait_for_log("Run `jobledger setup schemas`")
    assert values_in(site, "events") == values_in(site, "samples") == []

    set_up(gate, site.prefix)
    for service in services:
        service.wait_for_log("No longer waiting")
    gate.answer = gate.HANGING_UP
    log.run_through(2)
    count = len(events_of(log.path))
    services[0].wait_until(lambda: len(values_in(site, "events")) >= count - 1, "both jobs")
    services[1].wait_until(lambda: len(values_in(site, "samples")) == 3, "the samples")
    assert all(map(schema_id_of, values_in(site, "events") + values_in(site, "samples")))
    assert [value[5:] for value in values_in(site, "samples")] == [encode(sample)[10:] for sample in samples]
    site.assert_no_secret_in(*(service.log for service in services))


def test_readers_take_both_framings_and_wait_for_the_registry(site, gate, log, receiver, schema_registry):
    site.settings |= {"schedd": {"queue_log": log.path}, "webhooks": [receiver.endpoint()]}
    reader = gate.account("reader")
    gate.answer = (404, b"<html>This proxy finds no such service</html>")
    readers = consumer, notifier = site.start("consume", "--db", "x.db", **reader), site.start("notify", **reader)
    for cluster, registry in enumerate(({}, {"schema_registry_url": schema_registry.url}), 1):
        producer = site.start("produce schedd", **registry)
        job = log.submit(cluster, at := now())
        log.start(job, at)
        log.complete(job, at + 1)
        producer.wait_for_metric("jobledger_producer_events_acknowledged_total", lambda count: count >= 3)
        producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)
        producer.stop()
    values = values_in(site, "events")
    assert {value[0] for value in values} == {0, 0xC3}
    for service in readers:
        service.wait_for_log("Waiting for the schema registry: .* answered 404")
        assert service.metric("jobledger_consumer_waiting", on="registry") == 1
        wait_for_fault(service, "/readyz", "schema registry")
    consumer.stop()

    gate.answer = None
    consumer = site.start("consume", "--db", "x.db", **reader)
    notifier.wait_until(lambda: receiver.told() == [("job.finished", "1.0"), ("job.finished", "2.0")], "both notices")
    assert notifier.metric("jobledger_consumer_waiting", on="registry") == 0
    consumer.wait_for_metric("jobledger_consumer_partitions", lambda count: count == 3)
    consumer.wait_for_metric("jobledger_consumer_lag_messages", lambda lag: lag == 0)
    assert [job["state"] for job in site.jobledger.export("jobs", "--db", "x.db")] == ["finished"] * 2
    assert values_in(site, "dead") == []

    foreign = SchemaRegistryClient({"url": schema_registry.url}).register_schema(site.prefix, Schema('"long"'))
    rubbish = [bytes([0]) + each.to_bytes(4) + b"\x02" for each in (foreign, 2**31 - 1, 2**32 - 1)]
    site.send("ingest", "events", rubbish)
    site.send("produce node", "samples", [next(filter(schema_id_of, values))])
    consumer.wait_until(lambda: len(values_in(site, "dead")) == 4, "the dead letters")
    for reason in ("unknown schema", "is unknown", "single-object", "does not belong in the samples topic"):
        assert reason in consumer.log
    assert site.run("dead-letters replay", status=1, **reader).stdout == "Sent again: 0. Still not decodable: 4.\n"


def test_a_consumer_that_was_not_told_of_the_registry_loses_nothing(site, gate, log):
    log.run_through(1)
    site.run("ingest", log.path, **gate.account("writer"))
    count, consumer = len(values_in(site, "events")), site.start("consume", "--db", "x.db")
    consumer.wait_until(lambda: len(values_in(site, "dead")) == count, "the dead letters")
    assert "schema_registry_url is not set" in consumer.log
    consumer.stop()
    reader = gate.account("reader")
    gate.answer = (503, b"")
    assert "answered 503" in site.run("dead-letters replay", status=1, **reader).stderr
    gate.answer = None
    assert site.run("dead-letters replay", **reader).stdout == f"Sent again: {count}. Still not decodable: 0.\n"
    consumer = site.start("consume", "--db", "x.db", **reader)
    consumer.wait_for_metric("jobledger_store_events_total", lambda stored: stored >= count)
    assert [job["wall_seconds"] for job in site.jobledger.export("jobs", "--db", "x.db")] == [100]


def test_each_mistake_is_named_with_its_remedy_and_none_passes_for_an_unknown_id(gate, tmp_path):
    account = gate.account("reader")
    url = account["schema_registry_url"]

    def ask(**changes):
        changes = {f"schema_registry_{key}": value for key, value in changes.items()}
        return SchemaRegistry(KafkaSettings("unused", **account | changes)).schema(1_000_000)

    (tmp_path / "password").write_text(account["schema_registry_password"] + "\n")
    assert ask(url=url + "/", password=None, password_file=tmp_path / "password") is None
    for changes, remedy in (
        ({"password": "secret-but-wrong"}, r"401 \(Basic ... is ..., .* schema_registry_password"),
        ({"ca_file": None}, "not trusted .* schema_registry_ca_file"),
        ({"url": url.replace("127.0.0.1", "localhost")}, "Name the host .* as its certificate does"),
        ({"url": url + "/wrong"}, "answered 404 .* schema_registry_url"),
        ({"url": f"https://127.0.0.1:{free_port()}"}, "Connection refused. Check that it is running"),
    ):
        with pytest.raises(UnavailableError, match=remedy):
            ask(**changes)
    for gate.answer in ((200, b"<html>Log in</html>"), (200, b"[]"), (302, b""), (403, b"{}"), (500, b"\xff")):
        with pytest.raises(UnavailableError, match=f"answered {gate.answer[0]}"):
            ask()
