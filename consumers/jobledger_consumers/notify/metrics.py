"""The notifier's Prometheus metrics."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from jobledger_consumers.indexer.metrics import DELAY_BUCKETS


class NotifyMetrics:
    """The metrics of notifications, each with a series for every endpoint from the start."""

    def __init__(self, registry: CollectorRegistry, endpoints: Iterable[str]) -> None:
        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"jobledger_notify_{name}", meaning, ["endpoint"], registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"jobledger_notify_{name}", meaning, ["endpoint"], registry=registry)

        self.queued = counter("queued", "Notifications that have been put in the outbox")
        self.delivered = counter("delivered", "Notifications that the endpoint has accepted")
        self.failures = counter("failed_attempts", "Attempts to deliver a notification that have failed")
        self.waiting = gauge("waiting_notices", "Notifications in the outbox that wait for an attempt")
        self.given_up = gauge("given_up_notices", "Notifications in the outbox that are given up")
        self.last_delivery = gauge("last_delivery_timestamp_seconds", "When the endpoint last accepted a notification")
        self.delay = Histogram(
            "jobledger_notify_delay_seconds",
            "The time from a producer reading an event to the endpoint accepting its notification",
            ["endpoint"],
            buckets=DELAY_BUCKETS,
            registry=registry,
        )
        for name in endpoints:
            for family in vars(self).values():
                family.labels(name)
