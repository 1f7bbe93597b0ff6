"""TLS, passwords and outages in front of the real registry, which has passwords only with an identity server."""

import base64
import http.client
import json
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.registry import API_PATH

PASSWORDS = {"reader": "secret-to-reäd", "writer": "secret-to-write"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, text = self.server.gate.answer or self._refusal() or self._pass_on(body)
        with suppress(OSError):
            if status:
                self.send_response(status)
                self.send_header("content-length", len(text))
                self.end_headers()
                self.wfile.write(text)

    do_POST = do_GET  # noqa: N815

    def _refusal(self):
        given = self.headers.get("authorization", "")
        user, _, password = base64.b64decode(given.removeprefix("Basic ")).decode().partition(":")
        if PASSWORDS.get(user) != password:
            return 401, json.dumps({"error_code": 401, "message": f"{given} is {password}, which is wrong"}).encode()
        if user == "reader" and self.path.endswith("/versions"):
            return 403, b'{"error_code": 40301, "message": "denied"}'
        return None

    def _pass_on(self, body):
        headers = {name: self.headers[name] for name in ("accept", "content-type")}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.gate.registry.port, timeout=120)) as behind:
            behind.request(self.command, self.path, body or None, headers)
            answer = behind.getresponse()
            return answer.status, answer.read()

    def log_message(self, *_):
        pass


class RegistryGate:
    HANGING_UP = (None, b"")

    def __init__(self, registry, authority):
        self.registry, self._ca_file = registry, authority.ca_file
        # A status and a body to give in place of the registry's.
        self.answer = None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.gate = self
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*authority.issue("registry"))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def account(self, user):
        """Keys of `[kafka]`."""
        return {
            "schema_registry_url": f"https://127.0.0.1:{self._server.server_port}{API_PATH}",
            "schema_registry_username": user,
            "schema_registry_password": PASSWORDS[user],
            "schema_registry_ca_file": self._ca_file,
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()
