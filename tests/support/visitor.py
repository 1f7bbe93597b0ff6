"""A client of the site that follows no redirect and keeps no cookie, so that a test sees every step."""

import http.client
import socket
import ssl
from contextlib import closing
from email.message import Message
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit


class Answer(NamedTuple):
    status: int
    headers: Message
    text: str


class Visitor:
    """`place` is a URL or a Unix socket. Each request has these headers, with hyphens for their underscores."""

    def __init__(self, place, authority=None, **headers):
        self._place, self.headers = place, headers
        self._tls = authority and ssl.create_default_context(cafile=authority)

    def get(self, path, method="GET", **headers):
        headers = {name.replace("_", "-"): value for name, value in (self.headers | headers).items()}
        return self.send(method, path, headers.items())

    def send(self, method, path, headers):
        with closing(self._connection()) as connection:
            connection.putrequest(method, path, skip_host=any(name == "Host" for name, _ in headers))
            for name, value in headers:
                connection.putheader(name, value.encode())
            connection.endheaders()
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read().decode())

    def _connection(self):
        if self._tls:
            return http.client.HTTPSConnection(urlsplit(self._place).netloc, timeout=120, context=self._tls)
        if not isinstance(self._place, Path):
            return http.client.HTTPConnection(urlsplit(self._place).netloc, timeout=120)
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(self._place))
        return connection
