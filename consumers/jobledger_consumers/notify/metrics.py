"""What Prometheus sees of notices."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from jobledger_consumers.indexer.metrics import DELAY_BUCKETS


class NotifyMetrics:
    def __init__(self, registry: CollectorRegistry, endpoints: Iterable[str]) -> None:
        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"jobledger_notify_{name}", meaning, ["endpoint"], registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"jobledger_notify_{name}", meaning, ["endpoint"], registry=registry)

        self.queued = counter("queued", "Notices put in the outbox")
        self.delivered = counter("delivered", "Notices that the endpoint has taken")
        self.failures = counter("failed_attempts", "Attempts that failed")
        self.waiting = gauge("waiting_notices", "Notices in the outbox that will be tried")
        self.given_up = gauge("given_up_notices", "Notices in the outbox that are given up")
        self.last_delivery = gauge("last_delivery_timestamp_seconds", "When the endpoint last took a notice")
        self.delay = Histogram(
            "jobledger_notify_delay_seconds",
            "From a producer reading an event to the endpoint taking its notice",
            ["endpoint"],
            buckets=DELAY_BUCKETS,
            registry=registry,
        )
        for name in endpoints:
            for family in vars(self).values():
                family.labels(name)
