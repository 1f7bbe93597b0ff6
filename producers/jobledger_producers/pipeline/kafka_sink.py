"""Sends events to the events topic."""

from collections.abc import Sequence

from jobledger_producers.pipeline.registered_publisher import framed
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import encode
from jobledger_schemas.events import Event, key_of

# While Kafka is unreachable the log is our buffer, not the schedd's memory.
_MAX_WAITING_BYTES = 8 * 1024 * 1024


class KafkaSink:
    """A sink whose events are durable once Kafka has acknowledged them."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._name = f"the topic {settings.events_topic} at {settings.bootstrap_servers}"
        self._publisher = framed(Publisher(settings, settings.events_topic))

    def __str__(self) -> str:
        return self._name

    @property
    def sent(self) -> int:
        return self._publisher.published

    @property
    def acknowledged(self) -> int:
        return self._publisher.acknowledged

    @property
    def is_full(self) -> bool:
        return self._publisher.waiting_bytes > _MAX_WAITING_BYTES

    @property
    def problem(self) -> UnavailableError | None:
        return self._publisher.problem

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            self._publisher.publish(key_of(event).encode(), encode(event))

    def poll(self, seconds: float) -> None:
        self._publisher.poll(seconds)
