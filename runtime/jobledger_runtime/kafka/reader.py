"""The loop of a service that reads a topic. An offset is committed only behind the work for its message."""

import time
from collections.abc import Callable

from confluent_kafka import Message
from prometheus_client import CollectorRegistry, Counter, Gauge

from jobledger_runtime.errors import UnavailableError
from jobledger_runtime.kafka.settings import KafkaSettings
from jobledger_runtime.kafka.subscriber import Expiry, Subscriber
from jobledger_runtime.logs import OutageLog
from jobledger_runtime.shutdown import StopRequest

_BATCH_MESSAGES = 2000
POLL_SECONDS = 0.2
_LAG_EVERY_SECONDS = 2
_LONGEST_BACKOFF_SECONDS = 5


class TopicMetrics:
    """Of every topic that a service reads."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"jobledger_consumer_{name}", meaning, ["topic", *labels], registry=registry)

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"jobledger_consumer_{name}", meaning, ["topic"], registry=registry)

        self.lag = gauge("lag_messages", "Messages in this consumer's partitions that are not stored yet")
        self.partitions = gauge("partitions", "Partitions that it reads")
        self.measured = gauge("lag_measured_timestamp_seconds", "When Kafka last told the lag")
        self.waiting = gauge("waiting", "1 while that is away, or refuses", "on")
        self.expired = counter("expired_messages", "Messages that Kafka removed before they were read")
        self.dead_letters = counter("dead_letters", "Messages that could not be used")


class TopicReader:
    def __init__(
        self, settings: KafkaSettings, topic: str, group: str, metrics: TopicMetrics, stop: StopRequest
    ) -> None:
        self._label = topic.rpartition(".")[2]
        self._metrics = metrics
        self._stop = stop
        self._kafka_outage = OutageLog("Kafka")
        self._store_outage = OutageLog("the store")
        self._lag_due = 0.0
        # Whether nothing was left to read when Kafka last told the lag.
        self.is_caught_up = False
        for family in (metrics.lag, metrics.partitions, metrics.measured, metrics.expired):
            family.labels(self._label)
        self.dead_letters = metrics.dead_letters.labels(self._label)
        self._waiting_on_kafka = metrics.waiting.labels(self._label, "kafka")
        self._waiting_on_store = metrics.waiting.labels(self._label, "store")
        self._subscriber = Subscriber(settings, topic, group)

    def run(self, handle: Callable[[list[Message], list[Expiry]], bool]) -> None:
        """Until told to stop. `handle` is also called when there is nothing new, and says whether it is done."""
        try:
            while not self._stop:
                messages = self._subscriber.fetch(_BATCH_MESSAGES, POLL_SECONDS)
                expiries, self._subscriber.expiries = self._subscriber.expiries, []
                self._metrics.expired.labels(self._label).inc(sum(expiry.messages for expiry in expiries))
                if handle(messages, expiries):
                    self._subscriber.commit(messages)
                self._watch_kafka()
        finally:
            self._subscriber.close()

    def until_stored(self, store: Callable[[], None]) -> bool:
        """Call it again for as long as it raises UnavailableError. False if we were told to stop first."""
        backoff = POLL_SECONDS
        while True:
            try:
                store()
            except UnavailableError as error:
                self._store_outage.report(error)
                self._waiting_on_store.set(1)
                if not self.wait(backoff):
                    return False
                backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
            else:
                self._store_outage.clear()
                self._waiting_on_store.set(0)
                return True

    def wait(self, seconds: float) -> bool:
        """Sleeping instead would cost us our place in the group. False if we were told to stop."""
        deadline = time.monotonic() + seconds
        while not self._stop:
            self._subscriber.wait(min(seconds, POLL_SECONDS))
            self._watch_kafka()
            if time.monotonic() >= deadline:
                return True
        return False

    def _watch_kafka(self) -> None:
        if time.monotonic() >= self._lag_due:
            lag = self._subscriber.lag()
            self.is_caught_up = bool(lag and not any(lag.values()))
            if lag is not None:
                self._metrics.lag.labels(self._label).set(sum(lag.values()))
                self._metrics.partitions.labels(self._label).set(len(lag))
                self._metrics.measured.labels(self._label).set_to_current_time()
            self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
        self._waiting_on_kafka.set(self._subscriber.problem is not None)
        if problem := self._subscriber.problem:
            self._kafka_outage.report(problem)
        else:
            self._kafka_outage.clear()
