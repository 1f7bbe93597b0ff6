"""What Prometheus sees of the node agent."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobledger_producers.htcondor.node.hook.auth import Refusal
from jobledger_producers.pipeline.buffered_sink import Backlog
from jobledger_runtime.service.health import LoopHealth
from jobledger_runtime.service.metrics import LastRise


@dataclass(eq=False)
class NodeMetrics(Collector):
    """The agent sets these fields; the metrics thread only reads them."""

    unconfirmed_jobs: int = 0
    stalled_jobs: int = 0
    samples: int = 0
    dropped: int = 0
    hook_calls: int = 0
    script_failures: int = 0
    startd_queries: int = 0
    startd_failures: int = 0
    refusals: dict[Refusal, int] = field(default_factory=lambda: dict.fromkeys(Refusal, 0))
    backlog: Backlog = field(default_factory=Backlog)
    loop_health: LoopHealth = field(default_factory=LoopHealth)
    _jobs: int = 0
    _drops: LastRise = field(default_factory=LastRise)

    @property
    def jobs(self) -> int:
        return self._jobs

    @jobs.setter
    def jobs(self, count: int) -> None:
        """The agent counts its jobs every second, which shows that its thread is alive."""
        self._jobs = count
        self.loop_health.beat()

    def collect(self) -> Iterator[Metric]:
        prefix, dropped = "jobledger_node", self.dropped + self.backlog.dropped
        for name, meaning, value in (
            ("jobs", "Jobs that are being sampled", self.jobs),
            ("unconfirmed_jobs", "Jobs that the startd has yet to vouch for", self.unconfirmed_jobs),
            ("stalled_jobs", "Jobs that are stalled now", self.stalled_jobs),
            ("queued_samples", "Samples that wait on disk for Kafka", self.backlog.messages),
            ("queued_bytes", "Their size", self.backlog.bytes),
            ("last_drop_timestamp_seconds", "When a sample was last dropped", self._drops.of(dropped)),
        ):
            yield GaugeMetricFamily(f"{prefix}_{name}", meaning, value)
        for name, meaning, value in (
            ("samples", "Samples taken", self.samples),
            ("dropped_samples", "Samples for which there was no room", dropped),
            ("hook_calls", "Calls of the hook that were accepted", self.hook_calls),
            ("script_failures", "Runs of a script that lost values", self.script_failures),
            ("startd_queries", "Queries of the startd", self.startd_queries),
            ("startd_failures", "Of those, the ones that failed", self.startd_failures),
        ):
            yield CounterMetricFamily(f"{prefix}_{name}", meaning, value)
        refused = CounterMetricFamily(f"{prefix}_refused_calls", "Callers that were turned away", labels=["reason"])
        for reason, count in self.refusals.items():
            refused.add_metric([reason], count)
        yield refused
