"""Checks for `doctor` that a service can serve its metrics at its address."""

import errno
import socket
from collections.abc import Iterator
from contextlib import closing

from jobledger_runtime.checks.findings import Finding, fine, problem
from jobledger_runtime.http_client import HttpClient, RequestError
from jobledger_runtime.service.metrics import host_and_port

_REMEDY = "Give this service another address with [metrics] listen or JOBLEDGER_METRICS_LISTEN."
_TIMEOUT_SECONDS = 10
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# The prefixes of the metrics that each service serves. A page is of the first service whose prefixes it all has.
_METRIC_PREFIXES = {
    "run": ("producer", "store"),
    "produce node": ("node",),
    "produce": ("producer",),
    "notify": ("notify",),
    "serve": ("web",),
    "consume": ("store",),
}


def check_address(listen: str, command: str) -> Iterator[Finding]:
    """Check that the address is free, or is held by the service itself. `command` is such as `produce schedd`."""
    host, port = host_and_port(listen)
    service = command if command in _METRIC_PREFIXES else command.partition(" ")[0]
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            # Bound thus, and never listening, it keeps out no service that starts meanwhile.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            yield problem(f"Metrics cannot be served on {listen}: {error.strerror}", _REMEDY)
        elif (holder := _service_at(_LOOPBACK_OF.get(host, host), port)) == service:
            yield fine(f"`jobledger {holder}` serves its metrics on {listen}")
        else:
            other = f"`jobledger {holder}`" if holder else f"another program, which `ss -ltnp sport = {port}` names"
            yield problem(
                f"`jobledger {command}` cannot start, as its metrics address {listen} is held by {other}", _REMEDY
            )
    else:
        yield fine(f"The metrics address {listen} is free: `jobledger {command}` does not run there now")


def _service_at(host: str, port: int) -> str | None:
    try:
        with closing(HttpClient(f"http://{f'[{host}]' if ':' in host else host}:{port}", None)) as client:
            page = client.request("GET", "/metrics", {}, seconds=_TIMEOUT_SECONDS).body.decode(errors="replace")
    except RequestError:
        return None
    for service, prefixes in _METRIC_PREFIXES.items():
        if all(f"# TYPE jobledger_{prefix}_" in page for prefix in prefixes):
            return service
    return None
