"""Producer, Kafka, consumer and Elasticsearch, put together as the README does it."""

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.servers.machine import wait_for


def configure_pipeline(jobledger, prefix, kafka, search, queue_log, **more):
    jobledger.configure(
        state_dir=jobledger.folder / "state",
        kafka={"bootstrap_servers": kafka.address, "prefix": prefix, "partitions": 4},
        elasticsearch={"url": search.url, "prefix": prefix},
        # Without heartbeats, tests can count messages exactly.
        **{"heartbeat_seconds": 0, "schedd": {"queue_log": queue_log}} | more,
    )


def messages_in(kafka, topic):
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": "test-reader", "enable.partition.eof": True})
    unfinished = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
    messages = []
    while unfinished:
        message = wait_for(lambda: consumer.consume(1, 0.2), f"the end of {topic}")[0]
        if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
            unfinished.discard(message.partition())
        elif not message.error():
            messages.append(message)
    consumer.close()
    return messages
