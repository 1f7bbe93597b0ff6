"""The consumer, which moves the events of one Kafka topic into the store."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

from confluent_kafka import Message

from jobledger_consumers.indexer.dead_letters import publish_dead_letter
from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.fold import Indexer
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.sample_months import SampleMonthGuard
from jobledger_consumers.stores.batches import batched
from jobledger_consumers.stores.protocols import Store
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.reader import POLL_SECONDS, TopicMetrics, TopicReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Event, Gap

_log = logging.getLogger(__name__)

_JOBS_PER_BATCH = 1000
# A batch costs the store several requests and syncs of its disk, however small it is.
_BATCH_SECONDS = 0.5


class Consumer:
    """Folds one topic into a store. It keeps no state of its own.

    An offset is committed only once each message before it is durable, in the store or in the dead-letter topic.
    """

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        store: Store,
        store_metrics: StoreMetrics,
        topic_metrics: TopicMetrics,
        stop: StopRequest,
    ) -> None:
        self._settings = settings
        self._topic = topic
        self._indexer = Indexer(store)
        self._store_metrics = store_metrics
        self._dead_letter_outage = OutageLog("the dead-letter topic")
        self._guard = SampleMonthGuard(store) if topic == settings.samples_topic else DuplicateSourceGuard(store)
        self._dead_letters: Publisher | None = None
        self._decoder = TopicDecoder(settings, topic, topic_metrics)
        group = settings.group("consume", topic, store.identity())
        self._reader = TopicReader(settings, topic, group, store.checkpoint_of, topic_metrics, stop)

    def run(self) -> None:
        """Consumes until a stop is requested."""
        with closing(self._indexer):
            self._reader.run(self._handle, _BATCH_SECONDS)

    def _handle(self, messages: list[Message], expiries: list[Expiry]) -> bool:
        """Returns True once the messages' offsets may be committed, or False if a stop was requested first."""
        if not self._decoder.await_schemas(messages, self._reader):
            return False
        gaps = self._gaps(expiries)
        if gaps and not self._reader.until_stored(partial(self._store_events, [], gaps)):
            return False
        for batch in _batches_by_job(messages):
            decoded = [pair for of_one_job in batch for pair in self._decode_job(of_one_job)]
            if decoded and not self._reader.until_stored(partial(self._store_events, decoded, [])):
                return False
        return self._await_dead_letters()

    def _decode_job(self, messages: list[Message]) -> list[tuple[Message, Event]]:
        """The last comes first, because a job's end spares us most of its earlier ads."""
        last = self._decode(messages[-1])
        events = [*(self._decode(message, last) for message in messages[:-1]), last]
        return [(message, event) for message, event in zip(messages, events, strict=True) if event]

    def _decode(self, message: Message, later: Event | None = None) -> Event | None:
        """A damaged message becomes a dead letter. If only its ad is damaged, the rest of it still counts."""
        value = message.value() or b""
        try:
            return self._decoder.decode_for_store(value, later)
        except DecodeError as error:
            self._dead_letter(message, error)
            return self._decoder.salvage(value)

    def _gaps(self, expiries: list[Expiry]) -> list[Gap]:
        """Logs the messages that Kafka removed unread, and returns a gap for those that were not samples."""
        gaps = []
        for partition, offset, count, after, _ in expiries:
            if self._topic == self._settings.samples_topic:
                _log.warning("Kafka removed %d samples of partition %d unread", count, partition)
                continue
            _log.error(
                "Kafka removed %d messages of partition %d unread, so records may be missing. Fill them in with "
                "`jobledger audit --repair` on each schedd's history, and raise the topic's retention.",
                count,
                partition,
            )
            gap_id = f"{self._topic}/{partition}/{offset}"
            gaps.append(Gap(gap_id, "events_expired", int(time.time()), after, missed_events=count))
        return gaps

    def _store_events(self, decoded: list[tuple[Message, Event]], gaps: list[Gap]) -> None:
        with self._store_metrics.errors.count_exceptions(UnavailableError):
            objections = self._guard.objections([event for _, event in decoded])
            accepted = [event for (_, event), objection in zip(decoded, objections, strict=True) if not objection]
            self._indexer.index([*accepted, *gaps])
        self._store_metrics.note_stored(accepted)
        for (message, _), objection in zip(decoded, objections, strict=True):
            if objection:
                self._dead_letter(message, objection)

    def _dead_letter(self, message: Message, reason: Exception) -> None:
        self._dead_letters = self._dead_letters or Publisher(self._settings, self._settings.dead_topic)
        publish_dead_letter(self._dead_letters, message, str(reason))
        self._reader.count_dead_letter()

    def _await_dead_letters(self) -> bool:
        """Returns False if a stop was requested before Kafka acknowledged them."""
        publisher = self._dead_letters
        while publisher and publisher.acknowledged < publisher.published:
            publisher.poll(POLL_SECONDS)
            if publisher.problem:
                self._dead_letter_outage.report(publisher.problem)
            if publisher.acknowledged < publisher.published and not self._reader.wait(0):
                return False
        self._dead_letter_outage.clear()
        return True


def _batches_by_job(messages: list[Message]) -> Iterator[Sequence[list[Message]]]:
    """Keeps a job's messages together, so that it is written once. A batch has few jobs, to keep the memory small."""
    by_key: dict[bytes | None, list[Message]] = defaultdict(list)
    for message in messages:
        by_key[message.key()].append(message)
    return batched(by_key.values(), _JOBS_PER_BATCH)
