"""The consumer's loop. It holds no state: an offset is committed only once the store has the events before it."""

import logging
import time

from confluent_kafka import Message
from prometheus_client import CollectorRegistry

from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.indexer.metrics import StoreMetrics, TopicMetrics
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Subscriber
from jobledger_runtime.logs import OutageLog
from jobledger_runtime.shutdown import StopRequest
from jobledger_schemas.codec import DecodeError, decode
from jobledger_schemas.events import JobEvent

_log = logging.getLogger(__name__)

_BATCH_MESSAGES = 2000
_LARGEST_DEAD_LETTER = 990_000
_POLL_SECONDS = 0.2
_LAG_EVERY_SECONDS = 2
_LONGEST_BACKOFF_SECONDS = 5


class Consumer:
    def __init__(
        self, settings: KafkaSettings, store: WritableStore, registry: CollectorRegistry, stop: StopRequest
    ) -> None:
        self._settings = settings
        self._store = store
        self._stop = stop
        self._store_metrics = StoreMetrics(registry)
        self._topic_metrics = TopicMetrics(registry)
        self._store_outage = OutageLog("the store")
        self._kafka_outage = OutageLog("Kafka")
        self._dead_letter_outage = OutageLog("the dead-letter topic")
        self._lag_due = 0.0
        self._dead_letters: Publisher | None = None
        # In one group, consumers of different stores would each get only a part of the events.
        group = f"{settings.prefix}.consume.{store.identity()}"
        self._subscriber = Subscriber(settings, settings.events_topic, group, self._topic_metrics.expired.inc)

    def run(self) -> None:
        try:
            while not self._stop:
                messages = self._subscriber.fetch(_BATCH_MESSAGES, _POLL_SECONDS)
                if messages and self._store_events(self._decode(messages)) and self._await_dead_letters():
                    self._subscriber.commit(messages)
                self._watch_kafka()
        finally:
            self._subscriber.close()

    def _decode(self, messages: list[Message]) -> list[JobEvent]:
        events = []
        for message in messages:
            try:
                event = decode(message.value() or b"")
            except DecodeError as error:
                self._set_aside(message, str(error))
                continue
            if isinstance(event, JobEvent):
                events.append(event)
        return events

    def _set_aside(self, message: Message, reason: str) -> None:
        place = f"{message.topic()}/{message.partition()}/{message.offset()}"
        _log.warning("Message %s goes to %s: %s", place, self._settings.dead_topic, reason)
        self._dead_letters = self._dead_letters or Publisher(self._settings, self._settings.dead_topic)
        key, value = message.key(), message.value()
        headers: dict[str, str | bytes | None] = {"reason": reason[:1000], "from": place}
        if len(key or b"") + len(value or b"") > _LARGEST_DEAD_LETTER:
            # It might never be accepted whole, and everything behind it would wait.
            key, value = key and key[:1000], value and value[:_LARGEST_DEAD_LETTER]
            headers["truncated"] = "true"
        self._dead_letters.publish(key, value, headers)
        self._topic_metrics.dead_letters.inc()

    def _store_events(self, events: list[JobEvent]) -> bool:
        """False if we were told to stop before the store took them."""
        backoff = _POLL_SECONDS
        while events:
            try:
                index_events(self._store, events)
            except UnavailableError as error:
                self._store_metrics.errors.inc()
                self._store_outage.report(error)
                if not self._wait(backoff):
                    return False
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
            else:
                self._store_outage.clear()
                self._store_metrics.note_stored(events)
                break
        return True

    def _await_dead_letters(self) -> bool:
        """False if we were told to stop before Kafka acknowledged them."""
        publisher = self._dead_letters
        while publisher and publisher.acknowledged < publisher.published:
            publisher.poll(_POLL_SECONDS)
            if publisher.problem:
                self._dead_letter_outage.report(publisher.problem)
            if publisher.acknowledged < publisher.published and not self._wait(0):
                return False
        self._dead_letter_outage.clear()
        return True

    def _wait(self, seconds: float) -> bool:
        # Sleeping instead would cost us our place in the group.
        deadline = time.monotonic() + seconds
        while not self._stop:
            self._subscriber.wait(min(seconds, _POLL_SECONDS))
            self._watch_kafka()
            if time.monotonic() >= deadline:
                return True
        return False

    def _watch_kafka(self) -> None:
        if time.monotonic() >= self._lag_due:
            if (lag := self._subscriber.lag()) is not None:
                self._topic_metrics.note_lag(lag)
            self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
        if problem := self._subscriber.problem:
            self._kafka_outage.report(problem)
        else:
            self._kafka_outage.clear()
