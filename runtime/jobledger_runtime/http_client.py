"""Sends HTTP requests with one deadline each, from the lookup of the server's name to the last byte of its response.

A socket's timeout starts again with every byte, and does not cover the lookup. So each request runs in a thread of its
own, and the caller shuts its socket when the time is up. No redirect is followed, and no proxy is used.
"""

import http.client
import io
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from jobledger_runtime.errors import SettingsError
from jobledger_runtime.service.health import HEALTH

_MAX_RESPONSE_BYTES = 16 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
# How long requests may go on once the service has been told to stop.
_STOP_SECONDS = 8
_POLL_SECONDS = 0.5
_CLOSED_ERRORS = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


class Response(NamedTuple):
    """What a server answered."""

    status: int
    body: bytes
    headers: Mapping[str, str]


class RequestError(Exception):
    """No whole response came. The text says why, and has nothing of the URL or of what the server sent."""

    # The status and headers, if they came.
    begun: Response | None = None

    def remedy(self, section: str) -> str:
        """Say what to check, given the settings section that has the server's `url` and `ca_file`."""
        return f"Check that it is running, and [{section}] url."


class TlsError(RequestError):
    """No secure connection could be made."""

    def remedy(self, section: str) -> str:
        return f"Check [{section}] ca_file, and whether the url should begin with https."


class UntrustedError(TlsError):
    """The server's certificate is not trusted."""


class ClosedError(RequestError):
    """The server took the connection, and closed it without a response."""


class ResponseTooLongError(RequestError):
    """The response was longer than the client takes."""


def tls_context(ca_file: Path | None, key: str = "ca_file") -> ssl.SSLContext:
    """Trust the authorities in that file, or else the system's. `key` names the setting in an error."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SettingsError(
            f"Cannot load {key} {ca_file}: {error.strerror}", "Name a readable file of PEM certificates."
        ) from error


class _FinalResponse(http.client.HTTPResponse):
    """A response that skips all interim responses. `http.client` skips only those with the status 100."""

    def begin(self) -> None:
        super().begin()
        while http.HTTPStatus.SWITCHING_PROTOCOLS < self.status < http.HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Exchange(threading.Thread):
    """A thread that sends one request and reads its response."""

    def __init__(
        self, connection: HTTPConnection, request: tuple[str, str, bytes | None, Mapping[str, str]], max_bytes: int
    ) -> None:
        # A daemon, because nothing can interrupt the lookup of a name.
        super().__init__(daemon=True)
        self._connection = connection
        self._request = request
        self._max_bytes = max_bytes
        self._socket: socket.socket | None = None
        self._is_abandoned = False
        self.begun: Response | None = None
        self.outcome: Response | RequestError | None = None

    def run(self) -> None:
        try:
            self.outcome = self._send()
        except RequestError as error:
            self.outcome = error
        except (OSError, ValueError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
            self.outcome = self._as_request_error(error)
        # After an error a server may have left the request unread.
        if self._is_abandoned or not isinstance(self.outcome, Response) or self.outcome.status >= 400:
            self._connection.close()

    def abandon(self) -> None:
        """Make the thread end, by shutting the socket that it is waiting on."""
        self._is_abandoned = True
        if self._socket:
            with suppress(OSError):
                # Closing it then resets the connection, so that the server does not wait to send the rest.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                # Not the TLS socket's own method, which would let the other thread go on unencrypted.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _send(self) -> Response | None:
        connection = self._connection
        if not connection.is_connected:
            connection.close()
            connection.connect()
        self._socket = connection.sock
        if self._is_abandoned:
            return None
        # A server may refuse a request before it has read all of it.
        with suppress(*_CLOSED_ERRORS):
            connection.request(*self._request, preload_content=False)
        with connection.getresponse() as response:
            self.begun = Response(response.status, b"", response.headers)
            body = io.BytesIO()
            while chunk := response.read(_CHUNK_BYTES):
                body.write(chunk)
                if body.tell() > self._max_bytes:
                    raise ResponseTooLongError(f"its answer is longer than {self._max_bytes // 2**20} MiB")
        return self.begun._replace(body=body.getvalue())

    def _as_request_error(self, error: BaseException) -> RequestError:
        """Describe the innermost error in our own words: a library's may quote the URL, or a server that repeats it."""
        while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
            error = inner
        if isinstance(error, ssl.SSLCertVerificationError):
            return UntrustedError(f"its certificate is not trusted (certificate verify failed: {error.verify_message})")
        if isinstance(error, TimeoutError):
            return RequestError(f"no answer in {self._connection.timeout:g} s")
        if self.begun:
            return RequestError("its answer is cut short or damaged")
        if self._socket and isinstance(error, _CLOSED_ERRORS):
            return ClosedError("it closed the connection without an answer")
        if isinstance(error, ssl.SSLError):
            return TlsError(f"TLS failed ({error.reason})")
        return RequestError((error.strerror if isinstance(error, OSError) else None) or "its answer is not HTTP")


class HttpClient:
    """A client of one server. Many threads may use it at once, and its connections are used again."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, max_bytes: int = _MAX_RESPONSE_BYTES) -> None:
        """`tls` is for an https URL. A response longer than `max_bytes` is given up."""
        self._url = urllib3.util.parse_url(url)
        self._tls = tls
        self._max_bytes = max_bytes
        self._idle: deque[HTTPConnection] = deque()
        self._stop_deadline = inf

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None, *, seconds: float
    ) -> Response:
        """Send a request to that path below the URL, or to the URL itself if it is empty. Raises RequestError."""
        target = (self._url.path or "").rstrip("/") + path if path else self._url.request_uri
        deadline = time.monotonic() + seconds
        connection = self._connection()
        connection.timeout = seconds
        exchange = _Exchange(connection, (method, target, body, headers), self._max_bytes)
        try:
            exchange.start()
            while exchange.is_alive() and (left := self._seconds_until(deadline)) > 0:
                exchange.join(min(left, _POLL_SECONDS))
        finally:
            # Taken first: once its socket is shut, headers or a body of no stated length look complete.
            outcome = None if exchange.is_alive() else exchange.outcome
            begun = exchange.begun
            if outcome is None:
                exchange.abandon()
        if isinstance(outcome, Response):
            self._idle.append(connection)
            return outcome
        when = "before the service stopped" if self._stop_deadline < deadline else f"in {seconds:g} s"
        error = outcome or RequestError(f"no {'whole ' if begun else ''}answer {when}")
        error.begun = begun
        raise error

    def _seconds_until(self, deadline: float) -> float:
        now = time.monotonic()
        if HEALTH.is_stopping:
            self._stop_deadline = min(self._stop_deadline, now + _STOP_SECONDS)
        return min(deadline, self._stop_deadline) - now

    def _connection(self) -> HTTPConnection:
        with suppress(IndexError):
            return self._idle.pop()
        host = (self._url.host or "").strip("[]")
        is_secure = self._url.scheme == "https"
        port = self._url.port or (http.client.HTTPS_PORT if is_secure else http.client.HTTP_PORT)
        connection = HTTPSConnection(host, port, ssl_context=self._tls) if is_secure else HTTPConnection(host, port)
        connection.response_class = _FinalResponse
        return connection
