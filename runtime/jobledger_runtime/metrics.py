"""The `/metrics` endpoint of a service."""

import logging
import re
from typing import TYPE_CHECKING

from msgspec import Struct

from jobledger_runtime.errors import JobledgerError

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

OFF = "off"
_ADDRESS = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-fA-F:.]+)\]|(?P<host>[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*)):(?P<port>[0-9]{1,5})"
)


class MetricsSettings(Struct, frozen=True):
    listen: str | None = None

    def __post_init__(self) -> None:
        if self.listen is not None and self.listen != OFF:
            _host_and_port(self.listen)


def _host_and_port(listen: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(listen)
    if not found or int(found["port"]) > 65535:
        raise ValueError(f'listen must be HOST:PORT, such as "127.0.0.1:9711", or "{OFF}"')
    return found["ipv6"] or found["host"], int(found["port"])


def serve_metrics(settings: MetricsSettings, default_listen: str) -> "CollectorRegistry":
    """A new registry with the process's own metrics, served from a background thread unless that is turned off."""
    import prometheus_client

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    listen = settings.listen or default_listen
    if listen != OFF:
        host, port = _host_and_port(listen)
        try:
            server, _ = prometheus_client.start_http_server(port, host, registry)
        except OSError as error:
            raise JobledgerError(
                f"Cannot serve metrics on {listen}: {error.strerror}",
                "Give this service an address of its own with [metrics] listen or JOBLEDGER_METRICS_LISTEN.",
            ) from error
        logging.getLogger(__name__).info(
            "Metrics are at http://%s:%d/metrics", listen.rpartition(":")[0], server.server_port
        )
    return registry
