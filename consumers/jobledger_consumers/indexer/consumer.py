"""From one topic into the store. It holds no state: an offset is committed once the store has the events before it."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from confluent_kafka import Message

from jobledger_consumers.indexer.damaged_ads import without_its_ad
from jobledger_consumers.indexer.dead_letters import set_aside
from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.indexer.duplicate_sources import DuplicateSourceGuard
from jobledger_consumers.indexer.framings import AwaitedFramings
from jobledger_consumers.indexer.metrics import StoreMetrics
from jobledger_consumers.indexer.sample_months import SampleMonthGuard
from jobledger_consumers.indexer.shares import index_in_shares
from jobledger_consumers.stores.protocols import WritableStore
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.reader import POLL_SECONDS, TopicMetrics, TopicReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.state_files import SavedState
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Event, Gap

_log = logging.getLogger(__name__)

_JOBS_AT_A_TIME = 500


class StoreWithCheckpoints(WritableStore, Protocol):
    def checkpoint_of(self, source: str) -> SavedState:
        """A checkpoint that is kept with the records."""


class Consumer:
    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        store: StoreWithCheckpoints,
        metrics: tuple[StoreMetrics, TopicMetrics],
        stop: StopRequest,
    ) -> None:
        self._settings = settings
        self._topic = topic
        self._store = store
        self._store_metrics, topic_metrics = metrics
        self._dead_letter_outage = OutageLog("the dead-letter topic")
        self._guard = SampleMonthGuard(store) if topic == settings.samples_topic else DuplicateSourceGuard(store)
        self._dead_letters: Publisher | None = None
        self._framings = AwaitedFramings(settings, topic, topic_metrics)
        self._decoder = TopicDecoder(settings, topic, self._framings)
        group = settings.group("consume", topic, store.identity())
        self._reader = TopicReader(settings, topic, group, store.checkpoint_of, topic_metrics, stop)

    def run(self) -> None:
        self._reader.run(self._handle)

    def _handle(self, messages: list[Message], expiries: list[Expiry]) -> bool:
        if not self._framings.prepare_for(messages, self._reader):
            return False
        if (gaps := self._gaps(expiries)) and not self._reader.until_stored(partial(self._store_events, [], gaps)):
            return False
        for part in _in_parts(messages):
            decoded = self._decode(part)
            if decoded and not self._reader.until_stored(partial(self._store_events, decoded, [])):
                return False
        return self._await_dead_letters()

    def _decode(self, by_key: list[list[Message]]) -> list[tuple[Message, Event]]:
        decoded: list[tuple[Message, Event]] = []
        for messages in by_key:
            events = self._decoder.for_the_fold([message.value() or b"" for message in messages])
            for message, event in zip(messages, events, strict=True):
                if isinstance(event, DecodeError):
                    self._set_aside(message, event)
                    is_of_jobs = self._topic == self._settings.events_topic
                    if is_of_jobs and (rest := without_its_ad(message.value() or b"", self._framings)):
                        decoded.append((message, rest))
                else:
                    decoded.append((message, event))
        return decoded

    def _gaps(self, expiries: list[Expiry]) -> list[Gap]:
        gaps = []
        for partition, offset, count, after, _ in expiries:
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
            index_in_shares(self._store, [*events, *gaps])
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


def _in_parts(messages: list[Message]) -> Iterator[list[list[Message]]]:
    """Those of one job together, so that it is written once; but few jobs at a time, which keeps the memory small."""
    by_key: dict[bytes | None, list[Message]] = defaultdict(list)
    for message in messages:
        by_key[message.key()].append(message)
    groups = list(by_key.values())
    return (groups[start : start + _JOBS_AT_A_TIME] for start in range(0, len(groups), _JOBS_AT_A_TIME))
