"""Fetches a topic's messages in a consumer group, and commits offsets only on request."""

import logging
import time
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.clients import TopicRight, build_client, explain, is_refusal, is_summary
from jobledger_runtime.kafka.settings import KafkaSettings

_log = logging.getLogger(__name__)

_FETCH_BYTES = 4 * 1024 * 1024
_PROPERTIES = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "group.protocol": "classic",
    "partition.assignment.strategy": "cooperative-sticky",
    # How long a killed consumer's partitions stay unread.
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    # This also bounds one response. When catching up, that is then a long stretch of a single partition, which holds
    # more of each job's life than short stretches of all would.
    "queued.max.messages.kbytes": _FETCH_BYTES // 1024,
    "max.partition.fetch.bytes": _FETCH_BYTES,
    "fetch.queue.backoff.ms": 50,
    "topic.metadata.refresh.interval.ms": 10_000,
}
_QUERY_SECONDS = 2
_EARLIEST = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
_LATEST = OffsetSpec.latest()  # type: ignore[no-untyped-call]


class Expiry(NamedTuple):
    """Messages that retention removed before the group had read them."""

    partition: int
    first_offset: int
    messages: int
    # When the last message that the group did read was produced, if it has read any.
    after: int | None
    # Whether nothing says that the partition was ever read. Such an expiry may have no messages.
    is_first_reading: bool = False

    @property
    def end_offset(self) -> int:
        return self.first_offset + self.messages


def seconds_of(message: Message) -> int:
    """Return when a message was produced, in seconds since 1970."""
    return message.timestamp()[1] // 1000


class Subscriber:
    """A member of a consumer group. It also finds the messages that retention removed before they were read."""

    def __init__(self, settings: KafkaSettings, topic: str, group: str) -> None:
        self._settings = settings
        self._topic = topic
        self._group = group
        self._paused = False
        # Messages that the client has delivered and that `fetch` has not returned yet.
        self._held: list[Message] = []
        # For each partition that is ours: the next offset to handle, or None until we know it.
        self._handled: dict[int, int | None] = {}
        # For each: the offset to commit, and when the message before it was produced.
        self._uncommitted: dict[int, tuple[int, int]] = {}
        # For each that we know: the next offset to return, and when the message before it was produced.
        self._next: dict[int, tuple[int, int | None]] = {}
        # The partitions for which the group has no committed offset.
        self._without_offset: set[int] = set()
        self._is_idle = False
        # Known once a message or an expiry has been returned.
        self.topic_id = ""
        # The caller empties this list.
        self.expiries: list[Expiry] = []
        self._outage: UnavailableError | None = None
        # Each refusal is reported only once, while other requests succeed, so it is kept apart from an outage.
        self._group_refusal: UnavailableError | None = None
        self._topic_refusal: tuple[UnavailableError, TopicRight] | None = None
        self._consumer = build_client(Consumer, settings, _PROPERTIES | {"group.id": group}, self._note_error)
        # Asked on the consumer's own connection, offsets would queue behind its long polls.
        self._admin = build_client(AdminClient, settings, {})
        self._consumer.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)

    @property
    def problem(self) -> UnavailableError | None:
        return self._outage or (self._topic_refusal[0] if self._topic_refusal else self._group_refusal)

    def fetch(self, limit: int, seconds: float) -> list[Message]:
        """Return the messages that are ready, waiting at most that long for the first."""
        if self._paused:
            self._paused = False
            self._consumer.resume(self._consumer.assignment())
        messages, self._held = self._held, []
        messages += self._poll(0 if messages else seconds)
        if messages:
            self._outage = self._group_refusal = None
            # `consume` waits out its whole timeout unless it fills, so it only takes what is already here.
            messages += self._without_errors(self._consumer.consume(max(limit - len(messages), 1), 0))
        # Learn where the group had stopped before a commit overwrites that.
        if messages and None in self._handled.values() and not self._find_starts():
            self._held = messages
            messages = []
        self._is_idle = not (messages or self._held)
        self._note_fetched(messages)
        return messages

    def wait(self, seconds: float) -> None:
        """Stay in the group, but take no more messages until the next `fetch`."""
        if not self._paused:
            self._paused = True
            self._consumer.pause(self._consumer.assignment())
        self._held += self._poll(seconds)

    def commit(self, messages: list[Message]) -> None:
        """Record that these messages, and all before them, are handled."""
        for message in messages:
            partition, offset = message.partition(), message.offset()
            if partition in self._handled and offset is not None:
                self._uncommitted[partition] = offset + 1, seconds_of(message)
                self._handled[partition] = max(offset + 1, self._handled[partition] or 0)
        offsets = [
            TopicPartition(self._topic, number, offset, str(seconds))
            for number, (offset, seconds) in self._uncommitted.items()
        ]
        if offsets:
            try:
                # Not waiting is safe: a commit that is lost only brings the messages again.
                self._consumer.commit(offsets=offsets, asynchronous=True)
                self._uncommitted.clear()
            except KafkaException as error:
                _log.info("Offsets are not committed yet: %s", error.args[0].str())

    def lag(self) -> dict[int, int] | None:
        """Count the unhandled messages in each of our partitions, or return None if the brokers do not answer."""
        self._admin.poll(0)
        if self._topic_refusal and self._topic_refusal[1].is_granted():
            self._topic_refusal = None
        try:
            if not self._handled:
                if self._admin.list_topics(self._topic, timeout=_QUERY_SECONDS).topics[self._topic].error:
                    return None
                self._outage = None
                return None if self.problem else {}
            if not self._find_starts():
                return None
            first = self._offsets(_EARLIEST)
            end = self._offsets(_LATEST)
        except (KafkaException, TimeoutError):
            return None
        self._outage = None
        # Otherwise the client may hold removed messages still, and the next that it delivers shows what is lost.
        if self._is_idle and not self._held:
            for number, oldest in first.items():
                self._note_removed_before(number, oldest)
        return {number: max(end[number] - max(self._handled[number] or 0, first[number]), 0) for number in end}

    def close(self) -> None:
        self._consumer.close()

    def _find_starts(self) -> bool:
        """Learn where the group had stopped in our new partitions. Return False if the brokers do not answer."""
        unknown = [TopicPartition(self._topic, number) for number, offset in self._handled.items() if offset is None]
        if not unknown:
            return True
        try:
            # They may have just been added to the topic, which the admin client would not learn for minutes.
            self._admin.list_topics(self._topic, timeout=_QUERY_SECONDS)
            described = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=_QUERY_SECONDS)
            self.topic_id = str(described[self._topic].result(_QUERY_SECONDS).topic_id)
            starts = self._consumer.committed(unknown, timeout=_QUERY_SECONDS)
        except (KafkaException, TimeoutError):
            return False
        if any(start.error for start in starts):
            return False
        for start in starts:
            number = start.partition
            seconds = start.metadata or ""
            if start.offset < 0:
                self._without_offset.add(number)
            self._handled[number] = offset = max(start.offset, 0)
            self._next[number] = offset, int(seconds) if seconds.isdecimal() else None
        return True

    def _note_fetched(self, messages: list[Message]) -> None:
        """Look for jumps in the offsets, which are the only sign that the client has skipped removed messages."""
        first: dict[int, int] | None = None
        for message in messages:
            number, offset = message.partition() or 0, message.offset() or 0
            if number not in self._next:
                continue
            if offset > self._next[number][0] or number in self._without_offset:
                if first is None:
                    first = {}
                    with suppress(KafkaException, TimeoutError):
                        first = self._offsets(_EARLIEST)
                # The marker of a transaction also takes an offset.
                self._note_removed_before(number, min(offset, first.get(number, offset)))
            self._next[number] = offset + 1, seconds_of(message)

    def _note_removed_before(self, partition: int, oldest: int) -> None:
        offset, seconds = self._next[partition]
        is_first = partition in self._without_offset
        if is_first or offset < oldest:
            self._without_offset.discard(partition)
            self.expiries.append(Expiry(partition, offset, oldest - offset, seconds, is_first_reading=is_first))
            self._next[partition] = oldest, seconds

    def _offsets(self, which: OffsetSpec) -> dict[int, int]:
        wanted = {TopicPartition(self._topic, number): which for number in self._handled}
        responses = self._admin.list_offsets(wanted, request_timeout=_QUERY_SECONDS)
        deadline = time.monotonic() + _QUERY_SECONDS
        return {key.partition: each.result(deadline - time.monotonic()).offset for key, each in responses.items()}

    def _poll(self, seconds: float) -> list[Message]:
        message = self._consumer.poll(seconds)
        return [] if message is None else self._without_errors([message])

    def _without_errors(self, messages: list[Message]) -> list[Message]:
        for message in messages:
            if error := message.error():
                self._note_error(error)
        return [message for message in messages if not message.error()]

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign(partitions)
        self._group_refusal = None
        # A partition that we lost while paused comes back still paused.
        (consumer.pause if self._paused else consumer.resume)(partitions)
        self._handled.update((partition.partition, None) for partition in partitions)
        if partitions:
            _log.info("Reading partitions %s of %s", sorted(self._handled), self._topic)

    def _revoked(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        for partition in partitions:
            self._handled.pop(partition.partition, None)
            self._uncommitted.pop(partition.partition, None)
            self._next.pop(partition.partition, None)
            self._without_offset.discard(partition.partition)

    def _note_error(self, error: KafkaError) -> None:
        problem = explain(self._settings, error, self._topic, right="Read", group=self._group)
        if error.fatal():
            raise problem
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            self._group_refusal = problem
        elif is_refusal(error):
            self._topic_refusal = self._topic_refusal or (problem, TopicRight(self._admin, self._topic, "Read"))
        elif not (is_summary(error) and self._outage):
            self._outage = problem
