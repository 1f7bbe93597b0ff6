"""Defines the `[metrics]` section, and starts serving a service's metrics and health checks."""

import logging
import re
import time
from functools import partial
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from jobledger_runtime.errors import JobledgerError
from jobledger_runtime.service.health import HEALTH

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

OFF = "off"
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*)):(?P<port>[0-9]{1,5})"
)


class MetricsSettings(Struct, frozen=True):
    """Where a service serves its metrics and its health checks."""

    listen: Annotated[
        str | None,
        Meta(
            description="The `HOST:PORT` at which the service serves `/metrics`, `/healthz` and `/readyz`, or `off`. "
            "By default it listens on `127.0.0.1`, on port 9712 for `consume`, 9715 for `notify` and 9717 for "
            "`serve` on a socket, and each producer on the port in [its help](commands.md); "
            "`run`, and `serve` with a token, do not listen. Services that share a host and a "
            "settings file must leave this unset, or each override it with `JOBLEDGER_METRICS_LISTEN`."
        ),
    ] = None
    stuck_seconds: Annotated[
        float,
        Meta(
            description="`/healthz` fails once one of the service's loops has been stuck for this many seconds. "
            "A loop that is waiting for Kafka or the store is not stuck. Keep it well above 60, which is how long a "
            "consumer waits for one request to the search server."
        ),
    ] = 300

    def __post_init__(self) -> None:
        if not self.stuck_seconds > 0:
            raise ValueError("stuck_seconds must be more than 0")
        if self.listen is not None and self.listen != OFF:
            host_and_port(self.listen)


class LastRise:
    """Remembers when a count was last seen to grow.

    Alerts on rare events need this: Prometheus sees no increase in a counter that is already 1 at its first scrape.
    """

    def __init__(self) -> None:
        self._count = 0
        self._time = 0.0

    def of(self, count: int) -> float:
        """Given the present count, return when it last grew, or 0 if it never has."""
        if count > self._count:
            self._time = time.time()
            self._count = count
        return self._time


def host_and_port(listen: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(listen)
    if not found or int(found["port"]) > 65535:
        raise ValueError(f'listen must be HOST:PORT, such as "127.0.0.1:9711", or "{OFF}"')
    return found["ipv6"] or found["host"], int(found["port"])


def serve_metrics(settings: MetricsSettings, default_listen: str) -> "CollectorRegistry":
    """Return a new registry with the process's own metrics, and serve it in the background unless `listen` is off."""
    # Imported late: every command loads this module for its settings, and only services need Prometheus.
    import prometheus_client

    from jobledger_runtime.service.http_server import serve

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    stuck = partial(HEALTH.stuck, settings.stuck_seconds)
    not_ready_reasons = partial(HEALTH.not_ready_reasons, settings.stuck_seconds)
    gauge = partial(prometheus_client.Gauge, registry=registry)
    gauge("jobledger_service_healthy", "1 while /healthz answers ok, else 0.").set_function(lambda: not stuck())
    gauge("jobledger_service_ready", "1 while /readyz answers ok, else 0.").set_function(
        lambda: not not_ready_reasons()
    )
    listen = settings.listen or default_listen
    if listen != OFF:
        host, port = host_and_port(listen)
        try:
            port = serve(host, port, registry, {"/healthz": stuck, "/readyz": not_ready_reasons})
        except OSError as error:
            raise JobledgerError(
                f"Cannot serve metrics on {listen}: {error.strerror}",
                "Give this service an address of its own with [metrics] listen or JOBLEDGER_METRICS_LISTEN.",
            ) from error
        logging.getLogger(__name__).info("Metrics are at http://%s:%d/metrics", listen.rpartition(":")[0], port)
    return registry
