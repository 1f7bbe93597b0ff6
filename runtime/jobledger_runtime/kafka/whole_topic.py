"""Reads a topic from its first message to its last, without joining a group."""

import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Message, TopicPartition

from jobledger_runtime.kafka.clients import build_client, explain, is_refusal
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import Topics

_TIMEOUT_SECONDS = 30


def read_whole_topic(settings: KafkaSettings, topic: str) -> Iterator[Message]:
    """Yield the messages that the topic has now. Later ones are left out, since the caller may be adding them."""
    ends = Topics(settings).end_offsets(topic)
    errors = [KafkaError(KafkaError._TIMED_OUT)]
    # The client insists on a group, though it joins none.
    group = f"{settings.group_prefix or settings.prefix}.reader"
    properties = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
    with closing(build_client(Consumer, settings, properties, errors.append)) as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in ends])
        last_message_at = time.monotonic()
        while ends:
            message = consumer.poll(0.2)
            error = message.error() if message is not None else None
            if message is None or (error and error.code() != KafkaError._PARTITION_EOF):
                # We need no right on that group.
                if error and error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    errors.append(error)
                if is_refusal(errors[-1]) or time.monotonic() - last_message_at > _TIMEOUT_SECONDS:
                    raise explain(settings, errors[-1], topic, right="Read")
                continue
            partition = message.partition() or 0
            if error or (message.offset() or 0) >= ends.get(partition, 0):
                ends.pop(partition, None)
            else:
                yield message
            last_message_at = time.monotonic()
