"""`doctor` on a real broker, with each service's least rights."""

import select
import socket
import threading
import time
from contextlib import suppress

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewTopic, OffsetSpec

from jobledger_runtime.kafka import checks
from jobledger_runtime.kafka.checks import Needs, check_kafka
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics
from tests.servers.machine import free_port, wait_for
from tests.support.doctor import doctor, found


@pytest.fixture
def admin(secure_kafka, prefix):
    return KafkaSettings(secure_kafka.address, prefix, partitions=1)


@pytest.fixture
def account(secure_kafka, prefix, admin):
    Topics(admin).create_missing()
    return secure_kafka.password_account(prefix) | {"prefix": prefix}


def send(kafka, topic, seconds_ahead):
    producer = Producer({"bootstrap.servers": kafka.address})
    producer.produce(topic, b"x", timestamp=int(1000 * (time.time() + seconds_ahead)))
    assert producer.flush(60) == 0


def test_a_schedd_needs_only_write_and_asks_no_other_server(jobledger, secure_kafka, account, prefix, log):
    away = {"url": f"http://127.0.0.1:{free_port()}"}
    jobledger.configure(kafka=account, schedd={"queue_log": log.path}, elasticsearch=away, kibana=away, node={})
    jobledger.config.chmod(0o600)
    assert (
        f"may not write the topic {prefix}.events. Ask Kafka's admin for Write" in doctor(jobledger, status=1).problem
    )
    secure_kafka.grant(prefix, "Write", "topic", f"{prefix}.events")
    report = doctor(jobledger)
    assert report.parts == ["schedd"]
    assert "To check them: jobledger doctor node consume kibana\n" in report.text
    assert f"{prefix}.events, and this account may write it" in report.ok
    assert "keeps messages: this account may not ask" in report.skipped
    assert account["properties"]["sasl.password"] not in report.text
    (end,) = secure_kafka.admin.list_offsets({TopicPartition(f"{prefix}.events", 0): OffsetSpec.latest()}).values()
    assert end.result().offset == 0
    assert not (jobledger.folder / ".local").exists()


def test_the_consumer_and_the_notifier_need_their_topics_and_groups(jobledger, secure_kafka, account, prefix):
    # As the first reader of a broker does.
    secure_kafka.admin.describe_consumer_groups([prefix])[prefix].exception()
    wait_for(lambda: "__consumer_offsets" in secure_kafka.admin.list_topics(timeout=60).topics, "the groups' topic")
    jobledger.configure(kafka=account, webhooks=[{"name": "local", "command": ["true"]}])
    secure_kafka.grant(prefix, "Describe", "topic", prefix, prefixed=True)
    report = doctor(jobledger, "--db", "ledger.db", status=1)
    assert report.parts == ["consume", "notify"]
    for right in ("read the topic {}.events", "read the topic {}.samples", "write the topic {}.dead"):
        assert f"may not {right.format(prefix)}" in report.problem
    for group in ("consume", "consume-samples", "notify"):
        assert f"may not join the group {prefix}.{group}." in report.problem

    for right, topic in (("Read", "events"), ("Read", "samples"), ("Write", "dead")):
        secure_kafka.grant(prefix, right, "topic", f"{prefix}.{topic}")
    for service in ("consume", "notify"):
        secure_kafka.grant(prefix, "Read", "group", f"{prefix}.{service}", prefixed=True)
    report = doctor(jobledger, "--db", "ledger.db")
    assert report.is_content
    assert report.ok.count("may use the group") == 3
    groups = secure_kafka.admin.list_consumer_groups().result().valid
    assert not [group for group in groups if group.group_id.startswith(prefix)]


def test_a_worker_node_should_reach_only_the_samples(secure_kafka, admin, prefix):
    Topics(admin).create_missing()
    settings = KafkaSettings(**secure_kafka.certificate_account(prefix), prefix=prefix)
    needs = Needs(writes=[settings.samples_topic], is_worker_node=True)
    secure_kafka.grant(f"CN={prefix}", "Write", "topic", settings.samples_topic)
    assert found(check_kafka, settings, needs).is_content
    secure_kafka.grant(f"CN={prefix}", "Write", "topic", settings.events_topic)
    assert f"may also write {prefix}.events" in found(check_kafka, settings, needs).warning


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sasl.password": "guess-17"}, "Check the credentials"),
        ({"ssl.ca.location": None}, "certificate verify failed"),
        ({"sasl.password": None, "sasl.password_file": "/nowhere"}, "Cannot read sasl.password_file /nowhere"),
        ({"sasl.mechanism": None}, "no sasl.mechanism, which then is Kerberos"),
        ({"sasl.mechanism": "GSSAPI"}, "this build of confluent-kafka has none"),
    ],
)
def test_wrong_credentials_are_named_and_not_shown(secure_kafka, prefix, change, words):
    account = secure_kafka.password_account(prefix)
    properties = {name: value for name, value in (account["properties"] | change).items() if value}
    report = found(check_kafka, KafkaSettings(account["bootstrap_servers"], properties=properties), Needs(["any"]))
    assert words in report.problem
    assert "guess-17" not in report.text
    assert account["properties"]["sasl.password"] not in report.text
    assert not report.ok


def test_a_broker_that_is_away(monkeypatch):
    monkeypatch.setattr(checks, "_CONNECT_SECONDS", 0)
    report = found(check_kafka, KafkaSettings(f"127.0.0.1:{free_port()}"), Needs(["any"]))
    assert "Check that it is running" in report.problem


def test_a_broker_that_names_an_address_out_of_reach(secure_kafka, admin, monkeypatch):
    Topics(admin).create_missing()
    monkeypatch.setattr(checks, "_REQUEST_SECONDS", 2)
    port, closed_port = int(secure_kafka.address.split(":")[1]), free_port()

    def relay(client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as broker:
            while data := (sender := select.select([client, broker], [], [])[0][0]).recv(1 << 20):
                (client if sender is broker else broker).sendall(
                    data.replace(port.to_bytes(4), closed_port.to_bytes(4))
                )

    def serve(door):
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(door.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=serve, args=(door,), daemon=True).start()
        settings = KafkaSettings(f"127.0.0.1:{door.getsockname()[1]}", admin.prefix)
        report = found(check_kafka, settings, Needs([admin.events_topic]))
        door.shutdown(socket.SHUT_RDWR)
    assert f"as they name themselves: 127.0.0.1:{closed_port}." in report.problem


def test_no_group_is_asked_for_where_that_would_make_the_groups_topic(admin, monkeypatch):
    monkeypatch.setattr(checks, "_OFFSETS_TOPIC", f"{admin.prefix}.offsets")
    report = found(check_kafka, admin, Needs(reads=[admin.events_topic], groups=[admin.prefix]))
    assert "has never had a group" in report.skipped


def test_missing_topics_are_not_made_and_those_of_setup_are_in_order(secure_kafka, admin):
    needs = Needs([admin.dead_topic], [admin.events_topic, admin.samples_topic])
    assert found(check_kafka, admin, needs).problem.count("Run `jobledger setup topics`") == 3
    assert all(Topics(admin).create_missing().values())
    report = found(check_kafka, admin, needs)
    assert report.is_content
    assert all(f"keeps messages for {span}." in report.ok for span in ("14 days", "3 days", "ever"))


def test_topics_of_others_that_would_lose_messages(secure_kafka, admin):
    configs = {
        admin.events_topic: {"retention.ms": 86_400_000, "cleanup.policy": "compact,delete", "retention.bytes": 1000},
        admin.samples_topic: {"retention.ms": 3_600_000, "max.message.bytes": 100_000},
        admin.dead_topic: {},
    }
    for name, config in configs.items():
        secure_kafka.admin.create_topics([NewTopic(name, 1, config=config)])[name].result()
    wait_for(lambda: configs.keys() <= secure_kafka.admin.list_topics(timeout=60).topics.keys(), "the topics")
    report = found(check_kafka, admin, Needs(list(configs)))

    def fixes(lines):
        return [line.split(f"--topic {admin.prefix}.")[1].replace(" --add-config", "") for line in lines.splitlines()]

    assert fixes(report.problem) == ["events cleanup.policy=delete", "samples max.message.bytes=1048588"]
    assert fixes(report.warning) == [
        "events retention.bytes=-1",
        "events retention.ms=604800000",
        "samples retention.ms=86400000",
        "dead retention.ms=-1",
    ]


def test_a_message_from_the_future_shows_skew_and_an_old_one_does_not(secure_kafka, account, prefix):
    settings, needs = KafkaSettings(**account), Needs([f"{prefix}.events"])
    secure_kafka.grant(prefix, "Write", "topic", settings.events_topic)
    assert "has none yet" in found(check_kafka, settings, needs).skipped
    send(secure_kafka, settings.events_topic, -1800)
    assert "clock is not behind" in found(check_kafka, settings, needs).ok
    send(secure_kafka, settings.events_topic, 1800)
    assert "this clock is behind, or its writer's ahead" in found(check_kafka, settings, needs).warning
