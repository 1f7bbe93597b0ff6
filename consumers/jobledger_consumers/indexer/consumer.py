"""From one topic into the store. It holds no state: an offset is committed once the store has the events before it."""

import logging
import time
from functools import partial

from confluent_kafka import Message

from jobledger_consumers.indexer.dead_letters import decode_from, set_aside
from jobledger_consumers.indexer.fold import index_events
from jobledger_consumers.indexer.framings import AwaitedFramings
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.sample_months import SampleMonthGuard
from jobledger_consumers.indexer.second_feed import SecondFeedGuard
from jobledger_consumers.indexer.settled import sparing_settled_jobs
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.reader import POLL_SECONDS, TopicMetrics, TopicReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.logs import OutageLog
from jobledger_runtime.shutdown import StopRequest
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Event, Gap

_log = logging.getLogger(__name__)


class Consumer:
    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        store: WritableStore,
        metrics: tuple[StoreMetrics, TopicMetrics],
        stop: StopRequest,
    ) -> None:
        self._settings = settings
        self._topic = topic
        self._store = store
        self._store_metrics, topic_metrics = metrics
        self._dead_letter_outage = OutageLog("the dead-letter topic")
        self._guard = SampleMonthGuard(store) if topic == settings.samples_topic else SecondFeedGuard(store)
        self._dead_letters: Publisher | None = None
        self._framings = AwaitedFramings(settings, topic, topic_metrics)
        group = settings.group("consume", topic, store.identity())
        self._reader = TopicReader(settings, topic, group, topic_metrics, stop)

    def run(self) -> None:
        self._reader.run(self._handle)

    def _handle(self, messages: list[Message], expiries: list[Expiry]) -> bool:
        if not self._framings.prepare_for(messages, self._reader):
            return False
        decoded, gaps = self._decode(messages), self._gaps(expiries)
        is_stored = not (decoded or gaps) or self._reader.until_stored(partial(self._store_events, decoded, gaps))
        return is_stored and self._await_dead_letters()

    def _decode(self, messages: list[Message]) -> list[tuple[Message, Event]]:
        decoded = []
        for message in messages:
            try:
                value = self._framings.single_object(message.value() or b"")
                decoded.append((message, decode_from(self._settings, self._topic, value)))
            except DecodeError as error:
                self._set_aside(message, error)
        return decoded

    def _gaps(self, expiries: list[Expiry]) -> list[Gap]:
        gaps = []
        for partition, offset, count, after in expiries:
            if self._topic == self._settings.samples_topic:
                _log.warning("Kafka removed %d samples of partition %d unread", count, partition)
                continue
            _log.error(
                "Kafka removed %d messages of partition %d unread, so records may be missing. Mend them with "
                "`jobledger audit --repair` on each schedd's history, and raise the topic's retention.",
                *(count, partition),
            )
            gap_id = f"{self._topic}/{partition}/{offset}"
            gaps.append(Gap(gap_id, "events_expired", int(time.time()), after, missed_events=count))
        return gaps

    def _set_aside(self, message: Message, reason: Exception) -> None:
        self._dead_letters = self._dead_letters or Publisher(self._settings, self._settings.dead_topic)
        set_aside(self._dead_letters, message, str(reason))
        self._reader.dead_letters.inc()

    def _store_events(self, decoded: list[tuple[Message, Event]], gaps: list[Gap]) -> None:
        with self._store_metrics.errors.count_exceptions(UnavailableError):
            judged = list(zip(decoded, self._guard.objections([event for _, event in decoded]), strict=True))
            events = [event for (_, event), objection in judged if objection is None]
            index_events(self._store, [*sparing_settled_jobs(self._store, events), *gaps])
        self._store_metrics.note_stored(events)
        for (message, _), objection in judged:
            if objection:
                self._set_aside(message, objection)

    def _await_dead_letters(self) -> bool:
        """False if we were told to stop before Kafka acknowledged them."""
        publisher = self._dead_letters
        while publisher and publisher.acknowledged < publisher.published:
            publisher.poll(POLL_SECONDS)
            if publisher.problem:
                self._dead_letter_outage.report(publisher.problem)
            if publisher.acknowledged < publisher.published and not self._reader.wait(0):
                return False
        self._dead_letter_outage.clear()
        return True
