"""Sends messages to a topic, and counts how many of them Kafka has acknowledged."""

import time
from collections import OrderedDict
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.clients import TopicRight, build_client, explain, is_refusal, is_summary
from jobledger_runtime.kafka.settings import KafkaSettings

_RETRY_SECONDS = 1.0
_PROBE_SECONDS = 0.2
_MAX_LAST_POLLS = 10
# The errors that each message gets after a fatal error, which is itself reported with its cause.
_FOLLOW_UP_ERRORS = (KafkaError._FATAL, KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)
_PROPERTIES = {
    "enable.idempotence": True,
    # Never give up on a message: later ones might succeed and leave a hole.
    "message.timeout.ms": 0,
    # As Java's clients do, so that any producer puts a key in the same partition.
    "partitioner": "murmur2_random",
    # On batches of a few events it takes a quarter less room than lz4.
    "compression.type": "zstd",
    # The default level takes 3% less room, and costs a producer 5% more CPU.
    "compression.level": 1,
    # A topic's size limit applies to the whole batch.
    "batch.size": 256 * 1024,
    "queue.buffering.max.kbytes": 64 * 1024,
    "topic.metadata.propagation.max.ms": 5000,
    "topic.metadata.refresh.interval.ms": 30_000,
}

_Headers = dict[str, str | bytes | None] | None


class Publisher:
    """Keeps each message until Kafka acknowledges it, and sends it again whenever a delivery fails.

    `publish` never blocks or refuses: the caller bounds memory by watching `waiting_bytes`.
    """

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self.settings = settings
        self.topic = topic
        self._is_refused = False
        self._right: TopicRight | None = None
        # By number: the key, value and headers of each message that is not acknowledged yet.
        self._waiting: OrderedDict[int, tuple[bytes | None, bytes | None, _Headers]] = OrderedDict()
        self._to_retry: list[int] = []
        self._retry_at = 0.0
        self._broken = False
        self.published = 0
        self.waiting_bytes = 0
        self.problem: UnavailableError | None = None
        self._producer = build_client(Producer, settings, _PROPERTIES, self._note_error)

    @property
    def acknowledged(self) -> int:
        """How many messages, counted from the first and without a hole, Kafka has acknowledged."""
        return next(iter(self._waiting), self.published)

    def publish(self, key: bytes | None, value: bytes | None, headers: _Headers = None) -> None:
        self._waiting[self.published] = key, value, headers
        self.waiting_bytes += len(value or b"")
        self._produce(self.published)
        self.published += 1

    def poll(self, seconds: float) -> None:
        """Collect acknowledgements, waiting at most that long for the first."""
        try:
            self._producer.poll(seconds)
        except KafkaException as error:
            self._note_error(error.args[0])
        if time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        if self._broken:
            self._replace_producer()
        if self.problem and not self._waiting:
            self._probe()
        # One message shows whether a refusal has ended. All of them would cost CPU, and the client leaks for each.
        count = 1 if self._is_refused else len(self._to_retry)
        self._to_retry.sort()
        numbers, self._to_retry = self._to_retry[:count], self._to_retry[count:]
        for number in numbers:
            self._produce(number)

    def _probe(self) -> None:
        """Ask whether a problem has ended. With nothing to send, no acknowledgement would ever show that."""
        if self._is_refused:
            self._right = self._right or TopicRight(build_client(AdminClient, self.settings, {}), self.topic, "Write")
            if self._right.is_granted():
                self._note_success()
            return
        with suppress(KafkaException):
            if not self._producer.list_topics(self.topic, timeout=_PROBE_SECONDS).topics[self.topic].error:
                self._note_success()

    def _replace_producer(self) -> None:
        # A lasting refusal breaks client after client, so the old one's messages are freed by serving their reports.
        self._producer.purge()
        for _ in range(_MAX_LAST_POLLS):
            with suppress(KafkaException):
                if not self._producer.flush(0):
                    break
        self._producer = build_client(Producer, self.settings, _PROPERTIES, self._note_error)
        self._broken = False
        self._to_retry = list(self._waiting)

    def _produce(self, number: int) -> None:
        key, value, headers = self._waiting[number]
        try:
            self._producer.produce(
                self.topic, value, key, on_delivery=partial(self._note_delivery, number), headers=headers
            )
        except BufferError:
            self._to_retry.append(number)
        except KafkaException as error:
            self._note_delivery(number, error.args[0], None)

    def _note_delivery(self, number: int, error: KafkaError | None, _message: Message | None) -> None:
        if error is None:
            _key, value, _headers = self._waiting.pop(number)
            self.waiting_bytes -= len(value or b"")
            self._is_refused = False
            if self.problem and not self._to_retry:
                self._note_success()
        else:
            self._to_retry.append(number)
            self._note_error(error)

    def _note_success(self) -> None:
        self.problem = None
        self._is_refused = False
        self._right = None

    def _note_error(self, error: KafkaError) -> None:
        if error.fatal() or error.code() == KafkaError._FATAL:
            self._broken = True
        if error.code() not in _FOLLOW_UP_ERRORS and not (is_summary(error) and self.problem):
            self._is_refused = is_refusal(error)
            self.problem = explain(self.settings, error, self.topic, right="Write")
