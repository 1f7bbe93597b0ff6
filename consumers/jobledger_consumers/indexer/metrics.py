"""What Prometheus sees of events on their way into the store."""

import time
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from jobledger_schemas.events import Event, JobEvent

_DELAY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 86_400)


class StoreMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._events = Counter("jobledger_store_events", "Events folded into the store", registry=registry)
        self._delay = Histogram(
            "jobledger_store_delay_seconds",
            "From a producer reading an event to the store acknowledging it",
            buckets=_DELAY_BUCKETS,
            registry=registry,
        )
        self._last_write = Gauge(
            "jobledger_store_last_write_timestamp_seconds", "When the store last took a batch", registry=registry
        )
        self.errors = Counter("jobledger_store_errors", "Batches that must be tried again", registry=registry)

    def note_stored(self, events: Sequence[Event]) -> None:
        now = time.time()
        self._events.inc(len(events))
        self._last_write.set(now)
        for event in events:
            if isinstance(event, JobEvent):
                # The producer's clock may be ahead of ours.
                self._delay.observe(max(0.0, now - event.read_time))


class TopicMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._lag = Gauge(
            "jobledger_consumer_lag_messages",
            "Messages in this consumer's partitions that are not in the store yet",
            registry=registry,
        )
        self._partitions = Gauge("jobledger_consumer_partitions", "Partitions that it reads", registry=registry)
        self._measured = Gauge(
            "jobledger_consumer_lag_measured_timestamp_seconds", "When Kafka last told the lag", registry=registry
        )
        waiting = Gauge("jobledger_consumer_waiting", "1 while that is away, or refuses", ["on"], registry=registry)
        self.waiting_on_kafka, self.waiting_on_store = waiting.labels("kafka"), waiting.labels("store")
        self.expired = Counter(
            "jobledger_consumer_expired_messages",
            "Messages that Kafka removed before they were read",
            registry=registry,
        )
        self.dead_letters = Counter(
            "jobledger_consumer_dead_letters", "Messages that could not be decoded", registry=registry
        )

    def note_lag(self, by_partition: dict[int, int]) -> None:
        self._lag.set(sum(by_partition.values()))
        self._partitions.set(len(by_partition))
        self._measured.set_to_current_time()
