"""Runs the loop of a service that reads a topic. An offset is committed only after its message is handled."""

import collections
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from confluent_kafka import Message
from prometheus_client import CollectorRegistry, Counter, Gauge

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.positions import Positions
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry, Subscriber
from jobledger_runtime.service.health import HEALTH, SLOW_SECONDS
from jobledger_runtime.service.logs import OutageLog
from jobledger_runtime.service.shutdown import StopRequest
from jobledger_runtime.storage.state_files import SavedState

# The more of a job's events come in one batch, the less often it is written.
_BATCH_MESSAGES = 10_000
POLL_SECONDS = 0.2
_LAG_EVERY_SECONDS = 2
_MAX_BACKOFF_SECONDS = 5


class TopicMetrics:
    """The Prometheus metrics of the topics that a service reads. The label `topic` is `events` or `samples`."""

    def __init__(self, registry: CollectorRegistry, *, needs_the_past: bool = True) -> None:
        """Without `needs_the_past`, what had expired before a group's first reading is no loss."""
        self.needs_the_past = needs_the_past

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"jobledger_consumer_{name}", meaning, ["topic", *labels], registry=registry)

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"jobledger_consumer_{name}", meaning, ["topic"], registry=registry)

        self.lag = gauge("lag_messages", "Messages in this reader's partitions that are not stored yet.")
        self.lag_seconds = gauge("lag_seconds", "How long the oldest unstored message has waited since it was seen.")
        self.caught_up = gauge("caught_up_timestamp_seconds", "Every message from before this time is stored.")
        self.partitions = gauge("partitions", "The number of partitions that this reader has.")
        self.measured = gauge("lag_measured_timestamp_seconds", "When Kafka last reported the lag.")
        self.waiting = gauge("waiting", "1 while the kafka, registry or store in `on` is unreachable or refuses.", "on")
        self.expired = counter(
            "expired_messages",
            "Messages that Kafka's retention removed before they were read. For notify, those that were removed "
            "before its first start do not count.",
        )
        self.dead_letters = counter("dead_letters", "Unusable messages: consume dead-letters them, notify skips them.")
        self.last_expiry = gauge("last_expiry_timestamp_seconds", "When the reader last found expired messages.")
        self.last_dead_letter = gauge("last_dead_letter_timestamp_seconds", "When the last unusable message was read.")


class _Backlog(NamedTuple):
    """The messages that were waiting at one time."""

    time: float
    # For each partition, the count of handled messages at which all that it had then is handled.
    goals: dict[int, int]


class ReaderProgress:
    """Measures the lag in time, from the oldest backlog that is not yet handled. Kafka gives it only in messages."""

    def __init__(self) -> None:
        self._handled: collections.Counter[int] = collections.Counter()
        self._backlogs: collections.deque[_Backlog] = collections.deque()
        # All that the reader's partitions had at this time is handled.
        self.caught_up_to = 0.0
        # When the oldest message that is not handled was first seen.
        self.behind_since: float | None = None

    def note_handled(self, partitions: Iterable[int]) -> None:
        """Count handled messages, given the partition of each."""
        self._handled.update(partitions)

    def note_lag(self, lag: Mapping[int, int], now: float) -> None:
        """Record how many messages wait in each partition. `lag` is empty while the reader has no partitions."""
        backlogs = self._backlogs
        while backlogs and self._is_handled(backlogs[0], lag):
            handled = backlogs.popleft()
            if lag:
                self.caught_up_to = handled.time
        if any(lag.values()):
            # The older the oldest backlog, the fewer are added, which keeps a long outage small in memory.
            if not backlogs or now - backlogs[-1].time >= (now - backlogs[0].time) / 100:
                goals = {partition: self._handled[partition] + count for partition, count in lag.items() if count}
                backlogs.append(_Backlog(now, goals))
        elif lag:
            self.caught_up_to = now
        self.behind_since = backlogs[0].time if backlogs else None

    def _is_handled(self, backlog: _Backlog, lag: Mapping[int, int]) -> bool:
        # A partition may also have gone to another reader, or its messages may have expired.
        return all(self._handled[each] >= goal or not lag.get(each) for each, goal in backlog.goals.items())


class TopicReader:
    """Passes a topic's messages to a handler in batches, and reports lag, outages and lost messages."""

    def __init__(
        self,
        settings: KafkaSettings,
        topic: str,
        group: str,
        checkpoint_of: Callable[[str], SavedState],
        metrics: TopicMetrics,
        stop: StopRequest,
    ) -> None:
        """`checkpoint_of` returns the checkpoint of a given name in the store or outbox that the messages go into."""
        self._positions = Positions(topic, checkpoint_of)
        self._label = topic.rpartition(".")[2]
        self._metrics = metrics
        self._stop = stop
        self._kafka_outage = OutageLog("Kafka")
        self._store_outage = OutageLog("the store")
        self._lag_due = 0.0
        self._progress = ReaderProgress()
        self._loop_health = HEALTH.watch(f"reading {topic}")
        self._knows_lag = False
        self._fetched_at = time.monotonic()
        # Whether nothing was left to read when Kafka last reported the lag.
        self.is_caught_up = False
        for gauge in (metrics.lag, metrics.caught_up, metrics.partitions, metrics.measured):
            gauge.labels(self._label)
        for rare in (metrics.expired, metrics.last_expiry, metrics.dead_letters, metrics.last_dead_letter):
            rare.labels(self._label)
        # Worked out when it is asked for, so that it keeps growing even if the loop is stuck.
        metrics.lag_seconds.labels(self._label).set_function(self._lag_seconds)
        self._waiting_on_kafka = metrics.waiting.labels(self._label, "kafka")
        self._waiting_on_store = metrics.waiting.labels(self._label, "store")
        self._subscriber = Subscriber(settings, topic, group)

    def run(self, handle: Callable[[list[Message], list[Expiry]], bool], batch_seconds: float = 0) -> None:
        """Read until a stop is requested. `handle` returns whether it finished, and is also given empty batches.

        Batches begin at least `batch_seconds` apart, unless they are full. A message after a quiet time does not wait.
        """
        with closing(self._subscriber):
            while not self._stop:
                messages = self._subscriber.fetch(_BATCH_MESSAGES, POLL_SECONDS)
                expiries, self._subscriber.expiries = self._subscriber.expiries, []
                self._fetched_at = time.monotonic()
                topic_id = self._subscriber.topic_id
                if expiries and not self.until_stored(partial(self._keep_unread, expiries, topic_id)):
                    break
                if handle(messages, self._count_losses(expiries)):
                    self._subscriber.commit(messages)
                    self._positions.note_handled(topic_id, expiries, messages)
                    self._progress.note_handled([message.partition() or 0 for message in messages])
                self._positions.save(at_once=not messages)
                self._update_status()
                if 0 < len(messages) < _BATCH_MESSAGES:
                    self._stop.sleep(self._fetched_at + batch_seconds - time.monotonic())
            self._positions.save(at_once=True)

    def until_stored(self, store: Callable[[], None]) -> bool:
        """Retry `store` for as long as it raises UnavailableError. Return False if a stop is requested first."""
        backoff = POLL_SECONDS
        while True:
            try:
                store()
            except UnavailableError as error:
                self._store_outage.report(error)
                self._waiting_on_store.set(1)
                if not self.wait(backoff, error):
                    return False
                backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
            else:
                self._store_outage.clear()
                self._waiting_on_store.set(0)
                return True

    def wait(self, seconds: float, problem: UnavailableError | None = None) -> bool:
        """Wait while staying in the group, which sleeping would not. Return False if a stop is requested.

        If a problem is the reason for waiting, the service is not ready meanwhile.
        """
        deadline = time.monotonic() + seconds
        while not self._stop:
            self._subscriber.wait(min(seconds, POLL_SECONDS))
            self._update_status(problem)
            if time.monotonic() >= deadline:
                return True
        return False

    def count_dead_letter(self) -> None:
        self._metrics.dead_letters.labels(self._label).inc()
        self._metrics.last_dead_letter.labels(self._label).set_to_current_time()

    def _keep_unread(self, expiries: list[Expiry], topic_id: str) -> None:
        expiries[:] = [self._positions.unread(expiry, topic_id) for expiry in expiries]

    def _count_losses(self, expiries: list[Expiry]) -> list[Expiry]:
        """Count and return the expiries that are a loss to this service."""
        needs_the_past = self._metrics.needs_the_past
        losses = [each for each in expiries if each.messages and (needs_the_past or not each.is_first_reading)]
        for loss in losses:
            self._metrics.expired.labels(self._label).inc(loss.messages)
            self._metrics.last_expiry.labels(self._label).set_to_current_time()
        return losses

    def _lag_seconds(self) -> float:
        since = self._progress.behind_since
        return 0.0 if since is None else max(time.time() - since, 0.0)

    def _not_ready_reason(self) -> object:
        if problem := self._subscriber.problem:
            return problem
        if not self._knows_lag:
            return "Kafka does not say how much there is to read"
        held = time.monotonic() - self._fetched_at
        return f"one batch has been under way for {held:.0f} s" if held > SLOW_SECONDS else None

    def _update_status(self, waiting_for: UnavailableError | None = None) -> None:
        if time.monotonic() >= self._lag_due:
            asked_at = time.time()
            lag = self._subscriber.lag()
            self._knows_lag = lag is not None
            self.is_caught_up = bool(lag and not any(lag.values()))
            if lag is not None:
                self._progress.note_lag(lag, asked_at)
                self._metrics.caught_up.labels(self._label).set(self._progress.caught_up_to)
                self._metrics.lag.labels(self._label).set(sum(lag.values()))
                self._metrics.partitions.labels(self._label).set(len(lag))
                self._metrics.measured.labels(self._label).set_to_current_time()
            self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
        self._loop_health.beat(waiting_for or self._not_ready_reason())
        self._waiting_on_kafka.set(self._subscriber.problem is not None)
        if problem := self._subscriber.problem:
            self._kafka_outage.report(problem)
        else:
            self._kafka_outage.clear()
