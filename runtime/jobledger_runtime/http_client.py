"""HTTP requests with one deadline each, from the lookup of the server's name to the last byte of its answer.

A socket's timeout starts again with every byte, and does not cover the lookup. So each request runs in a thread of its
own, and the caller shuts its socket when the time is up. No redirect is followed, and no proxy is used.
"""

import http.client
import socket
import ssl
import struct
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import NamedTuple

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from jobledger_runtime.service.health import HEALTH

_LONGEST_ANSWER = 16 * 1024 * 1024
_CHUNK_BYTES = 1024 * 1024
# How long requests may go on once the service has been told to stop.
_STOP_SECONDS = 8
_POLL_SECONDS = 0.5
_CLOSED = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class RequestError(Exception):
    """No whole answer came. The text says why, and has nothing of the URL or of what the server sent."""

    # The status and headers, if they came.
    begun: Response | None = None


class TlsError(RequestError):
    """No secure connection could be made."""


class UntrustedError(TlsError):
    """The server's certificate is not trusted."""


class ClosedError(RequestError):
    """The server took the connection, and closed it without an answer."""


class ResponseTooLongError(RequestError):
    """The answer was longer than the client takes."""


class _FinalResponse(http.client.HTTPResponse):
    """The response behind any interim ones, of which `http.client` passes over only 100."""

    def begin(self) -> None:
        super().begin()
        while http.HTTPStatus.SWITCHING_PROTOCOLS < self.status < http.HTTPStatus.OK:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _Exchange(threading.Thread):
    """One request and its answer."""

    def __init__(
        self, connection: HTTPConnection, request: tuple[str, str, bytes | None, Mapping[str, str]], most_bytes: int
    ) -> None:
        # A daemon, because nothing can interrupt the lookup of a name.
        super().__init__(daemon=True)
        self._connection, self._request, self._most_bytes = connection, request, most_bytes
        self._socket: socket.socket | None = None
        self._is_abandoned = False
        self.begun: Response | None = None
        self.outcome: Response | RequestError | None = None

    def run(self) -> None:
        try:
            self.outcome = self._answer()
        except RequestError as error:
            self.outcome = error
        except (OSError, ValueError, http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
            self.outcome = self._explained(error)
        # After an error a server may have left the request unread.
        if self._is_abandoned or not isinstance(self.outcome, Response) or self.outcome.status >= 400:
            self._connection.close()

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._socket:
            with suppress(OSError):
                # Closing it then resets the connection, so that the server does not wait to send the rest.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                # Not the TLS socket's own method, which would let the other thread go on unencrypted.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _answer(self) -> Response | None:
        connection = self._connection
        if not connection.is_connected:
            connection.close()
            connection.connect()
        self._socket = connection.sock
        if self._is_abandoned:
            return None
        # A server may refuse a request before it has read all of it.
        with suppress(*_CLOSED):
            connection.request(*self._request, preload_content=False)
        with connection.getresponse() as response:
            self.begun = Response(response.status, b"", response.headers)
            chunks, size = [], 0
            while chunk := response.read(_CHUNK_BYTES):
                chunks.append(chunk)
                if (size := size + len(chunk)) > self._most_bytes:
                    raise ResponseTooLongError(f"its answer is longer than {self._most_bytes // 2**20} MiB")
        return self.begun._replace(body=b"".join(chunks))

    def _explained(self, error: BaseException) -> RequestError:
        """In words of our own: a library's may quote the URL, or a server that repeats it."""
        while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
            error = inner
        if isinstance(error, ssl.SSLCertVerificationError):
            return UntrustedError(f"its certificate is not trusted (certificate verify failed: {error.verify_message})")
        if isinstance(error, TimeoutError):
            return RequestError(f"no answer in {self._connection.timeout:g} s")
        if self.begun:
            return RequestError("its answer is cut short or damaged")
        if self._socket and isinstance(error, _CLOSED):
            return ClosedError("it closed the connection without an answer")
        if isinstance(error, ssl.SSLError):
            return TlsError(f"TLS failed ({error.reason})")
        return RequestError((error.strerror if isinstance(error, OSError) else None) or "its answer is not HTTP")


class HttpClient:
    """A client of one server. Many threads may use it at once, and its connections are used again."""

    def __init__(self, url: str, tls: ssl.SSLContext | None, most_bytes: int = _LONGEST_ANSWER) -> None:
        """`tls` is for an https URL. An answer longer than `most_bytes` is given up."""
        self._url = urllib3.util.parse_url(url)
        self._tls = tls
        self._most_bytes = most_bytes
        self._idle: deque[HTTPConnection] = deque()
        self._stop_deadline = inf

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def request(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None, *, seconds: float
    ) -> Response:
        """The answer from that path below the URL, or from the URL itself if it is empty. Raises RequestError."""
        target = (self._url.path or "").rstrip("/") + path if path else self._url.request_uri
        deadline, connection = time.monotonic() + seconds, self._connection()
        connection.timeout = seconds
        exchange = _Exchange(connection, (method, target, body, headers), self._most_bytes)
        try:
            exchange.start()
            while exchange.is_alive() and (left := self._seconds_until(deadline)) > 0:
                exchange.join(min(left, _POLL_SECONDS))
        finally:
            # Taken first: once its socket is shut, headers or a body of no stated length look complete.
            outcome, begun = None if exchange.is_alive() else exchange.outcome, exchange.begun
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
        host, is_secure = (self._url.host or "").strip("[]"), self._url.scheme == "https"
        port = self._url.port or (http.client.HTTPS_PORT if is_secure else http.client.HTTP_PORT)
        connection = HTTPSConnection(host, port, ssl_context=self._tls) if is_secure else HTTPConnection(host, port)
        connection.response_class = _FinalResponse
        return connection
