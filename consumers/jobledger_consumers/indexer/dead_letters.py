"""Messages that the consumer could not use: setting them aside, listing them, and sending them again."""

import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Message

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_consumers.indexer.framings import Framings
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.whole_topic import read_whole_topic
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Event, Sample, key_of

_LARGEST = 990_000
_PATIENCE_SECONDS = 30
_MAX_WAITING_BYTES = 8 * 1024 * 1024


class DeadLetter(NamedTuple):
    # `<topic>/<partition>/<offset>`
    origin: str
    reason: str
    value: bytes
    # None unless this release can decode it.
    event: Event | None


def publish_dead_letter(publisher: Publisher, message: Message, reason: str) -> None:
    origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
    logging.getLogger(__name__).warning("Message %s goes to the dead-letter topic: %s", origin, reason)
    key, value = message.key(), message.value()
    headers: dict[str, str | bytes | None] = {"reason": reason[:1000], "from": origin}
    if len(key or b"") + len(value or b"") > _LARGEST:
        # It might never be accepted whole, and everything behind it would wait.
        key, value = key and key[:1000], value and value[:_LARGEST]
        headers["truncated"] = "true"
    publisher.publish(key, value, headers)


def dead_letters(settings: KafkaSettings) -> Iterator[DeadLetter]:
    framings = Framings(settings)
    for message in read_whole_topic(settings, settings.dead_topic):
        headers, value = dict(message.headers() or ()), message.value() or b""
        origin = _text(headers.get("from"))
        for schema_id in framings.unknown_ids([value]):
            framings.look_up(schema_id)
        try:
            event: Event | None = TopicDecoder(settings, origin.partition("/")[0], framings).decode(value)
        except DecodeError:
            event = None
        yield DeadLetter(origin, _text(headers.get("reason")), value, event)


def replay(settings: KafkaSettings) -> tuple[int, int]:
    """Send again all that can be decoded now; repeats are harmless. Returns how many were sent, and how many not."""
    events, samples, left = Publisher(settings, settings.events_topic), Publisher(settings, settings.samples_topic), 0
    for letter in dead_letters(settings):
        publisher = samples if isinstance(letter.event, Sample) else events
        if letter.event is None:
            left += 1
        else:
            publisher.publish(key_of(letter.event).encode(), letter.value)
        if publisher.waiting_bytes > _MAX_WAITING_BYTES:
            _flush(publisher)
    _flush(events)
    _flush(samples)
    return events.published + samples.published, left


def _flush(publisher: Publisher) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while publisher.acknowledged < publisher.published:
        if time.monotonic() > deadline:
            raise publisher.problem or UnavailableError("No answer from Kafka", "Check the brokers, and try again.")
        publisher.poll(0.1)


def _text(header: str | bytes | None) -> str:
    return header.decode(errors="replace") if isinstance(header, bytes) else header or ""
