"""Reports a producer's progress and problems to Prometheus."""

import time
from collections import defaultdict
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
    "resync_failures": "Queries that the schedd did not answer.",
    "unknown_records": "OpenPBS records that were skipped because their type is unknown.",
    "unmatched_deletes": "OpenPBS deletes of a job that no earlier record had shown.",
}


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
        return {
            "lag_bytes": reading.lag_bytes,
            "lag_seconds": 0.0 if reading.behind_since is None else time.monotonic() - reading.behind_since,
            "last_gap_timestamp_seconds": self._gaps[source].of(stats.gaps),
            "last_skip_timestamp_seconds": self._skips[source].of(stats.damaged_lines + stats.failed_jobs),
            "gaps": stats.gaps,
            "damaged_lines": stats.damaged_lines,
            "failed_jobs": stats.failed_jobs,
            "resync_repairs": stats.repairs,
            "resync_failures": stats.failed_queries,
            "unknown_records": stats.unknown_records,
            "unmatched_deletes": stats.unmatched_deletes,
        }
