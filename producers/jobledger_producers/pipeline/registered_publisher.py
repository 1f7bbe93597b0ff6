"""Publishes in Confluent's framing, where the site has a schema registry."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_schemas.codec import DecodeError, decode, encode
from jobledger_schemas.confluent import Framing, subjects

if TYPE_CHECKING:
    from jobledger_runtime.kafka.registry import SchemaRegistry

_RETRY_SECONDS = 2


def framed(publisher: Publisher) -> "Publisher | RegisteredPublisher":
    """Return a publisher that takes what `encode` returns, and sends it in the framing that the settings ask for."""
    return RegisteredPublisher(publisher) if publisher.settings.schema_registry_url else publisher


class RegisteredPublisher:
    """A publisher that holds messages back until it has the schema ids. It never asks the registry again."""

    def __init__(self, publisher: Publisher) -> None:
        # Imported late: most producers have no registry, and need no HTTP client in their memory.
        from jobledger_runtime.kafka.registry import SchemaRegistry

        self._publisher = publisher
        self._held: list[tuple[bytes | None, bytes]] = []
        self._held_bytes = 0
        self._framing: Framing | None = None
        self._registry_problem: UnavailableError | None = None
        # On a thread, so that a registry that hangs holds up neither sampling nor stopping.
        threading.Thread(target=self._learn_ids, args=(SchemaRegistry(publisher.settings),), daemon=True).start()

    @property
    def published(self) -> int:
        return self._publisher.published + len(self._held)

    @property
    def acknowledged(self) -> int:
        return self._publisher.acknowledged

    @property
    def waiting_bytes(self) -> int:
        return self._publisher.waiting_bytes + self._held_bytes

    @property
    def problem(self) -> UnavailableError | None:
        return self._registry_problem or self._publisher.problem

    def publish(self, key: bytes | None, value: bytes) -> None:
        if self._framing and not self._held:
            self._publisher.publish(key, _reframed(self._framing, value))
        else:
            self._held.append((key, value))
            self._held_bytes += len(value)

    def poll(self, seconds: float) -> None:
        if self._framing and self._held:
            held = self._held
            self._held = []
            self._held_bytes = 0
            for key, value in held:
                self.publish(key, value)
        self._publisher.poll(seconds)

    def _learn_ids(self, registry: "SchemaRegistry") -> None:
        topic = self._publisher.topic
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


def _reframed(framing: Framing, message: bytes) -> bytes:
    try:
        return framing.to_confluent(message)
    except KeyError:
        # Another release left it in the disk queue. If that was a newer one, our consumers may still read it as it is.
        with suppress(DecodeError, KeyError):
            return framing.to_confluent(encode(decode(message)))
        return message
