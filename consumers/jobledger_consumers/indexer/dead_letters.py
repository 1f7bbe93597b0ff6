"""Publishes, reads and replays dead letters: the messages that the consumer could not use."""

import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

from confluent_kafka import Message

from jobledger_consumers.indexer.decoding import TopicDecoder
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.publisher import Publisher
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.topics import read_whole_topic
from jobledger_schemas.codec import DecodeError
from jobledger_schemas.events import Event, Sample, key_of

_MAX_MESSAGE_BYTES = 990_000
_FLUSH_SECONDS = 30
_MAX_WAITING_BYTES = 8 * 1024 * 1024


class DeadLetter(NamedTuple):
    """A message in the dead-letter topic."""

    # `<topic>/<partition>/<offset>`
    origin: str
    reason: str
    value: bytes
    # None unless this release can decode it.
    event: Event | None


def publish_dead_letter(publisher: Publisher, message: Message, reason: str) -> None:
    """Sends a message on to the dead-letter topic, with its origin and the reason in headers."""
    origin = f"{message.topic()}/{message.partition()}/{message.offset()}"
    logging.getLogger(__name__).warning("Message %s goes to the dead-letter topic: %s", origin, reason)
    key, value = message.key(), message.value()
    headers: dict[str, str | bytes | None] = {"reason": reason[:1000], "from": origin}
    if len(key or b"") + len(value or b"") > _MAX_MESSAGE_BYTES:
        # It might never be accepted whole, and everything behind it would wait.
        key = key and key[:1000]
        value = value and value[:_MAX_MESSAGE_BYTES]
        headers["truncated"] = "true"
    publisher.publish(key, value, headers)


def read_dead_letters(settings: KafkaSettings) -> Iterator[DeadLetter]:
    """Yields all that are in the dead-letter topic now."""
    events = TopicDecoder(settings, settings.events_topic)
    samples = TopicDecoder(settings, settings.samples_topic)
    for message in read_whole_topic(settings, settings.dead_topic):
        headers = dict(message.headers() or ())
        value = message.value() or b""
        origin = _text(headers.get("from"))
        decoder = samples if origin.partition("/")[0] == settings.samples_topic else events
        for schema_id in decoder.unknown_ids([value]):
            decoder.look_up(schema_id)
        try:
            event: Event | None = decoder.decode(value)
        except DecodeError:
            event = None
        yield DeadLetter(origin, _text(headers.get("reason")), value, event)


def replay_dead_letters(settings: KafkaSettings) -> tuple[int, int]:
    """Sends again all that can be decoded now; repeats are harmless. Returns how many were sent, and how many not."""
    events = Publisher(settings, settings.events_topic)
    samples = Publisher(settings, settings.samples_topic)
    left = 0
    for letter in read_dead_letters(settings):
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
    deadline = time.monotonic() + _FLUSH_SECONDS
    while publisher.acknowledged < publisher.published:
        if time.monotonic() > deadline:
            raise publisher.problem or UnavailableError("No answer from Kafka", "Check the brokers, and try again.")
        publisher.poll(0.1)


def _text(header: str | bytes | None) -> str:
    return header.decode(errors="replace") if isinstance(header, bytes) else header or ""
