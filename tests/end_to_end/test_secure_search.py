"""Elasticsearch as it comes: behind TLS and passwords."""

import http.server
import ssl
import threading

import pytest

from tests.support import captures


@pytest.fixture
def settings(secure_elasticsearch, prefix, tmp_path):
    (tmp_path / "password").write_bytes(b"tenant-secret\r\n")
    server = {"url": secure_elasticsearch.url, "prefix": prefix, "ca_file": secure_elasticsearch.ca_file}
    return server | {"username": "tenant", "password_file": "password"}


def test_index_rights_are_enough_to_write_and_read_without_setup(jobledger, settings, secure_elasticsearch, prefix):
    jobledger.configure(elasticsearch=settings)
    jobledger("ingest", captures.queue_log("reruns"))
    secure_elasticsearch.ask("POST", f"/{prefix}-*/_refresh")
    captures.assert_as_expected(jobledger.export("jobs"), jobledger.export("runs"), "reruns")
    assert "403" in jobledger.error("setup", status=1)
    jobledger("setup", JOBLEDGER_ELASTICSEARCH_USERNAME="admin", JOBLEDGER_ELASTICSEARCH_PASSWORD="admin-secret")


def test_a_wrong_password_and_an_unknown_authority_are_named(jobledger, settings):
    jobledger.configure(elasticsearch=settings)
    line = jobledger.error("export", "jobs", status=1, JOBLEDGER_ELASTICSEARCH_PASSWORD="guess-17")
    assert "401" in line
    assert "username and password" in line
    assert "guess-17" not in line
    del settings["ca_file"]
    jobledger.configure(elasticsearch=settings)
    line = jobledger.error("export", "jobs", status=1)
    assert "certificate" in line
    assert "ca_file" in line


def test_an_api_key_is_sent(jobledger, secure_elasticsearch):
    """To a stand-in: the test server's build cannot issue keys."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["authorization"])
            self.send_error(401)

    tls, config = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), secure_elasticsearch.home / "config"
    tls.load_cert_chain(config / "node.crt", config / "node.key")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        jobledger.configure(elasticsearch={"url": url, "api_key": "abc=", "ca_file": secure_elasticsearch.ca_file})
        assert "401" in jobledger.error("export", "jobs", status=1)
    assert seen == ["ApiKey abc="]
