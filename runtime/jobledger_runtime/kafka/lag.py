"""Counts the messages that a topic has, or that a group has not read. It needs only Describe, and joins no group."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.clients import build_client, explain, is_refusal, is_summary
from jobledger_runtime.kafka.settings import KafkaSettings

# These stand for times in a question about offsets.
_EARLIEST, _LATEST = -2, -1
# A broker answers so for a moment after it has started, or when it is first asked about any group.
_PASSING = (KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.COORDINATOR_NOT_AVAILABLE, KafkaError.NOT_COORDINATOR)
_RETRY_SECONDS = 0.2


class NotAllowedError(UnavailableError):
    """Kafka works, but this account may not ask that."""


class MessageCount(NamedTuple):
    """Some of a topic's messages, and how many of them were produced before a given time."""

    messages: int
    older: int


class GroupLag(NamedTuple):
    """How far a consumer group is behind."""

    unread: MessageCount
    members: int
    has_committed: bool


class LagReader:
    """Asks Kafka until a deadline, by `time.monotonic`. Any call may raise UnavailableError."""

    def __init__(self, settings: KafkaSettings, deadline: float) -> None:
        self._settings, self._deadline = settings, deadline
        self._errors: list[KafkaError] = []
        self._admin = build_client(AdminClient, settings, {}, self._errors.append)

    def messages_in(self, topic: str, before: float) -> MessageCount:
        with self._explained(topic):
            return self._count(topic, dict.fromkeys(self._partitions(topic), 0), before)

    def lag_of(self, group: str, topic: str, before: float) -> GroupLag:
        with self._explained(topic, group):
            while True:
                try:
                    return self._lag_of(group, topic, before)
                except KafkaException as error:
                    if error.args[0].code() not in _PASSING or self._seconds <= _RETRY_SECONDS:
                        raise
                time.sleep(_RETRY_SECONDS)

    def _lag_of(self, group: str, topic: str, before: float) -> GroupLag:
        partitions = [TopicPartition(topic, number) for number in self._partitions(topic)]
        wanted = [ConsumerGroupTopicPartitions(group, partitions)]
        answer = self._admin.list_consumer_group_offsets(wanted, request_timeout=self._seconds)[group].result()
        if error := next((each.error for each in answer.topic_partitions if each.error), None):
            raise KafkaException(error)
        committed = {each.partition: each.offset for each in answer.topic_partitions}
        return GroupLag(self._count(topic, committed, before), self._members(group), max(committed.values()) >= 0)

    def _partitions(self, topic: str) -> list[int]:
        described = self._admin.list_topics(topic, timeout=self._seconds).topics[topic]
        if described.error:
            raise KafkaException(described.error)
        return list(described.partitions)

    def _members(self, group: str) -> int:
        try:
            described = self._admin.describe_consumer_groups([group], request_timeout=self._seconds)[group].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise
            return 0
        return len(described.members)

    def _count(self, topic: str, starts: dict[int, int], before: float) -> MessageCount:
        """Counts from each partition's start, or from its first message if that is later."""
        # The ends come first, so that a message which arrives meanwhile cannot pass for an old one.
        ends, firsts, newer = (self._offsets(topic, starts, at) for at in (_LATEST, _EARLIEST, int(before * 1000)))
        messages = older = 0
        for number, end in ends.items():
            start = max(starts[number], firsts[number])
            messages += max(end - start, 0)
            older += max((end if newer[number] < 0 else min(newer[number], end)) - start, 0)
        return MessageCount(messages, older)

    def _offsets(self, topic: str, partitions: dict[int, int], milliseconds: int) -> dict[int, int]:
        specs: Any = OffsetSpec
        special = {_EARLIEST: specs.earliest(), _LATEST: specs.latest()}
        spec = special.get(milliseconds) or specs.for_timestamp(milliseconds)
        wanted = {TopicPartition(topic, number): spec for number in partitions}
        answers = self._admin.list_offsets(wanted, request_timeout=self._seconds)
        return {each.partition: answer.result().offset for each, answer in answers.items()}

    @property
    def _seconds(self) -> float:
        return max(self._deadline - time.monotonic(), 0.01)

    @contextmanager
    def _explained(self, topic: str, group: str = "") -> Iterator[None]:
        try:
            yield
        except KafkaException as failure:
            error = failure.args[0]
            if is_refusal(error):
                what = f"group {group}" if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED else f"topic {topic}"
                cause = f"This account may not describe the {what}"
                raise NotAllowedError(cause, "Ask Kafka's admin for Describe on it.") from failure
            self._admin.poll(0)
            causes = [cause for cause in self._errors if not is_summary(cause)]
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise explain(self._settings, error, topic) from failure
            raise explain(self._settings, causes[-1] if causes else error) from failure
