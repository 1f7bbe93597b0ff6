"""Reads a topic that holds messages in either framing: Avro's single-object encoding, or Confluent's."""

from collections.abc import Iterable, Sequence

from confluent_kafka import Message

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.reader import TopicMetrics, TopicReader
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.confluent import Framing, schema_id_of

_RETRY_SECONDS = 2


class Framings:
    """Converts messages to the single-object encoding, with the schemas that it looks up in the registry."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._framing = Framing()
        self._registry = SchemaRegistry(settings) if settings.schema_registry_url else None

    def unknown_ids(self, values: Iterable[bytes]) -> list[int]:
        """List the schema ids to `look_up` before these messages can be read."""
        ids = set(map(schema_id_of, values)) if self._registry else ()
        return [each for each in ids if each and each not in self._framing]

    def look_up(self, schema_id: int) -> None:
        """Fetch a schema, or raise UnavailableError. A missing id is not remembered: it may be the next one issued."""
        if self._registry and (schema := self._registry.schema(schema_id)) is not None:
            self._framing.add(schema_id, schema)

    def single_object(self, value: bytes) -> bytes:
        """Return the message as `decode` takes it, or raise DecodeError."""
        if self._registry:
            return self._framing.to_single_object(value)
        if schema_id_of(value):
            raise DecodeError("in Confluent's framing, and [kafka] schema_registry_url is not set")
        return value


class AwaitedFramings(Framings):
    """The converter of a service, which waits for a registry that is unreachable."""

    def __init__(self, settings: KafkaSettings, topic: str, metrics: TopicMetrics) -> None:
        super().__init__(settings)
        self._outage = OutageLog("the schema registry")
        self._waiting = metrics.waiting.labels(topic.rpartition(".")[2], "registry") if self._registry else None

    def prepare_for(self, messages: Sequence[Message], reader: TopicReader) -> bool:
        """Look up the schemas of these messages. Return False if a stop is requested first."""
        if self._waiting is None:
            return True
        unknown = self.unknown_ids(message.value() or b"" for message in messages)
        while unknown:
            problem = None
            try:
                self.look_up(unknown[-1])
            except UnavailableError as error:
                self._outage.report(error)
                self._waiting.set(1)
                problem = error
            else:
                self._outage.clear()
                self._waiting.set(0)
                unknown.pop()
            # Even between responses: rubbish can name thousands of ids, and we must stay in the group.
            if unknown and not reader.wait(_RETRY_SECONDS if problem else 0, problem):
                return False
        return True
