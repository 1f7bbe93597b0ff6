"""Sends samples to their topic through a disk queue: unlike a log, they cannot be read again after an outage."""

import time
from collections.abc import Sequence

from jobledger_producers.pipeline.kafka_sink import KafkaSink
from jobledger_producers.source import Backlog
from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.storage.disk_queue import DiskQueue, Queued
from jobledger_schemas.codec import encode
from jobledger_schemas.events import Event, Sample, key_of

_MAX_IN_FLIGHT = 1000
_CLOSE_SECONDS = 3
_RETRY_SECONDS = 5


class BufferedSink:
    """A sink that never fills. An event counts as acknowledged once it is queued, or has been dropped and counted."""

    is_full = False

    def __init__(self, topic: KafkaSink, queue: DiskQueue, backlog: Backlog) -> None:
        self._queue = queue
        self._backlog = backlog
        # Framed on the way out, so that the queue needs no registry, and outlives a change of it.
        self._topic = topic
        self.sent = 0
        self._disk_outage = OutageLog("the disk queue")
        self._unqueued_drops = 0
        self._retry_at = 0.0
        # For each queued message that Kafka has been given: how many were sent before it, and its number in the queue.
        self._in_flight: list[tuple[int, int]] = []

    def __str__(self) -> str:
        return str(self._topic)

    @property
    def acknowledged(self) -> int:
        return self.sent

    @property
    def problem(self) -> UnavailableError | None:
        return self._topic.problem

    def send(self, events: Sequence[Event]) -> None:
        messages = [_queued(event) for event in events]
        self.sent += len(messages)
        try:
            self._queue.append(messages)
        except UnavailableError as error:
            # Jobs fill disks. That must lose no sample while Kafka is reachable.
            self._disk_outage.report(error)
            room = self._room()
            for message in messages[:room]:
                self._topic.send_encoded(message.key, message.value)
            self._unqueued_drops += len(messages[room:])
        else:
            self._disk_outage.clear()

    def poll(self, seconds: float) -> None:
        try:
            if time.monotonic() >= self._retry_at:
                self._forward()
        except UnavailableError as error:
            self._disk_outage.report(error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._backlog.messages = self._queue.messages
        self._backlog.bytes = self._queue.bytes
        self._backlog.dropped = self._queue.dropped + self._unqueued_drops
        self._topic.poll(seconds)

    def close(self) -> None:
        """Give Kafka a moment to take the rest. What it does not take stays queued for the next start."""
        deadline = time.monotonic() + _CLOSE_SECONDS
        while (self._queue.messages or self._room() < _MAX_IN_FLIGHT) and time.monotonic() < deadline:
            self.poll(0.05)
        self._queue.close()

    def _room(self) -> int:
        return _MAX_IN_FLIGHT - (self._topic.sent - self._topic.acknowledged)

    def _forward(self) -> None:
        """Publish the next queued messages, and remove from the queue those that Kafka has acknowledged."""
        if self._queue.messages > len(self._in_flight) and (room := self._room()):
            for number, key, value in self._queue.take(room):
                self._in_flight.append((self._topic.sent, number))
                self._topic.send_encoded(key, value)
        acknowledged = self._topic.acknowledged
        if done := [number for index, number in self._in_flight if index < acknowledged]:
            self._queue.remove_through(max(done))
            del self._in_flight[: len(done)]


def _queued(event: Event) -> Queued:
    # Only the samples with a summary change a job's record.
    has_summary = isinstance(event, Sample) and event.summary is not None
    return Queued(key_of(event).encode(), encode(event), precious=has_summary)
