"""A website that checks each signature with the standardwebhooks library, and answers as the test says."""

import socket
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.queue_logs import T0

SECRET = "whsec_dGhlIHRlc3RzJyBvd24gc2lnbmluZyBrZXk="


def now():
    """The present, in the seconds after T0 that made-up queue logs take."""
    return int(time.time()) - T0


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def type(self):
        return self.body["type"]

    @property
    def data(self):
        return self.body["data"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        receiver, headers = self.server.receiver, {name.lower(): value for name, value in self.headers.items()}
        try:
            body = Webhook(SECRET).verify(self.rfile.read(int(headers["content-length"])), headers)
        except WebhookVerificationError:
            status, more, text = 401, {}, ""
        else:
            receiver.tried.append(request := Request(self.path, headers, body, time.time()))
            answer = receiver.answer(request)
            status, more, text = (*answer, "")[:3] if isinstance(answer, tuple) else (answer, {}, "")
            if status < 300:
                receiver.taken.append(request)
        with suppress(OSError):
            self.send_response(status)
            for name, value in (more | {"content-length": len(text)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def process_request(self, request, client_address):
        self.receiver.connections.append(request)
        super().process_request(request, client_address)


class Receiver:
    def __init__(self, certificate=None):
        self.tried, self.taken, self.connections = [], [], []
        self.answer = lambda _request: 200
        self._certificate, self._port, self._server = certificate, 0, None
        self.start()

    def endpoint(self, name="portal", **more):
        url = f"{'https' if self._certificate else 'http'}://127.0.0.1:{self._port}/{name}"
        return {"name": name, "url": url, "secret": SECRET} | more

    def told(self, name="portal"):
        """The type and job number of each notice that the endpoint has taken, repeats too."""
        return sorted((each.type, each.data["job_id"]) for each in self.taken if each.path == f"/{name}")

    def start(self):
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.receiver, self._port = self, self._server.server_port
        if self._certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*self._certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
