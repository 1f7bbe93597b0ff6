"""Serves `/healthz` and `/readyz`, and the service's metrics at any other path."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from jobledger_runtime.service.logs import printable


class _Handler(WSGIRequestHandler):
    """Handles a request without logging it."""

    # A caller that sends nothing must not keep its thread for ever.
    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingWSGIServer):
    """Listens on IPv4 or IPv6, with a thread for each request."""

    def __init__(self, host: str, port: int) -> None:
        self.address_family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        super().__init__((str(address[0]), port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            logging.getLogger(__name__).exception("Cannot answer %s", client_address[0])


def serve(host: str, port: int, registry: CollectorRegistry, checks: dict[str, Callable[[], list[str]]]) -> int:
    """Start serving in a background thread, and return the port. A path's check returns a line for each fault."""
    metrics = make_wsgi_app(registry)

    def respond(request: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if (check := checks.get(request["PATH_INFO"].rstrip("/"))) is None:
            return metrics(request, start_response)  # type: ignore[no-any-return]
        faults = check()
        body = "".join(f"{printable(line)}\n" for line in faults or ["ok"]).encode()
        headers = {
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Length": str(len(body)),
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        start_response("503 Service Unavailable" if faults else "200 OK", list(headers.items()))
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    server = _Server(host, port)
    server.set_app(respond)
    # Nothing shuts it down, so it need not poll for that.
    threading.Thread(target=server.serve_forever, args=(3600,), name="metrics", daemon=True).start()
    return server.server_port
