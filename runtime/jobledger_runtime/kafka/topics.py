"""Creates and inspects our topics, and reads a whole one without joining a group."""

import time
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from jobledger_runtime.kafka.clients import build_client, error_of, explain, is_refusal, is_summary
from jobledger_runtime.kafka.settings import KafkaSettings

_TIMEOUT_SECONDS = 10
_READ_SECONDS = 30
_DAY_MS = 86_400_000


class Topics:
    """An admin client for our topics. Each call raises UnavailableError if the brokers do not answer within seconds."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._errors: list[KafkaError] = []
        self._admin = build_client(AdminClient, settings, {}, self._errors.append)

    def require(self, topic: str, *, right: str | None = None) -> None:
        """Raise unless the topic exists and this account has some right on it. The remedy asks for `right`."""
        if error := self._metadata(topic).topics[topic].error:
            raise explain(self._settings, error, topic, right=right)

    def end_offsets(self, topic: str) -> dict[int, int]:
        self.require(topic, right="Read")
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        wanted = {TopicPartition(topic, number): latest for number in self._metadata(topic).topics[topic].partitions}
        try:
            responses = self._admin.list_offsets(wanted, request_timeout=_TIMEOUT_SECONDS)
            return {key.partition: response.result().offset for key, response in responses.items()}
        except KafkaException as error:
            raise explain(self._settings, error.args[0], topic) from error

    def missing(self) -> list[str]:
        """List those of our topics that do not exist. This needs the right to describe them."""
        return [name for name in self.shapes() if not self._exists(name)]

    def create_missing(self) -> dict[str, bool]:
        """Create our topics, leaving alone those that exist. Return for each whether it is new."""
        missing = self.missing()
        return {name: name in missing and self._create(name, *shape) for name, shape in self.shapes().items()}

    def shapes(self) -> dict[str, tuple[int, int]]:
        """Return each topic's number of partitions and its retention in milliseconds."""
        settings = self._settings
        return {
            settings.events_topic: (settings.partitions, 14 * _DAY_MS),
            settings.samples_topic: (settings.partitions, 3 * _DAY_MS),
            # What lands here is in no record yet, so it must not expire.
            settings.dead_topic: (1, -1),
        }

    def _exists(self, topic: str) -> bool:
        # By name: a list of all topics would silently leave out those that we may not see.
        error = self._metadata(topic).topics[topic].error
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise explain(self._settings, error, topic, right="Describe")
        return not (error and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART)

    def _create(self, name: str, partitions: int, retention_ms: int) -> bool:
        brokers_default = -1
        config = {"retention.ms": str(retention_ms), "cleanup.policy": "delete"}
        topic = NewTopic(name, partitions, self._settings.replication_factor or brokers_default, config=config)
        if error := error_of(self._admin.create_topics([topic], request_timeout=3 * _TIMEOUT_SECONDS)[name]):
            if error.code() == KafkaError.TOPIC_ALREADY_EXISTS:
                return False
            raise explain(self._settings, error, name, right="Create")
        # Brokers learn of a topic a moment after the controller, and the next command expects it.
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._metadata(name).topics[name].error and time.monotonic() < deadline:
            time.sleep(0.05)
        return True

    def _metadata(self, topic: str) -> ClusterMetadata:
        try:
            return self._admin.list_topics(topic, timeout=_TIMEOUT_SECONDS)
        except KafkaException as error:
            self._admin.poll(0)
            causes = [cause for cause in self._errors if not is_summary(cause)]
            raise explain(self._settings, causes[-1] if causes else error.args[0]) from error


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
                if is_refusal(errors[-1]) or time.monotonic() - last_message_at > _READ_SECONDS:
                    raise explain(settings, errors[-1], topic, right="Read")
                continue
            partition = message.partition() or 0
            if error or (message.offset() or 0) >= ends.get(partition, 0):
                ends.pop(partition, None)
            else:
                yield message
            last_message_at = time.monotonic()
