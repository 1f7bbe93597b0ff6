"""Defines the Prometheus metrics of events on their way into the store."""

import time
from collections.abc import Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from jobledger_schemas.events import Event, JobEvent, Sample

DELAY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 7200, 86_400)


class StoreMetrics:
    """Counts what `consume` or `run` has written to the store."""

    def __init__(self, registry: CollectorRegistry) -> None:
        counter = partial(Counter, registry=registry)
        self._events = counter("jobledger_store_events", "The number of events folded into the store.")
        self._samples = counter("jobledger_store_samples", "The number of samples written to the store.")
        self._delay = Histogram(
            "jobledger_store_delay_seconds",
            "The time from a producer reading an event to the store acknowledging it.",
            buckets=DELAY_BUCKETS,
            registry=registry,
        )
        self._last_write = Gauge(
            "jobledger_store_last_write_timestamp_seconds", "When the store last took a batch.", registry=registry
        )
        self.errors = counter("jobledger_store_errors", "The number of writes that failed and are retried.")

    def note_stored(self, events: Sequence[Event]) -> None:
        now = time.time()
        samples = sum(isinstance(event, Sample) for event in events)
        self._samples.inc(samples)
        self._events.inc(len(events) - samples)
        self._last_write.set(now)
        for event in events:
            if isinstance(event, JobEvent):
                # The producer's clock may be ahead of ours.
                self._delay.observe(max(0.0, now - event.read_time))
