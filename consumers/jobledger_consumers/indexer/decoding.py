"""Turns the messages of a topic into events, in either framing: Avro's single-object encoding, or Confluent's."""

from collections.abc import Iterable, Sequence

from confluent_kafka import Message
from msgspec.structs import replace

from jobledger_consumers.ledger.merge import is_ad_superseded
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.reader import TopicMetrics, TopicReader
from jobledger_runtime.kafka.registry import SchemaRegistry
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.service.logs import OutageLog
from jobledger_schemas.codec import DecodeError, decode, event_class_of
from jobledger_schemas.confluent import Framing, schema_id_of
from jobledger_schemas.events import Event, Finished, Held, JobEvent, RunEnded, RunStarted, Sample
from jobledger_schemas.terms import Flag

_RETRY_SECONDS = 2
# No record keeps the ads of these events. They serve only webhooks and the site's rules.
_EVENTS_WITH_UNSTORED_AD = (RunStarted, RunEnded, Held)


class TopicDecoder:
    """Decodes the messages of one topic, with the schemas that it looks up in the registry."""

    def __init__(self, settings: KafkaSettings, topic: str, metrics: TopicMetrics | None = None) -> None:
        """Only a service has `metrics`, and calls `await_schemas`."""
        self._is_samples_topic = topic == settings.samples_topic
        self._framing = Framing()
        self._registry = SchemaRegistry(settings) if settings.schema_registry_url else None
        self._outage = OutageLog("the schema registry")
        short_name = topic.rpartition(".")[2]
        self._waiting = metrics.waiting.labels(short_name, "registry") if metrics and self._registry else None

    def await_schemas(self, messages: Sequence[Message], reader: TopicReader) -> bool:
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

    def decode(self, value: bytes, *, with_ad: bool = True) -> Event:
        """Return the event in a message, or raise DecodeError."""
        event = decode(self.single_object(value), with_ad=with_ad)
        # Every worker node may write to the samples topic, so nothing from there may bear on a charge.
        if self._is_samples_topic and not isinstance(event, Sample):
            raise DecodeError(f"a {type(event).__name__} does not belong in the samples topic")
        return event

    def decode_for_store(self, value: bytes, later: Event | None = None) -> Event:
        """Like `decode`, but drop a damaged ad that no record would keep: the run or the hold must still count.

        `later` is an event that is stored together with this one. An ad that it supersedes is not parsed.
        """
        if isinstance(later, Finished) and event_class_of(self.single_object(value)) is not Finished:
            event = self.decode(value, with_ad=False)
            if isinstance(event, JobEvent) and is_ad_superseded(event, later):
                return event
        try:
            return self.decode(value)
        except DecodeError:
            if event_class_of(self.single_object(value)) not in _EVENTS_WITH_UNSTORED_AD:
                raise
            return self.decode(value, with_ad=False)

    def salvage(self, value: bytes) -> JobEvent | None:
        """Return the job event of a message that is damaged only in its ad, flagged `ad_truncated`; otherwise None."""
        try:
            event = self.decode(value, with_ad=False)
        except DecodeError:
            return None
        if not isinstance(event, JobEvent):
            return None
        flags = tuple(sorted({*event.job.flags, Flag.AD_TRUNCATED.value}))
        return replace(event, job=replace(event.job, flags=flags))
