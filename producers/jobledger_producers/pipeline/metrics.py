"""What Prometheus sees of a producer."""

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


class SourceReading(NamedTuple):
    lag_bytes: int
    # On the monotonic clock, so that the lag keeps growing even if the loop is stuck.
    behind_since: float | None
    stats: SourceStats


@dataclass(eq=False)
class ProducerMetrics(Collector):
    """The pump sets these fields; the metrics thread only reads them."""

    sources: dict[str, SourceReading]
    sent: int = 0
    acknowledged: int = 0
    last_acknowledged: float = 0.0
    waiting: bool = False
    _gaps: dict[str, LastRise] = field(default_factory=lambda: defaultdict(LastRise))
    _skips: dict[str, LastRise] = field(default_factory=lambda: defaultdict(LastRise))

    def collect(self) -> Iterator[Metric]:
        prefix = "jobledger_producer"
        yield CounterMetricFamily(f"{prefix}_events_sent", "Events handed to Kafka or the store", self.sent)
        yield CounterMetricFamily(f"{prefix}_events_acknowledged", "Of those, the durable ones", self.acknowledged)
        yield GaugeMetricFamily(
            f"{prefix}_last_acknowledged_timestamp_seconds", "When an event last became durable", self.last_acknowledged
        )
        yield GaugeMetricFamily(f"{prefix}_waiting", "1 while Kafka or the store is away, or refuses", self.waiting)
        label = ["source"]
        families: tuple[GaugeMetricFamily | CounterMetricFamily, ...] = (
            GaugeMetricFamily(f"{prefix}_lag_bytes", "Input whose events are not acknowledged", labels=label),
            GaugeMetricFamily(f"{prefix}_lag_seconds", "How long the oldest of it has waited", labels=label),
            CounterMetricFamily(
                f"{prefix}_gaps", "Times that part of the log was gone before it was read", labels=label
            ),
            CounterMetricFamily(f"{prefix}_damaged_lines", "Lines skipped as unreadable", labels=label),
            CounterMetricFamily(f"{prefix}_failed_jobs", "Changes to a job that could not be followed", labels=label),
            CounterMetricFamily(f"{prefix}_resync_repairs", "Jobs that a resync had to mend", labels=label),
            CounterMetricFamily(f"{prefix}_resync_failures", "Queries that the schedd did not answer", labels=label),
            CounterMetricFamily(f"{prefix}_unknown_records", "Records skipped for their unknown type", labels=label),
            CounterMetricFamily(f"{prefix}_unmatched_deletes", "Deletes of jobs that were never seen", labels=label),
            GaugeMetricFamily(f"{prefix}_last_gap_timestamp_seconds", "When it last found a gap", labels=label),
            GaugeMetricFamily(
                f"{prefix}_last_skip_timestamp_seconds", "When it last skipped a line or a change", labels=label
            ),
        )
        for name, (lag_bytes, behind_since, stats) in self.sources.items():
            lag_seconds = 0.0 if behind_since is None else time.monotonic() - behind_since
            values = (
                lag_bytes,
                lag_seconds,
                stats.gaps,
                stats.damaged_lines,
                stats.failed_jobs,
                stats.repairs,
                stats.failed_queries,
                stats.unknown_records,
                stats.unmatched_deletes,
                self._gaps[name].of(stats.gaps),
                self._skips[name].of(stats.damaged_lines + stats.failed_jobs),
            )
            for family, value in zip(families, values, strict=True):
                family.add_metric([printable(name)], value)
        yield from families
