"""What an orchestrator sees of a service."""

import http.client
from contextlib import closing


def address_of(service):
    return service.wait_for_log(r"Metrics are at http://([^/\s]+)/")[1]


def probe(service, path, method="GET"):
    """The status and the body."""
    with closing(http.client.HTTPConnection(address_of(service), timeout=60)) as connection:
        connection.request(method, path)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def wait_until_ready(service):
    service.wait_until(lambda: probe(service, "/readyz") == (200, "ok\n"), "readiness")


def wait_for_fault(service, path, words):
    def is_named():
        status, body = probe(service, path)
        return status == 503 and words in body

    service.wait_until(is_named, f"{words!r} at {path}")
