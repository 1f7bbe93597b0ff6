"""The consumer's loop. It holds no state: an offset is committed only once the store has the events before it."""

import logging
import time

from confluent_kafka import Message
from prometheus_client import CollectorRegistry

from jobledger_consumers.indexer.dead_letters import set_aside
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.indexer.metrics import StoreMetrics, TopicMetrics
from jobledger_consumers.indexer.second_feed import SecondFeedGuard
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Subscriber
from jobledger_runtime.logs import OutageLog
from jobledger_runtime.shutdown import StopRequest
from jobledger_schemas.codec import DecodeError, decode
from jobledger_schemas.events import Event, Gap

_log = logging.getLogger(__name__)

_BATCH_MESSAGES = 2000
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
        self._guard = SecondFeedGuard(store)
        self._lag_due = 0.0
        self._dead_letters: Publisher | None = None
        # In one group, consumers of different stores would each get only a part of the events.
        group = f"{settings.prefix}.consume.{store.identity()}"
        self._subscriber = Subscriber(settings, settings.events_topic, group)

    def run(self) -> None:
        try:
            while not self._stop:
                messages = self._subscriber.fetch(_BATCH_MESSAGES, _POLL_SECONDS)
                if self._store_events(self._decode(messages), self._gaps()) and self._await_dead_letters():
                    self._subscriber.commit(messages)
                self._watch_kafka()
        finally:
            self._subscriber.close()

    def _decode(self, messages: list[Message]) -> list[tuple[Message, Event]]:
        decoded = []
        for message in messages:
            try:
                decoded.append((message, decode(message.value() or b"")))
            except DecodeError as error:
                self._set_aside(message, error)
        return decoded

    def _gaps(self) -> list[Gap]:
        expiries, self._subscriber.expiries = self._subscriber.expiries, []
        gaps = []
        for partition, offset, count, after in expiries:
            _log.error(
                "Kafka removed %d messages of partition %d unread, so records may be missing. Mend them with "
                "`jobledger audit --repair` on each schedd's history, and raise the topic's retention.",
                *(count, partition),
            )
            self._topic_metrics.expired.inc(count)
            gap_id = f"{self._settings.events_topic}/{partition}/{offset}"
            gaps.append(Gap(gap_id, "events_expired", int(time.time()), after, missed_events=count))
        return gaps

    def _set_aside(self, message: Message, reason: Exception) -> None:
        self._dead_letters = self._dead_letters or Publisher(self._settings, self._settings.dead_topic)
        set_aside(self._dead_letters, message, str(reason))
        self._topic_metrics.dead_letters.inc()

    def _store_events(self, decoded: list[tuple[Message, Event]], gaps: list[Gap]) -> bool:
        """False if we were told to stop before the store took them."""
        backoff = _POLL_SECONDS
        while decoded or gaps:
            try:
                judged = list(zip(decoded, self._guard.objections([event for _, event in decoded]), strict=True))
                events = [event for (_, event), objection in judged if objection is None]
                index_events(self._store, [*events, *gaps])
            except UnavailableError as error:
                self._store_metrics.errors.inc()
                self._store_outage.report(error)
                self._topic_metrics.waiting_on_store.set(1)
                if not self._wait(backoff):
                    return False
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
                continue
            self._store_outage.clear()
            self._topic_metrics.waiting_on_store.set(0)
            self._store_metrics.note_stored(events)
            for (message, _), objection in judged:
                if objection:
                    self._set_aside(message, objection)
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
        self._topic_metrics.waiting_on_kafka.set(self._subscriber.problem is not None)
        if problem := self._subscriber.problem:
            self._kafka_outage.report(problem)
        else:
            self._kafka_outage.clear()
