"""Reads the events of a Kafka topic into the outbox."""

import logging
from contextlib import ExitStack, suppress
from functools import partial

from confluent_kafka import Message

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.notify.dispatcher import Dispatcher
from jobledger_consumers.notify.intake import Intake
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.reader import TopicMetrics, TopicReader
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_schemas.codec import DecodeError, event_class_of
from jobledger_schemas.events import Event

_log = logging.getLogger(__name__)


class TopicIntake:
    """Follows one topic. An offset is committed only when the notifications before it are on disk."""

    def __init__(
        self, settings: KafkaSettings, topic: str, dispatcher: Dispatcher, metrics: TopicMetrics, stop: StopRequest
    ) -> None:
        self._settings = settings
        self._topic = topic
        self._dispatcher = dispatcher
        self._has_warned = False
        self._decoder = TopicDecoder(settings, topic, metrics)
        group = settings.group("notify", topic, dispatcher.identity)
        self._reader = TopicReader(settings, topic, group, dispatcher.checkpoint_of, metrics, stop)

    def run(self) -> None:
        with ExitStack() as cleanup:
            self._reader.run(partial(self._handle, self._dispatcher.open_intake(cleanup)))

    def _handle(self, intake: Intake, messages: list[Message], expiries: list[Expiry]) -> bool:
        is_events = self._topic == self._settings.events_topic
        if is_events:
            for expiry in expiries:
                _log.error("Kafka removed %d events unread, and their notifications are lost", expiry.messages)
            # At a first start the topic may hold weeks of events, which would delay the first notification.
            earliest_milliseconds = 1000 * intake.earliest_time
            messages = [each for each in messages if not 0 < each.timestamp()[1] < earliest_milliseconds]
        if not self._decoder.await_schemas(messages, self._reader):
            return False
        events = self._decode(messages, intake.event_classes)
        if events and not self._reader.until_stored(partial(intake.take, events)):
            return False
        if is_events and self._reader.is_caught_up:
            with suppress(UnavailableError):
                intake.forget_old()
        return True

    def _decode(self, messages: list[Message], wanted: set[type[Event]]) -> list[Event]:
        events = []
        for message in messages:
            try:
                value = self._decoder.single_object(message.value() or b"")
                if (event_class := event_class_of(value)) is None or event_class in wanted:
                    events.append(self._decoder.decode(value))
            except DecodeError as error:
                if without_ad := self._decoder.salvage(message.value() or b""):
                    events.append(without_ad)
                    continue
                # `consume` keeps it as a dead letter, which can be replayed.
                self._reader.count_dead_letter()
                if not self._has_warned:
                    self._has_warned = True
                    _log.warning("Passing over messages of %s that cannot be used, such as: %s", self._topic, error)
        return events
