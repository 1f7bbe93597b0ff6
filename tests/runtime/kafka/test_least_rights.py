"""Each command with the ACLs that docs/operations/security.md gives it, and what happens with one less."""

import json
from contextlib import closing

import pytest
from confluent_kafka.admin import NewPartitions

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.subscriber import Subscriber
from jobledger_runtime.kafka.topics import Topics, read_whole_topic
from jobledger_schemas import encode
from tests.servers.machine import wait_for
from tests.support import captures
from tests.support.documented_rights import rights_by_account, table
from tests.support.folding import events_of
from tests.support.openpbs import append, life
from tests.support.pipeline import messages_in
from tests.support.queue_logs import QueueLog
from tests.support.receiver import now
from tests.support.samples import watch


def everything(_right):
    return True


def finished(site):
    return [job for job in site.jobledger.export("jobs", "--db", "x.db") if job["state"] == "finished"]


def wait_for_stored(consumer, site, *, but=0):
    count = len(messages_in(site.kafka, f"{site.prefix}.events")) - but
    consumer.wait_for_metric("jobledger_store_events_total", lambda stored: stored >= count)


def wait_for_sent(producer):
    producer.wait_for_metric("jobledger_producer_events_acknowledged_total", bool)
    producer.wait_for_metric("jobledger_producer_lag_bytes", lambda lag: lag == 0)


def test_the_table_and_the_commands_give_the_same_rights():
    assert {account: rights for account, rights in table().values() if rights} == rights_by_account()
    assert len(table()) == 11


def test_every_producer_and_reader_on_topics_made_by_others(site, log, receiver, tmp_path):
    site.settings |= {
        "schedd": {"queue_log": log.path},
        "webhooks": [receiver.endpoint(metrics=True, metrics_wait_seconds=100)],
    }
    site.settings["openpbs"] = {"accounting": tmp_path / "accounting", "wait_seconds": 0}
    append(tmp_path / "accounting/20260302", life())
    log.submit(9)
    notifier, consumer = site.start("notify"), site.start("consume", "--db", "x.db")
    producers = [site.start("produce schedd"), site.start("produce openpbs")]
    site.settings["schedd"] = {"name": "another"}
    producers.append(site.start("produce eventlog", captures.DATA / "eventlogs/crash.log"))
    del site.settings["schedd"]
    for producer in producers:
        wait_for_sent(producer)
    at = now()
    job = log.submit(1, at)
    log.start(job, at)
    node = site.start_node(watch(job, at, [5, 7], every=1, at=at))
    wait_for(lambda: len(messages_in(site.kafka, f"{site.prefix}.samples")) == 2, lambda: node.log)
    (widened,) = site.kafka.admin.create_partitions([NewPartitions(f"{site.prefix}.events", 5)]).values()
    widened.result()
    log.complete(job, at + 2)
    site.run("ingest", captures.history("basic")[0])
    site.send("ingest", "events", [b"rubbish"])

    notifier.wait_until(receiver.told, "the notice")
    assert receiver.taken[0].data["metrics"]["samples"] == 2
    consumer.wait_until(lambda: b"rubbish" in dead_values(site), "the dead letter")
    consumer.wait_for_metric("jobledger_consumer_partitions", lambda count: count == 5)
    wait_for_stored(consumer, site, but=1)
    consumer.wait_for_metric("jobledger_store_samples_total", lambda count: count >= 2)
    jobs = finished(site)
    assert {"ap.example.org", "another", "pbs1"} < {job["scheduler"] for job in jobs}
    assert [job["metrics"]["samples"] for job in jobs if job["metrics"]] == [2]
    assert "Missing or different: 0." in site.run("audit", captures.history("basic")[0], "--db", "x.db").stdout
    for service in (notifier, consumer, node, *producers):
        service.stop()
        assert "uthoriz" not in service.log
    groups = {each.group_id for each in site.kafka.admin.list_consumer_groups().result().valid}
    assert len([group for group in groups if group.startswith(site.group_prefix)]) == 4


def dead_values(site):
    return [message.value() for message in messages_in(site.kafka, f"{site.prefix}.dead")]


def test_dead_letters_are_listed_and_replayed(site, log):
    job = log.run_through(1)
    event, sample = encode(events_of(log.path)[-1]), encode(watch(job, 10, [5])[0])
    for topic, value in (("events", event), ("samples", sample)):
        assert site.send("consume", "dead", [value], {"from": f"{site.prefix}.{topic}/0/0"}) == [None]
    assert [json.loads(line)["decodable"] for line in site.run("dead-letters list").stdout.splitlines()] == [True] * 2
    assert site.run("dead-letters replay").stdout == "Sent again: 2. Still not decodable: 0.\n"
    for topic, value in (("events", event), ("samples", sample)):
        assert [message.value() for message in messages_in(site.kafka, f"{site.prefix}.{topic}")] == [value]


@pytest.mark.parametrize("command", ["produce node", "consume"])
def test_dead_letters_are_not_read_without_the_right(site, command):
    site.send("consume", "dead", [b"rubbish"])
    with pytest.raises(UnavailableError, match=f"Read on the topic {site.prefix}.dead"):
        list(read_whole_topic(site.kafka_settings(command), f"{site.prefix}.dead"))


def test_setup_needs_to_create_only_what_is_missing(bare_site):
    site, names = bare_site, [f"{bare_site.prefix}.{name}" for name in ("events", "samples", "dead")]
    topics = Topics(site.kafka_settings("setup", without=everything))
    with pytest.raises(UnavailableError, match=f"User:{site.user('setup')} Describe on the topic {names[0]}"):
        topics.missing()
    site.grant("setup", without=lambda right: right.operation == "Create")
    assert topics.missing() == names
    with pytest.raises(UnavailableError, match=f"Create on the topic {names[0]}"):
        topics.create_missing()
    site.grant("setup")
    site.run("setup")
    site.kafka.revoke_all(site.user("setup"))
    site.grant("setup", without=lambda right: right.operation == "Create")
    assert (topics.missing(), topics.create_missing()) == ([], dict.fromkeys(names, False))


def test_services_wait_for_their_rights_and_lose_nothing(site, log, tmp_path):
    site.settings["schedd"] = {"queue_log": log.path}
    log.run_through(1)
    site.account("produce schedd", without=everything)
    site.account("consume", without=lambda right: right.kind == "group" or right.operation == "Write")
    producer, consumer = site.start("produce schedd"), site.start("consume", "--db", "x.db")
    producer.wait_for_log(f"Ask Kafka's admin to give this account Write on the topic {site.prefix}.events")
    consumer.wait_for_log(f"give User:{site.user('consume')} Read on the group {site.group_prefix}.consume\\.")
    assert producer.metric("jobledger_producer_waiting") == consumer.metric("jobledger_consumer_waiting") == 1
    producer.kill()
    log.run_through(2)
    producer = site.start("produce schedd")
    producer.wait_for_log("Ask Kafka's admin")
    assert "No longer waiting" not in consumer.log

    site.grant("produce schedd")
    site.grant("consume", without=lambda right: right.operation == "Write")
    wait_for_sent(producer)
    wait_for_stored(consumer, site)
    assert [job["wall_seconds"] for job in finished(site)] == [100, 100]
    producer.wait_for_metric("jobledger_producer_waiting", lambda waiting: waiting == 0)
    consumer.wait_for_metric("jobledger_consumer_waiting", lambda waiting: waiting == 0)

    site.send("produce schedd", "events", [b"rubbish"])
    consumer.wait_for_log(f"Write on the topic {site.prefix}.dead")
    site.grant("consume")
    consumer.wait_until(lambda: dead_values(site) == [b"rubbish"], "the dead letter")
    site.assert_no_secret_in(producer.log, consumer.log)
    assert not site.jobledger.export("gaps", "--db", "x.db")


def test_ingest_without_the_right_says_so(site, tmp_path):
    log = QueueLog(tmp_path / "other")
    log.run_through(1)
    site.account("ingest", without=everything)
    (line,) = site.run("ingest", log.path, status=1).stderr.splitlines()
    assert f"Ask Kafka's admin to give User:{site.user('ingest')}" in line
    site.assert_no_secret_in(line)


def test_a_reader_complains_for_as_long_as_it_may_see_a_topic_but_not_read_it(site):
    topic, values = f"{site.prefix}.events", []
    settings = site.kafka_settings("notify", without=lambda right: right.kind == "topic")
    site.kafka.grant(site.user("notify"), "Describe", "topic", topic)

    def step():
        messages = subscriber.fetch(10, 0.2)
        values.extend(message.value() for message in messages)
        subscriber.commit(messages)
        subscriber.lag()
        return subscriber.problem

    with closing(Subscriber(settings, topic, settings.group("notify", topic, "x"))) as subscriber:
        assert f"Read on the topic {topic}" in str(wait_for(step, "the refusal"))
        assert all(step() for _ in range(10))
        site.grant("notify")
        wait_for(lambda: not step(), "its end, though there is nothing to read")

        site.kafka.revoke_all(site.user("notify"))
        site.send("ingest", "events", [b"meanwhile"])
        assert "Ask Kafka's admin" in str(wait_for(step, "the revocation"))
        site.grant("notify")
        wait_for(lambda: not step() and values, "the message")
        assert (set(values), sum(each.messages for each in subscriber.expiries)) == ({b"meanwhile"}, 0)


def test_a_refused_producer_tries_with_one_message_and_then_sends_them_all(site, monkeypatch):
    publisher = Publisher(site.kafka_settings("ingest", without=everything), f"{site.prefix}.events")
    values = [b"%d" % number for number in range(500)]
    for value in values:
        publisher.publish(b"key", value)
    wait_for(lambda: publisher.poll(0.1) or publisher.problem, "the refusal")
    tried, produce = [], publisher._produce
    monkeypatch.setattr(publisher, "_produce", lambda number: (tried.append(number), produce(number)))
    wait_for(lambda: publisher.poll(0.1) or len(tried) >= 3, "more tries")
    assert len(tried) == 3
    site.grant("ingest")
    wait_for(lambda: publisher.poll(0.1) or publisher.acknowledged == 500, "every message")
    arrived = {message.value() for message in messages_in(site.kafka, f"{site.prefix}.events")}
    assert (arrived, publisher.problem) == (set(values), None)


def test_an_idle_producer_complains_for_as_long_as_it_may_see_a_topic_but_not_write_it(site):
    topic = f"{site.prefix}.samples"
    settings = site.kafka_settings("produce node", without=everything)
    site.kafka.grant(site.user("produce node"), "Describe", "topic", topic)
    publisher = Publisher(settings, topic)

    def step():
        publisher.poll(0.2)
        return publisher.problem

    assert f"Write on the topic {topic}" in str(wait_for(step, "the refusal"))
    assert all(step() for _ in range(25))
    site.grant("produce node")
    wait_for(lambda: not step(), "its end")
