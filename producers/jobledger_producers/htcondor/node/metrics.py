"""Exports the node agent's Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jobledger_producers.htcondor.node.protocol import Refusal
from jobledger_producers.source import Backlog
from jobledger_runtime.service.health import LoopHealth
from jobledger_runtime.service.metrics import LastRise


@dataclass(eq=False)
class NodeMetrics(Collector):
    """Holds the agent's counts for Prometheus. The agent sets the fields; the metrics thread only reads them."""

    jobs: int = 0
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
    _drops: LastRise = field(default_factory=LastRise)

    def collect(self) -> Iterator[Metric]:
        prefix, dropped = "jobledger_node", self.dropped + self.backlog.dropped
        for name, help_text, value in (
            ("jobs", "The number of jobs that are being sampled.", self.jobs),
            ("unconfirmed_jobs", "The number of jobs that the startd has yet to confirm.", self.unconfirmed_jobs),
            ("stalled_jobs", "The number of jobs that are stalled now.", self.stalled_jobs),
            ("queued_samples", "The number of samples that wait on disk for Kafka.", self.backlog.messages),
            ("queued_bytes", "The size of the samples that wait on disk for Kafka.", self.backlog.bytes),
            ("last_drop_timestamp_seconds", "The Unix time of the last dropped sample.", self._drops.of(dropped)),
        ):
            yield GaugeMetricFamily(f"{prefix}_{name}", help_text, value)
        for name, help_text, value in (
            ("samples", "The number of samples taken.", self.samples),
            ("dropped_samples", "The number of samples dropped because a queue was full.", dropped),
            ("hook_calls", "The number of calls of the hook that were accepted.", self.hook_calls),
            ("script_failures", "The number of runs of a script that lost values.", self.script_failures),
            ("startd_queries", "The number of queries of the startd.", self.startd_queries),
            ("startd_failures", "The number of queries of the startd that failed.", self.startd_failures),
        ):
            yield CounterMetricFamily(f"{prefix}_{name}", help_text, value)
        refused = CounterMetricFamily(f"{prefix}_refused_calls", "The number of refused calls.", labels=["reason"])
        for reason, count in self.refusals.items():
            refused.add_metric([reason], count)
        yield refused
