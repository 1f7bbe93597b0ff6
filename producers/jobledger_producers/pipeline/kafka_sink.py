"""Sends events to Kafka, in Confluent's framing where the site has a schema registry."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_schemas.codec import DecodeError, decode, encode
from jobledger_schemas.confluent import Framing, subjects
from jobledger_schemas.events import Event, key_of

# While Kafka is unreachable the log is our buffer, not the schedd's memory.
_MAX_WAITING_BYTES = 8 * 1024 * 1024
_RETRY_SECONDS = 2


class KafkaSink:
    """A sink whose events are durable once Kafka has acknowledged them.

    With a schema registry, it holds messages back until it has the schema ids. It never asks the registry again.
    """

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self.sent = 0
        self._publisher = Publisher(settings, topic)
        self._held: deque[tuple[bytes | None, bytes]] = deque()
        self._held_bytes = 0
        self._framing: Framing | None = None
        self._registry_problem: UnavailableError | None = None
        if settings.schema_registry_url:
            self._start_learning_ids()

    def __str__(self) -> str:
        return f"the topic {self._publisher.topic} at {self._publisher.settings.bootstrap_servers}"

    @property
    def acknowledged(self) -> int:
        return self._publisher.acknowledged

    @property
    def is_full(self) -> bool:
        return self._publisher.waiting_bytes + self._held_bytes > _MAX_WAITING_BYTES

    @property
    def problem(self) -> UnavailableError | None:
        return self._registry_problem or self._publisher.problem

    def send(self, events: Sequence[Event]) -> None:
        for event in events:
            self.send_encoded(key_of(event).encode(), encode(event))

    def send_encoded(self, key: bytes | None, value: bytes) -> None:
        self.sent += 1
        if self._publisher.settings.schema_registry_url:
            self._held.append((key, value))
            self._held_bytes += len(value)
            self._publish_held()
        else:
            self._publisher.publish(key, value)

    def poll(self, seconds: float) -> None:
        self._publish_held()
        self._publisher.poll(seconds)

    def _publish_held(self) -> None:
        while self._framing and self._held:
            key, value = self._held.popleft()
            self._held_bytes -= len(value)
            self._publisher.publish(key, _reframed(self._framing, value))

    def _start_learning_ids(self) -> None:
        # Imported late: most producers have no registry, and need no HTTP client in their memory.
        from jobledger_runtime.kafka.registry import SchemaRegistry

        topic = self._publisher.topic
        registry = SchemaRegistry(self._publisher.settings)

        def learn_ids() -> None:
            framing = Framing()
            missing = subjects(topic, samples=topic == self._publisher.settings.samples_topic)
            while missing:
                subject, schema = next(iter(missing.items()))
                try:
                    # Registering what is there already would need the right to write.
                    framing.add(registry.find(subject, schema) or registry.register(subject, schema), schema)
                    del missing[subject]
                except UnavailableError as error:
                    self._registry_problem = error
                    time.sleep(_RETRY_SECONDS)
            self._framing = framing
            self._registry_problem = None

        # On a thread, so that a registry that hangs holds up neither sampling nor stopping.
        threading.Thread(target=learn_ids, daemon=True).start()


def _reframed(framing: Framing, message: bytes) -> bytes:
    try:
        return framing.to_confluent(message)
    except KeyError:
        # Another release left it in the disk queue. If that was a newer one, our consumers may still read it as it is.
        with suppress(DecodeError, KeyError):
            return framing.to_confluent(encode(decode(message)))
        return message
