"""What Kafka does by itself after a week or two."""

from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient


def remove_events(kafka, prefix):
    admin, topic = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0}), f"{prefix}.events"
    partitions = admin.list_topics(topic, timeout=60).topics[topic].partitions
    for deletion in admin.delete_records([TopicPartition(topic, number, OFFSET_END) for number in partitions]).values():
        deletion.result()


def age(kafka, prefix):
    """Remove all events, and the offsets of the groups, which must have no member."""
    remove_events(kafka, prefix)
    admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
    for group in admin.list_consumer_groups().result().valid:
        if group.group_id.startswith(f"{prefix}."):
            admin.delete_consumer_groups([group.group_id])[group.group_id].result()
