"""Measures a producer's progress and problems for Prometheus."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobledger_producers.source import SourceStats
from jobledger_runtime.service.logs import printable
from jobledger_runtime.service.metrics import LastRise

_PREFIX = "jobledger_producer_"
# The metrics that have the label `source`, with their help texts.
_SOURCE_GAUGES = {
    "lag_bytes": "Bytes of input whose events are not acknowledged yet. A half-written transaction does not count.",
    "lag_seconds": "How long the oldest unacknowledged input has waited since this process first saw it.",
    "last_gap_timestamp_seconds": "The time of the first scrape after the last gap.",
    "last_skip_timestamp_seconds": "The time of the first scrape after the last damaged line or failed job.",
}
_SOURCE_COUNTERS = {
    "gaps": "Times that part of the log was gone before it was read, and history did not cover it.",
    "damaged_lines": "Lines that were skipped because they could not be read.",
    "failed_jobs": "Changes to a job that the producer could not follow.",
    "resync_repairs": "Jobs that a resync with the schedd had to correct.",
    "resync_failures": "Queries that the schedd or the collector did not answer.",
    "unknown_records": "OpenPBS records that were skipped because their type is unknown.",
    "unmatched_deletes": "OpenPBS deletes of a job that no earlier record had shown.",
}


class Lag:
    """The input whose events are not acknowledged yet, in bytes and in time. Amounts are running totals of bytes."""

    def __init__(self) -> None:
        self._available = 0
        self._acknowledged = 0
        # Each amount, with the time at which it was first seen to exist.
        self._appeared: deque[tuple[int, float]] = deque()
        # Each amount, with the number of events that had been sent once it was read.
        self._read: deque[tuple[int, int]] = deque()

    def note_read(self, amount: int, events_sent: int) -> None:
        if self._read and self._read[-1][1] == events_sent:
            self._read.pop()
        self._read.append((amount, events_sent))

    def note_available(self, amount: int, now: float) -> None:
        if amount > self._available:
            # One entry a second keeps a long outage small.
            if self._appeared and now - self._appeared[-1][1] < 1:
                _, now = self._appeared.pop()
            self._appeared.append((amount, now))
        self._available = amount

    def note_acknowledged(self, events: int) -> None:
        while self._read and self._read[0][1] <= events:
            self._acknowledged = self._read.popleft()[0]
        while self._appeared and (self._appeared[0][0] <= self._acknowledged or not self.bytes):
            self._appeared.popleft()

    @property
    def bytes(self) -> int:
        return max(self._available - self._acknowledged, 0)

    @property
    def since(self) -> float | None:
        """When the oldest of those bytes was first seen."""
        return self._appeared[0][1] if self._appeared else None


class SourceReading(NamedTuple):
    """The latest measurements of one source."""

    lag_bytes: int
    # On the monotonic clock, so that the lag keeps growing even if the loop is stuck.
    behind_since: float | None
    stats: SourceStats


@dataclass(eq=False)
class ProducerMetrics(Collector):
    """A producer's metrics. The loop in `follow` sets these fields, and the metrics thread only reads them."""

    sources: dict[str, SourceReading]
    sent: int = 0
    acknowledged: int = 0
    last_acknowledged: float = 0.0
    waiting: bool = field(default=False, kw_only=True)
    _gaps: dict[str, LastRise] = field(default_factory=lambda: defaultdict(LastRise))
    _skips: dict[str, LastRise] = field(default_factory=lambda: defaultdict(LastRise))

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(f"{_PREFIX}events_sent", "Events handed to Kafka or the store.", self.sent)
        yield CounterMetricFamily(
            f"{_PREFIX}events_acknowledged",
            "Events that are durable in Kafka, the store, or a node agent's disk queue.",
            self.acknowledged,
        )
        yield GaugeMetricFamily(
            f"{_PREFIX}last_acknowledged_timestamp_seconds",
            "When an event last became durable.",
            self.last_acknowledged,
        )
        yield GaugeMetricFamily(
            f"{_PREFIX}waiting", "1 while Kafka or the store is unreachable or refuses.", self.waiting
        )
        by_source = {source: self._values_of(source, reading) for source, reading in self.sources.items()}
        for family_class, help_texts in ((GaugeMetricFamily, _SOURCE_GAUGES), (CounterMetricFamily, _SOURCE_COUNTERS)):
            for name, help_text in help_texts.items():
                family = family_class(_PREFIX + name, help_text, labels=["source"])
                for source, values in by_source.items():
                    family.add_metric([printable(source)], values[name])
                yield family

    def _values_of(self, source: str, reading: SourceReading) -> dict[str, float]:
        stats = reading.stats
        # The other counters have their names in SourceStats.
        return vars(stats) | {
            "lag_bytes": reading.lag_bytes,
            "lag_seconds": 0.0 if reading.behind_since is None else time.monotonic() - reading.behind_since,
            "last_gap_timestamp_seconds": self._gaps[source].of(stats.gaps),
            "last_skip_timestamp_seconds": self._skips[source].of(stats.damaged_lines + stats.failed_jobs),
            "resync_repairs": stats.repairs,
            "resync_failures": stats.failed_queries,
        }
